"""Reading the archive and the spool together, without duplicates. This takes no lock and needs no write access."""

import heapq
import itertools
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

from spool.archive import tree
from spool.archive.frames import Codec, Entry
from spool.archive.sealed import SealedHour, Slice
from spool.errors import JobspoolError, fail
from spool.query import Query
from spool.records.decode import seconds_of
from spool.records.names import CLUSTER
from spool.records.times import hour_of
from spool.sorter import Group, Groups, Sorter, distinct, sorted_unique
from spool.store import Store
from spool.unsealed import unsealed_records


class StoredRecord(NamedTuple):
    """A record's JSON line as it is stored, and the cluster, type and node that it is filed under."""

    cluster: str
    kind: str
    node: str
    line: bytes


def read(
    store: Store,
    query: Query,
    cluster: str = "unknown",
    *,
    on_problem: Callable[[JobspoolError], None] = fail,
    newest_hour_first: bool = False,
) -> Iterator[StoredRecord]:
    """Yield the matching records, ordered by hour, cluster, type, node and time.

    `cluster` is the default for spooled records that have none. A damaged or unreadable file is passed to `on_problem`,
    which raises by default. If it returns, the remaining files are still read.
    """
    with Snapshot(store, query, on_problem) as snapshot:
        snapshot.read_spool(cluster)
        for hour, name in snapshot.hours(newest_first=newest_hour_first):
            records = snapshot.hour(name, hour)
            for kind in records.kinds():
                for node in records.nodes(kind):
                    for line in records.lines(kind, node):
                        yield StoredRecord(name, kind, node, line)


class Snapshot(AbstractContextManager["Snapshot"]):
    """The records that match a query, for reading hours in any order. The spool is read only once."""

    def __init__(self, store: Store, query: Query, on_problem: Callable[[JobspoolError], None]) -> None:
        self._store = store
        self._query = query
        self._on_problem = on_problem
        self._codec = Codec()
        self._sorter = Sorter(self._codec)
        self._unsealed: Groups = {}

    def read_spool(self, own_cluster: str) -> None:
        """Add the spool's records. Call this first, because a merge may move them to the archive at any time."""
        query = self._query
        for record in unsealed_records(
            self._store,
            own_cluster,
            wanted=lambda _, hint: query.wants_file(hint),
            on_problem=self._on_problem,
            wants_node=lambda node: not query.skip_other_nodes_directories or query.wants_node(node),
        ):
            if query.wants(record):
                self._sorter.add(record, hour_of(record.seconds))
        self._unsealed = self._sorter.groups()

    def unsealed_hours(self) -> list[tuple[int, str]]:
        """Return in order each hour and cluster that has records in the spool."""
        return sorted((hour, cluster) for cluster, hour in self._unsealed)

    def hours(self, *, newest_first: bool = False) -> Iterator[tuple[int, str]]:
        """Yield in order each hour and cluster that may have records."""
        return _hours_and_clusters(self._store.archive.readable(), self._query, self.unsealed_hours(), newest_first)

    def hour(self, cluster: str, hour: int) -> "HourRecords":
        sealed = SealedHour(self._store.archive.readable(), cluster, hour, self._codec, self._on_problem)
        return HourRecords(self._query, sealed, self._sorter, self._unsealed.get((cluster, hour), {}))

    def __exit__(self, *details: object) -> None:
        self._sorter.clear()


class HourRecords:
    """The records of one cluster and hour that match a query, whether they are sealed or not."""

    def __init__(self, query: Query, sealed: SealedHour, sorter: Sorter, unsealed: dict[str, list[Group]]) -> None:
        self.sealed = sealed
        self._query = query
        self._sorter = sorter
        self._groups = {kind: {group.node: group for group in groups} for kind, groups in unsealed.items()}

    def kinds(self) -> list[str]:
        return sorted(filter(self._query.wants_kind, self.sealed.kinds() | self._groups.keys()))

    def nodes(self, kind: str) -> list[str]:
        return sorted(filter(self._query.wants_node, self.sealed.slices(kind).keys() | self._groups.get(kind, {})))

    def unsealed_nodes(self, kind: str) -> Collection[str]:
        return self._groups.get(kind, {}).keys()

    def count(self, kind: str, node: str) -> int:
        """Return the number of a node's records. Only if some are in the spool do they have to be read."""
        if node in self.unsealed_nodes(kind):
            return sum(1 for _ in self.lines(kind, node))
        return sum(piece.stop - piece.start for piece in self.sealed.slices(kind).get(node, ()))

    def lines(self, kind: str, node: str) -> Iterator[bytes]:
        """Return a node's records of one type, in time order."""
        group = self._groups.get(kind, {}).get(node)
        if group is None and node not in self.sealed.slices(kind):
            return iter(())
        return _node_lines(self._query, self.sealed, kind, node, self._sorter, group)


def _hours_and_clusters(
    archive: Path, query: Query, unsealed: list[tuple[int, str]], reverse: bool
) -> Iterator[tuple[int, str]]:
    """Yield in order each (hour, cluster) that is in the archive or in the sorted list `unsealed`."""
    clusters = filter(CLUSTER.fullmatch, query.clusters) if query.clusters else tree.clusters(archive)
    streams = [
        zip(tree.hours(archive, cluster, query.first_hour, query.last_hour, reverse), itertools.repeat(cluster))
        for cluster in clusters
    ]
    merged = heapq.merge(reversed(unsealed) if reverse else unsealed, *streams, reverse=reverse)
    return (key for key, _ in itertools.groupby(merged))


def _node_lines(
    query: Query, sealed: SealedHour, kind: str, node: str, sorter: Sorter, group: Group | None
) -> Iterator[bytes]:
    """Return one node's lines of one type and hour in time order, from the archive and from the spooled `group`."""

    def lines(piece: Slice) -> Iterator[bytes]:
        inside = query.start <= piece.frame.first and piece.frame.last < query.end
        for line in sealed.lines(piece):
            if (inside or query.start <= seconds_of(line) < query.end) and query.wants_job(kind, line):
                yield line

    def entries(pieces: list[Slice]) -> Iterator[Entry]:
        return ((seconds_of(line), line) for piece in pieces for line in lines(piece))

    slices = [s for s in sealed.slices(kind).get(node, []) if query.start <= s.frame.last and s.frame.first < query.end]
    parts = [list(pieces) for _, pieces in itertools.groupby(slices, key=lambda piece: piece.path)]
    if group is None and len(parts) <= 1:
        return (line for piece in slices for line in lines(piece))
    streams = [entries(pieces) for pieces in parts]
    if group is not None:
        overlapping = sealed.overlapping_slices(kind, node, *group.span())
        archived = sealed.identities(kind, overlapping) if overlapping else None
        streams.append(iter(sorted_unique(kind, sorter.load(group), archived)))
    return (line for _, line in distinct(kind, heapq.merge(*streams, key=itemgetter(0))))
