"""Reading the archive and the spool together, without duplicates. This takes no lock and needs no write access."""

import heapq
import itertools
from collections.abc import Callable, Iterator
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
from spool.sorter import Group, Sorter, distinct, sorted_unique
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
    codec = Codec()
    with Sorter(codec) as sorter:
        for record in unsealed_records(
            store,
            cluster,
            wanted=lambda _, hint: hint is None or query.wants_file(hint),
            on_problem=on_problem,
            wants_node=lambda node: not query.skip_other_nodes_directories or query.wants_node(node),
        ):
            if query.wants(record):
                sorter.add(record, hour_of(record.seconds))
        unsealed = sorter.groups()
        archive = store.archive.readable()
        for hour, name in _hours_and_clusters(archive, query, sorted((h, c) for c, h in unsealed), newest_hour_first):
            sealed = SealedHour(archive, name, hour, codec, on_problem)
            waiting = unsealed.get((name, hour), {})
            for kind in sorted(filter(query.wants_kind, sealed.kinds() | set(waiting))):
                groups = {group.node: group for group in waiting.get(kind, [])}
                for node in sorted(filter(query.wants_node, sealed.slices(kind).keys() | groups.keys())):
                    for line in _node_lines(query, sealed, kind, node, sorter, groups.get(node)):
                        yield StoredRecord(name, kind, node, line)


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
