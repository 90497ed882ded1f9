"""The `event` record: one entry of a job log, or one change in a Slurm job. An absent field is unknown."""

from typing import Annotated

from msgspec import Meta

from spool.records.base import Attributes, BoundedUint, Instant, RecordStruct, Uint
from spool.records.times import LAST_SECOND

EpochSeconds = Annotated[int, Meta(ge=0, lt=LAST_SECOND)]


class PolledJob(RecordStruct):
    """Everything that Slurm reported about one run of a job or step. Times are seconds since the epoch."""

    job_id: BoundedUint
    submit: EpochSeconds
    state: str
    step: str = ""
    #: Whether accounting (slurmdbd), and not only the controller, has confirmed this state.
    accounted: bool = False
    name: str | None = None
    user: str | None = None
    uid: Uint | None = None
    account: str | None = None
    partition: str | None = None
    qos: str | None = None
    reservation: str | None = None
    array_job_id: BoundedUint | None = None
    array_task_id: Uint | None = None
    array_tasks: str | None = None
    het_job_id: BoundedUint | None = None
    het_job_offset: Uint | None = None
    eligible: EpochSeconds | None = None
    start: EpochSeconds | None = None
    end: EpochSeconds | None = None
    reason: str | None = None
    restarts: Uint | None = None
    exit_code: Uint | None = None
    signal: Uint | None = None
    cancelled_by: Uint | None = None
    priority: Uint | None = None
    #: -1 is unlimited.
    time_limit_minutes: int | None = None
    nodes: str | None = None
    distribution: str | None = None
    constraints: str | None = None
    requested_cpus: Uint | None = None
    requested_nodes: Uint | None = None
    requested_memory_kb: Uint | None = None
    requested_resources: str | None = None
    allocated_resources: str | None = None
    elapsed_seconds: Uint | None = None
    suspended_seconds: Uint | None = None
    user_cpu_seconds: Uint | None = None
    system_cpu_seconds: Uint | None = None
    ave_cpu_seconds: Uint | None = None
    min_cpu_seconds: Uint | None = None
    ave_rss_kb: Uint | None = None
    max_rss_kb: Uint | None = None
    ave_vm_kb: Uint | None = None
    max_vm_kb: Uint | None = None
    ave_read_kb: Uint | None = None
    ave_write_kb: Uint | None = None
    tasks: Uint | None = None
    group: str | None = None
    work_directory: str | None = None
    output_path: str | None = None
    submit_line: str | None = None
    dependency: str | None = None
    failed_node: str | None = None
    consumed_energy_joules: Uint | None = None
    #: sacct's `TRESUsageInTot`: the sum over a step's tasks.
    tres_usage: str | None = None
    # Only imported rows have the rest.
    gid: Uint | None = None
    allocated_cpus: Uint | None = None
    allocated_nodes: Uint | None = None
    #: The totals of `AllocGRES` and `ReqGRES`, which sacct had before Slurm 20.11.
    allocated_gpus: Uint | None = None
    requested_gpus: Uint | None = None
    #: sacct's `ReqMem` as it was printed, such as `4000Mc`.
    requested_memory: str | None = None
    total_cpu_seconds: Uint | None = None
    #: Whether the dump has no submit time. `submit` is then the start, or the end of a job that never started.
    submit_is_unknown: bool = False
    #: The other instant that `submit` can mean, if the dump has a local time from the repeated hour.
    other_submit: EpochSeconds | None = None


class Event(Attributes):
    source: str | None = None
    event: str | None = None
    job_id: str | None = None
    name: str | None = None
    user: str | None = None
    workflow: str | None = None
    #: The time zone that was assumed if the entry's time had none: a name, or `local` for the collector's zone.
    zone: str | None = None
    # `raw`, `log` and `rank` are the event's identity.
    raw: str | None = None
    log: str | None = None
    rank: Uint = 0
    # Log entries are in the order of `log_start`, then `position`. Their times can go backwards.
    log_start: Instant | None = None
    position: Uint | None = None
    # Slurm's changes are in the order of `seen`.
    seen: Instant | None = None
    job: PolledJob | None = None
    #: The format of the dump from which `job` was imported. Such an event has no `seen`, so the poll ignores it.
    dump: str | None = None
    #: When that dump was imported.
    imported: Instant | None = None
