"""Computing what each run of one HTCondor job held and used. No I/O.

These facts about HTCondor's shadow, the daemon that writes the events, decide what counts as a measurement:

- It sets a run's CPU time to zero at the start, and raises it when the execute node reports. It prints that value even
  if no report came.
- After it has lost contact with the node, it prints the last value that it received.
- It keeps the peak memory and the GPU load from one run to the next, and prints them again. The memory may then be
  rounded up.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

from collector.lifecycle.condor import ad as ads
from collector.lifecycle.condor.jobs import CondorJob
from collector.lifecycle.condor.parsed import ParsedEvent
from collector.lifecycle.condor.resources import (
    ResourceReport,
    Resources,
    format_tres,
    read_resources,
    total_resources,
)
from collector.lifecycle.timeline import JobRun, Timeline
from spool.records.lifecycle import Period

#: The events that report a run's CPU time.
_ACCOUNTING_EVENTS = ("JOB_EVICTED", "JOB_TERMINATED")
_EVENTS_WITH_RESOURCES = frozenset({"EXECUTE", "IMAGE_SIZE", "JOB_HELD", "SHADOW_EXCEPTION", *_ACCOUNTING_EVENTS})
#: Whether the shadow is in contact with the execute node after an event.
_HAS_CONTACT_AFTER_EVENT = {
    "JOB_DISCONNECTED": False,
    "JOB_RECONNECT_FAILED": False,
    "SHADOW_EXCEPTION": False,
    "JOB_RECONNECTED": True,
    "JOB_TERMINATED": True,
}
#: A run's last events can follow the hold or removal that ended it. HTCondor gives a job this long to exit by default.
_VACATE_SECONDS = 600
#: A CPU time is wrong if it is under this share of what the load in the resource table adds up to.
_MIN_SHARE_OF_LOAD = 0.1
#: That load counts only if it is this high, and adds up to this many seconds.
_MIN_BUSY_CPUS = 0.05
_MIN_BUSY_SECONDS = 2
#: A GPU load is impossible if it exceeds the number of GPUs by more than this factor.
_GPU_LOAD_TOLERANCE = 1.05


class CpuSeconds(NamedTuple):
    user: int
    system: int


class _Accounting(NamedTuple):
    """A run's eviction or termination, and its resource table."""

    event: ParsedEvent
    report: ResourceReport


@dataclass
class _RunEvents:
    """A run and the events that describe it."""

    run: JobRun
    #: The starts of a parallel job's nodes. They precede the start of the job.
    node_starts: list[ParsedEvent]
    start: ParsedEvent
    reports: list[ResourceReport] = field(default_factory=list)
    accounting: _Accounting | None = None
    has_contact: bool = True
    has_size_update: bool = False

    def add(self, event: ParsedEvent) -> None:
        """Add an event, unless it belongs to a later try to start the job."""
        if self.run.end and (event.time - self.run.end).total_seconds() > _VACATE_SECONDS:
            return
        if self.accounting and event.name != "JOB_HELD":  # The reason of a hold may have the run's memory.
            return
        self.has_contact = _HAS_CONTACT_AFTER_EVENT.get(event.name, self.has_contact)
        if event.name == "IMAGE_SIZE":
            self.has_size_update = True
        if event.name in _EVENTS_WITH_RESOURCES:
            self.reports.append(read_resources(event.ad))
        if event.name in _ACCOUNTING_EVENTS:
            self.accounting = _Accounting(event, self.reports[-1])


@dataclass
class RunUsage:
    """What one run held and used. None and empty values are unknown."""

    run: JobRun
    hosts: list[str]
    requested: Resources
    allocated: Resources
    has_contact: bool
    cpu: CpuSeconds | None = None
    #: Whether the log has a CPU time, but its resource table shows far more load.
    cpu_is_contradicted: bool = False
    peak_memory_kb: int | None = None
    busy_gpus: float | None = None

    def describe(self, period: Period) -> None:
        """Set all of a period's fields except its times."""
        period.hosts = self.hosts
        period.allocated_resources = format_tres(self.allocated)
        period.peak_memory_kb = self.peak_memory_kb
        period.busy_gpus = self.busy_gpus
        if self.cpu:
            period.user_cpu_seconds = self.cpu.user
            period.system_cpu_seconds = self.cpu.system


