"""What every layout of an export is given, and must give."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from collector.export.selection import Selection
from spool.archive.frames import Codec
from spool.archive.manifest import JournalEntry
from spool.archive.sealed import SealedHour
from spool.errors import fail


@dataclass
class Source:
    """One cluster's sealed records, as the destination may see them. Damage raises: none is passed on."""

    archive: Path
    cluster: str
    selection: Selection
    codec: Codec = field(default_factory=Codec)

    def sealed(self, hour: int, commit: int | None) -> SealedHour:
        return SealedHour(self.archive, self.cluster, hour, self.codec, fail, commit)

    def groups(
        self, sealed: SealedHour, hour: int, kind: str, nodes: set[str] | None = None
    ) -> Iterator[tuple[str, list[bytes]]]:
        """Each node's lines, or only those of `nodes`."""
        for node, slices in sealed.slices(kind).items():
            if nodes is not None and node not in nodes:
                continue
            lines = [line for piece in slices for line in sealed.lines(piece)]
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
