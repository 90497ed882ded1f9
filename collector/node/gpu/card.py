"""The interface that each vendor's module implements. A value of None is unknown."""

from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from spool.records.sonar import SampleGpu, SysinfoGpuCard


class GpuProcessUsage(NamedTuple):
    """How much one process uses one device."""

    util_percent: float | None
    memory_kb: int | None


@dataclass
class DeviceState:
    """A whole GPU or one MIG instance. The fields are those of `GpuDevice`, with processes in place of jobs."""

    uuid: str | None = None
    mig: bool = False
    mig_profile: str | None = None
    share: float | None = 1.0
    util_percent: float | None = None
    memory_kb: int | None = None
    total_memory_kb: int | None = None
    usage_by_pid: dict[int, GpuProcessUsage] | None = None
    #: Why values are unknown.
    problems: list[str] = field(default_factory=list)


class CardState(NamedTuple):
    """One reading of one GPU."""

    #: For the `sample` record, in which an unknown value is zero or empty.
    gpu: SampleGpu
    total_memory_kb: int | None
    usage_by_pid: dict[int, GpuProcessUsage]
    #: For the `gpu` record: the GPU itself, or its MIG instances.
    devices: list[DeviceState]


class GpuLibrary(Protocol):
    """One vendor's GPUs. `describe` and `state` raise if the GPU itself has failed."""

    def open(self) -> None:
        """Open the driver. The other methods work only until `close`."""

    def close(self) -> None: ...

    def count(self) -> int: ...

    def describe(self, index: int) -> SysinfoGpuCard: ...

    def state(self, index: int) -> CardState: ...
