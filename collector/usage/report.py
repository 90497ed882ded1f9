"""The rows of `usage`."""

import functools
from collections.abc import Iterable
from datetime import tzinfo
from typing import Any, NamedTuple

import msgspec

from collector.archive.clusters import last_record_times
from collector.jobs.cluster_history import Capacity
from collector.jobs.periods import UNITS, Calendar, Period
from collector.jobs.selection import JobFilter, SortOrder
from collector.jobs.source import JobSource
from collector.jobs.sums import KEYS, SIZE, Sum, Sums
from collector.suggestions import did_you_mean, valid_names
from collector.usage.capacity import CapacityHistory
from collector.usage.history import cluster_histories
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
        self._listing = source.listing(query, job_filter, read_once=read_once)
        self._earlier_sums: list[Sums] = []
        if source.archive:
            last_times = last_record_times(source.archive)
        else:
            last_times = {name: history.end for name, history in source.cluster_histories().items()}
        self._last_times = {name: time for name, time in last_times.items() if query.wants_cluster(name)}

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
        latest = max(self._last_times.values(), default=0)
        calendar = Calendar(self._query, [key for key in keys if key in UNITS], self._zone, latest)
        fields = [key for key in keys if key not in UNITS]
        found = self._sums_by(calendar, fields)
        if found and not fields and self.time_range:  # a period without jobs has a utilisation too
            start, end = self.time_range
            for period in calendar.between(start, end - 1):
                if any(cluster.has_history_in(period) for cluster in self._clusters.values()):
                    found.setdefault((period, ()), Sum())
        capacity_of = functools.cache(self._capacity)
        rows = []
        for (period, values), added in found.items():
            by_key = dict(zip((*calendar.units, *fields), (*period.labels, *values), strict=True))
            figures = figures_of(added, capacity_of(period, by_key.get("cluster")), self._source.config.prices)
            order = (
                period.start,
                _smallest_size(by_key.get(SIZE)),
                -(figures.core_hours or 0),
                [v or "" for v in values],
            )
            rows.append((order, UsageRow({key: by_key[key] for key in keys}, figures, period)))
        return [row for _, row in sorted(rows, key=lambda pair: pair[0])]

    def _sums_by(self, calendar: Calendar, fields: list[str]) -> dict[tuple[Period, tuple[Any, ...]], Sum]:
        for earlier in self._earlier_sums:
            if earlier.calendar.units == calendar.units and set(fields) <= set(earlier.fields):
                return earlier.result_by(fields)
        sums = Sums(calendar, fields, in_detail=True)
        self._listing.add_to(sums)
        self._earlier_sums.append(sums)
        return sums.result()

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
        if source.archive:
            histories = cluster_histories(source.archive, query, self._last_times)
        else:
            histories = {name: one for name, one in source.cluster_histories().items() if name in self._last_times}
        for name, history in histories.items():
            start, end = max(history.start, query.start), min(history.end, self._listing.counted_until, query.end)
            if start < end:
                capacity = CapacityHistory(name, history, source.config, self._zone)
                clusters[name] = _Cluster(start, end, history.missing, capacity)
        return clusters


def sorted_rows(rows: Iterable[UsageRow], order: SortOrder) -> list[UsageRow]:
    """Sort by a key or a figure. Sizes go by their numbers."""

    def values_of(row: UsageRow) -> dict[str, Any]:
        return row.as_dict() | {SIZE: _smallest_size(row.keys.get(SIZE)) or None, "row": row}

    return [values["row"] for values in order.sort(map(values_of, rows))]


def _smallest_size(size: str | None) -> int:
    return int(size.partition("-")[0]) if size else 0