@dataclass
class JobUsage:
    """What one job held and used in all its runs."""

    runs: list[RunUsage]
    requested: Resources
    allocated: Resources
    #: It includes what lost runs had reported, so it can exceed the sum over `runs`.
    cpu: CpuSeconds | None
    sent_bytes: int | None
    received_bytes: int | None


def usage_of(job: CondorJob) -> JobUsage:
    """Return a job's runs and totals."""
    runs = _measure_runs(_split_into_runs(job))
    endings = _run_endings(job)
    stated_total = _cpu_seconds(endings[-1], "TotalRemoteUsage") if endings else None
    if stated_total and job.events[0].name == "SUBMIT":
        _assign_remainder(runs, stated_total)
    requested, allocated = _latest_resources(runs, endings)
    return JobUsage(
        runs=runs,
        requested=requested,
        allocated=allocated,
        cpu=_total_cpu(runs, endings, stated_total),
        sent_bytes=_total_bytes(endings, "SentBytes"),
        received_bytes=_total_bytes(endings, "ReceivedBytes"),
    )


def _split_into_runs(job: CondorJob) -> list[_RunEvents]:
    timeline = Timeline()
    runs: list[_RunEvents] = []
    current = None
    node_starts: dict[object, ParsedEvent] = {}
    for event in job.events:
        timeline.add_event(event.time, event.name, job.job_id)
        if len(timeline.runs) > len(runs):
            current = _RunEvents(timeline.runs[-1], node_starts=list(node_starts.values()), start=event)
            runs.append(current)
            node_starts = {}
        if event.name == "NODE_EXECUTE":
            node_starts[ads.amount(event.ad, "Node") or event.ad.get("Subproc")] = event
        elif event.name == "JOB_RELEASED":
            current = None
        elif current:
            current.add(event)
    return runs


def _measure_runs(runs: list[_RunEvents]) -> list[RunUsage]:
    """Measure each run, and remove the values that only repeat those of an earlier run."""
    usages = []
    earlier_peaks_kb: set[int | None] = set()
    earlier_gpu_load = None
    for events in runs:
        usage = _measure_run(events, earlier_peaks_kb)
        gpu_load = usage.busy_gpus
        if usage.cpu is None and gpu_load in (0, earlier_gpu_load):
            usage.busy_gpus = None
        earlier_gpu_load = gpu_load
        usages.append(usage)
        earlier_peaks_kb.update(report.peak_memory_kb for report in events.reports)
    return usages


def _measure_run(events: _RunEvents, earlier_peaks_kb: set[int | None]) -> RunUsage:
    starts = events.node_starts or [events.start]
    usage = RunUsage(
        run=events.run,
        hosts=list(dict.fromkeys(host for start in starts if (host := ads.execute_host(start.ad)))),
        requested={},
        allocated={},
        has_contact=events.has_contact,
    )
    for report in events.reports:
        usage.requested = report.requested | usage.requested
        usage.allocated = report.allocated | usage.allocated
    peak_memory_kb = max((report.peak_memory_kb or 0 for report in events.reports), default=0) or None
    if peak_memory_kb not in earlier_peaks_kb:
        usage.peak_memory_kb = peak_memory_kb
    if events.accounting and events.has_contact and events.run.has_known_length:
        is_terminated = events.accounting.event.name == "JOB_TERMINATED"
        has_load = events.accounting.report.busy_cpus is not None
        has_own_table = events.has_size_update or not any(earlier_peaks_kb)
        # A node that measures memory also measures CPU time. It always sends both when the job exits by itself.
        node_has_reported = peak_memory_kb is not None and (is_terminated or (has_load and has_own_table))
        _add_accounting(usage, events.accounting, node_has_reported)
    if len(events.node_starts) > 1:
        _extend_to_all_nodes(usage, events.node_starts)
    return usage


def _add_accounting(usage: RunUsage, accounting: _Accounting, node_has_reported: bool) -> None:
    """Set the CPU time and the GPU load from a run's eviction or termination."""
    report = accounting.report
    cpu = _cpu_seconds(accounting.event, "RunRemoteUsage")
    usage.cpu_is_contradicted = cpu is not None and _load_contradicts(report, usage.run, cpu)
    if cpu and not usage.cpu_is_contradicted and (any(cpu) or node_has_reported):
        usage.cpu = cpu
    gpus = usage.allocated.get("gres/gpu") or usage.requested.get("gres/gpu")
    if gpus and report.busy_gpus is not None and report.busy_gpus <= gpus * _GPU_LOAD_TOLERANCE:
        usage.busy_gpus = float(min(report.busy_gpus, gpus))


