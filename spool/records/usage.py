"""The `usage` record: a summary of one node's readings in one hour. An absent field is unknown.

The record's `time` is the start of the hour, and every other time in it is in seconds since then.
"""

from operator import lt
from typing import Annotated

from msgspec import Meta

from spool.records.base import BoundedUint, NodeAttributes, RecordStruct, Ufloat, Uint
from spool.records.cgroup import JobCgroup
from spool.records.times import HOUR

#: The time of a reading in the record's hour.
Offset = Annotated[float, Meta(ge=0, le=3600)]
#: A time that may also be in the hour before.
EarlierOffset = Annotated[float, Meta(ge=-3600, le=3600)]
#: A limit on every amount, so that sums and products of amounts cannot overflow.
LARGEST_AMOUNT = 1e30
Amount = Annotated[float, Meta(ge=0, le=LARGEST_AMOUNT)]
#: The fields that have a value for each bin.
_COLUMNS = (
    *("readings", "cpu_seconds", "memory_kb", "load_average", "read_kb", "written_kb", "util_percent", "joules"),
    *("cpu_stall_seconds", "memory_stall_seconds", "io_stall_seconds", "oom_kills"),
)


class Series(RecordStruct):
    """Consecutive bins of time. Each bin reaches from the end of the one before it to a reading.

    Every list of numbers in a series has one value for each bin. The first bin has only one reading.
    """

    #: The time of the reading before the first one. Without such a reading, the first bin has no length.
    start: EarlierOffset
    ends: Annotated[list[Offset], Meta(min_length=1)]
    #: The number of readings in each bin.
    readings: list[Annotated[int, Meta(ge=1, le=10**7)]]


class ReadingTimes(RecordStruct):
    """When a node wrote the records of one type."""

    times: list[Offset]
    #: The longest interval that the agent's heartbeats of this hour report.
    interval_seconds: Annotated[float, Meta(ge=1, le=10**7)] | None = None


class GpuLoad(RecordStruct):
    """The load of a whole GPU or of a MIG instance."""

    index: Uint
    uuid: str | None = None
    mig: bool = False
    #: The device's share of a whole GPU.
    share: Annotated[float, Meta(ge=0, le=1)] = 1
    #: The mean in each bin, as a percentage of this device.
    util_percent: list[Annotated[float, Meta(ge=0, le=100)]] | None = None
    #: The highest single reading.
    peak_percent: Ufloat | None = None
    #: The highest reading in each bin.
    memory_kb: list[Uint] | None = None
    #: Why the load is unknown.
    problem: str | None = None
    #: For a job: whether another job had a process on the device.
    shared: bool = False
    #: For a job: whether the device listed no job at all. Then the load is the device's own, and may be any job's.
    unattributed: bool = False


class Card(RecordStruct):
    """The health of a whole GPU."""

    index: Uint
    failing: bool = False
    peak_celsius: int | None = None


class NodeSeries(Series):
    """The load of the whole node, including what ran outside jobs."""

    #: If the number of CPUs is unknown, `cpu_seconds` is estimated from the sampled processes.
    cpu_seconds: list[Amount]
    cpus: Uint | None = None
    #: The highest reading in each bin.
    memory_kb: list[Uint] | None = None
    #: The mean of the one-minute load averages.
    load_average: list[Amount] | None = None
    #: What the local disks read and wrote.
    read_kb: list[Amount] | None = None
    written_kb: list[Amount] | None = None
    #: The whole GPUs that the samples list.
    cards: list[Card] = []
    #: The type of the records that `gpus` comes from: `gpu` or `sample`.
    gpu_source: str | None = None
    gpus: list[GpuLoad] = []


class ProcessTotals(RecordStruct):
    """A job's processes in one sample."""

    #: All CPU time that they have used so far.
    cpu_seconds: Amount
    #: A checksum of their IDs. It tells whether two samples that are hours apart show the same processes.
    pid_checksum: Uint
    read_kb: Uint | None = None
    written_kb: Uint | None = None
    #: The CPU load that the sample itself reports. It is given only for the first reading of a series.
    busy_cores: Amount | None = None


