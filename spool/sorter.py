"""Grouping records by cluster, hour, type and node, in bounded memory.

What outgrows the buffer goes to a nameless scratch file as finished frames. A group that arrived in one
stretch, as a node's file does, can then be copied into its part without being touched again.
"""

import os
import tempfile
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from operator import itemgetter
from pathlib import Path
from typing import IO, NamedTuple

from msgspec.structs import replace

from spool.archive.frames import SHARED_BYTES, Codec, Entry, frame_sized
from spool.archive.manifest import Frame
from spool.records.identity import identity, time_is_identity
from spool.records.record import Record

BUFFER_BYTES = 24 << 20
MOST_GROUP_BYTES = 32 << 20
MOST_RUNS = 100_000
_ENTRY_BYTES = 130
_GROUP_BYTES = 400


def distinct(kind: str, entries: Iterable[Entry]) -> Iterator[Entry]:
    """Drop the copies from entries in time order. Only records of equal time need to be hashed."""
    before: Entry | None = None
    seen: set[bytes] = set()
    for entry in entries:
        if before is None or entry[0] != before[0]:
            before, seen = entry, set()
            yield entry
            continue
        if not seen:
            seen.add(identity(kind, before[1]))
        if (key := identity(kind, entry[1])) not in seen:
            seen.add(key)
            yield entry


def in_order(kind: str, entries: list[Entry], known: Iterable[bytes] | None = None) -> list[Entry]:
    """Sort by time, keeping the first copy of each record, and none whose identity is `known`."""
    if known is None and time_is_identity(kind):
        return list(distinct(kind, sorted(entries, key=itemgetter(0))))
    fresh: dict[bytes, Entry] = {}
    for entry in entries:
        fresh.setdefault(identity(kind, entry[1]), entry)
    for key in known or ():
        fresh.pop(key, None)
    return sorted(fresh.values(), key=itemgetter(0))


#: A cluster, an hour, a type and a node.
Key = tuple[str, int, str, str]


class Packed(NamedTuple):
    """Some of a group's records as runs: each a frame, and its bytes followed by its records' times."""

    runs: list[tuple[Frame, bytes]]
    #: How many there were before copies were dropped.
    records: int
    jobs: set[int] | None


def _runs(codec: Codec, kind: str, node: str, entries: list[Entry]) -> Iterator[tuple[Frame, bytes]]:
    for some in frame_sized(in_order(kind, entries)):
        data, frame = codec.pack(some, {node: len(some)})
        yield frame, data + array("d", [time for time, _ in some]).tobytes()


def pack(codec: Codec, records: list[Record]) -> Packed:
    """They are all of one group."""
    runs = _runs(codec, records[0].kind, records[0].node, [(record.seconds, record.line) for record in records])
    known = [record.jobs for record in records if record.jobs is not None]
    return Packed(list(runs), len(records), set[int]().union(*known) if len(known) == len(records) else None)


class Group:
    """One node's records of one type and hour: `runs` in the scratch file, then `entries` in memory."""

    __slots__ = ("buffered", "entries", "jobs", "kind", "node", "runs", "spilled")

    def __init__(self, kind: str, node: str) -> None:
        self.kind = kind
        self.node = node
        self.buffered = self.spilled = 0
        self.runs: list[Frame] = []
        self.entries: list[Entry] = []
        #: None once a record has come whose jobs are not known.
        self.jobs: set[int] | None = set()

    def note(self, jobs: Iterable[int] | None) -> None:
        if jobs is None:
            self.jobs = None
        elif self.jobs is not None:
            self.jobs.update(jobs)

    @property
    def job_list(self) -> list[int] | None:
        return None if self.jobs is None else sorted(self.jobs)

    def span(self) -> tuple[float, float]:
        times = [time for time, _ in self.entries] + [t for run in self.runs for t in (run.first, run.last)]
        return min(times), max(times)


Groups = dict[tuple[str, int], dict[str, list[Group]]]


