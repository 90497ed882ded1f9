"""The checkpoint of the poll: how far accounting has been read.

A successful query does not prove that its window is complete. After an outage, slurmdbd receives the missed records
late, with their original times. So two terms are used:

- A time is *settled* once a poll at least `slurm.overlap` after it has succeeded, and so has another poll at least
  `slurm.overlap` after that one.
- A window is *complete* once it has been read after it became settled.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple, Self

import msgspec
from msgspec import field

from collector.archive.reader import Archive
from collector.polling.accounting import FIRST_WIDTH_SECONDS
from slurm.backend import MAX_IDS_PER_QUERY
from spool.query import Query
from spool.records.heartbeat import Heartbeat
from spool.records.times import DAY, HOUR, hour_of, rfc3339
from spool.state import State

#: The name of accounting in reports and heartbeats, for both backends.
ACCOUNTING_SOURCE = "sacct"
FIRST_WINDOW_SECONDS = HOUR


class Checkpoint(msgspec.Struct):
    """What one poll leaves for the next. It is stored as JSON, where `name=` gives a field's key."""

    cluster: str
    complete_until: float
    #: The last day on which all unfinished jobs were archived. Days are counted from the epoch, in UTC.
    snapshot_day: int
    #: The last day on which the daily re-read of the previous day was scheduled.
    reread_day: int = field(name="sweep_day")
    #: The time range that the daily re-read has not covered yet.
    reread_from: float = field(default=0, name="sweep_from")
    reread_to: float = field(default=0, name="sweep_to")
    #: Everything before this time has been read at least once.
    read_until: float = 0
    settled_until: float = 0
    #: The time of a successful poll that a later successful poll has yet to confirm.
    unconfirmed_poll_time: float | None = field(default=None, name="candidate")
    # The next three fields are those of `Accounting`.
    width_seconds: float = FIRST_WIDTH_SECONDS
    ids_per_call: int = field(default=MAX_IDS_PER_QUERY, name="ids_a_call")
    single_job_failures: dict[int, int] = field(default_factory=dict, name="lone_failures")
    #: Jobs that are missing from the window are queried in turn, in order of id. The next poll continues after this id.
    last_missing_id: int = field(default=0, name="last_unseen_id")
    #: A running job that started before this time may have steps that no window showed, so it is queried by id.
    steps_seen_from: float = 0
    #: The last of those running jobs that has been queried.
    last_running_id: int = 0

    @classmethod
    def load(cls, archive: Archive, state: State, now: float) -> Self:
        """Return the saved checkpoint. If this cluster has none, rebuild it from the archived heartbeats."""
        cluster = archive.own_cluster
        stored = state.get("progress")
        checkpoint = None if stored is None else msgspec.json.decode(stored, type=cls)
        if checkpoint is None or checkpoint.cluster != cluster:
            # The first poll ever archives every unfinished job as new, so it needs no snapshot today.
            first_poll = _ResumePoint(poll_time=now, complete_until=now - FIRST_WINDOW_SECONDS)
            resume = _resume_point(archive, cluster, now) or first_poll
            checkpoint = cls(
                cluster=cluster,
                complete_until=resume.complete_until,
                snapshot_day=int(resume.poll_time // DAY),
                reread_day=int(now // DAY),
            )
        for name in ("complete_until", "read_until", "settled_until", "reread_to"):  # the clock may have been set back
            setattr(checkpoint, name, min(getattr(checkpoint, name), now))
        return checkpoint

    def save(self, state: State) -> None:
        state.put("progress", msgspec.json.encode(self))

    def note_success(self, now: float, overlap_seconds: float) -> None:
        """Advance `settled_until` if this poll confirms an earlier one."""
        if self.unconfirmed_poll_time is None or self.unconfirmed_poll_time > now:
            self.unconfirmed_poll_time = now
        elif now - self.unconfirmed_poll_time >= overlap_seconds:
            self.settled_until = max(self.settled_until, self.unconfirmed_poll_time - overlap_seconds)
            self.unconfirmed_poll_time = now

    def note_failure(self) -> None:
        self.unconfirmed_poll_time = None

    def note_omission(self) -> None:
        """Stop `complete_until` from advancing, because accounting is leaving out jobs."""
        self.unconfirmed_poll_time = None
        self.settled_until = min(self.settled_until, self.complete_until)

    def schedule_daily_reread(self, today: int) -> None:
        """Once a day, schedule the last complete day to be read again. An unfinished re-read is extended instead."""
        if self.reread_day != today:
            if self.reread_from >= self.reread_to:
                self.reread_from = self.complete_until - DAY
            self.reread_to = self.complete_until
            self.reread_day = today

    def requery_running_jobs(self, started_before: float) -> None:
        """Schedule a query by id for every running job that started before this time."""
        self.steps_seen_from = started_before
        self.last_running_id = 0


class _ResumePoint(NamedTuple):
    poll_time: float
    complete_until: float


def _resume_point(archive: Archive, cluster: str, now: float) -> _ResumePoint | None:
    """Return the time of the last poll, and the earliest `complete_until` in the most recent heartbeats."""
    last_reliable_hour = _last_reliable_hour(archive, cluster, now)
    points: list[_ResumePoint] = []
    newest_first = _heartbeat_resume_points(archive, cluster, now)
    for hour, points_of_hour in itertools.groupby(newest_first, key=lambda point: hour_of(point.poll_time)):
        points += points_of_hour
        if hour < last_reliable_hour:
            break
    if not points:
        return None
    return _ResumePoint(
        poll_time=max(point.poll_time for point in points),
        complete_until=min(point.complete_until for point in points),
    )


def _last_reliable_hour(archive: Archive, cluster: str, now: float) -> int:
    """Return the newest hour whose heartbeats were sealed over an hour ago, or 0 if there is none.

    After a restore from backup, newer heartbeats come from the spool, and the records before them may be lost.
    """
    an_hour_ago = rfc3339(now - HOUR)
    for hour in archive.sealed_hours(cluster, last=hour_of(now), newest_first=True):
        for manifest in archive.sealed_hour(cluster, hour).manifests:
            if manifest.time < an_hour_ago and any(part.type == "heartbeat" for part in manifest.parts):
                return hour
    return 0


def _heartbeat_resume_points(archive: Archive, cluster: str, now: float) -> Iterator[_ResumePoint]:
    """Yield the time and the `complete_until` of each archived poll, newest hour first."""
    query = Query(frozenset({"heartbeat"}), frozenset({cluster}), end=now + 1)
    for stored in archive.stored(query, newest_hour_first=True):
        if b"complete_until" in stored.line and (heartbeat := archive.decode(stored, Heartbeat)):
            for source in heartbeat.sources:
                if source.name == ACCOUNTING_SOURCE and source.complete_until:
                    yield _ResumePoint(heartbeat.time.timestamp(), max(source.complete_until.timestamp(), 0))
