"""Translating events into the lines that NetLogger's parsers print, for `lifecycle --format netlogger`."""

import json
import re
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import NamedTuple

from collector.lifecycle.clock import Clock
from collector.lifecycle.condor import ad as ads
from collector.lifecycle.condor.eventlog import parse_event
from collector.lifecycle.jobstate import parse_line
from spool.records.event import Event

Fields = dict[str, object]

_NEEDS_NO_QUOTES = re.compile(r'[^\s"=\\]+')
_POST_SCRIPT_STATUS = {"POST_SCRIPT_SUCCESS": 0, "POST_SCRIPT_FAILURE": -1}
#: The attributes that become `ts`, `event` and `job.id`, and are not printed again.
_HEADER_ATTRIBUTES = ("MyType", "EventTypeNumber", "EventTime", "Cluster", "Proc", "Subproc")


class _PostScript(NamedTuple):
    """A node's POST script whose result has not been printed yet."""

    last_event_time: datetime
    #: Fields for its `postscript.end` line.
    end_fields: Fields


def translate(events: Iterable[Event], clock: Clock) -> Iterator[str]:
    """Yield NetLogger's lines for the events of one log, which must be in the log's order."""
    post_scripts: dict[str, _PostScript] = {}
    for event in events:
        if event.source == "condor":
            yield _translate_condor(event, clock)
        elif event.name is not None and event.event != "UN_READY":
            line = _translate_jobstate(event, post_scripts)
            if line:
                yield line


def _format_value(value: object) -> str:
    if isinstance(value, float):
        text = f"{value:f}"
    elif isinstance(value, bool):
        text = str(int(value))
    else:
        text = str(value)
    if _NEEDS_NO_QUOTES.fullmatch(text) and text.isprintable():
        return text
    return json.dumps(text, ensure_ascii=not text.isprintable())


def _format_line(time: str, event: str, fields: Fields) -> str:
    items = ({"ts": time, "event": event, "level": "Info"} | fields).items()
    return " ".join(re.sub(r"[^\w.-]", "_", key) + "=" + _format_value(value) for key, value in items)


def _translate_jobstate(event: Event, post_scripts: dict[str, _PostScript]) -> str | None:
    """Return the line for an event, or None if the event only adds fields to a later line."""
    _, node, name, condor_id, *_ = (event.raw or "").split()
    fields: Fields = {"site.id": parse_line(event.raw or "").site or "-", "condor.id": condor_id, "comp.id": node}
    if name == "POST_SCRIPT_STARTED":
        post_scripts[node] = _PostScript(event.time, {})
        name = "postscript.start"
    elif name == "POST_SCRIPT_TERMINATED":
        end_fields: Fields = {"condor.id": condor_id}
        if node in post_scripts:
            end_fields["dur"] = (event.time - post_scripts[node].last_event_time).total_seconds()
        post_scripts[node] = _PostScript(event.time, end_fields)
        return None
    elif name in _POST_SCRIPT_STATUS:
        fields = {"status": _POST_SCRIPT_STATUS[name], **fields}
        if node in post_scripts:
            fields |= post_scripts.pop(node).end_fields
        name = "postscript.end"
    return _format_line(event.time.strftime("%Y-%m-%dT%H:%M:%S.%fZ"), f"pegasus.jobstate.{name.lower()}", fields)


def _lower_first_letter(name: str) -> str:
    return name[:1].lower() + name[1:]


def _flatten(ad: ads.Ad, prefix: str = "") -> Fields:
    """Return an ad's attributes as fields. Nested ads, addresses and CPU times each become several fields."""
    fields: Fields = {}
    for key, value in ad.items():
        name = prefix + _lower_first_letter(key)
        if isinstance(value, dict):
            fields |= _flatten(value, f"{name}.")
        elif key.endswith("Host") and isinstance(value, str):
            address = ads.parse_address(value)
            fields[f"{prefix}host"] = address.host
            if address.port:
                fields[f"{prefix}port"] = address.port
        elif usage := ads.parse_usage(value):
            fields[f"{name}.usr.{usage.user.days}"] = usage.user.seconds
            fields[f"{name}.sys.{usage.system.days}"] = usage.system.seconds
        elif value is not None:
            fields[name] = value
    return fields


def _translate_condor(event: Event, clock: Clock) -> str:
    ad = parse_event(event.raw or "")
    my_type = ads.text(ad, "MyType") or ads.MY_TYPES.get(ad["EventTypeNumber"], "Future")
    job_id = ".".join(f"{ad.get(key, 0):03d}" for key in ("Cluster", "Proc", "Subproc"))
    fields = {"job.id": job_id} | _flatten({key: value for key, value in ad.items() if key not in _HEADER_ATTRIBUTES})
    time = clock.local(event.time.timestamp()).isoformat()
    return _format_line(time, f"globus.condor.{_lower_first_letter(my_type.removesuffix('Event'))}", fields)
