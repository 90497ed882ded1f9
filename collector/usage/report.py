"""The rows of `usage`."""

import copy
import functools
import glob
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import tzinfo
from typing import Any, NamedTuple

import msgspec

from collector.jobs.cluster_history import Capacity
from collector.jobs.periods import UNITS, Calendar, Period
from collector.jobs.row_sets import Rows
from collector.jobs.selection import JobFilter, SortOrder
from collector.jobs.source import JobSource
from collector.jobs.sums import KEYS, SIZE, Cells, Sum, Sums
from collector.suggestions import did_you_mean, valid_names
from collector.usage.capacity import CapacityHistory
from collector.usage.row import Figures, figures_of
from spool.errors import UsageError
from spool.query import Query


class UsageRow(NamedTuple):
    #: The value of each key.
    keys: dict[str, str | None]
    figures: Figures
    period: Period

    def as_dict(self) -> dict[str, Any]:
        return self.keys | msgspec.structs.asdict(self.figures)


class _Cluster(NamedTuple):
    #: From when to when its history is known, within the query's range.
    start: float
    end: float
    missing: list[tuple[float, float]]
    capacity: CapacityHistory

    def has_history_in(self, period: Period) -> bool:
        start, end = max(period.start, self.start), min(period.end, self.end)
        return start < end and not any(first <= start and end <= last for first, last in self.missing)


class _Added(NamedTuple):
    units: list[str]
    fields: list[str]
    cells: Cells

    def by(self, fields: list[str]) -> "_Added":
        """Return the sums as if only some of the fields had been given."""
        positions = [self.fields.index(name) for name in fields]
        merged: Cells = defaultdict(Sum)
        for (period, values), part in self.cells.items():
            merged[period, tuple([values[position] for position in positions])].add(part)
        return _Added(self.units, fields, dict(merged))


def checked_keys(keys: Iterable[str], option: str = "--by") -> tuple[str, ...]:
    """Return each key once, in lower case. Raises UsageError."""
    checked = tuple(dict.fromkeys(key.lower() for key in keys))
    for key in checked:
        if key not in KEYS:
            raise UsageError(f"Invalid key {key!r} for {option}{did_you_mean(key, KEYS) or valid_names(KEYS)}")
    return checked


