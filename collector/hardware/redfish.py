"""Cray EX's Redfish events: alerts, telemetry, and the registries that word the alerts."""

import json
import re
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from collector.hardware.context import Context
from collector.hardware.documents import documents
from collector.hardware.locations import levels
from collector.hardware.values import node_of, number, words
from spool.records.hardware import Decoded, Hardware
from spool.records.sensor import Reading, Sensor
from spool.records.times import moment

Json = dict[str, Any]

#: As the CrayTelemetry registry states them. It has no entry for Current.
_UNITS = {"Temperature": "degC", "Voltage": "V", "Power": "W", "Energy": "J", "Fan": "rpm", "Pressure": "psi"}
_SEVERITIES = {"ok": "info", "warning": "warning", "critical": "fatal"}
#: The parts of a sensor's name, from the whole to the detail.
_NAME = (
    ("ParentalContext", "ParentalIndex"),
    ("PhysicalContext", "Index"),
    ("DeviceSpecificContext", "SubIndex"),
    ("PhysicalSubContext", ""),
)
_STARTS = re.compile(r'^[ \t]*(?:\[\s*)?\{\s*"', re.MULTILINE)
_EVENTS = re.compile(r'"Events"\s*:\s*\[')
_REGISTRY = re.compile(r'"@odata.type"\s*:\s*"#MessageRegistry\.|"RegistryPrefix"\s*:')
_ORIGIN_NODE = re.compile(r"/(?:Systems|Chassis)/Node([0-9]{1,3})(?:/|\Z)")


def is_names(head: str) -> bool:
    return bool(_REGISTRY.search(head) and _STARTS.search(head) and not _EVENTS.search(head))


def claims(head: str) -> bool:
    return is_names(head) or bool('"MessageId"' in head and _EVENTS.search(head) and _STARTS.search(head))


def read(lines: Iterator[str], context: Context) -> Iterator[Sensor | Hardware]:
    for line, document in documents(lines, context.complain):
        if isinstance(document, dict) and isinstance(document.get("Messages"), dict):
            prefix = words(document.get("RegistryPrefix") or document.get("Id")).partition(".")[0]
            entries = {(prefix, name): _object(entry) for name, entry in document["Messages"].items()}
            context.names.setdefault("redfish", {}).update(entries)
            continue
        if isinstance(document, dict):
            document = _object(document.get("metrics")).get("messages", document)
        count = 0
        for message in map(_object, document if isinstance(document, list) else [document]):
            if not isinstance(message.get("Events"), list):
                context.complain(f"line {line}: expected an object with a list called Events")
                continue
            for event in map(_object, message["Events"]):
                count += 1
                try:
                    yield from _records(event, words(message.get("Context")), context)
                except (ValueError, RecursionError) as error:
                    context.complain(f"line {line}, event {count}: {error}")


def _object(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def _time(stamp: object, context: Context) -> datetime | None:
    return moment(context.clock.read(words(stamp), None, context.modified)[0]) if words(stamp) else None


def _records(event: Json, sender: str, context: Context) -> Iterator[Sensor | Hardware]:
    if not (message_id := words(event.get("MessageId"))):
        raise ValueError("it has no MessageId")
    # A registry's version stands between the two, and does not change what they mean.
    key = message_id.partition(".")[0], message_id.rpartition(".")[2]
    time, sensors = _time(event.get("EventTimestamp"), context), _object(event.get("Oem")).get("Sensors")
    if isinstance(sensors, list):
        yield from _telemetry(sensors, key, time, _place(sender), context)
    elif key[0].endswith("Telemetry"):
        raise ValueError(f"{message_id[:60]} has no list Oem.Sensors")
    else:
        yield _alert(event, key, time, sender, context)


def _place(sender: str) -> str:
    """Context is the subscriber's own text, which may have more in it than the controller's xname."""
    return next((word for word in re.findall(r"\w+", sender) if word[0] == "x" and levels(word)), sender)


def _telemetry(
    sensors: list[Any], key: tuple[str, str], time: datetime | None, sender: str, context: Context
) -> Iterator[Sensor]:
    by_node: dict[str, list[Reading]] = {}
    problems = []
    for count, sensor in enumerate(sensors, 1):
        try:
            if not isinstance(sensor, dict):
                raise ValueError("expected an object")
            own_time = _time(sensor.get("Timestamp"), context)
        except ValueError as error:
            problems.append(f"sensor {count}: {error}")
            continue
        time = time or own_time
        place, said = words(sensor.get("Location")) or sender, words(sensor.get("Value"))
        known = place if levels(place) or place in context.nodes else sender or place
        parts = (" ".join(filter(None, (words(sensor.get(field)) for field in pair))) for pair in _NAME)
        parts = (part for part, pair in zip(parts, _NAME, strict=True) if words(sensor.get(pair[0])) or part.strip("0"))
        unit = _UNITS.get(key[1]) if key[0] == "CrayTelemetry" else None
        reading = Reading(
            "/".join([key[1], *parts]),
            value := number(said),
            "B" if words(sensor.get("PhysicalContext")).endswith("Octets") else unit,
            place or None,
            location=levels(known),
            text=said if said and value is None else None,
            read_time=None if own_time == time else own_time,
        )
        by_node.setdefault(node_of(known, context), []).append(reading)
    for node, readings in by_node.items():
        yield Sensor(time or moment(context.modified), context.cluster, node, "redfish", readings, time is None)
    if problems:
        raise ValueError("; ".join(problems[:3]) + (f"; and {len(problems) - 3} more" if problems[3:] else ""))


def _alert(event: Json, key: tuple[str, str], time: datetime | None, sender: str, context: Context) -> Hardware:
    entry = context.names.get("redfish", {}).get(key, {})
    origin, given = event.get("OriginOfCondition"), event.get("MessageArgs")
    origin = words(origin.get("@odata.id") if isinstance(origin, dict) else origin)
    arguments = [words(argument) for argument in given] if isinstance(given, list) else []
    severity = words(event.get("MessageSeverity") or event.get("Severity") or entry.get("Severity"))
    place = _place(sender)
    if (node := _ORIGIN_NODE.search(origin)) and re.fullmatch(r"x\w+s[0-9]+b[0-9]+", place):
        place += f"n{node[1]}"  # a controller speaks for each of its nodes
    filled = {f"%{n}": argument for n, argument in enumerate(arguments, 1)}
    worded = re.sub("%[0-9]+", lambda mark: filled.get(mark[0], mark[0]), words(entry.get("Message")))
    decoded: Decoded = {
        "message_id": words(event["MessageId"]),
        "arguments": arguments,
        "origin": origin,
        "severity": severity,
    }
    decoded |= {"event_id": words(event.get("EventId")), "resolution": words(entry.get("Resolution"))}
    return Hardware(
        time or moment(context.modified),
        context.cluster,
        node_of(place, context),
        kind="redfish",
        severity=_SEVERITIES.get(severity.lower(), "unknown"),
        component=place or origin or None,
        location=levels(place),
        message=words(event.get("Message")) or worded or " ".join([key[1], *arguments]),
        decoded={name: value for name, value in decoded.items() if value},
        time_estimated=time is None,
        # In one spelling, so that a repeat is known however it was wrapped or laid out.
        raw=json.dumps({"Context": sender, "Events": [event]}, sort_keys=True, separators=(",", ":")),
        log="redfish" if sender else f"redfish {context.node}",
    )
