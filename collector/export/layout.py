"""What every layout of an export is given, and must give."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from operator import attrgetter
from pathlib import Path
from typing import Protocol

from collector.archive.reader import Archive
from collector.export.selection import Selection
from spool.archive.frames import Codec
from spool.archive.manifest import JournalEntry
from spool.archive.sealed import SealedHour
from spool.query import Query


@dataclass
class Source:
    """One cluster's sealed records, as the destination may see them. Damage raises: none is passed on."""

    archive: Archive
    cluster: str
    selection: Selection
    codec: Codec = field(default_factory=Codec)

    def sealed(self, hour: int, commit: int | None) -> SealedHour:
        return self.archive.sealed_hour(self.cluster, hour, commit)

    def groups(
        self, sealed: SealedHour, hour: int, kind: str, nodes: set[str] | None = None
    ) -> Iterator[tuple[str, list[bytes]]]:
        """Each node's lines, or only those of `nodes`."""
        query = Query(kinds=frozenset({kind}), nodes=frozenset(nodes or ()))
        for node, records in itertools.groupby(self.archive.stored_in(sealed, query), attrgetter("node")):
            if nodes is not None and node not in nodes:
                continue
            lines = [stored.line for stored in records]
            if chosen := list(self.selection.lines(self.cluster, hour, kind, lines)):
                yield node, chosen

    def kinds(self, sealed: SealedHour) -> list[str]:
        return sorted(filter(self.selection.wants, sealed.kinds()))


@dataclass
class Made:
    #: By their names at the destination, in the order in which they should appear.
    files: dict[str, Path] = field(default_factory=dict)
    records: int = 0
    manifest_sha256: str | None = None
    #: Whether `prune` has taken some of what the commit had.
    thinned: bool = False


class Layout(Protocol):
    #: The hours that are written together, and that a shard takes together. With 1, each commit stands alone.
    span_hours: int

    def make(self, source: Source, entries: list[JournalEntry], scratch: Path) -> Made:
        """The files for these commits."""
