"""The totals of attempts, for each value of one of their fields."""

from collections.abc import Iterable

from msgspec import Struct

from collector.jobs.stats import JobStats, ratio
from collector.lifecycle.job_ids import job_count

SUMMED = [name for name in JobStats.__struct_fields__ if name.endswith(("core_hours", "gpu_hours"))]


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


class Totals:
    def __init__(self) -> None:
        self._groups: dict[str | None, Total] = {}

    def add(self, group: str | None, jobs: int, hours: Iterable[float | None]) -> None:
        """Add some attempts. `hours` has their sum for each name in SUMMED."""
        total = self._groups.get(group) or self._groups.setdefault(group, Total(group))
        total.jobs += jobs
        for column, amount in zip(SUMMED, hours, strict=True):
            if amount:
                setattr(total, column, getattr(total, column) + amount)

    def add_rows(self, rows: Iterable[JobStats], field: str) -> None:
        for row in rows:
            self.add(getattr(row, field), job_count(row.full_id), [getattr(row, column) for column in SUMMED])

    def result(self) -> list[Total]:
        """Return the totals, with the most wasted core-hours first."""
        for total in self._groups.values():
            for column in SUMMED:
                setattr(total, column, round(getattr(total, column), 4))
            cores, gpus = total.core_hours - total.unmeasured_core_hours, total.gpu_hours - total.unmeasured_gpu_hours
            total.cpu_efficiency = ratio(max(cores - total.wasted_core_hours, 0), round(cores, 4))
            total.gpu_efficiency = ratio(max(gpus - total.wasted_gpu_hours, 0), round(gpus, 4))
        return sorted(self._groups.values(), key=lambda t: (-t.wasted_core_hours, -t.used_core_hours, t.group or ""))


def totals(rows: Iterable[JobStats], field: str) -> list[Total]:
    """Return the totals for each value of `field`, with the most wasted core-hours first."""
    found = Totals()
    found.add_rows(rows, field)
    return found.result()
