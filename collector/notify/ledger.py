"""What has been sent, and what waits. It is a cache of the archive's recent `notice`, `mail` and `hardware` records.

A restore of the archive removes nothing from it, because the notices that the archive has lost were still sent.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

from collector.archive.reader import Archive
from collector.notify.message import Kind, Message
from spool.archive.feed import Feed
from spool.batch import deliver
from spool.errors import DamageError, JobspoolError
from spool.query import Query
from spool.records.decode import decode, seconds_of
from spool.records.foreign import decode_own
from spool.records.hardware import Hardware
from spool.records.identity import identity
from spool.records.notice import Mail, Notice
from spool.records.record import Record, make_record
from spool.records.times import DAY, HOUR, moment
from spool.state import CURSORS, State

PRODUCER = "_notify"
WEEK = 7 * DAY
SENT, REFUSED = "sent", "refused"
SCHEMA = f"""
    {CURSORS}
    CREATE TABLE notice (id BLOB PRIMARY KEY, time REAL, kind TEXT, user TEXT, recipient TEXT, outcome TEXT);
    CREATE INDEX notice_by_user ON notice (kind, user, time);
    CREATE INDEX notice_by_time ON notice (time);
    CREATE TABLE told (key TEXT, time REAL, outcome TEXT, PRIMARY KEY (key, time, outcome)) WITHOUT ROWID;
    CREATE INDEX told_by_time ON told (time);
    CREATE TABLE unspooled (line BLOB);
    -- `line` is NULL once the mail is sent.
    CREATE TABLE request (id BLOB PRIMARY KEY, time REAL, line BLOB, first_seen REAL, not_before REAL);
    CREATE INDEX request_by_time ON request (time);
    CREATE INDEX open_request ON request (time) WHERE line IS NOT NULL;
    CREATE TABLE fault (id BLOB PRIMARY KEY, time REAL, line BLOB);
