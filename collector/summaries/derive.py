"""Keeping the stored `usage` records up to date with the commit feed, newest hours first."""

import math
from collections.abc import Iterable, Iterator

from collector.archive.reader import Archive
from collector.formatting import counted
from collector.summaries.revisions import BASELINE_KINDS, INPUT_KINDS
from collector.summaries.store import SummaryWriter
from spool.archive.feed import START, Cursor, Feed, feeds
from spool.progress import progress_of
from spool.records.times import HOUR, rfc3339
from spool.report import Report
from spool.state import CURSORS, State, read_state, with_state

_STATE_NAME = "usage"
_SCHEMA = f"""
CREATE TABLE pending (hour INTEGER, cluster TEXT, PRIMARY KEY (hour, cluster)) WITHOUT ROWID;
{CURSORS}
"""
#: Hours are sealed and marked as done in groups, because taking the archive's lock is slow.
_HOURS_PER_COMMIT = 24


def update_summaries(archive: Archive, report: Report, before: float = math.inf) -> Report:
    """Summarise the sealed hours that have new records, if they start before a time. Raises BusyError."""

    def work(state: State) -> Report:
        for feed in feeds(archive.store.archive.readable()):
            _note_new_commits(archive, state, feed)
        state.commit()
        _summarise_pending(archive, state, report, before)
        count, newest = state.execute("SELECT count(*), max(hour) FROM pending").fetchone()
        if count and before == math.inf:
            report.note = f"{counted(count, 'hour')} still to summarise, back from {rfc3339(newest * HOUR)}"
        return report

    return with_state(archive.store, _STATE_NAME, _SCHEMA, work)


def _note_new_commits(archive: Archive, state: State, feed: Feed) -> None:
    cursor = state.valid_cursor_of(feed)
    end = feed.end()
    hours = _hours_with_new_records(archive, feed, cursor)
    state.executemany("INSERT OR IGNORE INTO pending VALUES (?, ?)", ((hour, feed.cluster) for hour in hours))
    state.advance(feed, end)


def _hours_with_new_records(archive: Archive, feed: Feed, cursor: Cursor) -> Iterable[int]:
    """Return the hours whose summaries may have changed since a cursor."""

    def changed_hours() -> Iterator[int]:
        for entry in feed.entries_after(cursor, archive.report_problem):
            kinds = archive.sealed_commit(feed, entry).kinds()
            if kinds & INPUT_KINDS:
                yield entry.hour_number
            if not kinds.isdisjoint(BASELINE_KINDS):
                yield entry.hour_number + 1

    return archive.sealed_hours(feed.cluster) if cursor == START else changed_hours()


def _summarise_pending(archive: Archive, state: State, report: Report, before: float) -> None:
    pending = state.execute("SELECT hour, cluster FROM pending WHERE hour * ? < ? ORDER BY hour DESC", (HOUR, before))
    hours = pending.fetchall()
    done: list[tuple[int, str]] = []
    writer = SummaryWriter(archive)
    if hours:
        writer.check_lock()

    def commit() -> None:
        writer.seal()
        # A summary that could not be sealed is in the spool, and the next merge seals it.
        state.executemany("DELETE FROM pending WHERE hour = ? AND cluster = ?", done)
        state.commit()
        done.clear()

    with progress_of("Summarising hours", len(hours)) as advance:
        for hour, cluster in hours:
            if not writer.summarise(cluster, hour):
                break
            done.append((hour, cluster))
            if len(done) >= _HOURS_PER_COMMIT:
                commit()
            advance(1)
        commit()
    report.records += writer.report.records
    report.problems += writer.report.problems


def unsummarised_hours(archive: Archive) -> set[tuple[int, str]]:
    """Return each hour and cluster that may have sealed records which are not summarised yet."""
    all_feeds = feeds(archive.store.archive.readable())

    def read(state: State) -> tuple[set[tuple[int, str]], dict[str, Cursor]]:
        cursors = {feed.cluster: state.cursor_of(feed) for feed in all_feeds}
        return set(state.execute("SELECT hour, cluster FROM pending")), cursors

    pending, cursors = read_state(archive.store, _STATE_NAME, read) or (set(), {})
    for feed in all_feeds:
        cursor = cursors.get(feed.cluster, START)
        hours = _hours_with_new_records(archive, feed, cursor if feed.has(cursor) else START)
        pending.update((hour, feed.cluster) for hour in hours)
    return pending
