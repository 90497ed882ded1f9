"""A figure is a value with its source and coverage, or it is unknown for a stated reason."""

from collections.abc import Iterable
from typing import NamedTuple

#: The sources. `ACCOUNTING` is Slurm's accounting or a Condor job's log.
CGROUP, ACCOUNTING, SAMPLES = "cgroup", "accounting", "samples"


class Measured(NamedTuple):
    """A mean or a peak."""

    value: float
    source: str
    #: The share of the run that the value is based on, from 0 to 1. Nothing is known about the rest.
    coverage: float = 1.0
    #: For a mean: the CPU or GPU seconds that were counted.
    seconds: float = 0.0


class Unknown(NamedTuple):
    #: A sentence for the user. It is empty if the source simply has no data, which reports explain by themselves.
    reason: str = ""


Figure = Measured | Unknown
NO_DATA = Unknown()


def value_of(figure: Figure) -> float | None:
    return round(figure.value, 4) if isinstance(figure, Measured) else None


def source_of(figure: Figure) -> str | None:
    return figure.source if isinstance(figure, Measured) else None


def coverage_of(figure: Figure) -> float:
    return round(figure.coverage, 4) if isinstance(figure, Measured) else 0.0


def first_reason(figures: Iterable[Figure]) -> Unknown:
    """Return the first unknown figure that has a reason."""
    return next((figure for figure in figures if isinstance(figure, Unknown) and figure.reason), NO_DATA)


def efficiency(figure: Figure, available: float | None) -> float | None:
    """Return the share of what was available that was used. A job that used more than that has 1."""
    if isinstance(figure, Unknown) or not available:
        return None
    return round(min(figure.value / available, 1.0), 4)


class Hours(NamedTuple):
    """The hours for which a resource was held. The other three add up to them, and None is zero or unknown."""

    held: float | None
    used: float | None
    wasted: float | None
    unmeasured: float | None


def split_hours(held: float, figure: Figure, available: float | None) -> Hours:
    """Split the hours that were held. Only those that the figure covers can be used or wasted."""
    held = round(held, 4)
    if isinstance(figure, Unknown) or not available:
        return Hours(held=held, used=None, wasted=None, unmeasured=held)
    measured = round(held * figure.coverage, 4)
    used = round(measured * min(figure.value / available, 1.0), 4)
    return Hours(held=held, used=used, wasted=round(measured - used, 4), unmeasured=round(held - measured, 4))
