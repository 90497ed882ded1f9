"""Printing hardware faults, sensor readings and link error rates."""

import logging
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from collector.cluster.faults import Component
from collector.cluster.links import Link, ranked_links
from collector.formatting import duration
from collector.render.columns import CLUSTER, Column, Hide
from collector.render.output import Output
from spool.records.hardware import Hardware
from spool.records.metrics import Metrics
from spool.records.sensor import Sensor

_MAX_LISTED_JOBS = 4
#: A message can be of any length. A summary shows only its start.
_MAX_MESSAGE_LENGTH = 200

_NOT_PRINTED = ("cluster", "log", "rank", "time_estimated")
_FAULT_FIELDS = [name for name in Hardware.__struct_fields__ if name not in _NOT_PRINTED]
_FAULT_COLUMNS = (
    Column("TIME", "time", rank=3, hide=Hide.IF_UNKNOWN),
    Column("UPTIME", "uptime_seconds", rank=6, hide=Hide.IF_UNKNOWN),
    Column("NODE", "node", rank=1, hide=Hide.IF_UNKNOWN, min_width=12),
    Column("KIND", "kind", rank=5),
    Column("SEVERITY", "severity", is_state=True),
    Column("COMPONENT", "component", rank=2, hide=Hide.IF_UNKNOWN, min_width=14),
    Column("COUNT", "count", rank=4, hide=Hide.IF_UNKNOWN),
    Column("STATUS", "status", rank=7, hide=Hide.IF_UNKNOWN),
    Column("MESSAGE", "message"),
)

_SENSOR_FIELDS = (
    *("kind", "time", "cluster", "node", "source"),
    *("component", "name", "value", "unit", "status", "text", "key", "location", "time_estimated"),
)
_SENSOR_COLUMNS = (
    Column("TIME", "time", rank=4),
    Column("NODE", "node", rank=1, hide=Hide.IF_EMPTY, min_width=12),
    Column("COMPONENT", "component", rank=2, hide=Hide.IF_UNKNOWN, min_width=12),
    Column("NAME", "name", min_width=20),
    Column("VALUE", "value"),
    Column("UNIT", "unit"),
    Column("STATUS", "status", rank=3, hide=Hide.IF_UNKNOWN, is_state=True),
    Column("TEXT", "text", rank=5, hide=Hide.IF_UNKNOWN, min_width=16),
)


def _first_jobs(component: Component) -> str | None:
    listed = ",".join(component.jobs[:_MAX_LISTED_JOBS])
    if len(component.jobs) > _MAX_LISTED_JOBS:
        return f"{listed} and {len(component.jobs) - _MAX_LISTED_JOBS} more"
    return listed or None


def _message_start(component: Component) -> str | None:
    return component.message and component.message[:_MAX_MESSAGE_LENGTH]


COMPONENTS = (
    CLUSTER,
    Column("NODE", "node", min_width=12),
    Column("COMPONENT", "component", min_width=40),
    Column("KIND", "kind", rank=3),
    Column("SEVERITY", "severity", is_state=True),
    Column("FAULTS", "faults", rank=6),
    Column("ERRORS", "errors", "{:,}".format, rank=1),
    Column("LAST_SEEN", "last", rank=5, show_seconds=False),
    Column("JOBS", "jobs", compute=_first_jobs, rank=4, hide=Hide.IF_UNKNOWN, min_width=10),
    Column("MESSAGE", "message", compute=_message_start, rank=2, min_width=20),
)


def _link_note(link: Link) -> str:
    notes = [f"{name} saturated" for name in link.saturated_counters]
    if link.saturated and link.ber is not None:
        notes.append("lower bound")
    if link.resets:
        notes.append(f"reset {link.resets}x")
    return ", ".join(notes)


_LINK_COLUMNS = (
    CLUSTER,
    Column("NODE", "node", hide=Hide.IF_EMPTY, min_width=12),
    Column("LINK", "link", min_width=12),
    Column("BER", "ber", "{:.2g}".format),
    Column("BASIS", "basis", rank=3),
    Column("ERRORS", "errors", rank=4),
    Column("PERIOD", "seconds", duration, rank=5),
    Column("TREND", "trend", rank=2, hide=Hide.IF_UNKNOWN),
    Column("EFFECTIVE_BER", "effective_ber", "{:.2g}".format, rank=7, hide=Hide.IF_UNKNOWN),
    Column("LINK_DOWNED", "link_downed", rank=6, hide=Hide.IF_UNKNOWN),
    Column("NOTE", compute=_link_note, rank=1, hide=Hide.IF_EMPTY, min_width=16),
)


def _fault_row(fault: Hardware) -> dict[str, Any]:
    row = {name: getattr(fault, name) for name in _FAULT_FIELDS}
    return row | {"time": None if fault.time_estimated else fault.time, "node": fault.node or None}


def print_faults(faults: Iterable[Hardware], output: Output) -> None:
    output.print_rows(map(_fault_row, faults), _FAULT_FIELDS, _FAULT_COLUMNS)


def sensor_rows(sensor: Sensor) -> Iterator[dict[str, Any]]:
    """Yield a row for each reading."""
    for reading in sensor.readings:
        values = msgspec.structs.asdict(reading)
        time = values.pop("read_time") or sensor.time
        row = {"kind": "sensor", "time": time, "cluster": sensor.cluster, "node": sensor.node, "source": sensor.source}
        yield row | values | {"time_estimated": sensor.time_estimated}


def print_sensors(sensors: Iterable[Sensor], output: Output) -> None:
    output.print_rows((row for sensor in sensors for row in sensor_rows(sensor)), _SENSOR_FIELDS, _SENSOR_COLUMNS)


def print_links(records: Iterable[Sensor | Metrics], output: Output, order: str = "rate") -> None:
    links = ranked_links(records, order)
    if not links:
        logging.info("No link counters found. The samplers infiniband and mlxlink record them")
    output.print_rows(links, Link.__struct_fields__, _LINK_COLUMNS)
