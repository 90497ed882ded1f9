"""The interface of an export layout, with its input and its output."""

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
class SelectedRecords:
    """One cluster's sealed records, after filters and pseudonyms. Damage raises an error, so it is never exported."""

    archive: Archive
    cluster: str
    selection: Selection
    codec: Codec = field(default_factory=Codec)

    def sealed(self, hour: int, commit: int | None) -> SealedHour:
        return self.archive.sealed_hour(self.cluster, hour, commit)

    def groups(
        self, sealed: SealedHour, hour: int, kind: str, nodes: set[str] | None = None
    ) -> Iterator[tuple[str, list[bytes]]]:
        """Yield each node's name and its selected lines. If `nodes` is given, skip all other nodes."""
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
class LayoutOutput:
    """The files that a layout has prepared for upload."""

    #: Local paths by their names at the destination, in the order in which they must appear there.
    files: dict[str, Path] = field(default_factory=dict)
    records: int = 0
    manifest_sha256: str | None = None
    #: Whether `prune` has deleted any of the commit's files.
    is_pruned: bool = False


class Layout(Protocol):
    #: How many hours are written together and belong to one shard. If it is 1, each commit is written separately.
    span_hours: int

    def make(self, source: SelectedRecords, entries: list[JournalEntry], scratch: Path) -> LayoutOutput:
        """Prepare the files for these commits. New files are written in `scratch`."""
