"""Cutting an event log into events. Each tells its own format, so a log may change format halfway."""

import re
from collections.abc import Callable

import msgspec

from collector.lifecycle.condor.ad import Ad, event_name, job_id, node_name
from collector.lifecycle.condor.classic import parse_classic
from collector.lifecycle.condor.xml import parse_xml
from collector.lifecycle.syntax import Entry

_BETWEEN = re.compile(rb"(?:[\s\0,\[\]]++|\xef\xbb\xbf|<\?xml[^<>]*>|<!DOCTYPE[^<>\[]*>|</?classads>|\.\.\.\r?\n)*+")
# An event ends at its end mark, or, if a crash tore it, where the next one starts.
_NEXT = rb"(?=\d{3} \(-?\d+\.-?\d+\.-?\d+\) |<c>|\{\r?\n)"
_CLASSIC_END = re.compile(rb"\n(?:\.\.\.\r?\n|" + _NEXT + rb")")
_XML_MARK = re.compile(rb"</?c>")
_JSON_END = re.compile(rb"\n(?:\}|" + _NEXT + rb")")
_CLASSIC_START = re.compile(rb"\d{3} \(")
_JSON_START = re.compile(rb"\{\s*\n")
_json = msgspec.json.Decoder(Ad).decode


def parse_event(text: str) -> Ad:
    """Raises ValueError."""
    if text[0] == "{":
        try:
            ad = _json(text)
        except (msgspec.DecodeError, RecursionError) as error:
            raise ValueError(f"the event is not valid JSON: {error}") from None
    else:
        ad = parse_xml(text) if text[0] == "<" else parse_classic(text)
    if type(ad.get("EventTypeNumber")) is not int or type(ad.get("EventTime")) is not str:
        raise ValueError("the event has no EventTypeNumber or no EventTime")
    if not type(ad.get("Cluster", 0)) is type(ad.get("Proc", 0)) is type(ad.get("Subproc", 0)) is int:
        raise ValueError("the event's Cluster, Proc or Subproc is no whole number")
    return ad


def _xml_end(data: bytes, start: int) -> int | None:
    depth = 0
    for mark in _XML_MARK.finditer(data, start):
        if mark[0] == b"</c>":
            depth -= 1
            if not depth:
                return mark.end()
        elif depth and not data[max(mark.start() - 80, 0) : mark.start()].rstrip().endswith(b'">'):
            return mark.start()
        else:
            depth += 1
    return None


def _end(data: bytes, start: int) -> int | None:
    if data.startswith(b"<c>", start):
        return _xml_end(data, start)
    if _CLASSIC_START.match(data, start):
        match = _CLASSIC_END.search(data, start)
    elif _JSON_START.match(data, start):
        match = _JSON_END.search(data, start)
    else:  # JSON on one line, or no event at all
        return data.find(b"\n", start) + 1 or None
    return match.end() if match else None


class EventLog:
    source = "condor"

    def split(self, data: bytes) -> tuple[list[tuple[int, bytes]], int]:
        pieces = []
        counted = lines = used = 0
        while (between := _BETWEEN.match(data, used)) and (end := _end(data, used := between.end())):
            lines += data.count(b"\n", counted, used)
            pieces.append((lines, data[used:end]))
            counted, used = used, end
        return pieces, used

    def parse(self, text: str) -> Entry:
        ad = parse_event(text)
        header = str(ad.get("Info", "")).startswith("Global JobLog:")
        return Entry(None, event_name(ad), node_name(ad), job_id(ad), header, not header, ad["EventTime"], header)

    def is_whole(self, text: str, final: bool, before: Callable[[], str]) -> bool:
        """The closing mark of each format is enough, and parsing demands it."""
        return True
