"""Reading job logs into `event` records.

An event's identity consists of its text, the id of its log, and its *rank*: the number of identical entries before it
in that log. No path, offset or cursor is part of it, so a log that is moved or read again gives the same events.
"""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress

import msgspec

from collector.lifecycle.clock import Clock
from collector.lifecycle.condor.eventlog import EventLog
from collector.lifecycle.dating import correct_last_hour, correct_years
from collector.lifecycle.jobstate import JobstateLog
from collector.lifecycle.syntax import LogEntry, LogSyntax, entry_text
from spool.follow.format import FileChunk, FileFormat, LogFile
from spool.follow.paths import expand
from spool.intake.read import RejectionSink
from spool.records.event import Event
from spool.records.identity import digest
from spool.records.record import Record, make_record
from spool.records.times import moment
from spool.records.users import user_name
from spool.text import UTF8_BOM

#: How long entries are remembered for ranking. Identical entries have the same time, so older ones are rarely needed.
_RECENT_SECONDS = 60
#: If a log has no distinctive entry among this many, these entries identify it anyway.
_MAX_IDENTIFYING_ENTRIES = 100_000
#: How much of the preceding text is used to decide whether a last entry is complete.
_LOOK_BACK_BYTES = 16 << 10

_SYNTAXES: dict[str, LogSyntax] = {"jobstate": JobstateLog(), "condor": EventLog()}
_ENTRY_START = re.compile(
    rb"^(?:" + UTF8_BOM + rb")?[ \t\0]*+"
    rb"(?:(?P<condor>\d{3} \(|<c>|<\?xml|<classads|(?:\[\s*+)?\{)|[0-9.]+[ \t]+\S+[ \t]|INTERNAL )",
    re.MULTILINE,
)


class _ParsedEntry(msgspec.Struct, gc=False):
    text: str
    entry: LogEntry


class _RecentEntry(msgspec.Struct, array_like=True, gc=False):
    seconds: float
    #: How often the entry has occurred so far.
    count: int


class _ReadContext(msgspec.Struct, array_like=True):
    """What is remembered about one log from one read to the next. It is stored, so the fields must keep their order."""

    source: str = ""
    #: Whether it is HTCondor's global log. That has every user's jobs, so its owner and path say nothing about them.
    is_global: bool = False
    #: Empty until enough entries have been read to identify the log.
    log_id: str = ""
    start_seconds: float = 0
    position: int = 0
    last_seconds: float = 0
    #: Entries from before this time have been removed from `recent`.
    recent_since_seconds: float = 0
    #: By the digest of their text.
    recent: dict[bytes, _RecentEntry] = {}


