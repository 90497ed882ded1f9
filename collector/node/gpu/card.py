"""What a vendor's module offers for each of its cards."""

from typing import NamedTuple, Protocol

from spool.records.sonar import SampleGpu, SysinfoGpuCard


class Use(NamedTuple):
    """One process on one card."""

    percent: float
    memory_kb: int


class State(NamedTuple):
    gpu: SampleGpu
    total_kb: int
    by_pid: dict[int, Use]


class Card(Protocol):
    """A query that the card does not support gives zero. Both methods raise if the card itself has failed."""

    def describe(self) -> SysinfoGpuCard: ...

    def state(self) -> State: ...
