"""The node agent. Its main loop does the scheduling, and samplers and shipping run on separate threads."""

import enum
import logging
import math
import os
import queue
import signal
import time
from collections.abc import Callable
from contextlib import suppress

from collector.config.site import Site
from collector.node.hooks import HookWatcher
from collector.node.once import make_node_context
from collector.node.outbox import Outbox
from collector.node.plan import SYSINFO, SamplerPlan
from collector.node.results import SamplerStats
from collector.node.runner import SampleResult, SamplerRunner
from collector.node.shipper import Shipper, delay_fraction
from collector.systemd import notify
from spool.errors import UsageError
from spool.lock import locked
from spool.records.base import Attributes
from spool.records.heartbeat import Heartbeat, SourceResult
from spool.records.record import make_record
from spool.records.sonar import SampleAttributes, SysinfoAttributes
from spool.records.times import moment
from spool.report import Report

log = logging.getLogger(__name__)

#: How long finished samples wait for a slower sampler, so that all of them go into one file.
_WRITE_DELAY_SECONDS = 1.0
#: The time limit for each step of a shutdown.
_SHUTDOWN_STEP_SECONDS = 3.0
#: An extra sample can be further ahead than this only if the clock was set back. It is then cancelled.
_MAX_EXTRA_SAMPLE_DELAY_SECONDS = 5
_NOT_ROOT_MESSAGE = (
    "Not running as root. RAPL energy, Lustre counters, and the I/O counters, program paths and environments of "
    "other users' processes need root or the capabilities listed in jobspool-agent.service"
)


class _AgentEvent(enum.Enum):
    NEW_HOOK_RECORD = enum.auto()


