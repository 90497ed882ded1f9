"""The kernel's hardware monitors and its counters of memory errors."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import ClassVar

from collector.hardware.values import number
from collector.node.machine import Machine
from collector.node.sources import Node
from spool.records.sensor import Reading, Sensor
from spool.records.times import moment
from spool.text import path_text

#: Each kind's unit, and how many of the file's make one.
_KINDS = {
    "temp": ("degC", 1000),
    "in": ("V", 1000),
    "curr": ("A", 1000),
    "power": ("W", 10**6),
    "energy": ("J", 10**6),
    "humidity": ("%rh", 1000),
    "fan": ("rpm", 1),
    "freq": ("Hz", 1),
}
_INPUT = re.compile(rf"(({'|'.join(_KINDS)})[0-9]+)_(input|average)")
_COUNT = re.compile(r"(?:(ch[0-9]+)_|dimm_)?(ce|ue)(_noinfo)?_count")
_ERRORS = {"ce": "corrected_errors", "ue": "uncorrected_errors"}


class _Tree:
    options: ClassVar[Mapping[str, str | None]] = {"root": "/"}

    def __init__(self, node: Node, options: Mapping[str, str]) -> None:
        self._node = node
        self._machine = Machine(Path(options["root"]))

    def take(self, seconds: float) -> Sensor | None:
        node, found = self._node, list(self._readings())
        return Sensor(moment(seconds), node.cluster, node.name, type(self).__name__.lower(), found) if found else None

    def release(self) -> None:
        pass

    def _readings(self) -> Iterator[Reading]:
        raise NotImplementedError

    def _text(self, name: str) -> str:
        return self._machine.read_or_empty(name).strip()

    def _files(self, directory: str) -> list[str]:
        try:
            return sorted(os.listdir(self._machine.path(directory)))
        except OSError:
            return []


class Hwmon(_Tree):
    def _readings(self) -> Iterator[Reading]:
        for chip in self._machine.glob("/sys/class/hwmon/*"):
            # The number in hwmonN changes from boot to boot, and the device's name does not.
            device = self._machine.path(f"{chip}/device")
            names = (
                self._text(f"{chip}/name") or self._text(f"{chip}/device/name"),
                os.path.basename(os.path.realpath(device)) if os.path.islink(device) else "",
            )
            component = path_text("/".join(filter(None, names)) or os.path.basename(chip))
            # Older drivers keep their files with the device.
            yield from list(self._chip(chip, component)) or self._chip(f"{chip}/device", component)

    def _chip(self, directory: str, component: str) -> Iterator[Reading]:
        files = self._files(directory)
        for match in filter(None, map(_INPUT.fullmatch, files)):
            key, (unit, scale) = match[1], _KINDS[match[2]]
            if match[3] == "average" and f"{key}_input" in files:
                continue
            alarms = [
                self._text(f"{directory}/{file}") for file in files if file.startswith(f"{key}_") and "_alarm" in file
            ]
            value, status = number(self._text(f"{directory}/{match[0]}")), "ok" if "0" in alarms else None
            if self._text(f"{directory}/{key}_fault") == "1":
                value, status = None, "fault"
            elif value is None:
                status = "unreadable"
            elif "1" in alarms:
                status = "alarm"
            value = value / scale if value and scale > 1 else value
            yield Reading(self._text(f"{directory}/{key}_label") or key, value, unit, component, key, status=status)


class Edac(_Tree):
    def _readings(self) -> Iterator[Reading]:
        top = "/sys/devices/system/edac/mc"
        parts = ("", "/csrow[0-9]*", "/dimm[0-9]*", "/rank[0-9]*")
        for directory in sorted(found for part in parts for found in self._machine.glob(f"{top}/mc[0-9]*{part}")):
            for match in filter(None, map(_COUNT.fullmatch, self._files(directory))):
                channel, value = match[1], number(self._text(f"{directory}/{match[0]}"))
                yield Reading(
                    _ERRORS[match[2]] + ("_unplaced" if match[3] else ""),
                    value,
                    "errors",
                    path_text(directory.removeprefix(f"{top}/")) + (f"/{channel}" if channel else ""),
                    status="unreadable" if value is None else None,
                    text=self._text(f"{directory}/{channel}_dimm_label" if channel else f"{directory}/dimm_label")
                    or None,
                )
