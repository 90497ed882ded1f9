"""The records that the agent and the hook on a generated node would have written."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from collector.demo.attempt import Attempt
from collector.demo.cluster import CLUSTER, HISTORY_SECONDS, INTERVAL_SECONDS, Node
from collector.demo.readings import NodeReadings
from collector.hardware.context import Context
from collector.hardware.fault_record import record_of
from collector.hardware.files import FILE_LOG
from collector.hardware.gather import faults_in
from collector.hardware.registers import Decoder
from spool.records.base import Attributes
from spool.records.hardware import Hardware
from spool.records.heartbeat import Heartbeat, SourceResult
from spool.records.hook import Hook
from spool.records.record import Record, make_record
from spool.records.times import DAY, HOUR, moment, rfc3339

#: How long the nodes have been up when the history begins.
_UPTIME_SECONDS = 20 * DAY
#: Slurm's default SlurmdTimeout: how long after a crash it sets a node down.
_SLURMD_TIMEOUT_SECONDS = 300
_BOOT_SECONDS = 90


class _AgentPeriod(NamedTuple):
    """A time in which the agent runs without interruption. `end` is not included."""

    start: int
    end: int
    boot_time: int


def node_records(node: Node, all_attempts: Sequence[Attempt], now: int) -> Iterator[Record]:
    """Yield all records of one node up to `now`."""
    attempts = [attempt for attempt in all_attempts if node.name in attempt.gpus_by_node and attempt.start <= now]
    attempts.sort(key=lambda attempt: attempt.start)
    for period in _agent_periods(node, attempts, now):
        yield from map(make_record, _agent_records(node, attempts, period))
    for attempt in attempts:
        yield from map(make_record, _hooks(node, attempt, now))
        if attempt.job.kernel_log and node.name == attempt.nodes[-1]:
            yield from map(make_record, _faults(node, attempt))


def _agent_periods(node: Node, attempts: list[Attempt], now: int) -> Iterator[_AgentPeriod]:
    start = now - HISTORY_SECONDS
    boot_time = start - _UPTIME_SECONDS
    for attempt in attempts:
        if node.name != attempt.nodes[-1]:
            continue
        if silence := attempt.job.silence:
            end = attempt.start + round(silence.hours_after_start * HOUR)
            yield _AgentPeriod(start, end, boot_time)
            start = end + round(silence.hours * HOUR)
        if attempt.job.outage:
            yield _AgentPeriod(start, attempt.end - _SLURMD_TIMEOUT_SECONDS, boot_time)
            start = attempt.outage_end
            boot_time = start - _BOOT_SECONDS
    yield _AgentPeriod(start, now + 1, boot_time)


def _agent_records(node: Node, attempts: list[Attempt], period: _AgentPeriod) -> Iterator[Attributes]:
    def readings_at(time: int) -> NodeReadings:
        started = [attempt for attempt in attempts if period.boot_time <= attempt.start <= time]
        return NodeReadings(node, time, period.boot_time, started)

    for time in range(period.start, period.end, DAY):
        yield readings_at(time).sysinfo()
    joules_at_start = readings_at(period.start).rapl_joules()
    # Scheduled samples are aligned to the clock. The agent takes extra ones when a job starts or ends.
    scheduled = range(period.start + -period.start % INTERVAL_SECONDS, period.end, INTERVAL_SECONDS)
    hook_times = (time for attempt in attempts for time in (attempt.start + 1, attempt.end))
    extra = (time for time in hook_times if period.start <= time < period.end)
    counts: Counter[str] = Counter()
    for time in sorted({*scheduled, *extra}):
        readings = readings_at(time)
        by_sampler: dict[str, list[Attributes | None]] = {
            "sample": [readings.sample(), readings.gpu()],
            "cgroup": [readings.cgroup()],
        }
        if "rapl" in node.samplers:
            by_sampler["rapl"] = [readings.rapl(joules_at_start)]
        if "ipmi" in node.samplers and time in scheduled:
            by_sampler["ipmi"] = [readings.ipmi()]
        for sampler, results in by_sampler.items():
            records = [record for record in results if record is not None]
            counts[sampler] += len(records)
            yield from records
        if time in scheduled:
            yield _heartbeat(node, time, counts)
            counts.clear()


def _heartbeat(node: Node, time: int, counts: Counter[str]) -> Heartbeat:
    sources = [
        SourceResult(sampler, ok=True, interval_seconds=float(INTERVAL_SECONDS), records=count)
        for sampler, count in counts.items()
    ]
    shipping = SourceResult("ship", ok=True, records=counts.total())
    return Heartbeat(moment(time), CLUSTER, node.name, "agent", [*sources, shipping])


def _hooks(node: Node, attempt: Attempt, now: int) -> Iterator[Hook]:
    job = attempt.job

    def hook_at(name: str, time: int) -> Hook:
        return Hook(
            moment(time),
            CLUSTER,
            node.name,
            hook=name,
            job_id=str(attempt.job_id),
            restart_count=attempt.restarts,
            uid=job.user.uid,
            user=job.user.name,
            partition=job.partition,
            nodes=attempt.node_list,
            gpus=attempt.gpus_by_node[node.name] or None,
        )

    yield hook_at("prolog", attempt.start)
    has_crashed = job.outage is not None and node.name == attempt.nodes[-1]
    if attempt.end <= now and not has_crashed:
        epilog = hook_at("epilog", attempt.end)
        epilog.exit_code = job.exit.code
        yield epilog


def _faults(node: Node, attempt: Attempt) -> Iterator[Hardware]:
    """Yield the faults that the real decoder finds in the job's kernel messages."""
    pid = attempt.tasks_by_node[node.name][-1].pid
    log = ""
    for message in attempt.job.kernel_log:
        text = message.text.format(job=attempt.job_id, pid=pid, uid=attempt.job.user.uid)
        log += f"{rfc3339(attempt.end - message.seconds_before_end)} {node.name} kernel: {text}\n"
    context = Context(CLUSTER, node.name, modified=attempt.end)
    decoder = Decoder([])
    for fault in faults_in([log.encode()], context):
        yield record_of(fault, decoder, context, FILE_LOG)
