"""When a job is next given to the self-service directories, whether or not its rows have changed."""

import zlib
from collections.abc import Iterable, Iterator, Mapping
from operator import attrgetter

import msgspec

from collector.jobs.rows import AttemptRow
from collector.jobs.tables.handover import ComputedJob, JobKey
from collector.jobs.tables.ledger import of_first_cluster
from spool.records.times import HOUR, hour_of
from spool.state import State

SCHEMA = """
-- `due` is 0 for a job that the directories lack. `last` is that of its latest attempt.
-- A running job has the `signature` with which it was last sent.
CREATE TABLE resend (cluster TEXT, job TEXT, due REAL, last REAL, signature INTEGER,
    PRIMARY KEY (cluster, job)) WITHOUT ROWID;
CREATE INDEX resend_by_end ON resend (last);
"""
#: The possible times between two copies of a running job. Each divides the next, and the copies are due at its
#: multiples, so that the jobs in one file change together.
_REFRESH_SECONDS = (60, 300, 900, 1800)
_SHARE_OF_AGE, _SECONDS_PER_NODE = 0.1, 2
#: What explains an end or a gap can be recorded after it: a node's state and reason, a reboot, or an agent's error.
_FIRST_RECHECK_SECONDS, _LATER_RECHECK_HOURS = 1200, (3, 25)
#: A shorter attempt may have no sample although nothing is wrong.
_SHORTEST_GAP_SECONDS = 600
_urgent_facts = attrgetter(
    "state", "start", "end", "hosts", "allocated", "limit_seconds", "user", "uid", "account", "partition", "name"
)


class Resends:
    def __init__(self, state: State, now: float) -> None:
        self._state, self._now = state, now

    def add_all(self) -> None:
        self._state.execute("REPLACE INTO resend SELECT cluster, job, 0, max(last), NULL FROM attempt GROUP BY 1, 2")

    def add(self, keys: Iterable[JobKey]) -> None:
        last = "SELECT coalesce(max(last), 0) FROM attempt WHERE cluster = ?1 AND job = ?2"
        self._state.executemany(f"REPLACE INTO resend VALUES (?1, ?2, 0, ({last}), NULL)", keys)

    def count_missing(self) -> int:
        """Return the number of jobs that the directories lack."""
        return int(self._state.execute("SELECT count(*) FROM resend WHERE due = 0").fetchone()[0])

    def due_since(self, time: float) -> list[JobKey]:
        """Return the due jobs that are open or have ended since a time."""
        query = "SELECT cluster, job FROM resend WHERE last >= ? AND due <= ?"
        return self._state.execute(query, (time, self._now)).fetchall()

    def due_before(self, time: float, count: int) -> tuple[str, list[str]]:
        """Return some due jobs of one cluster: the newest of those that ended before a time."""
        query = "SELECT cluster, job FROM resend WHERE last < ? AND due <= ? ORDER BY last DESC LIMIT ?"
        return of_first_cluster(self._state.execute(query, (time, self._now, count)).fetchall())

    def select(self, jobs: Mapping[JobKey, ComputedJob]) -> Iterator[tuple[JobKey, ComputedJob]]:
        """Yield those of some computed jobs that must be sent now, and note when each is due again."""
        for key, job in jobs.items():
            running = [row for row in job.rows if row.stats.outcome == "running"]
            signature = _signature(job) if running else None
            if running and self._is_fresh(key, signature):
                continue
            due = self._next_refresh(running) if running else self._next_recheck(job.rows)
            if due is None:
                self._state.execute("DELETE FROM resend WHERE cluster = ? AND job = ?", key)
            else:
                last = max(row.last for row in job.rows)
                self._state.execute("REPLACE INTO resend VALUES (?, ?, ?, ?, ?)", (*key, due, last, signature))
            yield key, job

    def _is_fresh(self, key: JobKey, signature: int | None) -> bool:
        query = "SELECT 1 FROM resend WHERE cluster = ? AND job = ? AND signature = ? AND due > ? AND due < ?"
        return bool(self._state.execute(query, (*key, signature, self._now, self._now + HOUR)).fetchone())

    def _next_refresh(self, running: list[AttemptRow]) -> float | None:
        """Return when a running job is sent again. None means in each update. An old or wide job costs the most."""
        wanted_seconds = min(
            _SHARE_OF_AGE * (self._now - row.first) + _SECONDS_PER_NODE * len(row.stats.nodes) for row in running
        )
        seconds = max((step for step in _REFRESH_SECONDS if step <= wanted_seconds), default=None)
        return (self._now // seconds + 1) * seconds if seconds else None

    def _next_recheck(self, rows: list[AttemptRow]) -> float | None:
        """Return when an ended job is sent again. The later times are whole hours, so that jobs are read together."""
        times = []
        for row in filter(_may_be_explained_later, rows):
            times.append(row.last + _FIRST_RECHECK_SECONDS)
            times += ((hour_of(row.last) + hours) * HOUR for hours in _LATER_RECHECK_HOURS)
        return min((time for time in times if time > self._now), default=None)


def _may_be_explained_later(row: AttemptRow) -> bool:
    stats = row.stats
    if stats.source != "slurm" or not stats.start_time or stats.outcome in ("pending", "running"):
        return False
    return stats.outcome != "succeeded" or (stats.coverage < 1 and (stats.run_seconds or 0) > _SHORTEST_GAP_SECONDS)


def _signature(job: ComputedJob) -> int:
    """Return a checksum of the facts whose change a user must see at once."""
    return zlib.crc32(msgspec.json.encode([_urgent_facts(usage.run) for usage in job.usages]))