class NodeAgent:
    """Runs the samplers on schedule, and writes and ships their records.

    Sample times use the wall clock. Timers and deadlines use the monotonic clock.
    """

    def __init__(self, site: Site, make_plans: Callable[[Site], dict[str, SamplerPlan]]) -> None:
        self._site = site
        self._make_plans = make_plans
        self._node = make_node_context(site)
        self.inbox: queue.SimpleQueue[SampleResult | signal.Signals | _AgentEvent] = queue.SimpleQueue()
        self._results = SamplerStats(self._node)
        self._outbox = Outbox(site.store, site.cluster, site.node, site.config.agent.outbox_cap)
        self._watcher = HookWatcher(site.store.outbox.path, lambda: self.inbox.put(_AgentEvent.NEW_HOOK_RECORD))
        self._shipper = Shipper(site, self._watcher.is_unread)
        self._runners: dict[str, SamplerRunner] = {}
        self._next_sample_times: dict[str, float] = {}
        self._last_sample_times: dict[str, float] = {}
        #: After a restart, the previous agent may have taken a sample in this second.
        self._start_time = time.time()
        #: When to take the extra samples that prologs and epilogs have triggered.
        self._extra_sample_times: set[float] = set()
        self._unwritten_results: list[SampleResult] = []
        #: The most working GPUs that a `sysinfo` record has described, or was started to describe.
        self._described_gpus = 0
        #: Each pending action, and when it is due.
        self._timers: dict[Callable[[], None], float] = {}

    def run(self) -> None:
        self._watcher.ensure_watching()
        self._apply_plans(self._make_plans(self._site))
        self._write_heartbeat()
        while True:
            with suppress(queue.Empty):
                message = self.inbox.get(timeout=self._seconds_to_wait())
                if isinstance(message, SampleResult):
                    self._add_result(message)
                elif message is _AgentEvent.NEW_HOOK_RECORD:
                    self._read_new_hooks()
                elif message == signal.SIGHUP:
                    self._reload_config()
                else:
                    break
            self._start_due_samples()
            self._schedule_write()
            self._run_due_timers()
        self._shut_down()

    def _apply_plans(self, plans: dict[str, SamplerPlan]) -> None:
        """Stop and start samplers to match `plans`. A sampler whose plan has not changed keeps running."""
        changed = [name for name, runner in self._runners.items() if runner.plan != plans.get(name)]
        for name in changed:
            self._runners.pop(name).close()
            del self._next_sample_times[name]
        for name, plan in plans.items():
            if name in self._runners:
                continue
            self._runners[name] = SamplerRunner(plan, self._node, self.inbox.put)
            self._next_sample_times[name] = plan.next_time_after(time.time())
            if name == SYSINFO:
                self._runners[name].start(time.time())

    def _reload_config(self) -> None:
        try:
            site = self._site.reloaded()
            plans = self._make_plans(site)
        except UsageError as error:
            log.error("Reload failed, so the previous config stays in use: %s", error)
            return
        self._write_heartbeat()  # so that no heartbeat covers both the old and the new intervals
        self._site = site
        self._outbox.cap_bytes = site.config.agent.outbox_cap
        self._node.jobs.job_file = make_node_context(site).jobs.job_file
        self._timers.pop(self._ship, None)
        self._apply_plans(plans)
        self._write_heartbeat()
        log.info("Reloaded the config. Samplers: %s", ", ".join(plans))

    def _seconds_to_wait(self) -> float:
        """Return the time until the next sample, timer or sampler deadline."""
        sampler_deadlines = [runner.deadline for runner in self._runners.values() if runner.deadline]
        next_deadline = min([*self._timers.values(), *sampler_deadlines])
        next_sample_time = min([*self._next_sample_times.values(), *self._extra_sample_times], default=math.inf)
        return max(min(next_sample_time - time.time(), next_deadline - time.monotonic()), 0)

    def _start_due_samples(self) -> None:
        """Start the scheduled and extra samples that are due, and abandon those that have timed out."""
        now = time.time()
        extra_sample_due = any(due <= now for due in self._extra_sample_times)
        latest = now + _MAX_EXTRA_SAMPLE_DELAY_SECONDS
        self._extra_sample_times = {due for due in self._extra_sample_times if now < due < latest}
        if extra_sample_due or any(due <= now for due in self._next_sample_times.values()):
            self._node.jobs.refresh()
        for name, runner in self._runners.items():
            scheduled = self._next_sample_times[name]
            is_due = scheduled <= now
            clock_was_set_back = scheduled > now + runner.plan.interval_seconds + 1
            if is_due or clock_was_set_back:
                self._next_sample_times[name] = runner.plan.next_time_after(now)
            if timed_out := runner.check_timeout():
                self._unwritten_results.append(timed_out)
            if is_due:
                # A sample that starts a second or more late gets its real time.
                sample_time = scheduled if now - scheduled < 1 else now
                if not self._start_sample(runner, sample_time):
                    self._results.count_missed(name)
            elif extra_sample_due and runner.plan.on_hook:
                self._start_extra_sample(runner, now)

    def _start_sample(self, runner: SamplerRunner, sample_time: float) -> bool:
        started = runner.start(sample_time)
        if started:
            self._last_sample_times[runner.plan.name] = sample_time
        return started

    def _start_extra_sample(self, runner: SamplerRunner, now: float) -> None:
        """Start a sample for a prolog or an epilog. At most one a second, because record times are whole seconds."""
        name, second = runner.plan.name, int(now)
        if second == int(self._last_sample_times.get(name, self._start_time)):
            self._extra_sample_times.add(second + 1)
        elif second != int(self._next_sample_times[name]):
            self._start_sample(runner, second)

    def _run_due_timers(self) -> None:
        due_actions = [action for action, due in self._timers.items() if due <= time.monotonic()]
        for action in due_actions:
            del self._timers[action]
            action()

    def _read_new_hooks(self) -> None:
        now = time.time()
        for hook in self._watcher.read_new_hooks():
            self._schedule_shipping()
            if hook.hook in ("prolog", "epilog"):
                self._node.jobs.add_hook(hook)
                self._extra_sample_times.add(now)
            if hook.hook == "prolog":  # a job's processes start only after its prolog, so sample again
                self._extra_sample_times.add(now + 1)

    def _add_result(self, result: SampleResult) -> None:
        """Queue a result for writing. A sample that arrives after its timeout is kept, but a late error is not."""
        runner = self._runners.get(result.sampler)
        if runner is None or runner.accept(result) or result.output is not None:
            self._unwritten_results.append(result)
        for record in result.records:
            self._describe_new_gpus(record)

    def _describe_new_gpus(self, record: Attributes) -> None:
        """Run `sysinfo` again if a sample has more GPUs than it found, as when their driver was not ready at boot."""
        if isinstance(record, SysinfoAttributes):
            described = sum(1 for card in record.cards if card.manufacturer)
            self._described_gpus = max(described, self._described_gpus)
        elif isinstance(record, SampleAttributes) and record.system and SYSINFO in self._runners:
            working = sum(1 for gpu in record.system.gpus if not gpu.failing)
            if working > self._described_gpus and self._runners[SYSINFO].start(time.time()):
                self._described_gpus = working

    def _schedule_write(self) -> None:
        if not self._unwritten_results:
            return
        due = time.monotonic()
        if any(runner.deadline for runner in self._runners.values()):
            due += _WRITE_DELAY_SECONDS
        self._timers[self._write_results] = min(self._timers.get(self._write_results, math.inf), due)

    def _write_results(self) -> None:
        results, self._unwritten_results = self._unwritten_results, []
        if any(isinstance(result.output, Report) and result.output.records for result in results):
            self._outbox.forget_size()  # a sampler has written to the outbox directly
        self._outbox.write(self._results.to_records(results))
        self._watcher.ensure_watching()
        self._schedule_shipping()

    def _write_heartbeat(self) -> None:
        config = self._site.config.agent
        shipped = self._shipper.report(config.timeout)
        problems = list(shipped.problems)
        if self._outbox.problem:
            problems.append(self._outbox.problem)
        shipping = SourceResult("ship", ok=not problems, records=shipped.records, problems=problems)
        shipping.clock_offset_seconds = round(shipped.clock_offset or 0) or None
        samplers = self._results.finish_period(runner.plan for runner in self._runners.values())
        heartbeat = Heartbeat(moment(time.time()), self._node.cluster, self._node.name, "agent", [*samplers, shipping])
        self._outbox.write([make_record(heartbeat)])
        self._timers[self._write_heartbeat] = time.monotonic() + config.heartbeat
        self._schedule_shipping()

    def _schedule_shipping(self) -> None:
        """Set the shipping timer, unless it is set. Each node has a different delay, to spread the spool's load."""
        config, fraction = self._site.config.agent, delay_fraction(self._node.name)
        if config.ship_interval:
            delay_seconds = (fraction * config.ship_interval - time.time()) % config.ship_interval
        else:
            half_intervals = [runner.plan.interval_seconds / 2 for runner in self._runners.values()]
            delay_seconds = fraction * min([config.ship_spread, *half_intervals])
        self._timers.setdefault(self._ship, time.monotonic() + delay_seconds)

    def _ship(self) -> None:
        self._read_new_hooks()
        if not self._shipper.start():
            self._timers[self._ship] = time.monotonic() + 1

    def _shut_down(self) -> None:
        """Stop the samplers, write their last results and a heartbeat, and try to ship them."""
        deadline = time.monotonic() + _SHUTDOWN_STEP_SECONDS
        for runner in self._runners.values():
            runner.close(max(deadline - time.monotonic(), 0.1))
        while not self.inbox.empty():
            if isinstance(message := self.inbox.get(), SampleResult):
                self._add_result(message)
        self._read_new_hooks()
        self._write_results()
        self._write_heartbeat()
        self._shipper.report(_SHUTDOWN_STEP_SECONDS, wait=True)
        if self._shipper.start():
            self._shipper.report(_SHUTDOWN_STEP_SECONDS, wait=True)


def run_agent(site: Site, make_plans: Callable[[Site], dict[str, SamplerPlan]]) -> None:
    """Run the agent until SIGTERM or SIGINT. SIGHUP reloads the config."""
    sampler_names = ", ".join(make_plans(site))
    with locked(site.store.outbox.writable() / ".agent.lock", "agent"):
        agent = NodeAgent(site, make_plans)
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda number, _: agent.inbox.put(signal.Signals(number)))
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGHUP])
        notify("READY=1")
        log.info("Agent started on node %s of cluster %s. Samplers: %s", site.node, site.cluster, sampler_names)
        if os.geteuid() != 0:
            log.info(_NOT_ROOT_MESSAGE)
        agent.run()
    log.info("Agent stopped")
