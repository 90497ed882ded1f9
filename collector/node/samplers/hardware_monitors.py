"""The samplers `hwmon` (the kernel's hardware monitors) and `edac` (its memory error counters)."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import ClassVar, NamedTuple

from collector.hardware.values import number
from collector.node.machine import Machine
from collector.node.record_samplers import NodeContext
from spool.records.sensor import Reading, Sensor
from spool.records.times import moment
from spool.text import path_text


class _HwmonUnit(NamedTuple):
    name: str
    #: The number in the file is divided by this.
    divisor: int


_UNIT_BY_SENSOR_TYPE = {
    "temp": _HwmonUnit("degC", 1000),
    "in": _HwmonUnit("V", 1000),
    "curr": _HwmonUnit("A", 1000),
    "power": _HwmonUnit("W", 10**6),
    "energy": _HwmonUnit("J", 10**6),
    "humidity": _HwmonUnit("%rh", 1000),
    "fan": _HwmonUnit("rpm", 1),
    "freq": _HwmonUnit("Hz", 1),
}
_HWMON_VALUE_FILE = re.compile(rf"(?P<key>(?P<type>{'|'.join(_UNIT_BY_SENSOR_TYPE)})[0-9]+)_(?P<item>input|average)")

_EDAC_ROOT = "/sys/devices/system/edac/mc"
#: The memory controllers, and their parts that have counters.
_EDAC_DIRECTORIES = ("mc[0-9]*", "mc[0-9]*/csrow[0-9]*", "mc[0-9]*/dimm[0-9]*", "mc[0-9]*/rank[0-9]*")
_EDAC_COUNT_FILE = re.compile(r"(?:(?P<channel>ch[0-9]+)_|dimm_)?(?P<type>ce|ue)(?P<noinfo>_noinfo)?_count")
_EDAC_ERROR_NAMES = {"ce": "corrected_errors", "ue": "uncorrected_errors"}


class _SysfsSensorSampler:
    """The base class of samplers that produce `sensor` records from files in `/sys`."""

    options: ClassVar[Mapping[str, str | None]] = {"root": "/"}
    name: ClassVar[str]

    def __init__(self, node: NodeContext, options: Mapping[str, str]) -> None:
        self._node = node
        self._machine = Machine(Path(options["root"]))

    def take(self, sample_time: float) -> Sensor | None:
        readings = list(self._readings())
        if not readings:
            return None
        return Sensor(moment(sample_time), self._node.cluster, self._node.name, self.name, readings)

    def release(self) -> None:
        pass

    def _readings(self) -> Iterator[Reading]:
        raise NotImplementedError

    def _read_text(self, name: str) -> str:
        return self._machine.read_or_empty(name).strip()

    def _list_files(self, directory: str) -> list[str]:
        try:
            return sorted(os.listdir(self._machine.path(directory)))
        except OSError:
            return []


class Hwmon(_SysfsSensorSampler):
    name = "hwmon"

    def _readings(self) -> Iterator[Reading]:
        for chip in self._machine.glob("/sys/class/hwmon/*"):
            component = self._component_name(chip)
            readings = list(self._readings_in(chip, component))
            yield from readings or self._readings_in(f"{chip}/device", component)  # where older drivers have the files

    def _component_name(self, chip: str) -> str:
        """Return `driver/device`. Unlike the number in `hwmonN`, that stays the same after a reboot."""
        driver = self._read_text(f"{chip}/name") or self._read_text(f"{chip}/device/name")
        link = self._machine.path(f"{chip}/device")
        device = os.path.basename(os.path.realpath(link)) if os.path.islink(link) else ""
        return path_text("/".join(filter(None, (driver, device))) or os.path.basename(chip))

    def _readings_in(self, directory: str, component: str) -> Iterator[Reading]:
        files = self._list_files(directory)
        for match in filter(None, map(_HWMON_VALUE_FILE.fullmatch, files)):
            key, unit = match["key"], _UNIT_BY_SENSOR_TYPE[match["type"]]
            if match["item"] == "average" and f"{key}_input" in files:
                continue
            alarm_files = [file for file in files if file.startswith(f"{key}_") and "_alarm" in file]
            alarms = [self._read_text(f"{directory}/{file}") for file in alarm_files]
            value = number(self._read_text(f"{directory}/{match.string}"))
            status = None
            if self._read_text(f"{directory}/{key}_fault") == "1":
                value, status = None, "fault"
            elif value is None:
                status = "unreadable"
            elif "1" in alarms:
                status = "alarm"
            elif "0" in alarms:
                status = "ok"
            if value and unit.divisor > 1:
                value /= unit.divisor
            label = self._read_text(f"{directory}/{key}_label") or key
            yield Reading(label, value, unit=unit.name, component=component, key=key, status=status)


class Edac(_SysfsSensorSampler):
    name = "edac"

    def _readings(self) -> Iterator[Reading]:
        directories = [found for glob in _EDAC_DIRECTORIES for found in self._machine.glob(f"{_EDAC_ROOT}/{glob}")]
        for directory in sorted(directories):
            for match in filter(None, map(_EDAC_COUNT_FILE.fullmatch, self._list_files(directory))):
                yield self._reading(directory, match)

    def _reading(self, directory: str, count_file: re.Match[str]) -> Reading:
        name = _EDAC_ERROR_NAMES[count_file["type"]]
        if count_file["noinfo"]:
            name += "_unplaced"
        component = path_text(directory.removeprefix(f"{_EDAC_ROOT}/"))
        label_file = "dimm_label"
        if channel := count_file["channel"]:
            component += f"/{channel}"
            label_file = f"{channel}_dimm_label"
        value = number(self._read_text(f"{directory}/{count_file.string}"))
        return Reading(
            name,
            value,
            unit="errors",
            component=component,
            status="unreadable" if value is None else None,
            text=self._read_text(f"{directory}/{label_file}") or None,
        )
