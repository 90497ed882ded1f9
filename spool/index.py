"""Where each job is mentioned: an index in `state/` of the commits so far, and a scan of what it lacks."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

from spool.archive.feed import START, Cursor, Feed, cursor_at, feeds
from spool.archive.sealed import SealedHour
from spool.control import stop_requested
from spool.errors import JobspoolError
from spool.query import Query
from spool.records.mentions import jobs_in
from spool.records.times import hour_of
from spool.report import Report
from spool.state import CURSORS, State, read_state, with_state
from spool.store import Store
from spool.unsealed import unsealed_records

log = logging.getLogger(__name__)

KINDS = frozenset({"sample", "jobs", "lifecycle"})
_NAME = "jobs"
#: `hours` has a bit for each hour of the day. A row can outlast its records, as readers go on to read those.
_SCHEMA = f"""
CREATE TABLE mention (
    job TEXT, cluster TEXT, kind TEXT, day INTEGER, node TEXT, hours INTEGER,
    PRIMARY KEY (job, cluster, kind, day, node)
) WITHOUT ROWID;
{CURSORS}
"""
_ADD = """
INSERT INTO mention VALUES (?, ?, ?, ?, ?, ?)
ON CONFLICT (job, cluster, kind, day, node) DO UPDATE SET hours = hours | excluded.hours
"""
_SLOW_COMMITS = 50


class Mention(NamedTuple):
    cluster: str
    kind: str
    hour: int
    node: str


def _names(sealed: SealedHour, kinds: frozenset[str], clue: bytes = b"") -> Iterator[tuple[str, str, set[str]]]:
    """The jobs of each type and node. Records that lack `clue` may be passed over."""
    for kind in kinds:
        for node, slices in sealed.slices(kind).items():
            for piece in slices:
                if piece.frame.jobs is not None:
                    yield kind, node, set(map(str, piece.frame.jobs))
                else:
                    yield (
                        kind,
                        node,
                        {name for line in sealed.lines(piece) if clue in line for name in jobs_in(kind, line)},
                    )


def update_index(store: Store) -> Report:
    """Take in the new commits of every cluster. Raises BusyError."""

    def work(state: State) -> Report:
        report = Report()
        for feed in feeds(store.archive.readable()):
            cluster = feed.cluster
            pruned: dict[tuple[str, int], int] = defaultdict(int)
            for entry in feed.entries_after(state.valid_cursor_of(feed), report.add_error):
                sealed = feed.contents(entry, report.add_error)
                day, bit = sealed.hour // 24, 1 << sealed.hour % 24
                for kind in sealed.pruned_kinds & KINDS:
                    pruned[kind, day] |= bit
                for kind, node, names in _names(sealed, KINDS):
                    if (kind, day) in pruned:  # imported again since
                        _forget(state, cluster, pruned)
                    state.executemany(_ADD, [(name, cluster, kind, day, node, bit) for name in names])
                    report.records += len(names)
                state.advance(feed, cursor_at(entry))
                if sealed.kinds() & KINDS:  # so that a reader is never shut out for long
                    state.commit()
                if stop_requested():
                    report.behind = True
                    break
            _forget(state, cluster, pruned)
        return report

    return with_state(store, _NAME, _SCHEMA, work, shared=True)


def _forget(state: State, cluster: str, pruned: dict[tuple[str, int], int]) -> None:
    """In one go, as it reads the whole table."""
    if pruned:
        state.create_function("kept", 3, lambda kind, day, hours: hours & ~pruned.get((kind, day), 0))
        some, last = "cluster = ? AND day <= ?", (cluster, max(day for _, day in pruned))
        state.execute(f"UPDATE mention SET hours = kept(kind, day, hours) WHERE {some}", last)
        state.execute(f"DELETE FROM mention WHERE {some} AND NOT hours", last)
        pruned.clear()


def _indexed(state: State, job: str, wanted: list[Feed]) -> tuple[list[Mention], dict[str, Cursor]]:
    """The job's mentions, and how far each cluster is indexed. A cluster that has lost commits is left out."""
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
    """Where the archive and the spool name `query.job`, in those of the query's types that are indexed."""
    assert query.job is not None
    query = replace(query, kinds=query.kinds & KINDS)
    spooled = unsealed_records(store, cluster, lambda _, hint: hint is None or query.wants_file(hint), on_problem)
    found = {Mention(r.cluster, r.kind, hour_of(r.seconds), r.node) for r in spooled if query.wants(r)}
    wanted = [feed for feed in feeds(store.archive.readable()) if query.wants_cluster(feed.cluster)]
    indexed, cursors = read_state(store, _NAME, lambda state: _indexed(state, query.job or "", wanted)) or ([], {})
    found.update(m for m in indexed if m.kind in query.kinds and query.first_hour <= m.hour <= query.last_hour)
    for feed in wanted:
        entries = feed.entries_after(cursors.get(feed.cluster, START), on_problem)
        in_range = (entry for entry in entries if query.first_hour <= entry.hour_number <= query.last_hour)
        for count, entry in enumerate(in_range):
            if count == _SLOW_COMMITS and "sample" in query.kinds:
                log.info("%s has no index that can be read, so this is slow; --from narrows it", store.state.path)
            for kind, node, names in _names(feed.contents(entry, on_problem), query.kinds, query.job_clue):
                if query.job in names:
                    found.add(Mention(feed.cluster, kind, entry.hour_number, node))
    return found