class JobLogs(FileFormat):
    """Reads `jobstate.log` files and HTCondor event logs."""

    reader = "log"

    def __init__(self, cluster: str, clock: Clock) -> None:
        self._cluster = cluster
        self._clock = clock

    def files(self, pattern: str, changed_since: float) -> Iterator[str]:
        return (path for path in expand(pattern) if not os.path.isdir(path))

    def read(
        self,
        log: LogFile,
        chunk: FileChunk,
        context: bytes,
        emit: Callable[[Record], None],
        rejections: RejectionSink,
    ) -> tuple[int, bytes]:
        read_context = msgspec.msgpack.decode(context, type=_ReadContext) if context else _ReadContext()
        events, used_bytes, last_is_incomplete = self._read_events(log, chunk, read_context, rejections)
        for event in events:
            emit(make_record(event))
        if last_is_incomplete and chunk.final:
            line = chunk.line + chunk.data.count(b"\n", 0, used_bytes)
            rest = chunk.data[used_bytes:]
            rejections.reject(
                line, _refusal_reason(entry_text(rest), "the last entry of the log is incomplete"), [rest]
            )
        return used_bytes, msgspec.msgpack.encode(read_context)

    def whole_file(self, log: LogFile, data: bytes, rejections: RejectionSink) -> tuple[list[Event], bool]:
        """Return all events of a file, and whether it ends with an incomplete entry."""
        chunk = FileChunk(data, offset=0, line=1, final=True)
        events, _, last_is_incomplete = self._read_events(log, chunk, _ReadContext(), rejections, is_whole_file=True)
        return events, last_is_incomplete

    def _read_events(
        self,
        log: LogFile,
        chunk: FileChunk,
        context: _ReadContext,
        rejections: RejectionSink,
        is_whole_file: bool = False,
    ) -> tuple[list[Event], int, bool]:
        """Return the events, the number of bytes consumed, and whether an incomplete entry follows them."""
        syntax = _SYNTAXES[context.source or _detect_source(chunk.data)]
        raw_entries, used_bytes = syntax.split(chunk.data)
        entries: list[_ParsedEntry] = []
        invalid_entries = []

        def parse_into(target: list[_ParsedEntry], text: str) -> None:
            entry = syntax.parse(text)
            context.is_global |= entry.is_header
            if entry.stamp is not None:
                previous_seconds = entries[-1].entry.seconds if entries else context.last_seconds or None
                entry.seconds, entry.zone_assumed = self._clock.read(entry.stamp, previous_seconds, log.modified)
            if not entry.is_header:
                target.append(_ParsedEntry(text, entry))

        for lines_before, raw in raw_entries:
            if text := entry_text(raw):
                try:
                    parse_into(entries, text)
                except ValueError as error:
                    invalid_entries.append((chunk.line + lines_before, _refusal_reason(text, str(error)), raw))

        # The tail is a last entry that has no end mark.
        tail_offset = chunk.offset + used_bytes
        tail_text = entry_text(chunk.data[used_bytes:])
        tail: list[_ParsedEntry] = []
        with suppress(ValueError):
            if tail_text and syntax.is_complete(tail_text, chunk.final, lambda: _text_before(log, tail_offset)):
                parse_into(tail, tail_text)

        if syntax.source == "condor":
            correct_years([parsed.entry for parsed in entries + tail], self._clock, log.modified)
            if is_whole_file or not tail:  # A tail is read again later, and must then get the same time.
                correct_last_hour([parsed.entry for parsed in entries + tail], self._clock, log.modified)

        if not context.log_id and (entries or tail):
            _identify_log(log, context, entries + tail, is_whole_file)
            if not context.log_id:  # Consume nothing, so that these entries are read again when the log has grown.
                return [], 0, False
        if context.log_id:
            context.source = syntax.source
        for line, reason, raw in invalid_entries:
            rejections.reject(line, reason, [raw])
        events = self._make_events(log, syntax, context, entries, chunk.offset)
        if tail:
            # The tail is read again when it has its end mark, so it must not change the saved context.
            temporary_context = msgspec.structs.replace(context, recent=dict(context.recent))
            events += self._make_events(log, syntax, temporary_context, tail, tail_offset)
        last_is_incomplete = bool(tail_text) and not tail
        return events, used_bytes, last_is_incomplete

    def _make_events(
        self, log: LogFile, syntax: LogSyntax, context: _ReadContext, entries: list[_ParsedEntry], offset: int
    ) -> list[Event]:
        """Return the records for the entries that start at `offset`, and advance the context past them."""
        # An entry that is too old for `context.recent` is ranked by reading the log again from its start.
        old_texts = {parsed.text for parsed in entries if (parsed.entry.seconds or 0) < context.recent_since_seconds}
        earlier_counts = _count_entries_before(log, syntax, offset, old_texts) if old_texts else Counter()
        directory, name = os.path.split(log.path)
        workflow = directory if syntax.source == "jobstate" and name == "jobstate.log" else log.path
        log_start = moment(context.start_seconds)
        user = user_name(log.owner)
        events = []
        for parsed in entries:
            text, entry = parsed.text, parsed.entry
            text_digest = digest(text.encode())[:8]
            recent = context.recent.get(text_digest)
            rank = recent.count if recent else earlier_counts[text]
            context.recent[text_digest] = _RecentEntry(entry.seconds or 0, rank + 1)
            context.last_seconds = entry.seconds or context.last_seconds
            if not entry.is_incidental:
                context.position += 1
            event = Event(
                time=moment(context.last_seconds),
                cluster=self._cluster,
                source=syntax.source,
                event=entry.event,
                job_id=entry.job_id,
                name=entry.name,
                zone=self._clock.name if entry.zone_assumed else None,
                raw=text,
                log=context.log_id,
                rank=rank,
                log_start=log_start,
                position=context.position,
            )
            if not context.is_global:
                event.user = user
                event.workflow = workflow
            events.append(event)
        since_seconds = max(context.recent_since_seconds, context.last_seconds - _RECENT_SECONDS)
        context.recent_since_seconds = since_seconds
        context.recent = {key: seen for key, seen in context.recent.items() if seen.seconds >= since_seconds}
        return events


def _refusal_reason(text: str, parser_message: str) -> str:
    """Return the reason why an entry is invalid. Wrong line endings explain more than the parser's message does."""
    if "\r" in text and "\n" not in text:
        return r"the lines end in CR instead of LF. Convert the log with: tr '\r' '\n'"
    return parser_message


def _identify_log(log: LogFile, context: _ReadContext, entries: list[_ParsedEntry], is_whole_file: bool) -> None:
    """Set the log's id and start time, unless more entries are needed for that.

    The id is a hash of the log's owner and of its entries up to the first distinctive one. Incidental entries are
    excluded, because they change when the same history is written again.
    """
    identifying = []
    for parsed in entries[:_MAX_IDENTIFYING_ENTRIES]:
        if not parsed.entry.is_incidental:
            identifying.append(parsed)
        if parsed.entry.is_distinctive:
            break
    else:
        if not is_whole_file and len(entries) < _MAX_IDENTIFYING_ENTRIES:
            return
    texts = [parsed.text for parsed in identifying]
    context.log_id = digest("\n".join([str(log.owner), *texts]).encode()).hex()[:24]
    first_seconds = identifying[0].entry.seconds if identifying else None
    context.start_seconds = context.last_seconds = first_seconds or 0


def _text_before(log: LogFile, offset: int) -> str:
    size = min(offset, _LOOK_BACK_BYTES)
    return entry_text(log.read(size, offset - size))


def _detect_source(data: bytes) -> str:
    """Return `condor` or `jobstate`, according to the first line that starts like an entry."""
    match = _ENTRY_START.search(data)
    return "condor" if match and match["condor"] else "jobstate"


def _count_entries_before(log: LogFile, syntax: LogSyntax, end: int, texts: set[str]) -> Counter[str]:
    """Return how often each of the texts occurs as an entry before the offset `end`."""
    counts: Counter[str] = Counter()
    offset = 0
    chunk_bytes = 1 << 20
    while offset < end:
        data = log.read(min(chunk_bytes, end - offset), offset)
        raw_entries, used_bytes = syntax.split(data)
        counts.update(text for _, raw in raw_entries if (text := entry_text(raw)) in texts)
        if used_bytes:
            offset += used_bytes
        elif len(data) < chunk_bytes:
            break
        else:  # One entry is larger than the chunk.
            chunk_bytes *= 2
    return counts
