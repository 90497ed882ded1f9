"""An attempt's statistics, as `job` and `jobs` print them."""

from datetime import datetime

from msgspec import Struct


class NodeStats(Struct):
    node: str
    samples: int = 0
    coverage: float = 0.0
    cpu_seconds: int | None = None
    #: The share of the run that `busy_cores` is based on. CPU counters keep counting through most gaps.
    cpu_coverage: float = 0.0
    busy_cores: float | None = None
    cpu_efficiency: float | None = None
    peak_memory_kb: int | None = None
    memory_efficiency: float | None = None
    busy_gpus: float | None = None
    gpu_efficiency: float | None = None
    cpu_source: str | None = None
    memory_source: str | None = None
    # The rest comes from the job's cgroup.
    peak_cache_kb: int | None = None
    memory_limit_kb: int | None = None
    oom_kills: int | None = None
    cpuset: str | None = None
    #: The shares of the run in which at least one of the job's threads waited for the resource.
    cpu_stall: float | None = None
    memory_stall: float | None = None
    io_stall: float | None = None


class JobStats(Struct, gc=False):
    """A row of `jobs`. Efficiencies and coverage go from 0 to 1, and None is unknown."""

    cluster: str
    job_id: str
    full_id: str
    attempt: int | None
    source: str
    name: str | None
    user: str | None
    account: str | None
    partition: str | None
    outcome: str
    state: str | None
    exit_code: int | None
    signal: int | None
    submit_time: datetime | None = None
    start_time: datetime | None = None
    end_time: datetime | None = None
    queue_seconds: float | None = None
    run_seconds: float | None = None
    time_limit_seconds: int | None = None
    time_efficiency: float | None = None
    nodes: list[str] = []
    samples: int = 0
    coverage: float = 0.0
    cores: int | None = None
    cpu_seconds: int | None = None
    cpu_source: str | None = None
    cpu_coverage: float = 0.0
    sampled_cpu_seconds: int | None = None
    accounted_cpu_seconds: int | None = None
    busy_cores: float | None = None
    cpu_efficiency: float | None = None
    requested_memory_kb: int | None = None
    peak_memory_kb: int | None = None
    memory_source: str | None = None
    accounted_memory_kb: int | None = None
    memory_efficiency: float | None = None
    gpus: int | None = None
    unused_gpus: int | None = None
    gpu_seconds: float | None = None
    busy_gpus: float | None = None
    gpu_efficiency: float | None = None
    core_hours: float | None = None
    used_core_hours: float | None = None
    wasted_core_hours: float | None = None
    unmeasured_core_hours: float | None = None
    gpu_hours: float | None = None
    used_gpu_hours: float | None = None
    wasted_gpu_hours: float | None = None
    unmeasured_gpu_hours: float | None = None
    usable_cores: int | None = None
    allocated_gpus: float | None = None
    gpu_source: str | None = None
    gpu_coverage: float = 0.0
    workflow: str | None = None
    group: str | None = None
    qos: str | None = None
    #: From when the attempt became eligible until it started.
    wait_seconds: float | None = None
    node_hours: float | None = None
    billing_hours: float | None = None
    #: The sum of the next three, without the data centre's overhead. See docs/energy.md.
    energy_kwh: float | None = None
    measured_energy_kwh: float | None = None
    apportioned_energy_kwh: float | None = None
    estimated_energy_kwh: float | None = None
    #: The label of the largest of those parts, and what the figure includes. The codes are in `energy/scopes.py`.
    energy_source: str | None = None
    energy_scope: str | None = None
    energy_coverage: float = 0.0
    #: `energy_kwh` times the PUE, and the carbon dioxide that this causes.
    facility_energy_kwh: float | None = None
    co2_kg: float | None = None


def ratio(part: float | None, whole: float | None) -> float | None:
    return None if part is None or not whole else round(part / whole, 4)
