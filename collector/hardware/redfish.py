"""Parsing Redfish events from a Cray EX: alerts, telemetry, and the registries that have the alerts' texts."""

import json
import re
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any, NamedTuple

from collector.hardware.context import Context
from collector.hardware.json_stream import LineErrorHandler, json_values
from collector.hardware.locations import location_levels
from collector.hardware.values import json_object, node_for_location, number, scalar_text
from spool.records.hardware import Decoded, Hardware
from spool.records.sensor import Reading, Sensor
from spool.records.times import moment

Json = dict[str, Any]

#: The units in the CrayTelemetry registry, which has no entry for Current.
_UNITS = {"Temperature": "degC", "Voltage": "V", "Power": "W", "Energy": "J", "Fan": "rpm", "Pressure": "psi"}
_SEVERITIES = {"ok": "info", "warning": "warning", "critical": "fatal"}
#: The fields that form a sensor's name, from general to specific. Each pair is a label and its index.
_NAME_FIELDS = (
    ("ParentalContext", "ParentalIndex"),
    ("PhysicalContext", "Index"),
    ("DeviceSpecificContext", "SubIndex"),
    ("PhysicalSubContext", ""),
)
_MAX_SENSOR_ERRORS_SHOWN = 3
_JSON_START = re.compile(r'^[ \t]*(?:\[\s*)?\{\s*"', re.MULTILINE)
_EVENTS = re.compile(r'"Events"\s*:\s*\[')
_REGISTRY = re.compile(r'"@odata.type"\s*:\s*"#MessageRegistry\.|"RegistryPrefix"\s*:')
_ORIGIN_NODE = re.compile(r"/(?:Systems|Chassis)/Node([0-9]{1,3})(?:/|\Z)")


class _MessageKey(NamedTuple):
    """A MessageId without its registry version, which does not change the meaning: `CrayAlerts.1.0.Hot`."""

    registry: str
    name: str


def lists_names(head: str) -> bool:
    """Return whether the text is the start of a message registry."""
    return bool(_REGISTRY.search(head) and _JSON_START.search(head) and not _EVENTS.search(head))


def recognises(head: str) -> bool:
    """Return whether the text is the start of a message registry or of a file of events."""
    return lists_names(head) or bool('"MessageId"' in head and _EVENTS.search(head) and _JSON_START.search(head))


def read(lines: Iterator[str], context: Context) -> Iterator[Sensor | Hardware]:
    """Yield the records of the events in a file. A registry is added to `context.names`."""
    return _read(lines, context, context.add_line_error)


def read_line(line: str, context: Context) -> Iterator[Sensor | Hardware]:
    """Yield the records in one line of a followed log. Errors have no line number, since only the caller knows it."""
    return _read([line], context, lambda _, message: context.add_error(message))


def _read(lines: Iterable[str], context: Context, on_error: LineErrorHandler) -> Iterator[Sensor | Hardware]:
    for line_number, document in json_values(lines, on_error):
        if isinstance(document, dict) and isinstance(document.get("Messages"), dict):
            _add_registry(document, context)
            continue
        event_number = 0
        for message in _messages(document):
            if not isinstance(message.get("Events"), list):
                on_error(line_number, "invalid Redfish message, expected an object with a list 'Events'")
                continue
            for event in map(json_object, message["Events"]):
                event_number += 1
                try:
                    yield from _event_records(event, scalar_text(message.get("Context")), context)
                except (ValueError, RecursionError) as error:
                    on_error(line_number, f"event {event_number}: {error}")


def _add_registry(registry: Json, context: Context) -> None:
    prefix = scalar_text(registry.get("RegistryPrefix") or registry.get("Id")).partition(".")[0]
    entries = {_MessageKey(prefix, name): json_object(entry) for name, entry in registry["Messages"].items()}
    context.names.setdefault("redfish", {}).update(entries)


def _messages(document: object) -> list[Json]:
    """Return the messages in a JSON value: the value itself, the items of a list, or those in `metrics.messages`."""
    if isinstance(document, dict):
        document = json_object(document.get("metrics")).get("messages", document)
    return list(map(json_object, document if isinstance(document, list) else [document]))


def _parse_time(value: object, context: Context) -> datetime | None:
    """Parse a timestamp, or return None if it is absent. Raises ValueError if it is invalid."""
    if not (text := scalar_text(value)):
        return None
    seconds, _ = context.clock.read(text, None, context.modified)
    return moment(seconds)


def _event_records(event: Json, sender: str, context: Context) -> Iterator[Sensor | Hardware]:
    """Yield the sensor records of a telemetry event, or the hardware record of an alert. Raises ValueError."""
    if not (message_id := scalar_text(event.get("MessageId"))):
        raise ValueError("MessageId is missing")
    key = _MessageKey(registry=message_id.partition(".")[0], name=message_id.rpartition(".")[2])
    time = _parse_time(event.get("EventTimestamp"), context)
    sensors = json_object(event.get("Oem")).get("Sensors")
    if isinstance(sensors, list):
        yield from _telemetry(sensors, key, time, _sender_location(sender), context)
    elif key.registry.endswith("Telemetry"):
        raise ValueError(f"the list Oem.Sensors is missing from the telemetry event {message_id[:60]}")
    else:
        yield _alert(event, key, time, sender, context)


