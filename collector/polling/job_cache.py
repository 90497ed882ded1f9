"""A cache of the last archived row of each job and step. It is filled on demand from the archive's Slurm events."""

import itertools
import math
from collections.abc import Container, Iterable, Iterator, Sequence

import msgspec

from collector.archive.reader import Archive
from collector.polling.changes import JobKey, key_of, slurm_time
from slurm.details import SENSITIVE_DETAILS
from slurm.states import LOST, PHASE_ENDED, REVOKED, phase
from spool.batch import sync_delivered
from spool.query import Query
from spool.records.event import Event, PolledJob
from spool.records.times import HOUR
from spool.state import State

PRODUCER = "_slurm"
#: A job is `open` until accounting has confirmed its end. `seen` is when its last change was polled.
SCHEMA = """
CREATE TABLE job (
    id INTEGER, submit INTEGER, step TEXT, seen REAL, end REAL, open INTEGER, body BLOB,
    PRIMARY KEY (id, submit, step)
) WITHOUT ROWID;
CREATE INDEX job_open ON job (open, end) WHERE open;
CREATE INDEX job_end ON job (end);
CREATE TABLE missing (id INTEGER, submit INTEGER, since REAL, PRIMARY KEY (id, submit));
"""
_decode = msgspec.msgpack.Decoder(PolledJob).decode
_encode = msgspec.msgpack.Encoder().encode
#: SQLite before 3.32 accepts at most 999 values in a statement, and a key has three.
_KEYS_PER_QUERY = 333
_NO_SENSITIVE_DETAILS = dict.fromkeys(SENSITIVE_DETAILS)
_UPSERT = """
INSERT INTO job VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT (id, submit, step)
DO UPDATE SET seen = excluded.seen, end = excluded.end, open = excluded.open, body = excluded.body
"""


def _body(job: PolledJob) -> bytes:
    """Encode a row without its sensitive fields, so that no later event gets them after a site switches them off."""
    return _encode(msgspec.structs.replace(job, **_NO_SENSITIVE_DETAILS))


def _table_row(job: PolledJob, seen: float) -> tuple[object, ...]:
    ended = phase(job.state) == PHASE_ENDED
    never_ran = job.state == REVOKED or (job.state == LOST and job.start is None)
    is_open = not job.step and not (ended and job.accounted) and not never_ran
    end = (job.end or seen) if ended or job.state == LOST else None
    return job.job_id, job.submit, job.step, seen, end, int(is_open), _body(job)


