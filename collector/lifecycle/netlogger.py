"""Events as NetLogger's parsers print them."""

import json
import re
from collections.abc import Iterable, Iterator
from datetime import datetime

from collector.lifecycle.clock import Clock
from collector.lifecycle.condor import ad as ads
from collector.lifecycle.condor.eventlog import parse_event
from collector.lifecycle.jobstate import parse_line
from spool.records.event import Event

Fields = dict[str, object]

_PLAIN = re.compile(r'[^\s"=\\]+')
_POST_STATUS = {"POST_SCRIPT_SUCCESS": 0, "POST_SCRIPT_FAILURE": -1}
_IN_HEAD = ("MyType", "EventTypeNumber", "EventTime", "Cluster", "Proc", "Subproc")


def _value(value: object) -> str:
    text = f"{value:f}" if isinstance(value, float) else str(int(value) if isinstance(value, bool) else value)
    return (
        text if _PLAIN.fullmatch(text) and text.isprintable() else json.dumps(text, ensure_ascii=not text.isprintable())
    )


def _line(time: str, event: str, fields: Fields) -> str:
    items = ({"ts": time, "event": event, "level": "Info"} | fields).items()
    return " ".join(re.sub(r"[^\w.-]", "_", key) + "=" + _value(value) for key, value in items)


def translate(events: Iterable[Event], clock: Clock) -> Iterator[str]:
    """`events` are one log's, in its order."""
    posts: dict[str, tuple[datetime, Fields]] = {}
    for event in events:
        if event.source == "condor":
            yield _condor(event, clock)
        elif event.name is not None and event.event != "UN_READY" and (line := _jobstate(event, posts)):
            yield line


def _jobstate(event: Event, posts: dict[str, tuple[datetime, Fields]]) -> str | None:
    columns = (event.raw or "").split()
    node, name = columns[1], columns[2]
    fields: Fields = {"site.id": parse_line(event.raw or "").site or "-", "condor.id": columns[3], "comp.id": node}
    if name == "POST_SCRIPT_STARTED":
        posts[node] = event.time, {}
        name = "postscript.start"
    elif name == "POST_SCRIPT_TERMINATED":
        started = posts[node][0] if node in posts else None
        duration: Fields = {"dur": (event.time - started).total_seconds()} if started else {}
        posts[node] = event.time, duration | {"condor.id": columns[3]}
        return None
    elif name in _POST_STATUS:
        fields = {"status": _POST_STATUS[name], **fields, **posts.pop(node, (None, {}))[1]}
        name = "postscript.end"
    return _line(event.time.strftime("%Y-%m-%dT%H:%M:%S.%fZ"), f"pegasus.jobstate.{name.lower()}", fields)


def _lowered(name: str) -> str:
    return name[:1].lower() + name[1:]


def _flat(ad: ads.Ad, prefix: str = "") -> Fields:
    fields: Fields = {}
    for key, value in ad.items():
        name = prefix + _lowered(key)
        if isinstance(value, dict):
            fields |= _flat(value, f"{name}.")
        elif key.endswith("Host") and isinstance(value, str):
            host, port, _ = ads.address(value)
            fields |= {f"{prefix}host": host} | ({f"{prefix}port": port} if port else {})
        elif used := ads.usage(value):
            fields |= {f"{name}.{who}.{days}": rest for who, (days, rest) in zip(("usr", "sys"), used, strict=True)}
        elif value is not None:
            fields[name] = value
    return fields


def _condor(event: Event, clock: Clock) -> str:
    ad = parse_event(event.raw or "")
    kind = ads.text(ad, "MyType") or ads.MY_TYPES.get(ad["EventTypeNumber"], "Future")
    job = ".".join(f"{ad.get(key, 0):03d}" for key in ("Cluster", "Proc", "Subproc"))
    fields = {"job.id": job} | _flat({key: value for key, value in ad.items() if key not in _IN_HEAD})
    time = clock.local(event.time.timestamp()).isoformat()
    return _line(time, f"globus.condor.{_lowered(kind.removesuffix('Event'))}", fields)
