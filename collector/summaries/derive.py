"""Keeping the stored `usage` records up to date with the commit feed, newest hours first."""

import math
from collections.abc import Collection, Iterable, Iterator

from collector.archive.reader import Archive
from collector.formatting import counted
from collector.summaries.revisions import BASELINE_KINDS, INPUT_KINDS
from collector.summaries.store import SummaryWriter
from spool.archive.feed import START, Cursor, Feed, feeds
from spool.progress import progress_of
from spool.records.times import DAY, HOUR, rfc3339
from spool.report import Report
from spool.state import CURSORS, State, read_state, with_state

_STATE_NAME = "usage"
_SCHEMA = f"""
CREATE TABLE pending (hour INTEGER, cluster TEXT, PRIMARY KEY (hour, cluster)) WITHOUT ROWID;
-- The hours of which some records could not be read. They are tried again, because they may have been repaired.
CREATE TABLE damaged (hour INTEGER, cluster TEXT, tried REAL, PRIMARY KEY (hour, cluster)) WITHOUT ROWID;
-- The hours that were recently made pending because they are about to be pruned.
CREATE TABLE rechecked (hour INTEGER, cluster TEXT, time REAL, PRIMARY KEY (hour, cluster)) WITHOUT ROWID;
{CURSORS}
"""
#: Hours are sealed and marked as done in groups, because taking the archive's lock is slow.
_HOURS_PER_COMMIT = 24
#: The collector prunes once a day, so a check that took several passes must still count on the next day.
_RECHECK_AFTER_SECONDS = 2 * DAY


def update_summaries(archive: Archive, report: Report) -> Report:
    """Summarise the sealed hours that have new records. Raises BusyError."""

    def work(state: State) -> Report:
        _note_all_new_commits(archive, state)
        _retry_damaged(archive, state, report)
        _summarise_pending(archive, state, report, before_hour=math.inf)
        count, newest = state.execute("SELECT count(*), max(hour) FROM pending").fetchone()
        if count:
            report.note = f"{counted(count, 'hour')} still to summarise, back from {rfc3339(newest * HOUR)}"
        return report

    return with_state(archive.store, _STATE_NAME, _SCHEMA, work)


def check_summaries(archive: Archive, report: Report, hours: Collection[tuple[int, str]], *, again: bool) -> None:
    """Make sure that some hours have readable and complete summaries, or else count as unsummarised.

    Unless `again`, a recent check is not repeated. Raises BusyError.
    """

    def work(state: State) -> None:
        _note_all_new_commits(archive, state)
        state.execute(
            "DELETE FROM rechecked WHERE ? OR abs(time - ?) > ?", (again, archive.now, _RECHECK_AFTER_SECONDS)
        )
        for key in hours:
            if state.execute("INSERT OR IGNORE INTO rechecked VALUES (?, ?, ?)", (*key, archive.now)).rowcount:
                state.execute("INSERT OR IGNORE INTO pending VALUES (?, ?)", key)
        # The next hour's summaries look back to the last of them.
        _summarise_pending(archive, state, report, before_hour=max(hour for hour, _ in hours) + 2)

    with_state(archive.store, _STATE_NAME, _SCHEMA, work)


def _note_all_new_commits(archive: Archive, state: State) -> None:
    for feed in feeds(archive.store.archive.readable()):
        _note_new_commits(archive, state, feed)
    state.commit()


def _retry_damaged(archive: Archive, state: State, report: Report) -> None:
    """Try the damaged hour that was tried longest ago. Its damage was reported when it was found."""
    rows = state.execute("SELECT hour, cluster FROM damaged ORDER BY tried LIMIT 1").fetchall()
    _summarise(archive.without_reporting(), state, report, rows)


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


def _summarise_pending(archive: Archive, state: State, report: Report, before_hour: float) -> None:
    pending = state.execute("SELECT hour, cluster FROM pending WHERE hour < ? ORDER BY hour DESC", (before_hour,))
    _summarise(archive, state, report, pending.fetchall())


def _summarise(archive: Archive, state: State, report: Report, hours: list[tuple[int, str]]) -> None:
    if not hours:
        return
    done: list[tuple[int, str]] = []
    writer = SummaryWriter(archive)
    writer.check_lock()

    def commit() -> None:
        writer.seal()
        # A summary that could not be sealed is in the spool, and the next merge seals it.
        for table in ("pending", "damaged"):
            state.executemany(f"DELETE FROM {table} WHERE hour = ? AND cluster = ?", done)
        state.executemany(
            "INSERT INTO damaged VALUES (?, ?, ?)", [(*key, archive.now) for key in writer.damaged & {*done}]
        )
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


def unsummarised_hours(archive: Archive, *, with_damaged: bool = False) -> set[tuple[int, str]]:
    """Return each hour and cluster that may have sealed records which are not summarised yet."""
    all_feeds = feeds(archive.store.archive.readable())

    def read(state: State) -> tuple[set[tuple[int, str]], dict[str, Cursor]]:
        query = "SELECT hour, cluster FROM pending UNION SELECT hour, cluster FROM damaged WHERE ?"
        cursors = {feed.cluster: state.cursor_of(feed) for feed in all_feeds}
        return set(state.execute(query, (with_damaged,))), cursors

    pending, cursors = read_state(archive.store, _STATE_NAME, read) or (set(), {})
    for feed in all_feeds:
        cursor = cursors.get(feed.cluster, START)
        hours = _hours_with_new_records(archive, feed, cursor if feed.has(cursor) else START)
        pending.update((hour, feed.cluster) for hour in hours)
    return pending