def _sender_location(sender: str) -> str:
    """Return the xname in a message's `Context`, or else all of it. The subscriber chooses that text freely."""
    return next((word for word in re.findall(r"\w+", sender) if word[0] == "x" and location_levels(word)), sender)


def _sensor_name(sensor: Json, key: _MessageKey) -> str:
    """Return a name such as `Voltage/ASIC/VoltageRegulator 5/Output`. An index 0 without a label is omitted."""
    parts = [key.name]
    for label_field, index_field in _NAME_FIELDS:
        label, index = scalar_text(sensor.get(label_field)), scalar_text(sensor.get(index_field))
        if label or index.strip("0"):
            parts.append(" ".join(filter(None, (label, index))))
    return "/".join(parts)


def _sensor_unit(sensor: Json, key: _MessageKey) -> str | None:
    if scalar_text(sensor.get("PhysicalContext")).endswith("Octets"):
        return "B"
    return _UNITS.get(key.name) if key.registry == "CrayTelemetry" else None


def _telemetry(
    sensors: list[Any], key: _MessageKey, time: datetime | None, sender: str, context: Context
) -> Iterator[Sensor]:
    """Yield one record for each node. If any sensors are invalid, raise ValueError after the records."""
    readings_by_node: dict[str, list[Reading]] = {}
    errors = []
    for sensor_number, sensor in enumerate(sensors, 1):
        try:
            if not isinstance(sensor, dict):
                raise ValueError("expected a JSON object")
            sensor_time = _parse_time(sensor.get("Timestamp"), context)
        except ValueError as error:
            errors.append(f"sensor {sensor_number}: {error}")
            continue
        time = time or sensor_time
        component = scalar_text(sensor.get("Location")) or sender
        is_known_location = location_levels(component) or component in context.nodes
        location = component if is_known_location or not sender else sender
        text = scalar_text(sensor.get("Value"))
        value = number(text)
        reading = Reading(
            name=_sensor_name(sensor, key),
            value=value,
            unit=_sensor_unit(sensor, key),
            component=component or None,
            location=location_levels(location),
            text=text if text and value is None else None,
            read_time=None if sensor_time == time else sensor_time,
        )
        readings_by_node.setdefault(node_for_location(location, context), []).append(reading)
    for node, readings in readings_by_node.items():
        record_time = time or moment(context.modified)
        yield Sensor(record_time, context.cluster, node, "redfish", readings, time_estimated=time is None)
    if len(errors) > _MAX_SENSOR_ERRORS_SHOWN:
        errors[_MAX_SENSOR_ERRORS_SHOWN:] = [f"and {len(errors) - _MAX_SENSOR_ERRORS_SHOWN} more"]
    if errors:
        raise ValueError("; ".join(errors))


def _fill_template(template: str, arguments: list[str]) -> str:
    """Replace `%1`, `%2` and so on in a registry's message with the event's arguments."""
    values = {f"%{position}": argument for position, argument in enumerate(arguments, 1)}
    return re.sub("%[0-9]+", lambda placeholder: values.get(placeholder[0], placeholder[0]), template)


def _alert(event: Json, key: _MessageKey, time: datetime | None, sender: str, context: Context) -> Hardware:
    """Return the record of an alert. The registry supplies the message and the severity if the event has none."""
    registry_entry = context.names.get("redfish", {}).get(key, {})
    origin = event.get("OriginOfCondition")
    origin = scalar_text(origin.get("@odata.id") if isinstance(origin, dict) else origin)
    raw_arguments = event.get("MessageArgs")
    arguments = list(map(scalar_text, raw_arguments)) if isinstance(raw_arguments, list) else []
    severity = scalar_text(event.get("MessageSeverity") or event.get("Severity") or registry_entry.get("Severity"))
    location = _sender_location(sender)
    if (node := _ORIGIN_NODE.search(origin)) and re.fullmatch(r"x\w+s[0-9]+b[0-9]+", location):
        location += f"n{node[1]}"  # one controller sends the alerts of all its nodes
    message = (
        scalar_text(event.get("Message"))
        or _fill_template(scalar_text(registry_entry.get("Message")), arguments)
        or " ".join([key.name, *arguments])
    )
    decoded: Decoded = {
        "message_id": scalar_text(event["MessageId"]),
        "arguments": arguments,
        "origin": origin,
        "severity": severity,
        "event_id": scalar_text(event.get("EventId")),
        "resolution": scalar_text(registry_entry.get("Resolution")),
    }
    return Hardware(
        time or moment(context.modified),
        context.cluster,
        node_for_location(location, context),
        kind="redfish",
        severity=_SEVERITIES.get(severity.lower(), "unknown"),
        component=location or origin or None,
        location=location_levels(location),
        message=message,
        decoded={name: value for name, value in decoded.items() if value},
        time_estimated=time is None,
        # `raw` is part of the identity. Canonical JSON makes a duplicate equal, however it was wrapped or indented.
        raw=json.dumps({"Context": sender, "Events": [event]}, sort_keys=True, separators=(",", ":")),
        log="redfish" if sender else f"redfish {context.node}",
    )
