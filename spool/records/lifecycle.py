"""The `lifecycle` record: one attempt of one job. Unknown values are written as null."""

from datetime import datetime

from spool.records.base import Attributes, BoundedUint, Instant, RecordStruct, Ufloat, Uint


class LifecycleEvent(RecordStruct):
    time: Instant
    event: str
    job_id: str | None = None
    detail: str | None = None


class Step(RecordStruct):
    step: str
    name: str | None = None
    state: str | None = None
    start_time: Instant | None = None
    end_time: Instant | None = None
    exit_code: Uint | None = None
    signal: Uint | None = None
    hosts: list[str] = []
    user_cpu_seconds: Uint | None = None
    system_cpu_seconds: Uint | None = None
    max_rss_kb: Uint | None = None
    ave_rss_kb: Uint | None = None
    tasks: Uint | None = None
    #: The mean CPU time of a task.
    ave_cpu_seconds: Uint | None = None
    #: sacct's `TRESUsageInTot`: the sum over the tasks, as in `cpu=07:50:00,gres/gpuutil=85,mem=1024K`.
    tres_usage: str | None = None


class Period(RecordStruct):
    """A time in which an attempt held one allocation: a run of a Condor job, or one size of a resized Slurm job."""

    start_time: Instant
    end_time: Instant | None = None
    hosts: list[str] = []
    allocated_resources: str | None = None
    suspended_seconds: Ufloat | None = None
    # Only Condor's event logs have these.
    user_cpu_seconds: Uint | None = None
    system_cpu_seconds: Uint | None = None
    peak_memory_kb: Uint | None = None
    #: The mean number of busy GPUs.
    busy_gpus: Ufloat | None = None


class NodeHooks(RecordStruct):
    node: str
    #: Whether these are the hooks of Slurm's controller.
    controller: bool = False
    prolog_time: Instant | None = None
    epilog_time: Instant | None = None
    gpus: list[Uint] | None = None


class Lifecycle(Attributes, omit_defaults=False):
    id: str = ""
    generation: BoundedUint = 0
    revision: BoundedUint = 0
    supersedes: list[str] = []
    source: str | None = None
    name: str | None = None
    job_id: str | None = None
    attempt: Uint | None = None
    user: str | None = None
    workflow: str | None = None
    site: str | None = None
    outcome: str = "unknown"
    #: The scheduler's own word for the outcome.
    state: str | None = None
    exit_code: int | None = None
    signal: Uint | None = None
    submit_time: Instant | None = None
    start_time: Instant | None = None
    end_time: Instant | None = None
    queue_seconds: Ufloat | None = None
    run_seconds: Ufloat | None = None
    held_seconds: Ufloat | None = None
    pre_seconds: Ufloat | None = None
    post_seconds: Ufloat | None = None
    suspended_seconds: Ufloat | None = None
    hosts: list[str] = []
    hold_reasons: list[str] = []
    user_cpu_seconds: Uint | None = None
    system_cpu_seconds: Uint | None = None
    # Only Condor's event logs have these.
    sent_bytes: Uint | None = None
    received_bytes: Uint | None = None
    # Only Slurm has these.
    eligible_time: Instant | None = None
    pending_reasons: list[str] = []
    cancelled_by: Uint | None = None
    account: str | None = None
    qos: str | None = None
    time_limit_minutes: int | None = None
    # Condor's event logs have these two as well.
    requested_resources: str | None = None
    allocated_resources: str | None = None
    # Only Slurm has these.
    array_job_id: Uint | None = None
    array_task_id: Uint | None = None
    het_job_id: Uint | None = None
    het_job_offset: Uint | None = None
    steps: list[Step] = []
    hooks: list[NodeHooks] = []
    events: list[LifecycleEvent] = []
    #: Empty for a Slurm job that was never resized. The periods of a DAG node with several processes overlap.
    periods: list[Period] = []
    # Only Slurm has these.
    group: str | None = None
    work_directory: str | None = None
    output_path: str | None = None
    submit_line: str | None = None
    dependency: str | None = None
    failed_node: str | None = None
    consumed_energy_joules: Uint | None = None
    #: The tasks that have not started, as in `3-100%2`. They share the attempt that has the array's own job ID.
    array_tasks: str | None = None
    #: The same when the array was first polled.
    first_array_tasks: str | None = None
    uid: Uint | None = None

    @property
    def begin(self) -> datetime:
        """The time of the first event."""
        return self.events[0].time if self.events else self.time
