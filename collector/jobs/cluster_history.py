"""For which times a cluster's jobs are known, and how large it was. `usage` needs this for utilisation."""

from typing import NamedTuple

from msgspec import Struct


class Capacity(NamedTuple):
    """A cluster's size, or that size times hours. The down parts are included in the totals, and None is unknown."""

    cores: float
    gpus: float
    down_cores: float | None = None
    down_gpus: float | None = None


class CapacityStep(NamedTuple):
    """The capacity from a time until the next step. None is unknown."""

    start: float
    capacity: Capacity | None


class ClusterHistory(Struct):
    start: float
    end: float
    #: The holes in it.
    missing: list[tuple[float, float]] = []
    #: The capacity according to the nodes' records.
    recorded: list[CapacityStep] = []
