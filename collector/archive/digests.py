"""Digests: what one command needs from an hour's records. They are cached in a file for each day.

A file says which commits it was made from. So a reader uses only the digests that are current, and computes the others.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec
import zstandard

from collector.archive.reader import Archive
from spool.archive.feed import START, Cursor, Feed
from spool.archive.manifest import MANIFEST_NAME
from spool.archive.tree import LAST_HOUR, hour_directory, list_directory
from spool.query import Query
from spool.reader import HourRecords, Snapshot
from spool.records.times import HOUR, hour_text
from spool.state_files import DECODE_ERRORS
from spool.version import VERSION

T = TypeVar("T")

DIRECTORY = "digests"
HOURS_PER_DAY = 24


@dataclass(frozen=True)
class DigestKind(Generic[T]):
    """One kind of digest. Increase `format` when its model or its content changes."""

    name: str
    format: int
    model: type[T]
    #: The record types that it is made from.
    record_kinds: frozenset[str]
    #: Takes a reader, a cluster's name and an hour.
    compute: "Callable[[DigestReader, str, int], T]"
    #: It also depends on the records of this many hours before and after its own.
    margin_hours: int = 0
    #: Adds a later digest to an earlier one. With this, a day that is over also gets one digest for all of its hours.
    extend: Callable[[T, T], None] | None = None


def pack(value: object) -> bytes:
    """Return a value as compressed bytes with a checksum."""
    data = msgspec.msgpack.encode(value)
    return zstandard.ZstdCompressor(write_checksum=True).compress(data)


def unpack(data: bytes, model: type[T]) -> T | None:
    """Return what `pack` was given, or None if the data is damaged."""
    with suppress(zstandard.ZstdError, msgspec.DecodeError, MemoryError):
        return msgspec.msgpack.decode(zstandard.decompress(data), type=model)
    return None


class CachedHour(msgspec.Struct, array_like=True):
    #: The last commit to each hour that the digest depends on.
    commits: list[int]
    data: bytes


class DayFile(msgspec.Struct):
    """The digests of one kind, cluster name and day."""

    #: The release, the format and the settings that it was made with.
    maker: str
    #: It is valid only for an archive that has this commit.
    cursor: Cursor = START
    hours: dict[int, CachedHour] = {}
    #: One digest for all of `hours`.
    whole_day: bytes | None = None


class Progress(msgspec.Struct):
    """How far the digests of one cluster name are."""

    makers: list[str]
    cursor: Cursor = START
    #: The days that have had commits since their files were written.
    pending_days: set[int] = set()
    #: The days that were not over when their files were written.
    open_days: set[int] = set()


def progress_path(archive: Archive, cluster: str) -> Path:
    return archive.store.state.path / DIRECTORY / cluster / "progress"


def _changed_days(archive: Archive, kind: DigestKind[T], cluster: str) -> set[int] | None:
    """Return the days that have had commits since their files were written, if the collector has seen all commits."""
    with suppress(OSError):
        progress = unpack(progress_path(archive, cluster).read_bytes(), Progress)
        is_current = progress and progress.cursor == Feed(archive.store.archive.readable(), cluster).end()
        if progress and is_current and maker_of(archive, kind) in progress.makers:
            return progress.pending_days
    return None


def day_path(archive: Archive, kind: DigestKind[T], cluster: str, day: int) -> Path:
    date = hour_text(day * HOURS_PER_DAY)[:8]
    return archive.store.state.path / DIRECTORY / cluster / f"{kind.name}.{date}"


def maker_of(archive: Archive, kind: DigestKind[T]) -> str:
    return f"{VERSION} {kind.name} {kind.format} {archive.config.limits.host_names}"


def read_day(archive: Archive, kind: DigestKind[T], cluster: str, day: int) -> DayFile:
    """Return a day's file, or an empty one if it is missing, damaged or made from another archive."""
    maker = maker_of(archive, kind)
    with suppress(OSError, *DECODE_ERRORS):
        file = msgspec.msgpack.decode(day_path(archive, kind, cluster, day).read_bytes(), type=DayFile)
        if file.maker == maker and Feed(archive.store.archive.readable(), cluster).has(file.cursor):
            return file
    return DayFile(maker)


