"""Grouping records by cluster, hour, type and node, in bounded memory.

When the buffer is full, its records are written to an unnamed scratch file as compressed frames. If a group arrived all
at once, as a node's file does, its frame can later be copied into the archive without being decompressed.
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
from spool.records.identity import duplicates_have_same_time, identity
from spool.records.record import Record

BUFFER_BYTES = 24 << 20
MAX_GROUP_BYTES = 32 << 20
MAX_SCRATCH_FRAMES = 100_000
_ENTRY_OVERHEAD_BYTES = 130
_GROUP_OVERHEAD_BYTES = 400
_TIME_BYTES = array("d").itemsize


def distinct(kind: str, entries: Iterable[Entry]) -> Iterator[Entry]:
    """Remove the duplicates from entries that are in time order. Only records with equal times are hashed."""
    previous: bytes | None = None
    previous_time = 0.0
    seen: set[bytes] = set()
    for entry in entries:
        time, line = entry
        if previous is None or time != previous_time:
            previous, previous_time, seen = line, time, set()
            yield entry
            continue
        if not seen:
            seen.add(identity(kind, previous))
        if (key := identity(kind, line)) not in seen:
            seen.add(key)
            yield entry


def sorted_unique(kind: str, entries: list[Entry], known: Iterable[bytes] | None = None) -> list[Entry]:
    """Sort entries by time. Keep the first of any duplicates, and drop records whose identity is in `known`."""
    if known is None and duplicates_have_same_time(kind):
        return list(distinct(kind, sorted(entries, key=itemgetter(0))))
    unique: dict[bytes, Entry] = {}
    for entry in entries:
        _, line = entry
        unique.setdefault(identity(kind, line), entry)
    for key in known or ():
        unique.pop(key, None)
    return sorted(unique.values(), key=itemgetter(0))


#: A cluster, an hour, a type and a node.
GroupKey = tuple[str, int, str, str]


class PackedGroup(NamedTuple):
    """Some of a group's records, compressed."""

    #: Each frame with its data: the compressed lines, followed by the time of each record.
    frames: list[tuple[Frame, bytes]]
    #: The number of records, including the duplicates that were removed.
    records: int
    jobs: set[int] | None


def _compress(codec: Codec, kind: str, node: str, entries: list[Entry]) -> Iterator[tuple[Frame, bytes]]:
    for frame_entries in frame_sized(sorted_unique(kind, entries)):
        data, frame = codec.pack(frame_entries, {node: len(frame_entries)})
        yield frame, data + array("d", [time for time, _ in frame_entries]).tobytes()


def pack(codec: Codec, records: list[Record]) -> PackedGroup:
    """Compress records that all belong to one group."""
    entries = [(record.seconds, record.line) for record in records]
    frames = list(_compress(codec, records[0].kind, records[0].node, entries))
    job_lists = [record.jobs for record in records if record.jobs is not None]
    jobs = set[int]().union(*job_lists) if len(job_lists) == len(records) else None
    return PackedGroup(frames, len(records), jobs)


class Group:
    """One node's records of one type and hour: `frames` in the scratch file, then `entries` in memory."""

    __slots__ = ("buffered_bytes", "entries", "frames", "jobs", "kind", "node", "spilled_bytes")

    def __init__(self, kind: str, node: str) -> None:
        self.kind = kind
        self.node = node
        self.buffered_bytes = self.spilled_bytes = 0
        self.frames: list[Frame] = []
        self.entries: list[Entry] = []
        #: The jobs in the records, or None if those of any record are unknown.
        self.jobs: set[int] | None = set()

    def add_jobs(self, jobs: Iterable[int] | None) -> None:
        if jobs is None:
            self.jobs = None
        elif self.jobs is not None:
            self.jobs.update(jobs)

    @property
    def job_list(self) -> list[int] | None:
        return None if self.jobs is None else sorted(self.jobs)

    def span(self) -> tuple[float, float]:
        """Return the times of the first and the last record."""
        times = [time for time, _ in self.entries] + [t for frame in self.frames for t in (frame.first, frame.last)]
        return min(times), max(times)


Groups = dict[tuple[str, int], dict[str, list[Group]]]