class ProcessSeries(Series):
    """A job's usage according to `sample` and `gpu` records."""

    first: ProcessTotals
    last: ProcessTotals
    cpu_seconds: list[Amount]
    #: The highest reading in each bin.
    memory_kb: list[Uint]
    read_kb: list[Amount] | None = None
    written_kb: list[Amount] | None = None
    #: Whether a process ended during the first bin, so that its last CPU time may be missing.
    lost_process: bool = False
    #: Whether none of the first sample's processes was in the sample at `start`.
    restarted: bool = False
    #: As in `NodeSeries`. It is absent if the node listed no GPU.
    gpu_source: str | None = None
    #: The number of devices that the node listed.
    node_devices: Uint = 0
    gpus: list[GpuLoad] = []


class CgroupSeries(Series):
    """A job's usage according to `cgroup` records."""

    #: The first and the last reading, unchanged.
    first: JobCgroup
    last: JobCgroup
    cpu_seconds: list[Amount] | None = None
    #: The highest memory in each bin, including the kernel's peaks between two readings.
    memory_kb: list[Uint] | None = None
    peak_cache_kb: Uint | None = None
    peak_with_swap_kb: Uint | None = None
    #: How much each of the cgroup's other totals rose in each bin.
    cpu_stall_seconds: list[Amount] | None = None
    memory_stall_seconds: list[Amount] | None = None
    io_stall_seconds: list[Amount] | None = None
    oom_kills: list[Amount] | None = None


class EnergySeries(Series):
    """What one meter measured. Meters can overlap: a node's power supply includes its CPUs."""

    #: The sampler or the sensor's source, such as `rapl` or `ipmi`. It is `gpu` for the power in samples.
    source: str
    name: str
    #: `J` for a counter of energy, and `W` for a power.
    unit: str
    #: The first and the last reading, in that unit.
    first: Amount
    last: Amount
    joules: list[Amount]
    component: str | None = None


class JobUsage(RecordStruct):
    """One job ID on the node. It can stand for several attempts."""

    job_id: Uint
    user: str | None = None
    processes: list[ProcessSeries] = []
    cgroups: list[CgroupSeries] = []


class Usage(NodeAttributes):
    #: Of a node's records for one hour, only the one with the highest revision counts.
    revision: BoundedUint = 0
    #: Whether an export has left out some of the jobs.
    partial: bool = False
    #: The number of the node's records of each type that were summarised, and that the hour before had.
    inputs: dict[str, BoundedUint] = {}
    earlier_inputs: dict[str, BoundedUint] = {}
    sample_times: ReadingTimes | None = None
    cgroup_times: ReadingTimes | None = None
    #: The boot times that the samples show, from the last one of the hour before on. Seconds since the epoch.
    boots: list[int] = []
    load: list[NodeSeries] = []
    energy: list[EnergySeries] = []
    jobs: list[JobUsage] = []


def is_consistent(usage: Usage) -> bool:
    """Return whether the record's times are in order, and its lists have a value for each bin."""
    of_jobs = [series for job in usage.jobs for series in (*job.processes, *job.cgroups)]
    times = [readings.times for readings in (usage.sample_times, usage.cgroup_times) if readings]
    return (
        usage.time.timestamp() % HOUR == 0
        and all(map(_is_ascending, times))
        and all(map(_is_consistent_series, (*usage.load, *usage.energy, *of_jobs)))
    )


def _is_ascending(times: list[float]) -> bool:
    return all(map(lt, times, times[1:]))


def _is_consistent_series(series: Series) -> bool:
    parts = [series, *getattr(series, "gpus", ())]
    columns = [getattr(part, name, None) for part in parts for name in _COLUMNS]
    return (
        series.start <= series.ends[0]
        and _is_ascending(series.ends)
        and {len(column) for column in columns if column is not None} == {len(series.ends)}
    )
