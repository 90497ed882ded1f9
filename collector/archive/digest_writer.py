"""Keeping the cached digests up to date with the commit feed, newest days first."""

import copy
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from collector.archive.digests import (
    DIRECTORY,
    HOURS_PER_DAY,
    CachedHour,
    DayFile,
    DigestKind,
    DigestReader,
    Progress,
    day_path,
    maker_of,
    pack,
    progress_path,
    read_day,
    unpack,
)
from collector.archive.reader import Archive
from collector.formatting import counted
from spool.archive.feed import START, Feed, feeds
from spool.control import stop_requested
from spool.durable import make_directory, write_file
from spool.errors import JobspoolError
from spool.lock import locked
from spool.query import Query
from spool.records.times import DAY, HOUR
from spool.report import Report

#: Takes a cluster's name and an hour. Returns whether the hour's records are about to change.
MustWait = Callable[[str, int], bool]


def update_digests(archive: Archive, kinds: Sequence[DigestKind[Any]], must_wait: MustWait, report: Report) -> Report:
    """Write the files of the days that have new commits. Raises BusyError."""
    state = archive.store.state.writable()
    days_left = 0
    with locked(state / f"{DIRECTORY}.lock", f"{DIRECTORY} pass"):
        for feed in feeds(archive.store.archive.readable()):
            path = progress_path(archive, feed.cluster)
            makers = [maker_of(archive, kind) for kind in kinds]
            progress = _read_progress(path, feed, makers)
            before = copy.deepcopy(progress)
            _note_new_commits(archive, feed, progress, max(kind.margin_hours for kind in kinds))
            days_left += _write_days(archive, feed, kinds, must_wait, progress, report)
            if progress != before:
                make_directory(path.parent)
                write_file(path, pack(progress))
    if days_left:
        report.note = (
            f"{counted(days_left, 'day')} still to cache. Until then, `report`, `coverage` and `nodes` are slower"
        )
    return report


def _read_progress(path: Path, feed: Feed, makers: list[str]) -> Progress:
    with suppress(FileNotFoundError):
        progress = unpack(path.read_bytes(), Progress)
        if progress and progress.makers == makers and feed.has(progress.cursor):
            return progress
    return Progress(makers)


def _note_new_commits(archive: Archive, feed: Feed, progress: Progress, margin_hours: int) -> None:
    end = feed.end()
    if progress.cursor == START:
        hours = set(archive.sealed_hours(feed.cluster))
    else:
        hours = {entry.hour_number for entry in feed.entries_after(progress.cursor, archive.report_problem)}
    near_hours = (max(hour + distance, 0) for hour in hours for distance in (-margin_hours, margin_hours))
    ended_days = {day for day in progress.open_days if _is_over(archive, day)}
    progress.pending_days |= {hour // HOURS_PER_DAY for hour in near_hours} | ended_days
    progress.open_days -= ended_days
    progress.cursor = end


def _is_over(archive: Archive, day: int) -> bool:
    return (day + 1) * DAY <= archive.now


def _write_days(
    archive: Archive,
    feed: Feed,
    kinds: Sequence[DigestKind[Any]],
    must_wait: MustWait,
    progress: Progress,
    report: Report,
) -> int:
    """Write the pending days, and return how many are left."""
    for day in sorted(progress.pending_days, reverse=True):
        if stop_requested():
            break
        if all(must_wait(feed.cluster, day * HOURS_PER_DAY + hour) for hour in range(HOURS_PER_DAY)):
            continue
        are_complete = [_write_day(archive, feed, kind, day, must_wait, report) for kind in kinds]
        if all(are_complete):
            progress.pending_days.remove(day)
            if not _is_over(archive, day):
                progress.open_days.add(day)
    return len(progress.pending_days)


def _write_day(
    archive: Archive, feed: Feed, kind: DigestKind[Any], day: int, must_wait: MustWait, report: Report
) -> bool:
    """Bring one file up to date. Return False if some of its hours are left for a later pass."""
    cluster = feed.cluster
    old = read_day(archive, kind, cluster, day)
    new = DayFile(old.maker)
    is_complete = True
    with _sealed_reader(archive, kind, day * DAY, DAY) as reader:
        for hour in reader.hours(kind, cluster):
            # The commits are listed before the records are read, so that a commit in between makes the digest outdated.
            commits = reader.commits(kind, cluster, hour)
            margin = range(hour - kind.margin_hours, hour + kind.margin_hours + 1)
            if (cached := old.hours.get(hour)) and cached.commits == commits:
                new.hours[hour] = cached
            elif stop_requested() or any(must_wait(cluster, other) for other in margin):
                is_complete = False
            elif data := _packed_digest(archive, kind, cluster, hour):
                new.hours[hour] = CachedHour(commits, data)
                report.records += 1
    if is_complete and _is_over(archive, day):
        new.whole_day = (new.hours == old.hours and old.whole_day) or _packed_day(kind, new)
    if (new.hours, new.whole_day) != (old.hours, old.whole_day):
        new.cursor = feed.end()
        path = day_path(archive, kind, cluster, day)
        make_directory(path.parent)
        write_file(path, msgspec.msgpack.encode(new))
    return is_complete


def _sealed_reader(archive: Archive, kind: DigestKind[Any], start: int, seconds: int) -> DigestReader:
    query = Query(kind.record_kinds, start=start, end=start + seconds)
    return DigestReader(archive, query, margin_hours=kind.margin_hours, with_spool=False)


def _packed_digest(archive: Archive, kind: DigestKind[Any], cluster: str, hour: int) -> bytes | None:
    """Return an hour's digest, or None if its records are damaged. Then each reader finds and reports the damage."""
    problems: list[JobspoolError] = []
    checked = Archive(archive.store, archive.own_cluster, problems.append, archive.config, archive.now)
    with _sealed_reader(checked, kind, hour * HOUR, HOUR) as reader:
        digest = kind.compute(reader, cluster, hour)
    return None if problems else pack(digest)


def _packed_day(kind: DigestKind[Any], file: DayFile) -> bytes | None:
    if kind.extend is None or not file.hours:
        return None
    whole = kind.model()
    for cached in file.hours.values():
        if (digest := unpack(cached.data, kind.model)) is None:
            return None
        kind.extend(whole, digest)
    return pack(whole)
