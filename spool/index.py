"""The job index, which says in which hours and on which nodes a job has records.

The index is a file in `state/`. A search also scans the spool, and the commits that are not yet indexed.
"""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

from spool.archive.feed import START, Cursor, Feed, cursor_at, feeds
from spool.archive.sealed import SealedHour
from spool.control import stop_requested
from spool.errors import JobspoolError
from spool.progress import progress_of
from spool.query import Query
from spool.records.mentions import jobs_in
from spool.records.times import hour_of
from spool.report import Report
from spool.state import CURSORS, StaleStateError, State, read_state, with_state
from spool.store import Store
from spool.unsealed import unsealed_records

log = logging.getLogger(__name__)

KINDS = frozenset({"sample", "cgroup", "gpu", "usage", "jobs", "lifecycle"})
_STATE_NAME = "jobs"
#: `hours` has a bit for each hour of the day. A row may outlast its records: a reader then just finds nothing there.
_SCHEMA = f"""
CREATE TABLE mention (
    job TEXT, cluster TEXT, kind TEXT, day INTEGER, node TEXT, hours INTEGER,
    PRIMARY KEY (job, cluster, kind, day, node)
) WITHOUT ROWID;
{CURSORS}
"""
_ADD_MENTION = """
INSERT INTO mention VALUES (?, ?, ?, ?, ?, ?)
ON CONFLICT (job, cluster, kind, day, node) DO UPDATE SET hours = hours | excluded.hours
"""
_COMMITS_BEFORE_SLOW_NOTICE = 50
#: The limits of one SQLite transaction. They are low, so that readers are never blocked for long.
_MAX_UNSAVED_COMMITS, _MAX_UNSAVED_ROWS = 50, 2000


#: For a record type and a day, a bit for each hour that was pruned.
_PrunedHours = dict[tuple[str, int], int]


class Mention(NamedTuple):
    """A place where a job has records."""

    cluster: str
    kind: str
    hour: int
    node: str


def _job_ids_by_node(
    sealed: SealedHour, kinds: frozenset[str], required_text: bytes = b""
) -> Iterator[tuple[str, str, set[str]]]:
    """Yield a type, a node and the job IDs in its records. Records without `required_text` may be skipped."""
    for kind in sorted(kinds):
        for node, slices in sealed.slices(kind).items():
            for piece in slices:
                if piece.frame.jobs is not None:
                    yield kind, node, set(map(str, piece.frame.jobs))
                else:
                    lines = (line for line in sealed.lines(piece) if required_text in line)
                    yield kind, node, {job_id for line in lines for job_id in jobs_in(kind, line)}


def update_index(store: Store) -> Report:
    """Add the new commits of every cluster to the index. Raises BusyError."""

    def work(state: State) -> Report:
        report = Report()
        is_empty = state.execute("SELECT 1 FROM mention LIMIT 1").fetchone() is None
        for feed in feeds(store.archive.readable()):
            _index_new_commits(state, feed, report, may_be_damaged=not is_empty)
        return report

    return with_state(store, _STATE_NAME, _SCHEMA, work, shared=True)


def _index_new_commits(state: State, feed: Feed, report: Report, may_be_damaged: bool) -> None:
    cursor = state.valid_cursor_of(feed)
    new_commits = feed.head() - cursor.commit
    if new_commits <= 0:
        return
    pruned: _PrunedHours = defaultdict(int)
    unsaved_commits, saved_rows = 0, report.records
    with progress_of(f"Indexing the jobs of {feed.cluster}", new_commits) as advance:
        for entry in feed.entries_after(cursor, report.add_error):
            sealed = feed.contents(entry, report.add_error)
            day, hour_of_day = divmod(sealed.hour, 24)
            hour_bit = 1 << hour_of_day
            for kind in sealed.pruned_kinds & KINDS:
                pruned[kind, day] |= hour_bit
            added: dict[str, set[str]] = defaultdict(set)
            for kind, node, job_ids in _job_ids_by_node(sealed, KINDS):
                added[kind] |= job_ids
                if (kind, day) in pruned:  # imported again after it was pruned
                    _remove_pruned(state, feed.cluster, pruned)
                state.executemany(
                    _ADD_MENTION, [(job_id, feed.cluster, kind, day, node, hour_bit) for job_id in sorted(job_ids)]
                )
                report.records += len(job_ids)
            if may_be_damaged:
                _check_found(state, added)
            state.advance(feed, cursor_at(entry))
            unsaved_commits += 1
            if unsaved_commits >= _MAX_UNSAVED_COMMITS or report.records - saved_rows >= _MAX_UNSAVED_ROWS:
                state.commit()
                unsaved_commits, saved_rows = 0, report.records
            advance(1)
            if stop_requested():
                report.has_backlog = True
                break
        _remove_pruned(state, feed.cluster, pruned)


