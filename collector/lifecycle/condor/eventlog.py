"""Splitting an event log into events. The format of each event is detected, so one log may mix formats."""

import re
from collections.abc import Callable

import msgspec

from collector.lifecycle.condor.ad import Ad, event_name, job_id, node_name
from collector.lifecycle.condor.classic import parse_classic
from collector.lifecycle.condor.xml import parse_xml
from collector.lifecycle.syntax import LogEntry, RawEntry
from spool.text import UTF8_BOM

#: What may come between two events, and is skipped.
_SEPARATORS = re.compile(
    rb"(?:[\s\0,\[\]]++|" + UTF8_BOM + rb"|<\?xml[^<>]*>|<!DOCTYPE[^<>\[]*>|</?classads>|\.\.\.\r?\n)*+"
)
# An event ends at its end mark. If a crash has truncated it, it ends where the next event starts.
_NEXT_EVENT = rb"(?=\d{3} \(-?\d+\.-?\d+\.-?\d+\) |<c>|\{\r?\n)"
_CLASSIC_END = re.compile(rb"\n(?:\.\.\.\r?\n|" + _NEXT_EVENT + rb")")
_XML_AD_TAG = re.compile(rb"</?c>")
_JSON_END = re.compile(rb"\n(?:\}|" + _NEXT_EVENT + rb")")
_CLASSIC_START = re.compile(rb"\d{3} \(")
_JSON_START = re.compile(rb"\{\s*\n")
_decode_json = msgspec.json.Decoder(Ad).decode


def parse_event(text: str) -> Ad:
    """Return the attributes of one event in any of the three formats. Raises ValueError."""
    if text[0] == "{":
        try:
            ad = _decode_json(text)
        except (msgspec.DecodeError, RecursionError) as error:
            raise ValueError(f"the event is not valid JSON: {error}") from None
    elif text[0] == "<":
        ad = parse_xml(text)
    else:
        ad = parse_classic(text)
    if type(ad.get("EventTypeNumber")) is not int or type(ad.get("EventTime")) is not str:
        raise ValueError("invalid event: EventTypeNumber or EventTime is missing, or has the wrong type")
    if not type(ad.get("Cluster", 0)) is type(ad.get("Proc", 0)) is type(ad.get("Subproc", 0)) is int:
        raise ValueError("invalid event: Cluster, Proc and Subproc must be integers")
    return ad


def _xml_end(data: bytes, start: int) -> int | None:
    depth = 0
    for tag in _XML_AD_TAG.finditer(data, start):
        if tag[0] == b"</c>":
            depth -= 1
            if not depth:
                return tag.end()
        elif depth and not data[max(tag.start() - 80, 0) : tag.start()].rstrip().endswith(b'">'):
            # A nested ad is always the value of an attribute. So this is the next event, and this one is truncated.
            return tag.start()
        else:
            depth += 1
    return None


def _event_end(data: bytes, start: int) -> int | None:
    """Return the offset at which the event at `start` ends, or None if its end is not in the data."""
    if data.startswith(b"<c>", start):
        return _xml_end(data, start)
    if _CLASSIC_START.match(data, start):
        match = _CLASSIC_END.search(data, start)
    elif _JSON_START.match(data, start):
        match = _JSON_END.search(data, start)
    else:  # This is JSON on one line, or it is not an event.
        return data.find(b"\n", start) + 1 or None
    return match.end() if match else None


class EventLog:
    """The `LogSyntax` of HTCondor's event logs."""

    source = "condor"

    def split(self, data: bytes) -> tuple[list[RawEntry], int]:
        entries = []
        offset = previous_start = lines_before = 0
        while separators := _SEPARATORS.match(data, offset):
            offset = separators.end()
            end = _event_end(data, offset)
            if end is None:
                break
            lines_before += data.count(b"\n", previous_start, offset)
            entries.append((lines_before, data[offset:end]))
            previous_start = offset
            offset = end
        return entries, offset

    def parse(self, text: str) -> LogEntry:
        ad = parse_event(text)
        is_header = str(ad.get("Info", "")).startswith("Global JobLog:")
        return LogEntry(
            seconds=None,
            event=event_name(ad),
            name=node_name(ad),
            job_id=job_id(ad),
            is_incidental=is_header,
            is_distinctive=not is_header,
            stamp=ad["EventTime"],
            is_header=is_header,
        )

    def is_complete(self, text: str, is_final: bool, preceding_text: Callable[[], str]) -> bool:
        """Return True, because `parse` itself rejects an event without its closing mark, in every format."""
        return True
