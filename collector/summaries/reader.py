"""Reading the current `usage` records of any hours, whether or not they have been stored yet."""

import heapq
import itertools
import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import replace

from collector.archive.reader import Archive
from collector.summaries.hours import HourSummaries
from collector.summaries.revisions import INPUT_KINDS
from spool.query import Query
from spool.reader import HourRecords, Snapshot
from spool.records.times import HOUR
from spool.records.usage import Usage

_CACHED_HOURS = 4


def all_nodes(_: str) -> bool:
    return True


class Summaries(AbstractContextManager["Summaries"]):
    """The summaries of the query's clusters and nodes, for each hour that its range touches.

    Clusters are named by their full names. Without `with_spool`, only sealed records are read.
    """

    def __init__(self, archive: Archive, query: Query, *, with_spool: bool = True) -> None:
        self._archive = archive
        self._first_hour = query.first_hour
        end = (query.last_hour + 1) * HOUR if query.end < math.inf else math.inf
        whole_hours = replace(query, kinds=INPUT_KINDS | {"usage"}, start=max(query.first_hour - 1, 0) * HOUR, end=end)
        self._snapshot = Snapshot(archive.store, whole_hours, archive.report_problem)
        self._cached: dict[tuple[str, int], HourRecords] = {}
        if with_spool:
            self._snapshot.read_spool(archive.own_cluster)

    def hours(self) -> Iterator[tuple[int, str]]:
        """Yield in order each hour and cluster that may have summaries."""
        full_name = self._archive.config.full_cluster_name
        for hour, found in itertools.groupby(self._snapshot.hours(), key=lambda pair: pair[0]):
            if hour >= self._first_hour:
                yield from ((hour, cluster) for cluster in sorted({full_name(name) for _, name in found}))

    def unsealed_hours(self) -> list[tuple[int, str]]:
        """Return in order each hour that has records in the spool, with the cluster's name in those records."""
        return self._snapshot.unsealed_hours()

    def of_hour(self, cluster: str, hour: int, wants_node: Callable[[str], bool] = all_nodes) -> Iterator[Usage]:
        """Yield the summaries of one hour by node. A node that used several of the cluster's names has several."""

        def under(name: str) -> Iterator[Usage]:
            summaries = self.under_name(name, hour)
            for node in filter(wants_node, summaries.nodes()):
                if usage := summaries.current(node):
                    usage.cluster = cluster
                    yield usage

        names = sorted(self._archive.config.all_cluster_names(cluster))
        return heapq.merge(*map(under, names), key=lambda usage: (usage.node, _first_time(usage)))

    def under_name(self, name: str, hour: int) -> HourSummaries:
        """Return the summaries of the records that have exactly this cluster name."""
        return HourSummaries(self._archive, self._records(name, hour), self._records(name, hour - 1))

    def _records(self, name: str, hour: int) -> HourRecords:
        records = self._cached.pop((name, hour), None) or self._snapshot.hour(name, hour)
        self._cached[name, hour] = records
        if len(self._cached) > _CACHED_HOURS:
            del self._cached[next(iter(self._cached))]
        return records

    def __exit__(self, *details: object) -> None:
        self._snapshot.__exit__()


def _first_time(usage: Usage) -> float:
    return min(
        (time for readings in (usage.sample_times, usage.cgroup_times) if readings for time in readings.times[:1]),
        default=0,
    )


def usage_records(archive: Archive, query: Query) -> Iterator[Usage]:
    """Yield the summaries of each hour that the query's range touches, by hour, cluster and node."""
    with Summaries(archive, query) as summaries:
        for hour, cluster in summaries.hours():
            yield from summaries.of_hour(cluster, hour)


def summaries_of_hour(archive: Archive, cluster: str, hour: int) -> Iterator[Usage]:
    clusters = archive.config.all_cluster_names(cluster)
    return usage_records(archive, Query(clusters=clusters, start=hour * HOUR, end=(hour + 1) * HOUR))