class Sorter(AbstractContextManager["Sorter"]):
    """Collects records into groups. The caller should take the groups and call `clear` when `full` is set."""

    def __init__(self, codec: Codec, scratch_directory: Path | None = None) -> None:
        self._codec = codec
        self._scratch_directory = scratch_directory
        self._scratch: IO[bytes] | None = None
        self._groups: dict[GroupKey, Group] = {}
        self._large_groups: dict[Group, None] = {}
        self._buffered_bytes = self._frame_count = self._scratch_bytes = 0
        self.records = 0
        #: Whether more input would exceed the memory limit.
        self.full = False

    def _new_group(self, key: GroupKey) -> Group:
        self._buffered_bytes += _GROUP_OVERHEAD_BYTES
        _, _, kind, node = key
        return self._groups.setdefault(key, Group(kind, node))

    def adopt(self, key: GroupKey, packed: PackedGroup) -> None:
        """Add records that a worker process has already compressed."""
        group = self._groups.get(key) or self._new_group(key)
        self._spill([group])  # to keep the order of arrival, which decides between records of the same time
        group.add_jobs(packed.jobs)
        group.frames += [self._write(frame, data) for frame, data in packed.frames]
        group.spilled_bytes += (
            sum(frame.raw_size for frame, _ in packed.frames) + packed.records * _ENTRY_OVERHEAD_BYTES
        )
        self.records += packed.records
        self.full = (
            self.full
            or group.spilled_bytes + group.buffered_bytes > MAX_GROUP_BYTES
            or self._frame_count > MAX_SCRATCH_FRAMES
        )

    def add(self, record: Record, hour: int) -> None:
        key = (record.cluster, hour, record.kind, record.node)
        group = self._groups.get(key) or self._new_group(key)
        group.add_jobs(record.jobs)
        group.entries.append((record.seconds, record.line))
        size = len(record.line) + _ENTRY_OVERHEAD_BYTES
        group.buffered_bytes += size
        self._buffered_bytes += size
        self.records += 1
        if group.buffered_bytes > 2 * SHARED_BYTES:
            self._large_groups[group] = None
        if group.spilled_bytes + group.buffered_bytes > MAX_GROUP_BYTES:
            self.full = True
        if self._buffered_bytes > BUFFER_BYTES:
            self._spill(self._groups.values())
            self._buffered_bytes = 0

    def flush_large_groups(self) -> None:
        """Move the large groups to the scratch file.

        Call this after each producer. Its groups are then probably complete, and still in the CPU's cache.
        """
        self._spill(list(self._large_groups))

    def _spill(self, groups: Iterable[Group]) -> None:
        """Compress the groups' entries and move them to the scratch file."""
        for group in groups:
            if group.entries:
                compressed = _compress(self._codec, group.kind, group.node, group.entries)
                group.frames += [self._write(frame, data) for frame, data in compressed]
                self._buffered_bytes -= group.buffered_bytes
                group.spilled_bytes += group.buffered_bytes
                group.buffered_bytes = 0
                group.entries = []
                self._large_groups.pop(group, None)
        self.full = self.full or self._frame_count > MAX_SCRATCH_FRAMES

    def _write(self, frame: Frame, data: bytes) -> Frame:
        if self._scratch is None:
            self._scratch = tempfile.TemporaryFile(prefix=".scratch-", dir=self._scratch_directory)  # noqa: SIM115
        frame.offset = self._scratch_bytes
        self._scratch_bytes += self._scratch.write(data)
        self._frame_count += 1
        return frame

    def groups(self) -> Groups:
        """Return the groups by (cluster, hour) and then by type. Each list is sorted by node name."""
        found: Groups = defaultdict(lambda: defaultdict(list))
        for (cluster, hour, kind, _), group in sorted(self._groups.items(), key=itemgetter(0)):
            found[cluster, hour][kind].append(group)
        return dict(found)

    def _read(self, offset: int, size: int) -> bytes:
        assert self._scratch is not None
        self._scratch.flush()
        return os.pread(self._scratch.fileno(), size, offset)

    def finished_frame(self, group: Group, is_alone: bool = False) -> tuple[bytes, Frame] | None:
        """Return the group's frame, ready for the archive, if it has exactly one.

        A small frame is better shared with other groups, so it is returned only if the group `is_alone` in its part.
        """
        if group.entries or len(group.frames) != 1:
            return None
        (frame,) = group.frames
        is_small = frame.raw_size < SHARED_BYTES
        if is_small and not is_alone:
            return None
        return self._read(frame.offset, frame.size), replace(frame, jobs=None if is_small else group.job_list)

    def load(self, group: Group) -> list[Entry]:
        """Return all of a group's entries. They may be unsorted and contain duplicates."""
        entries: list[Entry] = []
        for frame in group.frames:
            data = self._read(frame.offset, frame.size + _TIME_BYTES * frame.nodes[group.node])
            lines = self._codec.unpack(data[: frame.size], frame)
            entries += zip(array("d", data[frame.size :]), lines, strict=True)
        return entries + group.entries

    def clear(self) -> None:
        if self._scratch is not None:
            self._scratch.close()
        self._scratch, self._groups, self._large_groups = None, {}, {}
        self._buffered_bytes = self._frame_count = self._scratch_bytes = self.records = 0
        self.full = False

    def __exit__(self, *details: object) -> None:
        self.clear()