class Sorter(AbstractContextManager["Sorter"]):
    def __init__(self, codec: Codec, scratch_directory: Path | None = None) -> None:
        self._codec = codec
        self._scratch_directory = scratch_directory
        self._scratch: IO[bytes] | None = None
        self._groups: dict[Key, Group] = {}
        self._large: dict[Group, None] = {}
        self._buffered = self._runs = self._scratch_size = 0
        self.records = 0
        #: Set when more input would take memory beyond its bound.
        self.full = False

    def _new_group(self, key: Key) -> Group:
        self._buffered += _GROUP_BYTES
        return self._groups.setdefault(key, Group(*key[2:]))

    def adopt(self, key: Key, packed: Packed) -> None:
        group = self._groups.get(key) or self._new_group(key)
        group.note(packed.jobs)
        group.runs += [self._write(*run) for run in packed.runs]
        group.spilled += sum(frame.raw_size for frame, _ in packed.runs) + packed.records * _ENTRY_BYTES
        self.records += packed.records
        self.full = self.full or group.spilled + group.buffered > MOST_GROUP_BYTES or self._runs > MOST_RUNS

    def add(self, record: Record, hour: int) -> None:
        key = (record.cluster, hour, record.kind, record.node)
        group = self._groups.get(key) or self._new_group(key)
        group.note(record.jobs)
        group.entries.append((record.seconds, record.line))
        size = len(record.line) + _ENTRY_BYTES
        group.buffered += size
        self._buffered += size
        self.records += 1
        if group.buffered > 2 * SHARED_BYTES:
            self._large[group] = None
        if group.spilled + group.buffered > MOST_GROUP_BYTES:
            self.full = True
        if self._buffered > BUFFER_BYTES:
            self._spill(self._groups.values())
            self._buffered = 0

    def lull(self) -> None:
        """A producer has ended, so its groups are probably whole: pack them while they are in the CPU's cache."""
        self._spill(self._large)

    def _spill(self, groups: Iterable[Group]) -> None:
        for group in groups:
            if group.entries:
                group.runs += [self._write(*run) for run in _runs(self._codec, group.kind, group.node, group.entries)]
                self._buffered -= group.buffered
                group.entries, group.spilled, group.buffered = [], group.spilled + group.buffered, 0
        self._large = {}
        self.full = self.full or self._runs > MOST_RUNS

    def _write(self, frame: Frame, data: bytes) -> Frame:
        if self._scratch is None:
            self._scratch = tempfile.TemporaryFile(prefix=".scratch-", dir=self._scratch_directory)  # noqa: SIM115
        frame.offset = self._scratch_size
        self._scratch_size += self._scratch.write(data)
        self._runs += 1
        return frame

    def groups(self) -> Groups:
        """By cluster and hour, then by type, then in the order of the nodes' names."""
        found: Groups = defaultdict(lambda: defaultdict(list))
        for (cluster, hour, kind, _), group in sorted(self._groups.items(), key=itemgetter(0)):
            found[cluster, hour][kind].append(group)
        return dict(found)

    def _read(self, offset: int, size: int) -> bytes:
        assert self._scratch is not None
        self._scratch.flush()
        return os.pread(self._scratch.fileno(), size, offset)

    def finished_frame(self, group: Group) -> tuple[bytes, Frame] | None:
        """The group as it can go into a part, if it is one frame that is worth its own."""
        if group.entries or len(group.runs) != 1 or (run := group.runs[0]).raw_size < SHARED_BYTES:
            return None
        return self._read(run.offset, run.size), replace(run, jobs=group.job_list)

    def load(self, group: Group) -> list[Entry]:
        entries: list[Entry] = []
        for run in group.runs:
            data = self._read(run.offset, run.size + 8 * run.nodes[group.node])
            lines = self._codec.unpack(data[: run.size], run)
            entries += zip(array("d", data[run.size :]), lines, strict=True)
        return entries + group.entries

    def clear(self) -> None:
        if self._scratch is not None:
            self._scratch.close()
        self._scratch, self._groups, self._large = None, {}, {}
        self._buffered = self._runs = self._scratch_size = self.records = 0
        self.full = False

    def __exit__(self, *details: object) -> None:
        self.clear()