def _check_found(state: State, job_ids_by_kind: dict[str, set[str]]) -> None:
    """Cause a rebuild unless a search finds these jobs. One damaged row can lead SQLite's searches astray."""
    for kind, job_ids in job_ids_by_kind.items():
        for job_id in job_ids:
            if not state.execute("SELECT 1 FROM mention WHERE job = ? AND +kind = ?", (job_id, kind)).fetchone():
                raise StaleStateError("the file is damaged")


def _remove_pruned(state: State, cluster: str, pruned: _PrunedHours) -> None:
    """Remove pruned hours from the index, and clear `pruned`. All at once, because a statement scans the table."""
    if not pruned:
        return
    state.create_function("kept", 3, lambda kind, day, hours: hours & ~pruned.get((kind, day), 0))
    condition = "cluster = ? AND day <= ?"
    parameters = (cluster, max(day for _, day in pruned))
    state.execute(f"UPDATE mention SET hours = kept(kind, day, hours) WHERE {condition}", parameters)
    state.execute(f"DELETE FROM mention WHERE {condition} AND NOT hours", parameters)
    pruned.clear()


def _look_up(state: State, job: str, wanted: list[Feed]) -> tuple[list[Mention], dict[str, Cursor]]:
    """Return the job's indexed mentions, and how far each cluster is indexed.

    A cluster whose archive has lost commits is left out, because its index may be wrong.
    """
    cursors = {feed.cluster: cursor for feed in wanted if feed.has(cursor := state.cursor_of(feed))}
    rows = state.execute("SELECT cluster, kind, day, node, hours FROM mention WHERE job = ?", (job,))
    found = [
        Mention(cluster, kind, int(day) * 24 + hour, str(node))
        for cluster, kind, day, node, hours in rows
        for hour in range(24)
        if hours >> hour & 1 and cluster in cursors
    ]
    return found, cursors


def mentions(store: Store, query: Query, cluster: str, on_problem: Callable[[JobspoolError], None]) -> set[Mention]:
    """Return where `query.job` has records in the archive and the spool. Only the types in KINDS are searched."""
    job = query.job
    assert job is not None
    query = replace(query, kinds=query.kinds & KINDS)

    spooled = unsealed_records(store, cluster, lambda _, hint: query.wants_file(hint), on_problem)
    found = {Mention(r.cluster, r.kind, hour_of(r.seconds), r.node) for r in spooled if query.wants(r)}

    wanted = [feed for feed in feeds(store.archive.readable()) if query.wants_cluster(feed.cluster)]
    indexed, cursors = read_state(store, _STATE_NAME, lambda state: _look_up(state, job, wanted)) or ([], {})
    found.update(m for m in indexed if m.kind in query.kinds and query.first_hour <= m.hour <= query.last_hour)

    for feed in wanted:
        not_indexed = feed.entries_after(cursors.get(feed.cluster, START), on_problem)
        in_range = (entry for entry in not_indexed if query.first_hour <= entry.hour_number <= query.last_hour)
        for count, entry in enumerate(in_range):
            if count == _COMMITS_BEFORE_SLOW_NOTICE and "sample" in query.kinds:
                log.info(
                    "The job index in %s is missing, unreadable or out of date, so this search is slow. "
                    "Use --from to search a shorter period",
                    store.state.path,
                )
            sealed = feed.contents(entry, on_problem)
            for kind, node, job_ids in _job_ids_by_node(sealed, query.kinds, query.job_number):
                if job in job_ids:
                    found.add(Mention(feed.cluster, kind, entry.hour_number, node))
    return found