class UsageReport:
    """Adds up the same jobs by any keys. Periods are those of `zone`. With `read_once`, `rows` can be called once."""

    def __init__(
        self, source: JobSource, query: Query, job_filter: JobFilter, zone: tzinfo | None, *, read_once: bool = False
    ) -> None:
        self._source, self._query, self._zone = source, query, zone
        self._filter = job_filter
        self._listing: Rows | None = source.listing(query, job_filter, read_once=read_once)
        self._counted_until = self._listing.counted_until
        self._earlier: list[_Added] = []
        self._last_times = {name: time for name, time in source.last_times().items() if query.wants_cluster(name)}
        self._capacity_of = functools.cache(self._capacity)

    @property
    def clusters(self) -> list[str]:
        return list(self._clusters)

    @property
    def time_range(self) -> tuple[float, float] | None:
        """The part of the query's range for which a history is known."""
        clusters = self._clusters.values()
        return (min(one.start for one in clusters), max(one.end for one in clusters)) if clusters else None

    def rows(self, *keys: str) -> list[UsageRow]:
        """Return the rows in the order of their periods, and then with the most core-hours first.

        This is quick after a call with the same periods and more keys, so ask for the most detailed rows first.
        """
        calendar, fields = self._calendar(keys), [key for key in keys if key not in UNITS]
        found = dict(self.sums(*keys))
        if found and not fields and self.time_range:  # a period without jobs has a utilisation too
            start, end = self.time_range
            for period in calendar.between(start, end - 1):
                if any(cluster.has_history_in(period) for cluster in self._clusters.values()):
                    found.setdefault((period, ()), Sum())
        rows = []
        for (period, values), added in found.items():
            by_key = dict(zip((*calendar.units, *fields), (*period.labels, *values), strict=True))
            figures = figures_of(added, self._capacity_of(period, by_key.get("cluster")), self._source.config.prices)
            order = (
                period.start,
                _smallest_size(by_key.get(SIZE)),
                -(figures.core_hours or 0),
                [v or "" for v in values],
            )
            rows.append((order, UsageRow({key: by_key[key] for key in keys}, figures, period)))
        return [row for _, row in sorted(rows, key=lambda pair: pair[0])]

    def sums(self, *keys: str) -> Cells:
        """Return the sums from which `rows` are made. Nobody may change them."""
        calendar, fields = self._calendar(keys), [key for key in keys if key not in UNITS]
        usable = [one for one in self._earlier if one.units == calendar.units and set(fields) <= set(one.fields)]
        if not usable:
            self.add_up(calendar.units, fields)
            return self._earlier[-1].cells
        smallest = min(usable, key=lambda one: (len(one.cells), len(one.fields)))
        if smallest.fields == fields:
            return smallest.cells
        self._earlier.append(smallest.by(fields))
        return self._earlier[-1].cells

    def add_up(self, units: Sequence[str], *groupings: Sequence[str]) -> None:
        """Read the jobs once, and add them up by several lists of fields. Later calls start from these sums."""
        sums = Sums(self._calendar(units), *groupings, in_detail=True)
        self._listing = self._listing or self._source.listing(self._query, self._filter, read_once=False)
        self._listing.add_to(sums)
        self._earlier += (
            _Added(list(units), list(fields), sums.result(index)) for index, fields in enumerate(groupings)
        )

    def forget(self, unit: str) -> None:
        """Free the memory of the sums by a period."""
        self._earlier = [one for one in self._earlier if unit not in one.units]

    def split(self, field: str) -> Iterator[tuple[str, "UsageReport"]]:
        """Yield each value that a field has in the sums made so far, with a report of its jobs that starts with those.

        Values that are unknown or look like a glob are left out, because as patterns they can match others too.
        """
        earlier: dict[str | None, list[_Added]] = defaultdict(list)
        for added in (one for one in self._earlier if field in one.fields):
            position = added.fields.index(field)
            by_value: dict[str | None, Cells] = defaultdict(dict)
            for (period, values), cell in added.cells.items():
                by_value[values[position]][period, values] = cell
            for value, cells in by_value.items():
                earlier[value].append(added._replace(cells=cells))
        _ = self._clusters  # read once, for all copies
        for value in (value for value in earlier if value and value == glob.escape(value)):
            part = copy.copy(self)
            part._filter = replace(self._filter, patterns={**self._filter.patterns, field: [value]})
            part._listing, part._earlier = None, earlier[value]
            yield value, part

    def _calendar(self, keys: Iterable[str]) -> Calendar:
        latest = max(self._last_times.values(), default=0)
        return Calendar(self._query, [key for key in keys if key in UNITS], self._zone, latest)

    def _capacity(self, period: Period, cluster: str | None) -> Capacity | None:
        """Return the hours of one cluster, or else of all. Only the time whose history is known counts."""
        known = []
        for name, one in self._clusters.items():
            start, end = max(period.start, one.start), min(period.end, one.end)
            if cluster in (None, name) and start < end:
                if (hours := one.capacity.hours(start, end)) is None:
                    return None
                known.append(hours)
        totals: list[Any] = [None if None in amounts else sum(amounts) for amounts in zip(*known, strict=True)]
        return Capacity(*totals) if known else None

    @functools.cached_property
    def _clusters(self) -> dict[str, _Cluster]:
        source, query, clusters = self._source, self._query, {}
        for name, history in source.cluster_histories(query).items():
            start, end = max(history.start, query.start), min(history.end, self._counted_until, query.end)
            if name in self._last_times and start < end:
                capacity = CapacityHistory(name, history, source.config, self._zone)
                clusters[name] = _Cluster(start, end, history.missing, capacity)
        return clusters


def sorted_rows(rows: Iterable[UsageRow], order: SortOrder) -> list[UsageRow]:
    """Sort by a key or a figure. Sizes go by their numbers."""

    def value_of(row: UsageRow) -> Any:
        if order.field == SIZE:
            return _smallest_size(row.keys.get(SIZE)) or None
        return row.keys[order.field] if order.field in row.keys else getattr(row.figures, order.field)

    return order.sort(rows, value_of)


def _smallest_size(size: str | None) -> int:
    return int(size.partition("-")[0]) if size else 0
