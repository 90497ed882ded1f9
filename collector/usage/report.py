"""The rows of `usage`."""

import functools
from collections.abc import Iterable
from dataclasses import replace
from datetime import tzinfo
from typing import Any, NamedTuple

import msgspec

from collector.archive.clusters import has_content, last_record_times
from collector.archive.reader import Archive
from collector.jobs.listing import Listing
from collector.jobs.periods import UNITS, Calendar, Period
from collector.jobs.selection import JobFilter
from collector.jobs.sums import KEYS, SIZE, Sum, Sums
from collector.nodes.intervals import state_history
from collector.suggestions import did_you_mean, valid_names
from collector.usage.capacity import Capacity, CapacityHistory
from collector.usage.history import history_start, missing_times, sealed_hours_of
from collector.usage.row import Figures, figures_of
from spool.errors import UsageError
from spool.query import Query


class UsageRow(NamedTuple):
    #: The value of each key.
    keys: dict[str, str | None]
    figures: Figures

    def as_dict(self) -> dict[str, Any]:
        return self.keys | msgspec.structs.asdict(self.figures)


class _Cluster(NamedTuple):
    #: From when to when the archive has its history, within the query's range.
    start: float
    end: float
    missing: list[tuple[float, float]]
    capacity: CapacityHistory

    def has_history_in(self, period: Period) -> bool:
        start, end = max(period.start, self.start), min(period.end, self.end)
        return start < end and not any(first <= start and end <= last for first, last in self.missing)


def checked_keys(keys: Iterable[str]) -> tuple[str, ...]:
    """Return each key once, in lower case. Raises UsageError."""
    checked = tuple(dict.fromkeys(key.lower() for key in keys))
    for key in checked:
        if key not in KEYS:
            raise UsageError(f"Invalid key {key!r} for --by{did_you_mean(key, KEYS) or valid_names(KEYS)}")
    return checked


class UsageReport:
    """Adds up the same jobs by any keys. Periods are those of `zone`. With `read_once`, `rows` can be called once."""

    def __init__(
        self, archive: Archive, query: Query, job_filter: JobFilter, zone: tzinfo | None, *, read_once: bool = False
    ) -> None:
        self._archive, self._query, self._zone = archive, query, zone
        self._listing = Listing(archive, query, job_filter, read_once=read_once)
        self._last_times = {
            name: time for name, time in last_record_times(archive).items() if query.wants_cluster(name)
        }

    @property
    def clusters(self) -> list[str]:
        return list(self._clusters)

    @property
    def time_range(self) -> tuple[float, float] | None:
        """The part of the query's range for which the archive has a history."""
        clusters = self._clusters.values()
        return (min(one.start for one in clusters), max(one.end for one in clusters)) if clusters else None

    def rows(self, *keys: str) -> list[UsageRow]:
        """Return the rows in the order of their periods, and then with the most core-hours first."""
        latest = max(self._last_times.values(), default=0)
        calendar = Calendar(self._query, [key for key in keys if key in UNITS], self._zone, latest)
        sums = Sums(calendar, [key for key in keys if key not in UNITS], in_detail=True)
        self._listing.add_to(sums)
        found = sums.result()
        if found and not sums.fields and self.time_range:  # a period without jobs has a utilisation too
            start, end = self.time_range
            for period in calendar.between(start, end - 1):
                if any(cluster.has_history_in(period) for cluster in self._clusters.values()):
                    found.setdefault((period, ()), Sum())
        capacity_of = functools.cache(self._capacity)
        rows = []
        for (period, values), added in found.items():
            by_key = dict(zip((*calendar.units, *sums.fields), (*period.labels, *values), strict=True))
            figures = figures_of(added, capacity_of(period, by_key.get("cluster")), self._archive.config.prices)
            order = (
                period.start,
                _smallest_size(by_key.get(SIZE)),
                -(figures.core_hours or 0),
                [v or "" for v in values],
            )
            rows.append((order, UsageRow({key: by_key[key] for key in keys}, figures)))
        return [row for _, row in sorted(rows, key=lambda pair: pair[0])]

    def _capacity(self, period: Period, cluster: str | None) -> Capacity | None:
        """Return the hours of one cluster, or else of all. Only the time that the archive has a history of counts."""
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
        archive, clusters = self._archive, {}
        for name, last_time in sorted(self._last_times.items()):
            if has_content(archive, name):
                query = replace(self._query, clusters=archive.config.all_cluster_names(name))
                nodes, hours = state_history(archive, name, query), sealed_hours_of(archive, name)
                start = history_start(archive, query, hours, nodes.first_poll)
                if start < (end := min(last_time, self._listing.counted_until, query.end)):
                    missing = missing_times(hours)
                    capacity = CapacityHistory(nodes, missing, archive.config, self._zone)
                    clusters[name] = _Cluster(start, end, missing, capacity)
        return clusters


def _smallest_size(size: str | None) -> int:
    return int(size.partition("-")[0]) if size else 0