"""

#: The kinds of the records that are no messages: notices were switched on, and they are still on.
_START, _ACTIVE = "start", "active"
#: What happened this long before notices were switched on is still sent.
_GRACE_SECONDS = HOUR
#: A notice that is further than this in the future was sent while the clock was wrong. It starts no pause.
_CLOCK_ERROR_SECONDS = 60
_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 300, 6 * HOUR
_KINDS = frozenset({"notice", "mail", "hardware"})
#: A site may have records of its own that are called `mail` or `notice`.
_OWN_PRODUCER = b'"producer":"jobspool"'


class Request(NamedTuple):
    """A mail that Slurm has asked for."""

    id: bytes
    mail: Mail
    first_seen: float
    #: Its job is not looked up again before this time.
    not_before: float


class Ledger:
    def __init__(self, archive: Archive, state: State) -> None:
        self._archive, self._state = archive, state
        self._config = archive.config.notify
        self._cluster = archive.own_cluster
        self._now = archive.now
        longest_pause = max(self._config.idle.pause, self._config.admins.pause, WEEK)
        self._oldest = max(self._now - max(self._config.max_age, longest_pause) - DAY, 0)
        #: Nothing that happened before this time is sent. `update` sets it.
        self.since = self._now

    def update(self) -> None:
        """Read the new records, and forget the old ones. Raises JobspoolError if what was sent cannot be known."""
        feed = Feed(self._archive.store.archive.readable(), self._cluster)
        cursor = self._state.cursor_of(feed)
        is_complete = True
        # A pass whose clock was ahead has forgotten records that are still needed, and has set times in the future.
        was_clock_ahead = self._state.get("updated", 0) > self._now + _CLOCK_ERROR_SECONDS
        if was_clock_ahead:
            self._state.execute("UPDATE request SET first_seen = min(first_seen, ?), not_before = 0", (self._now,))
        if self._state.get("filled") and feed.has(cursor) and not was_clock_ahead:
            self._read_new(feed)
        else:
            is_complete = self._read_all(feed)
        for table in ("notice", "told"):
            self._state.execute(f"DELETE FROM {table} WHERE time < ?", (self._oldest,))
        self.since = max(self._mark_activity(is_complete), self._now - self._config.max_age)
        for table in ("request", "fault"):
            self._state.execute(f"DELETE FROM {table} WHERE time < ?", (self.since,))
        self._state.put("updated", self._now)
        self._state.commit()

    def _read_all(self, feed: Feed) -> bool:
        """Read the recent records. Return False if some notices are lost to damage."""
        end = feed.end()
        problems: list[JobspoolError] = []
        strict = Archive(self._archive.store, self._cluster, problems.append, self._archive.config, self._now)
        for archive, kinds in ((strict, frozenset({"notice"})), (self._archive, _KINDS - {"notice"})):
            for stored in archive.stored(Query(kinds, frozenset({self._cluster}), start=self._oldest)):
                self._add(stored.kind, stored.line)
        for problem in problems:
            if not isinstance(problem, DamageError):
                raise JobspoolError(f"Nothing is sent, because the earlier notices cannot be read: {problem}")
            self._archive.report_problem(problem)
        self._state.advance(feed, end)
        self._state.put("filled", True)
        return not problems

    def _read_new(self, feed: Feed) -> None:
        """The spool is read first, because a merge may move its records to the archive meanwhile."""
        query = Query(_KINDS, frozenset({self._cluster}), start=self._oldest)
        for record in self._archive.spooled(lambda _, hint: query.wants_file(hint)):
            if query.wants(record):
                self._add(record.kind, record.line)
        end = feed.end()
        for entry in feed.entries_after(self._state.cursor_of(feed), self._archive.report_problem):
            if entry.hour_number >= query.first_hour:
                for stored in self._archive.stored_in(self._archive.sealed_commit(feed, entry), query):
                    self._add(stored.kind, stored.line)
        self._state.advance(feed, end)

    def _add(self, kind: str, line: bytes) -> None:
        if kind == "hardware":
            if b'"fatal"' in line and (fault := decode_own(line, Hardware)) and fault.severity == "fatal":
                row = identity(kind, line), fault.time.timestamp(), line
                self._state.execute("INSERT OR IGNORE INTO fault VALUES (?, ?, ?)", row)
        elif _OWN_PRODUCER not in line:
            return
        elif kind == "mail":
            if mail := decode_own(line, Mail):
                row = identity(kind, line), mail.time.timestamp(), line
                self._state.execute("INSERT OR IGNORE INTO request VALUES (?, ?, ?, ?, 0)", (*row, self._now))
        elif notice := decode_own(line, Notice):
            self._add_notice(identity(kind, line), notice)

    def _add_notice(self, record_id: bytes, notice: Notice) -> None:
        time = notice.time.timestamp()
        row = record_id, time, notice.kind, notice.user, notice.recipient, notice.outcome
        if self._state.execute("INSERT OR IGNORE INTO notice VALUES (?, ?, ?, ?, ?, ?)", row).rowcount:
            rows = ((key, time, notice.outcome or SENT) for key in notice.keys)
            self._state.executemany("INSERT OR IGNORE INTO told VALUES (?, ?, ?)", rows)

    def _mark_activity(self, is_complete: bool) -> float:
        """Return the time since which all that was sent is known.

        That is when notices were switched on, or else the time of the oldest notice that is left. A record is written
        each day, so that a site with few notices is not mistaken for one that has only just switched them on.
        """
        first, last = self._row("SELECT min(time), max(time) FROM notice WHERE time <= ?", self._now + 1)
        if last is None or not is_complete:
            self._record(Notice(moment(self._now), self._cluster, kind=_START))
        elif last < self._now - DAY:
            self._record(Notice(moment(self._now), self._cluster, kind=_ACTIVE))
        (start,) = self._row("SELECT max(time) FROM notice WHERE kind = ? AND time <= ?", _START, self._now + 1)
        return float(first if start is None else start - _GRACE_SECONDS)

    def _row(self, select: str, *values: object) -> tuple[float, ...]:
        return tuple(self._state.execute(select, values).fetchone())

    # What has been sent.

    def note(self, message: Message, problem: str | None = None) -> None:
        """Remember durably that a message was sent, or that it was refused with this problem."""
        notice = Notice(
            moment(self._now),
            self._cluster,
            kind=message.kind.value,
            outcome=SENT if problem is None else REFUSED,
            keys=message.keys,
            user=message.user,
            recipient=message.recipient,
            subject=message.subject,
            trial=self._config.trial_address is not None,
            problem=problem,
        )
        self._record(notice)
        self._state.commit()

    def _record(self, notice: Notice) -> None:
        line = make_record(notice).line
        self._add_notice(identity("notice", line), notice)
        self._state.execute("INSERT INTO unspooled VALUES (?)", (line,))

    def spool_notices(self) -> None:
        """Write the new notices to the spool, as one file."""
        lines = [line for (line,) in self._state.execute("SELECT line FROM unspooled")]
        records = (Record(self._cluster, "notice", "", seconds_of(line), line) for line in lines)
        deliver(self._archive.store.spool, PRODUCER, records)
        self._state.execute("DELETE FROM unspooled")
        self._state.commit()

    def _recent(self, seconds: float) -> tuple[float, float]:
        return self._now - seconds, self._now + _CLOCK_ERROR_SECONDS

    def times_sent(self, key: str, within_seconds: float | None = None) -> int:
        """Return in how many passes something was told: ever, or recently."""
        times = (0, math.inf) if within_seconds is None else self._recent(within_seconds)
        select = "SELECT count(*) FROM told WHERE key = ? AND outcome = ? AND time > ? AND time < ?"
        return int(self._row(select, key, SENT, *times)[0])

    def is_due(self, key: str, repeat_after_seconds: float | None = None) -> bool:
        """Return whether something should be sent now. After each refusal, the wait is twice as long."""
        if self.times_sent(key, repeat_after_seconds):
            return False
        select = "SELECT count(*), max(time) FROM told WHERE key = ? AND outcome = ? AND time < ?"
        refusals, last = self._row(select, key, REFUSED, self._now + _CLOCK_ERROR_SECONDS)
        if not refusals:
            return True
        return bool(self._now >= last + min(_FIRST_RETRY_SECONDS * 2 ** min(refusals - 1, 10), _LONGEST_RETRY_SECONDS))

    def count_sent(self, kind: Kind, within_seconds: float, **columns: str | None) -> int:
        """Return the number of recent messages that have these values of `user` or `recipient`."""
        conditions = "".join(f" AND {name} IS ?" for name in columns)
        select = f"SELECT count(*) FROM notice WHERE kind = ? AND outcome = ? AND time > ? AND time < ?{conditions}"
        return int(self._row(select, kind.value, SENT, *self._recent(within_seconds), *columns.values())[0])

    # What waits.

    def open_requests(self) -> list[Request]:
        """Return the mails that may not have been sent yet, with the oldest first."""
        select = "SELECT id, line, first_seen, not_before FROM request WHERE line IS NOT NULL ORDER BY time"
        return [
            Request(request_id, decode(line, Mail), first_seen, not_before)
            for request_id, line, first_seen, not_before in self._state.execute(select)
        ]

    def close_request(self, request: Request) -> None:
        self._state.execute("UPDATE request SET line = NULL WHERE id = ?", (request.id,))

    def postpone_request(self, request: Request, seconds: float) -> None:
        self._state.execute("UPDATE request SET not_before = ? WHERE id = ?", (self._now + seconds, request.id))

    def fatal_faults(self) -> Iterator[Hardware]:
        return (decode(line, Hardware) for (line,) in self._state.execute("SELECT line FROM fault ORDER BY time"))

    def claim_turn(self, check: str, interval_seconds: float) -> bool:
        """Return whether an expensive check should run now. If so, it next does after the interval."""
        if 0 <= self._now - self._state.get(f"checked {check}", 0) < interval_seconds:
            return False
        self._state.put(f"checked {check}", self._now)
        return True

    def repeat_check(self, check: str) -> None:
        """Give a check that could not finish another turn in the next pass."""
        self._state.put(f"checked {check}", 0)
