"""An attempt's statistics, as `job` and `jobs` print them."""

import math
from datetime import datetime
from typing import NamedTuple

from msgspec import Struct

from collector.archive.gaps import transit_seconds
from collector.archive.reader import Archive

ACCOUNTING = "accounting"
#: With fewer samples than this, a job's peak was probably missed.
ENOUGH_SAMPLES = 3


class AnalysisWindow(NamedTuple):
    """The requested range of time, and the latest times for which records (`now`) and samples can exist."""

    start: float
    end: float
    now: float
    sampled_until: float


def window_of(archive: Archive, last_record_time: float, start: float = 0, end: float = math.inf) -> AnalysisWindow:
    sampled_until = archive.now - transit_seconds(archive.config, archive.config.agent.interval)
    return AnalysisWindow(start, end, last_record_time, sampled_until)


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


def ratio(part: float | None, whole: float | None) -> float | None:
    return None if part is None or not whole else round(part / whole, 4)
