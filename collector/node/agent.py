"""The node's service: one loop that keeps time, while samplers and shipping run on threads of their own."""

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
from collector.node.once import node_of
from collector.node.outbox import Outbox
from collector.node.plan import SYSINFO, Plan
from collector.node.shipper import Shipper, share_of
from collector.node.slot import Outcome, Slot
from collector.node.tally import Tally
from collector.systemd import notify
from spool.errors import UsageError
from spool.lock import locked
from spool.records.heartbeat import Heartbeat, SourceResult
from spool.records.record import make_record
from spool.records.times import moment
from spool.report import Report

log = logging.getLogger(__name__)

#: How long the quick samplers' records wait for a slow one's, so as to share a file.
_GATHER_SECONDS = 1.0
_GOODBYE_SECONDS = 3.0
_WITHOUT_ROOT = (
    "not running as root; root would add the I/O counters, program paths and environments of other users' "
    "processes, RAPL energy and Lustre's counters"
)


class Agent:
    """Marks are on the wall clock. Everything else that is timed is on the monotonic one."""

    def __init__(self, site: Site, plan: Callable[[Site], dict[str, Plan]]) -> None:
        self._site = site
        self._plan = plan
        self._node = node_of(site)
        #: None means that the hook has left a record.
        self.inbox: queue.SimpleQueue[Outcome | signal.Signals | None] = queue.SimpleQueue()
        self._tally = Tally(self._node)
        self._outbox = Outbox(site.store, site.cluster, site.node, site.config.agent.outbox_cap)
        self._watcher = HookWatcher(site.store.outbox.path, lambda: self.inbox.put(None))
        self._shipper = Shipper(site, self._watcher.is_unheard)
        self._slots: dict[str, Slot] = {}
        self._next_marks: dict[str, float] = {}
        self._last_marks: dict[str, float] = {}
        self._prompts: set[float] = set()
        self._gathered: list[Outcome] = []
        self._timers: dict[Callable[[], None], float] = {}

    def run(self) -> None:
        self._watcher.keep_watching()
        self._apply(self._plan(self._site))
        self._beat()
        while True:
            with suppress(queue.Empty):
                message = self.inbox.get(timeout=self._seconds_to_wait())
                if isinstance(message, Outcome):
                    self._gather(message)
                elif message is None:
                    self._hear_hooks()
                elif message == signal.SIGHUP:
                    self._reload()
                else:
                    break
            self._tick()
        self._stop()

    def _apply(self, plans: dict[str, Plan]) -> None:
        """Samplers whose plan is the same go on undisturbed."""
        for name in [name for name, slot in self._slots.items() if slot.plan != plans.get(name)]:
            self._slots.pop(name).close()
            del self._next_marks[name]
        for name in [name for name in plans if name not in self._slots]:
            self._slots[name] = Slot(plans[name], self._node, self.inbox.put)
            self._next_marks[name] = plans[name].mark_after(time.time())
            if name == SYSINFO:
                self._slots[name].start(time.time())

    def _reload(self) -> None:
        try:
            site = self._site.reloaded()
            plans = self._plan(site)
        except UsageError as error:
            log.error("the old config is kept: %s", error)
            return
        self._beat()  # so that each heartbeat speaks of one set of intervals
        self._site = site
        self._outbox.cap_bytes = site.config.agent.outbox_cap
        self._node.jobs.job_file = node_of(site).jobs.job_file
        self._timers.pop(self._ship, None)
        self._apply(plans)
        self._beat()
        log.info("reconfigured; the samplers are %s", ", ".join(plans))

    def _seconds_to_wait(self) -> float:
        deadlines = [*self._timers.values(), *(slot.deadline for slot in self._slots.values() if slot.deadline)]
        marks = min([*self._next_marks.values(), *self._prompts], default=math.inf)
        return max(min(marks - time.time(), min(deadlines) - time.monotonic()), 0)

    def _tick(self) -> None:
        now = time.time()
        prompted = any(prompt <= now for prompt in self._prompts)
        self._prompts = {prompt for prompt in self._prompts if now < prompt < now + 5}
        if prompted or any(mark <= now for mark in self._next_marks.values()):
            self._node.jobs.refresh()
        for name, slot in self._slots.items():
            mark = self._next_marks[name]
            if not now < mark <= now + slot.plan.interval + 1:  # it is due, or the clock was set back
                self._next_marks[name] = slot.plan.mark_after(now)
            if late := slot.overdue():
                self._gathered.append(late)
            if mark <= now:
                if not self._start(slot, mark if now - mark < 1 else now):
                    self._tally.missed(name)
            elif prompted and slot.plan.on_hook:
                self._start_prompted(slot, now)
        if self._gathered:
            wait = _GATHER_SECONDS if any(slot.deadline for slot in self._slots.values()) else 0
            self._timers[self._write] = min(self._timers.get(self._write, math.inf), time.monotonic() + wait)
        for action in [action for action, due in self._timers.items() if due <= time.monotonic()]:
            del self._timers[action]
            action()

    def _start(self, slot: Slot, mark: float) -> bool:
        started = slot.start(mark)
        if started:
            self._last_marks[slot.plan.name] = mark
        return started

    def _start_prompted(self, slot: Slot, now: float) -> None:
        """At most one sample a second, however many jobs start: a record's time is in whole seconds."""
        name = slot.plan.name
        if int(now) == int(self._last_marks.get(name, 0)):
            self._prompts.add(int(now) + 1)
        elif int(now) != int(self._next_marks[name]):
            self._start(slot, int(now))

    def _hear_hooks(self) -> None:
        now = time.time()
        for hook in self._watcher.new_hooks():
            self._plan_shipment()
            if hook.hook in ("prolog", "epilog"):
                self._node.jobs.hear(hook)
                # A job's processes start only after its prolog, so there is a second look.
                self._prompts |= {now, now + 1} if hook.hook == "prolog" else {now}

    def _gather(self, outcome: Outcome) -> None:
        slot = self._slots.get(outcome.name)
        if slot is None or slot.accept(outcome) or outcome.attributes is not None:
            self._gathered.append(outcome)

    def _write(self) -> None:
        outcomes, self._gathered = self._gathered, []
        if any(isinstance(outcome.attributes, Report) and outcome.attributes.records for outcome in outcomes):
            self._outbox.measure_anew()
        self._outbox.write(self._tally.records(outcomes))
        self._watcher.keep_watching()
        self._plan_shipment()

    def _beat(self) -> None:
        config = self._site.config.agent
        shipped = self._shipper.report(config.timeout)
        problems = [*shipped.problems, *filter(None, [self._outbox.problem])]
        sources = self._tally.close_period(slot.plan for slot in self._slots.values())
        sources.append(SourceResult("ship", not problems, records=shipped.records, problems=problems))
        sources[-1].clock_offset_seconds = round(shipped.clock_offset or 0) or None
        beat = Heartbeat(moment(time.time()), self._node.cluster, self._node.name, "agent", sources)
        self._outbox.write([make_record(beat)])
        self._timers[self._beat] = time.monotonic() + config.heartbeat
        self._plan_shipment()

    def _plan_shipment(self) -> None:
        config, share = self._site.config.agent, share_of(self._node.name)
        if config.ship_interval:
            wait = (share * config.ship_interval - time.time()) % config.ship_interval
        else:
            wait = share * min([config.ship_spread, *(slot.plan.interval / 2 for slot in self._slots.values())])
        self._timers.setdefault(self._ship, time.monotonic() + wait)

    def _ship(self) -> None:
        self._hear_hooks()
        if not self._shipper.start():
            self._timers[self._ship] = time.monotonic() + 1

    def _stop(self) -> None:
        deadline = time.monotonic() + _GOODBYE_SECONDS
        for slot in self._slots.values():
            slot.close(max(deadline - time.monotonic(), 0.1))
        while not self.inbox.empty():
            if isinstance(message := self.inbox.get(), Outcome):
                self._gather(message)
        self._hear_hooks()
        self._write()
        self._beat()
        self._shipper.report(_GOODBYE_SECONDS, wait=True)
        if self._shipper.start():
            self._shipper.report(_GOODBYE_SECONDS, wait=True)


def run_agent(site: Site, plan: Callable[[Site], dict[str, Plan]]) -> None:
    """Run until SIGTERM or SIGINT. SIGHUP reads the config again."""
    names = ", ".join(plan(site))
    with locked(site.store.outbox.writable() / ".agent.lock", "agent"):
        agent = Agent(site, plan)
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda number, _: agent.inbox.put(signal.Signals(number)))
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGHUP])
        notify("READY=1")
        log.info("sampling %s of %s: %s", site.node, site.cluster, names)
        if os.geteuid():
            log.info(_WITHOUT_ROOT)
        agent.run()
    log.info("stopped")