class JobCache:
    """Holds each job's latest state, built from the events since `_since`.

    Older events are loaded when a polled row needs them.
    """

    def __init__(self, archive: Archive, state: State, now: float, reload: bool = False) -> None:
        cluster = archive.own_cluster
        self._archive = archive
        self._cluster = cluster
        self._state = state
        self._now = now
        self._loaded_hours: set[int] = set()
        last_poll_was_interrupted = state.get("writing")
        if reload or last_poll_was_interrupted or state.get("cluster") != cluster:  # the cache may be out of date
            sync_delivered(archive.store.spool, PRODUCER)  # the cache is about to rely on those records
            state.execute("DELETE FROM job")
            state.put("since", None)
            state.put("writing", False)
            state.put("cluster", cluster)
        self._since: float = state.get("since", None) or math.inf

    def get_many(self, keys: Sequence[JobKey]) -> Iterator[PolledJob | None]:
        """Yield the row of each key, or None, in order.

        Keys are queried in batches, because one query per key is too slow.
        """
        for first in range(0, len(keys), _KEYS_PER_QUERY):
            batch = keys[first : first + _KEYS_PER_QUERY]
            query = (
                f"WITH wanted (id, submit, step) AS (VALUES {','.join(['(?, ?, ?)'] * len(batch))}) "
                "SELECT body FROM wanted CROSS JOIN job USING (id, submit, step)"
            )
            jobs = [_decode(body) for (body,) in self._state.execute(query, list(itertools.chain(*batch)))]
            jobs_by_key = {key_of(job): job for job in jobs}
            yield from map(jobs_by_key.get, batch)

    def last_change_time(self, key: JobKey) -> float:
        """Return when the job's last change was polled, or 0 if the job is not in the cache."""
        row = self._state.execute("SELECT seen FROM job WHERE id = ? AND submit = ? AND step = ?", key).fetchone()
        return row[0] if row else 0

    def put(self, jobs: Iterable[PolledJob], seen: float) -> None:
        self._state.executemany(_UPSERT, (_table_row(job, seen) for job in jobs))

    def remember_details(self, jobs: Iterable[PolledJob]) -> None:
        """Replace rows that differ only in their details. Those are archived with each job's next change."""
        update = "UPDATE job SET body = ? WHERE id = ? AND submit = ? AND step = ?"
        self._state.executemany(update, ((_body(job), *key_of(job)) for job in jobs))

    def missing_jobs(self, queued: Container[JobKey], accounted: Container[JobKey]) -> list[PolledJob]:
        """Return the open jobs that accounting does not list and that are no longer active in the queue."""
        keys = []
        for job_id, submit, end in self._state.execute("SELECT id, submit, end FROM job WHERE open"):
            key = (job_id, submit, "")
            if key not in accounted and (end is not None or key not in queued):
                keys.append(key)
        return [job for job in self.get_many(keys) if job]

    def mark_missing(self, job: PolledJob) -> float:
        """Return when the job was first found to be missing from Slurm. The first call stores the current time."""
        key = (job.job_id, job.submit)
        self._state.execute("INSERT OR IGNORE INTO missing VALUES (?, ?, ?)", (*key, self._now))
        return float(self._state.execute("SELECT since FROM missing WHERE id = ? AND submit = ?", key).fetchone()[0])

    def load_for(self, jobs: Iterable[PolledJob]) -> None:
        """Load older events about these jobs, so that a state that is already archived is not archived again."""
        end_hours = set()
        earliest = self._since
        older_than_cache = [job for job in jobs if (slurm_time(job) or job.submit) < self._since]
        for job, known in zip(older_than_cache, self.get_many([key_of(job) for job in older_than_cache]), strict=True):
            if phase(job.state) != PHASE_ENDED:
                if not known:
                    earliest = min(earliest, job.submit)
            elif not (known and known.accounted and phase(known.state) == PHASE_ENDED):
                end_hours.add((job.end or job.submit) // HOUR)
        self.load_since(earliest)
        if missing := {hour for hour in end_hours - self._loaded_hours if hour * HOUR < self._since}:
            # Load only end events. Other events would reopen jobs whose ends are in hours that are not loaded.
            found = self._archive.stored_in_hours(self._cluster, "event", missing)
            events = (self._archive.decode(stored, Event) for stored in found)
            self._load(event for event in events if event and event.job and phase(event.job.state) == PHASE_ENDED)
            self._loaded_hours |= missing

    @property
    def is_new(self) -> bool:
        return math.isinf(self._since)

    def load_since(self, start: float) -> None:
        """Load all events from this time on, unless they are already loaded."""
        if start < self._since:
            self._load(self._archive.records(Query(clusters=frozenset({self._cluster}), start=start), Event))
            self._since = start
            self._state.put("since", start)

    def _load(self, events: Iterable[Event]) -> None:
        rows = (_table_row(event.job, event.seen.timestamp()) for event in events if event.job and event.seen)
        self._state.executemany(f"{_UPSERT} WHERE excluded.seen >= seen", rows)

    def remove_before(self, time: float) -> None:
        """Remove the rows that ended before this time. An open job keeps its steps, which are compared when it ends."""
        of_open_job = "step != '' AND id IN (SELECT id FROM job WHERE open)"
        self._state.execute(f"DELETE FROM job WHERE end < ? AND NOT ({of_open_job})", (time,))
        self._state.execute("DELETE FROM missing WHERE since < ?", (time,))
        self._state.put("since", max(self._since, time))
