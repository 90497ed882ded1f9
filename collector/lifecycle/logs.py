"""Job logs as `event` records, each with an identity that no path, offset or cursor takes part in."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress

import msgspec

from collector.lifecycle.clock import Clock
from collector.lifecycle.condor.eventlog import EventLog
from collector.lifecycle.jobstate import Jobstate
from collector.lifecycle.syntax import Entry, Syntax, entry_text
from spool.follow.finding import expand
from spool.follow.format import Format, Log, Stretch
from spool.intake.read import Refusals
from spool.records.event import Event
from spool.records.identity import digest
from spool.records.record import Record, make_record
from spool.records.times import moment
from spool.records.users import user_name

#: Equal entries have equal times, so only the latest need to be remembered in order to rank the next.
_RECENT_SECONDS = 60
_MOST_OPENING_ENTRIES = 100_000
_LOOK_BACK_BYTES = 16 << 10

_SYNTAXES: dict[str, Syntax] = {"jobstate": Jobstate(), "condor": EventLog()}
_FIRST_ENTRY = re.compile(
    rb"^(?:\xef\xbb\xbf)?[ \t\0]*+(?:(\d{3} \(|<c>|<\?xml|<classads|(?:\[\s*+)?\{)|[0-9.]+[ \t]+\S+[ \t]|INTERNAL )",
    re.MULTILINE,
)

Parsed = list[tuple[str, Entry]]


class _Place(msgspec.Struct, array_like=True):
    """What is remembered between two stretches of one log."""

    source: str = ""
    #: Whether it holds every user's jobs, so that its owner and its path say nothing of them.
    is_global: bool = False
    log: str = ""
    start: float = 0
    position: int = 0
    last: float = 0
    #: Entries from before `floor` are no longer in `recent`, which maps a text's digest to its time and count.
    floor: float = 0
    recent: dict[bytes, tuple[float, int]] = {}


def _key(text: str) -> bytes:
    return digest(text.encode())[:8]


def _reason(text: str, otherwise: str) -> str:
    if "\r" in text and "\n" not in text:
        return r"its lines end in CR alone; convert the log with: tr '\r' '\n'"
    return otherwise


class JobLogs(Format):
    reader = "log"

    def __init__(self, cluster: str, clock: Clock) -> None:
        self._cluster = cluster
        self._clock = clock

    def files(self, pattern: str, changed_since: float) -> Iterator[str]:
        return (path for path in expand(pattern) if not os.path.isdir(path))

    def read(
        self, log: Log, stretch: Stretch, context: bytes, emit: Callable[[Record], None], refusals: Refusals
    ) -> tuple[int, bytes]:
        place = msgspec.msgpack.decode(context, type=_Place) if context else _Place()
        events, used, unfinished = self._events(log, stretch, place, refusals)
        for event in events:
            emit(make_record(event))
        if unfinished and stretch.final:
            line = stretch.line + stretch.data.count(b"\n", 0, used)
            rest = stretch.data[used:]
            refusals.refuse(line, _reason(entry_text(rest), "the log ends inside an entry"), [rest])
        return used, msgspec.msgpack.encode(place)

    def whole_file(self, log: Log, data: bytes, refusals: Refusals) -> tuple[list[Event], bool]:
        """The events, and whether the file ends inside another."""
        events, _, unfinished = self._events(log, Stretch(data, 0, 1, True), _Place(), refusals, whole=True)
        return events, unfinished

    def _events(
        self, log: Log, stretch: Stretch, place: _Place, refusals: Refusals, whole: bool = False
    ) -> tuple[list[Event], int, bool]:
        syntax = _SYNTAXES[place.source or _source_of(stretch.data)]
        pieces, used = syntax.split(stretch.data)
        parsed: Parsed = []
        refused = []

        def read(text: str) -> Parsed:
            entry = syntax.parse(text)
            place.is_global |= entry.is_header
            if entry.stamp is not None:
                last = parsed[-1][1].seconds if parsed else place.last or None
                entry.seconds, entry.zone_assumed = self._clock.read(entry.stamp, last, log.modified)
            return [] if entry.is_header else [(text, entry)]

        for lines, piece in pieces:
            if text := entry_text(piece):
                try:
                    parsed += read(text)
                except ValueError as error:
                    refused.append((stretch.line + lines, _reason(text, str(error)), [piece]))
        tail_text = entry_text(stretch.data[used:])
        tail: Parsed = []
        with suppress(ValueError):
            if tail_text and syntax.is_whole(tail_text, stretch.final, lambda: _before(log, stretch.offset + used)):
                tail = read(tail_text)
        unfinished = bool(tail_text) and not tail
        if not place.log and parsed + tail and not _identify(log, place, parsed + tail, whole):
            return [], 0, False
        if place.log:
            place.source = syntax.source
        for refusal in refused:
            refusals.refuse(*refusal)
        events = self._ranked(log, syntax, place, parsed, stretch.offset)
        if tail:
            ahead = msgspec.structs.replace(place, recent=dict(place.recent))
            events += self._ranked(log, syntax, ahead, tail, stretch.offset + used)
        return events, used, unfinished

    def _ranked(self, log: Log, syntax: Syntax, place: _Place, parsed: Parsed, offset: int) -> list[Event]:
        stragglers = {text for text, entry in parsed if (entry.seconds or 0) < place.floor}
        earlier = _count_before(log, syntax, offset, stragglers) if stragglers else Counter()
        directory, name = os.path.split(log.path)
        workflow = directory if syntax.source == "jobstate" and name == "jobstate.log" else log.path
        start, user = moment(place.start), user_name(log.owner)
        events = []
        for text, entry in parsed:
            key = _key(text)
            rank = place.recent.get(key, (0, earlier[text]))[1]
            place.recent[key] = entry.seconds or 0, rank + 1
            place.last = entry.seconds or place.last
            place.position += not entry.incidental
            event = Event(moment(place.last), self._cluster, syntax.source, entry.event, entry.job_id, entry.name)
            if not place.is_global:
                event.user, event.workflow = user, workflow
            if entry.zone_assumed:
                event.zone = self._clock.name
            event.raw, event.log, event.rank = text, place.log, rank
            event.log_start, event.position = start, place.position
            events.append(event)
        place.floor = max(place.floor, place.last - _RECENT_SECONDS)
        place.recent = {key: seen for key, seen in place.recent.items() if seen[0] >= place.floor}
        return events


def _identify(log: Log, place: _Place, parsed: Parsed, whole: bool) -> bool:
    """A log is known by its owner and its entries up to a distinctive one, less those that a replay changes."""
    opening = parsed[:_MOST_OPENING_ENTRIES]
    count = next((index + 1 for index, (_, entry) in enumerate(opening) if entry.distinctive), None)
    if count is None and not whole and len(opening) < _MOST_OPENING_ENTRIES:
        return False
    texts = [text for text, entry in opening[:count] if not entry.incidental]
    place.log = digest("\n".join([str(log.owner), *texts]).encode()).hex()[:24]
    place.start = place.last = next((e.seconds or 0 for _, e in opening[:count] if not e.incidental), 0)
    return True


def _before(log: Log, offset: int) -> str:
    size = min(offset, _LOOK_BACK_BYTES)
    return entry_text(log.read(size, offset - size))


def _source_of(data: bytes) -> str:
    """By the first line that starts like an entry."""
    match = _FIRST_ENTRY.search(data)
    return "condor" if match and match[1] else "jobstate"


def _count_before(log: Log, syntax: Syntax, end: int, texts: set[str]) -> Counter[str]:
    """How often each text stands in the log before the offset `end`."""
    counts: Counter[str] = Counter()
    offset, size = 0, 1 << 20
    while offset < end:
        data = log.read(min(size, end - offset), offset)
        pieces, used = syntax.split(data)
        counts.update(text for _, piece in pieces if (text := entry_text(piece)) in texts)
        if not used and len(data) < size:
            break
        offset, size = offset + used, size if used else size * 2
    return counts
