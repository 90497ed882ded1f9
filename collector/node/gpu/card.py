"""The interface that each vendor's module implements for one GPU."""

from typing import NamedTuple, Protocol

from spool.records.sonar import SampleGpu, SysinfoGpuCard


class GpuProcessUsage(NamedTuple):
    """How much one process uses one GPU."""

    util_percent: float
    memory_kb: int


class CardState(NamedTuple):
    gpu: SampleGpu
    total_memory_kb: int
    usage_by_pid: dict[int, GpuProcessUsage]


class GpuCard(Protocol):
    """One GPU. A value that it does not support is zero or empty. Both methods raise if the GPU itself has failed."""

    def describe(self) -> SysinfoGpuCard: ...

    def state(self) -> CardState: ...