def _load_contradicts(report: ResourceReport, run: JobRun, cpu: CpuSeconds) -> bool:
    busy_cpus = report.busy_cpus or 0
    busy_seconds = busy_cpus * ((run.last_seen - run.start).total_seconds() - run.suspended_seconds)
    has_load = busy_cpus >= _MIN_BUSY_CPUS and busy_seconds >= _MIN_BUSY_SECONDS
    return has_load and sum(cpu) < _MIN_SHARE_OF_LOAD * busy_seconds


def _extend_to_all_nodes(usage: RunUsage, node_starts: list[ParsedEvent]) -> None:
    """Correct the run of a parallel job. Its CPU time covers all nodes, but its resource table has only one."""
    slots = [read_resources(start.ad).allocated or usage.allocated for start in node_starts]
    usage.allocated = total_resources(slots)
    usage.requested = total_resources([usage.requested] * len(node_starts))
    usage.peak_memory_kb = None
    usage.busy_gpus = None


def _run_endings(job: CondorJob) -> list[ParsedEvent]:
    """Return the events with a run's totals, up to the first termination. A restarted shadow may repeat that one."""
    endings = []
    for event in job.events:
        if event.name in _ACCOUNTING_EVENTS or event.name == "SHADOW_EXCEPTION":
            endings.append(event)
        if event.name == "JOB_TERMINATED":
            break
    return endings


def _cpu_seconds(event: ParsedEvent, key: str) -> CpuSeconds | None:
    usage = ads.parse_usage(event.ad.get(key))
    return CpuSeconds(usage.user.total_seconds, usage.system.total_seconds) if usage else None


def sum_cpu(parts: list[CpuSeconds]) -> CpuSeconds:
    return CpuSeconds(sum(part.user for part in parts), sum(part.system for part in parts))


def _assign_remainder(runs: list[RunUsage], total: CpuSeconds) -> None:
    """If only one run has no CPU time, give it what the job's total has beyond the other runs.

    A run that lost contact gets nothing, because the total has only a part of its CPU time.
    """
    unmeasured = [run for run in runs if run.cpu is None]
    if len(unmeasured) != 1:
        return
    (usage,) = unmeasured
    if usage.cpu_is_contradicted:
        return
    measured = sum_cpu([run.cpu for run in runs if run.cpu])
    remainder = CpuSeconds(total.user - measured.user, total.system - measured.system)
    rounding_seconds = 2 * (len(runs) - 1)  # Each run's two times are rounded down.
    if usage.has_contact and usage.run.has_known_length and min(remainder) >= 0 and sum(remainder) > rounding_seconds:
        usage.cpu = remainder


def _total_cpu(runs: list[RunUsage], endings: list[ParsedEvent], stated_total: CpuSeconds | None) -> CpuSeconds | None:
    """Return the job's CPU time. The total that HTCondor states may omit the runs before the last one."""
    measured = [run.cpu for run in runs if run.cpu]
    reported = [cpu for event in endings if (cpu := _cpu_seconds(event, "RunRemoteUsage"))]
    candidates = [sum_cpu(measured), sum_cpu(reported), stated_total or CpuSeconds(0, 0)]
    total = CpuSeconds(max(cpu.user for cpu in candidates), max(cpu.system for cpu in candidates))
    return total if measured or any(total) else None


def _total_bytes(endings: list[ParsedEvent], key: str) -> int | None:
    """Return the job's stated total, or the sum over its runs if that is more."""
    amounts = [amount for event in endings if (amount := ads.amount(event.ad, key)) is not None]
    stated_total = ads.amount(endings[-1].ad, f"Total{key}") if endings else None
    if not amounts:
        return stated_total
    return max(sum(amounts), stated_total or 0)


def _latest_resources(runs: list[RunUsage], endings: list[ParsedEvent]) -> tuple[Resources, Resources]:
    """Return the job's latest known request and allocation."""
    if not runs and endings:  # The log does not have the start.
        report = read_resources(endings[-1].ad)
        return report.requested, report.allocated
    requested: Resources = {}
    allocated: Resources = {}
    for run in runs:
        if run.allocated and run.allocated != allocated:
            requested = {}  # The request may have been changed, as is usual after a hold for too much memory.
            allocated = run.allocated
        requested = run.requested or requested
    return requested, allocated
