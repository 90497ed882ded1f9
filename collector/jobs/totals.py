"""The rows of `jobs --by`."""

from collections.abc import Iterable

from msgspec import Struct

from collector.jobs.periods import Calendar
from collector.jobs.stats import JobStats, ratio
from collector.jobs.sums import CORE_AND_GPU_HOURS, Sum, Sums
from spool.query import Query


class Total(Struct):
    """A row of `jobs --by`. Hours whose use is unknown are `unmeasured`, and never `wasted`."""

    group: str | None
    jobs: int = 0
    core_hours: float = 0
    used_core_hours: float = 0
    wasted_core_hours: float = 0
    unmeasured_core_hours: float = 0
    cpu_efficiency: float | None = None
    gpu_hours: float = 0
    used_gpu_hours: float = 0
    wasted_gpu_hours: float = 0
    unmeasured_gpu_hours: float = 0
    gpu_efficiency: float | None = None


def total_of(group: str | None, added: Sum) -> Total:
    total = Total(group, added.jobs)
    for name in CORE_AND_GPU_HOURS:
        setattr(total, name, round(added.amounts.get(name, 0), 4) or 0)
    cores, gpus = total.core_hours - total.unmeasured_core_hours, total.gpu_hours - total.unmeasured_gpu_hours
    total.cpu_efficiency = ratio(max(cores - total.wasted_core_hours, 0), round(cores, 4))
    total.gpu_efficiency = ratio(max(gpus - total.wasted_gpu_hours, 0), round(gpus, 4))
    return total


def totals_of(sums: Sums) -> list[tuple[Total, tuple[str | None, ...]]]:
    """Return each total with the values of all fields, with the most wasted core-hours first."""
    found = [(total_of(key[0], added), key) for (_, key), added in sums.result().items()]
    return sorted(
        found, key=lambda pair: (-pair[0].wasted_core_hours, -pair[0].used_core_hours, [v or "" for v in pair[1]])
    )


def totals(rows: Iterable[JobStats], field: str) -> list[Total]:
    """Return the totals for each value of `field`, with the most wasted core-hours first."""
    sums = Sums(Calendar(Query()), [field])
    (all_time,) = sums.calendar.between(0, 0)
    for row in rows:
        sums.add_row(all_time, row, 0)
    return [total for total, _ in totals_of(sums)]
