"""Adding up attempts by period and by their fields. `usage` and `jobs --by` both use this. It does no I/O."""

import functools
import math
from array import array
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import compress
from operator import itemgetter, mul
from typing import Any

from collector.jobs.periods import UNITS, Calendar, Period
from collector.jobs.stats import JobStats
from collector.lifecycle.job_ids import job_count

#: Returns a column of some rows by its name: a field of JobStats, `job_count`, or `first`, which is when each began.
Columns = Callable[[str], Sequence[Any]]
_Picker = Callable[[Sequence[Any]], Sequence[Any]]

SIZE = "size"
FIELD_KEYS = ("cluster", "account", "user", "group", "partition", "qos", "name", "outcome", SIZE)
KEYS = (*UNITS, *FIELD_KEYS)
CORE_AND_GPU_HOURS = [name for name in JobStats.__struct_fields__ if name.endswith(("core_hours", "gpu_hours"))]
ALL_AMOUNTS = [name for name in JobStats.__struct_fields__ if name.endswith(("_hours", "_kwh", "_kg"))]
_ROWS_AT_A_TIME = 2000


@functools.lru_cache(maxsize=1024)
def size_of(cores: int | None) -> str | None:
    """Return a job's class by its CPUs: `1`, `2`, `3-4`, `5-8` and so on."""
    if not cores:
        return None
    largest = 1 << (cores - 1).bit_length()
    return str(cores) if cores <= 2 else f"{largest // 2 + 1}-{largest}"


@dataclass
class Sum:
    jobs: int = 0
    #: By field. An amount that is unknown for every attempt is absent.
    amounts: dict[str, float] = field(default_factory=dict)
    #: The rest is only counted in detail. These are the users whose attempts ran.
    users: set[str | None] = field(default_factory=set)
    #: The attempts that started in the period, and those of their waits that are known.
    started_jobs: int = 0
    waits: "array[float]" = field(default_factory=lambda: array("f"))
    #: The core-hours for which the energy is known.
    core_hours_with_energy: float = 0
    energy_scopes: set[str | None] = field(default_factory=set)

    def add(self, other: "Sum") -> None:
        """Add the sum of other attempts in the same period."""
        self.jobs += other.jobs
        for name, amount in other.amounts.items():
            self.amounts[name] = self.amounts.get(name, 0) + amount
        self.users |= other.users
        self.started_jobs += other.started_jobs
        self.waits += other.waits
        self.core_hours_with_energy += other.core_hours_with_energy
        self.energy_scopes |= other.energy_scopes


#: A sum for each period and each combination of some fields' values that occurs.
Cells = dict[tuple[Period, tuple[Any, ...]], Sum]


class Sums:
    """Adds up the same rows for each of the `groupings`, which are lists of fields.

    An attempt counts as a job in each period that it overlaps. Its amounts must be those of that period alone.
    """

    def __init__(self, calendar: Calendar, *groupings: Sequence[str], in_detail: bool = False) -> None:
        self.calendar, self._groupings = calendar, groupings
        self._in_detail = in_detail
        self._results: list[Cells] = [defaultdict(Sum) for _ in groupings]
        #: Single rows wait here, because many at once are added faster.
        self._rows: dict[Period, list[tuple[JobStats, float]]] = defaultdict(list)
        self._row_count = 0

    def result(self, grouping: int = 0) -> Cells:
        """Return the sums of the grouping that has this index."""
        self._add_waiting_rows()
        return dict(self._results[grouping])

    def add_row(self, period: Period, row: JobStats, first: float) -> None:
        self._rows[period].append((row, first))
        self._row_count += 1
        if self._row_count >= _ROWS_AT_A_TIME:
            self._add_waiting_rows()

    def _add_waiting_rows(self) -> None:
        for period, rows in self._rows.items():
            self.add(period, _columns_of(rows), range(len(rows)))
        self._rows.clear()
        self._row_count = 0

    def add(self, period: Period, columns: Columns, indexes: Sequence[int]) -> None:
        """Add the rows that have these indexes in the columns."""
        names = ALL_AMOUNTS if self._in_detail else CORE_AND_GPU_HOURS
        known = [(name, column) for name in names if _has_value(column := columns(name))]
        for fields, result in zip(self._groupings, self._results, strict=True):
            for key, of_group in _groups(fields, columns, indexes).items():
                total, pick = result[period, key], _picker(of_group)
                total.jobs += sum(pick(columns("job_count")))
                for name, column in known:
                    values = pick(column)
                    if (amount := sum(filter(None, values))) or _has_value(values):
                        total.amounts[name] = total.amounts.get(name, 0) + amount
                if self._in_detail:
                    _add_details(total, period, columns, pick)


def _groups(fields: Sequence[str], columns: Columns, indexes: Sequence[int]) -> dict[tuple[Any, ...], Sequence[int]]:
    """Return the indexes for each combination of the fields' values."""
    if not (fields and indexes):
        return {(): indexes} if indexes else {}
    pick = _picker(indexes)
    values = [map(size_of, pick(columns("cores"))) if name == SIZE else pick(columns(name)) for name in fields]
    # One field is the usual case, and is much quicker without a tuple for each row.
    has_one_field = len(values) == 1
    groups: dict[Any, list[int]] = defaultdict(list)
    for index, key in zip(indexes, values[0] if has_one_field else zip(*values, strict=True), strict=True):
        groups[key].append(index)
    return {(key,) if has_one_field else key: of_group for key, of_group in groups.items()}


def _has_value(values: Sequence[Any]) -> bool:
    return any(values) or values.count(None) < len(values)


def _add_details(total: Sum, period: Period, columns: Columns, pick: _Picker) -> None:
    """Count the users, the waits and the coverage of energy."""
    users, firsts, waits = pick(columns("user")), pick(columns("first")), pick(columns("wait_seconds"))
    if None in (run_seconds := pick(columns("run_seconds"))):
        has_run = [seconds is not None for seconds in run_seconds]
        users, firsts, waits = (tuple(compress(values, has_run)) for values in (users, firsts, waits))
    total.users.update(users)
    if min(firsts, default=math.inf) < period.start:
        waits = [wait for wait, first in zip(waits, firsts, strict=True) if first >= period.start]
    total.started_jobs += len(waits)
    total.waits.extend([wait for wait in waits if wait is not None] if None in waits else waits)
    if "energy_kwh" in total.amounts:
        core_hours = (hours or 0 for hours in pick(columns("core_hours")))
        total.core_hours_with_energy += sum(map(mul, core_hours, pick(columns("energy_coverage"))))
        total.energy_scopes.update(pick(columns("energy_scope")))


def _picker(indexes: Sequence[int]) -> _Picker:
    """Return a function that takes the values at these indexes from a column."""
    return itemgetter(*indexes) if len(indexes) > 1 else itemgetter(slice(indexes[0], indexes[0] + 1))


def _columns_of(rows: list[tuple[JobStats, float]]) -> Columns:
    columns: dict[str, list[Any]] = {
        "first": [first for _, first in rows],
        "job_count": [job_count(row.full_id) for row, _ in rows],
    }

    def column(name: str) -> list[Any]:
        if name not in columns:
            columns[name] = [getattr(row, name) for row, _ in rows]
        return columns[name]

    return column
