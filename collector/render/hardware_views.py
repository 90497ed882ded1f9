"""Sensor readings and link error rates as rows."""

import logging
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from collector.cluster.links import Link, ranked_links
from collector.cluster.links import is_link as is_link
from collector.render.output import print_rows
from spool.records.metrics import Metrics
from spool.records.sensor import Sensor

_READING = ("component", "name", "value", "unit", "status", "text")
_SENSOR_COLUMNS = ("kind", "time", "cluster", "node", "source", *_READING, "key", "location", "time_estimated")
_LINK_TABLE = ("node", "link", "ber", "basis", "errors", "seconds", "trend", "effective_ber", "link_downed", "note")


def sensor_rows(sensor: Sensor) -> Iterator[dict[str, Any]]:
    for reading in sensor.readings:
        own = msgspec.structs.asdict(reading)
        time = msgspec.to_builtins(own.pop("read_time") or sensor.time)
        row = {"kind": "sensor", "time": time, "cluster": sensor.cluster, "node": sensor.node, "source": sensor.source}
        yield row | own | {"time_estimated": sensor.time_estimated}


def print_sensors(sensors: Iterable[Sensor], form: str) -> None:
    rows = (row for sensor in sensors for row in sensor_rows(sensor))
    print_rows(rows, form, _SENSOR_COLUMNS, ("time", "node", *_READING))


def print_links(records: Iterable[Sensor | Metrics], form: str, by: str = "rate") -> None:
    links = ranked_links(records, by)
    if not links:
        logging.info("no link has counters; the samplers infiniband and mlxlink record them")
    several = len({link.cluster for link in links}) > 1
    rows = map(_noted, links) if form == "table" else links
    print_rows(rows, form, Link.__struct_fields__, ("cluster",) * several + _LINK_TABLE)


def _noted(link: Link) -> dict[str, Any]:
    notes = [f"{name} saturated" for name in link.saturated_counters]
    notes += ["lower bound"] * (link.saturated and link.ber is not None)
    notes += [f"reset {link.resets}x"] * bool(link.resets)
    return msgspec.structs.asdict(link) | {"note": ", ".join(notes)}