class DigestReader(AbstractContextManager["DigestReader"]):
    """Reads the digests of the whole hours that a query's range touches. The spool is read only once.

    Only the query's types and nodes go into a digest that is computed. One from the cache has all of them.
    """

    def __init__(self, archive: Archive, query: Query, *, margin_hours: int = 0, with_spool: bool = True) -> None:
        self.archive = archive
        self._query = query
        start = max(query.first_hour - margin_hours, 0) * HOUR
        end = (query.last_hour + margin_hours + 1) * HOUR
        self._snapshot = Snapshot(archive.store, replace(query, start=start, end=end), archive.report_problem)
        if with_spool:
            self._snapshot.read_spool(archive.own_cluster)
        self._unsealed = set(self._snapshot.unsealed_hours())
        self._archive_path = archive.store.archive.readable()
        self._last_commits: dict[tuple[str, int], int] = {}
        self._shared: dict[tuple[object, str], tuple[int, Any]] = {}

    def records(self, cluster: str, hour: int) -> HourRecords:
        return self._snapshot.hour(cluster, hour)

    def shared(self, read: "Callable[[DigestReader, str, int], T]", cluster: str, hour: int) -> T:
        """Return what a function reads from an hour. The latest result is kept, because the next digest may need it."""
        last = self._shared.get((read, cluster))
        if last is None or last[0] != hour:
            last = self._shared[read, cluster] = hour, read(self, cluster, hour)
        result: T = last[1]
        return result

    def commits(self, kind: DigestKind[T], cluster: str, hour: int) -> list[int]:
        """Return the last commit to each hour that a digest depends on, or 0 for an hour without any."""
        return [self._last_commit(cluster, other) for other in _with_margin(kind, hour)]

    def _last_commit(self, cluster: str, hour: int) -> int:
        if (cluster, hour) not in self._last_commits:
            names = list_directory(hour_directory(self._archive_path, cluster, hour))
            commits = (int(match[1]) for match in map(MANIFEST_NAME.fullmatch, names) if match)
            self._last_commits[cluster, hour] = max(commits, default=0)
        return self._last_commits[cluster, hour]

    def hours(self, kind: DigestKind[T], cluster: str) -> list[int]:
        """Return in order the hours of the range in which a cluster name may have a digest that is not empty."""
        first, last = self._query.first_hour, self._query.last_hour
        sealed = self.archive.sealed_hours(cluster, first - kind.margin_hours, last + kind.margin_hours)
        with_records = {*sealed, *(hour for hour, name in self._unsealed if name == cluster)}
        return sorted({other for hour in with_records for other in _with_margin(kind, hour) if first <= other <= last})

    def read(self, kind: DigestKind[T], cluster: str) -> Iterator[tuple[int, T]]:
        """Yield in order the digests of one cluster name, each with its first hour."""
        changed_days = _changed_days(self.archive, kind, cluster)
        for day, of_day in groupby(self.hours(kind, cluster), lambda hour: hour // HOURS_PER_DAY):
            file, hours = read_day(self.archive, kind, cluster, day), list(of_day)
            current = {hour for hour in hours if hour in file.hours and self._is_sealed(kind, cluster, hour)}
            if changed_days is None or day in changed_days:  # this lists a directory for each hour
                current = {hour for hour in current if file.hours[hour].commits == self.commits(kind, cluster, hour)}
            yield from self._read_day(kind, cluster, hours, file, current)

    def _read_day(
        self, kind: DigestKind[T], cluster: str, hours: list[int], file: DayFile, current: set[int]
    ) -> Iterator[tuple[int, T]]:
        """`current` has the hours whose digests in the file are up to date."""
        is_whole = current == set(hours) == file.hours.keys()
        if is_whole and file.whole_day and (digest := unpack(file.whole_day, kind.model)) is not None:
            yield hours[0], digest
            return
        for hour in hours:
            digest = unpack(file.hours[hour].data, kind.model) if hour in current else None
            yield hour, kind.compute(self, cluster, hour) if digest is None else digest

    def _is_sealed(self, kind: DigestKind[T], cluster: str, hour: int) -> bool:
        return not any((other, cluster) in self._unsealed for other in _with_margin(kind, hour))

    def __exit__(self, *details: object) -> None:
        self._snapshot.__exit__()


def _with_margin(kind: DigestKind[T], hour: int) -> Iterable[int]:
    return range(max(hour - kind.margin_hours, 0), min(hour + kind.margin_hours, LAST_HOUR) + 1)
