"""Reading the records around many jobs. The spool is read once, and each hour only when it is first needed."""

import bisect
import functools
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from operator import itemgetter
from typing import Any

from collector.archive.reader import Archive
from collector.jobs.timeline import short_name
from spool.query import Query
from spool.reader import Snapshot, StoredRecord
from spool.records.base import A
from spool.records.decode import seconds_of
from spool.records.event import Event
from spool.records.hardware import Hardware
from spool.records.kinds import KIND_OF_MODEL
from spool.records.nodes import Nodes
from spool.records.sonar import ClusterAttributes, SysinfoAttributes

#: The types that are cached, and for how many hours. The jobs of a batch have ended at about the same time, but may
#: have started days apart.
_CACHED_HOURS: dict[type[Any], int] = {Hardware: 2000, SysinfoAttributes: 240, Nodes: 8, ClusterAttributes: 8, Event: 8}
_HOURS_PER_LISTING = 256

#: An hour's records in time order, with their times, by the short name of their node.
_HourRecords = dict[str, list[tuple[float, "_Record"]]]


class _Record:
    """Is decoded when it is first needed."""

    def __init__(self, archive: Archive, stored: StoredRecord, model: type[Any]) -> None:
        self._archive, self._model, self.stored = archive, model, stored
        if model is SysinfoAttributes and (info := self.decoded):  # nearly all of its size is the topology
            info.topo_svg, info.topo_text, info.distances = "", "", []
            self.stored = stored._replace(line=b"")

    @functools.cached_property
    def decoded(self) -> Any:
        return self._archive.decode(self.stored, self._model)


class CachedRecords(AbstractContextManager["CachedRecords"]):
    """A `RecordReader` that gives what the archive does. Callers must not change the records."""

    def __init__(self, archive: Archive) -> None:
        self.config, self._archive = archive.config, archive
        kinds = frozenset(KIND_OF_MODEL[model] for model in _CACHED_HOURS)
        self._snapshot = Snapshot(archive.store, Query(kinds), archive.report_problem)
        self._snapshot.read_spool(archive.own_cluster)
        self._open_hour = functools.lru_cache(8)(self._snapshot.hour)
        self._listed_hours = functools.cache(self._list_hours)
        self._readers: dict[type, Callable[[str, int], _HourRecords]] = {
            model: functools.lru_cache(hours)(functools.partial(self._read_hour, model))
            for model, hours in _CACHED_HOURS.items()
        }

    def records(self, query: Query, *models: type[A]) -> Iterator[A]:
        if len(models) == 1 and models[0] in self._readers and query.clusters:
            return self._cached(query, models[0])
        return self._archive.records(query, *models)

    def _cached(self, query: Query, model: type[A]) -> Iterator[A]:
        read, wanted_names = self._readers[model], set(map(short_name, query.nodes))
        for hour, cluster in self._hours(query):
            by_node = read(cluster, hour)
            for name in sorted(wanted_names & by_node.keys() if wanted_names else by_node):
                records = by_node[name]
                low, high = (bisect.bisect_left(records, time, key=itemgetter(0)) for time in (query.start, query.end))
                for _, record in records[low:high]:
                    stored = record.stored
                    if query.wants_node(stored.node) and query.wants_job(stored.kind, stored.line) and record.decoded:
                        yield record.decoded

    def _hours(self, query: Query) -> Iterator[tuple[int, str]]:
        first, last = query.first_hour, query.last_hour
        for block in range(first // _HOURS_PER_LISTING, last // _HOURS_PER_LISTING + 1):
            listed = self._listed_hours(query.clusters, block)
            yield from listed[bisect.bisect_left(listed, (first, "")) : bisect.bisect_left(listed, (last + 1, ""))]

    def _list_hours(self, clusters: frozenset[str], block: int) -> list[tuple[int, str]]:
        first, last = block * _HOURS_PER_LISTING, (block + 1) * _HOURS_PER_LISTING - 1
        sealed = {(hour, name) for name in clusters for hour in self._archive.sealed_hours(name, first, last)}
        unsealed = self._snapshot.unsealed_hours()
        return sorted(
            sealed.union((hour, name) for hour, name in unsealed if name in clusters and first <= hour <= last)
        )

    def _read_hour(self, model: type, cluster: str, hour: int) -> _HourRecords:
        records, kind = self._open_hour(cluster, hour), KIND_OF_MODEL[model]
        by_node: _HourRecords = defaultdict(list)
        for node in records.nodes(kind):
            for line in records.lines(kind, node):
                record = _Record(self._archive, StoredRecord(cluster, kind, node, line), model)
                by_node[short_name(node)].append((seconds_of(line), record))
        return {name: sorted(of_node, key=itemgetter(0)) for name, of_node in by_node.items()}

    def __exit__(self, *details: object) -> None:
        self._snapshot.__exit__()
