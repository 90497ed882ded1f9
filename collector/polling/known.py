"""What the archive already says of each job: a cache of its Slurm events, refilled from them on demand."""

import itertools
import math
from collections.abc import Container, Iterable, Iterator, Sequence

import msgspec

from collector.archive.reader import Archive
from collector.polling.changes import Key, key_of, slurm_time
from slurm.states import LOST, PHASE_ENDED, REVOKED, phase
from spool.batch import sync_delivered
from spool.query import Query
from spool.records.event import Event, PolledJob
from spool.records.times import HOUR
from spool.state import State

PRODUCER = "_slurm"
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
#: SQLite before 3.32 takes at most 999 values in a statement.
_KEYS_A_QUERY = 333
_PUT = """
INSERT INTO job VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT (id, submit, step)
DO UPDATE SET seen = excluded.seen, end = excluded.end, open = excluded.open, body = excluded.body
"""


def _row(job: PolledJob, seen: float) -> tuple[object, ...]:
    ended = phase(job.state) == PHASE_ENDED
    never_ran = job.state == REVOKED or (job.state == LOST and job.start is None)
    is_open = not job.step and not (ended and job.accounted) and not never_ran
    end = (job.end or seen) if ended or job.state == LOST else None
    return job.job_id, job.submit, job.step, seen, end, int(is_open), _encode(job)


class Known:
    """The cache holds every event from `since` on. Older ones are recalled when a row needs them."""

    def __init__(self, archive: Archive, state: State, now: float, reload: bool = False) -> None:
        cluster = archive.own_cluster
        self._archive = archive
        self._cluster = cluster
        self._state = state
        self._now = now
        self._recalled: set[int] = set()
        if reload or state.get("writing") or state.get("cluster") != cluster:  # the spool may be ahead of the cache
            sync_delivered(archive.store.spool, PRODUCER)
            state.execute("DELETE FROM job")
            state.put("since", None)
            state.put("writing", False)
            state.put("cluster", cluster)
        self._since: float = state.get("since", None) or math.inf

    def each(self, keys: Sequence[Key]) -> Iterator[PolledJob | None]:
        """What is known for each key, in their order. A query for each would cost more than the rest of a poll."""
        for first in range(0, len(keys), _KEYS_A_QUERY):
            some = keys[first : first + _KEYS_A_QUERY]
            query = (
                f"WITH wanted (id, submit, step) AS (VALUES {','.join(['(?, ?, ?)'] * len(some))}) "
                "SELECT body FROM wanted CROSS JOIN job USING (id, submit, step)"
            )
            jobs = [_decode(body) for (body,) in self._state.execute(query, list(itertools.chain(*some)))]
            yield from map({key_of(job): job for job in jobs}.get, some)

    def seen(self, key: Key) -> float:
        """When the job's last change was seen, or 0."""
        row = self._state.execute("SELECT seen FROM job WHERE id = ? AND submit = ? AND step = ?", key).fetchone()
        return row[0] if row else 0

    def put(self, jobs: Iterable[PolledJob], seen: float) -> None:
        self._state.executemany(_PUT, (_row(job, seen) for job in jobs))

    def unseen(self, queued: Container[Key], accounted: Container[Key]) -> list[PolledJob]:
        """The jobs whose end accounting has not told us, less those that it lists or that live on in the queue."""
        keys = []
        for job_id, submit, end in self._state.execute("SELECT id, submit, end FROM job WHERE open"):
            if (key := (job_id, submit, "")) not in accounted and (end is not None or key not in queued):
                keys.append(key)
        return [job for job in self.each(keys) if job]

    def missing_since(self, job: PolledJob) -> float:
        """When it was first noticed that Slurm knows nothing of the job."""
        key = (job.job_id, job.submit)
        self._state.execute("INSERT OR IGNORE INTO missing VALUES (?, ?, ?)", (*key, self._now))
        return float(self._state.execute("SELECT since FROM missing WHERE id = ? AND submit = ?", key).fetchone()[0])

    def recall_for(self, jobs: Iterable[PolledJob]) -> None:
        """Load the events that could already say what these rows say."""
        hours, earliest = set(), self._since
        old = [job for job in jobs if (slurm_time(job) or job.submit) < self._since]
        for job, known in zip(old, self.each([key_of(job) for job in old]), strict=True):
            if phase(job.state) != PHASE_ENDED:
                earliest = earliest if known else min(earliest, job.submit)
            elif not (known and known.accounted and phase(known.state) == PHASE_ENDED):
                hours.add((job.end or job.submit) // HOUR)
        self.recall_from(earliest)
        if missing := {hour for hour in hours - self._recalled if hour * HOUR < self._since}:
            # Other events would open jobs again whose ends lie in hours that are not loaded.
            found = self._archive.stored_in_hours(self._cluster, "event", missing)
            events = (self._archive.decode(stored, Event) for stored in found)
            self._load(event for event in events if event and event.job and phase(event.job.state) == PHASE_ENDED)
            self._recalled |= missing

    @property
    def is_new(self) -> bool:
        return math.isinf(self._since)

    def recall_from(self, start: float) -> None:
        if start < self._since:
            self._load(self._archive.records(Query(clusters=frozenset({self._cluster}), start=start), Event))
            self._since = start
            self._state.put("since", start)

    def _load(self, events: Iterable[Event]) -> None:
        rows = (_row(event.job, event.seen.timestamp()) for event in events if event.job and event.seen)
        self._state.executemany(f"{_PUT} WHERE excluded.seen >= seen", rows)

    def forget_before(self, time: float) -> None:
        """The steps of an open job stay, since all of them are compared again when it ends."""
        of_open_job = "step != '' AND id IN (SELECT id FROM job WHERE open)"
        self._state.execute(f"DELETE FROM job WHERE end < ? AND NOT ({of_open_job})", (time,))
        self._state.execute("DELETE FROM missing WHERE since < ?", (time,))
        self._state.put("since", max(self._since, time))
