"""The sampler `mlxlink`: the physical link counters of Mellanox cards, read with `mlxlink`."""

import os
import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import ClassVar

from collector.hardware.mlxlink import parse_readings
from collector.node.machine import Machine
from collector.node.record_samplers import NodeContext
from collector.node.samplers.program import SensorProgram
from spool.background import BackgroundCall
from spool.records.sensor import Reading, Sensor
from spool.records.times import moment
from spool.text import path_text


class Mlxlink:
    options: ClassVar[Mapping[str, str | None]] = {"command": "mlxlink", "deadline": "25s", "devices": "", "root": "/"}

    def __init__(self, node: NodeContext, options: Mapping[str, str]) -> None:
        self._node = node
        self._program = SensorProgram(options, default_command="mlxlink")
        self._devices = re.findall(r"[\w./:-]+", options["devices"])
        self._machine = Machine(Path(options["root"]))

    def take(self, sample_time: float) -> Sensor | None:
        devices = self._devices or self._physical_devices()
        if self._program.default_is_missing or not devices:
            return None
        # In parallel, so that a card that hangs does not use up the time of the others.
        calls = [BackgroundCall(partial(self._read_device, device)) for device in devices]
        readings = [reading for call in calls for reading in call.result(None)]
        if all(reading.status for reading in readings):
            raise OSError(f"{readings[0].component}: {readings[0].text}")
        return Sensor(moment(sample_time), self._node.cluster, self._node.name, "mlxlink", readings)

    def _physical_devices(self) -> list[str]:
        """Return the mlx5 devices, except for virtual functions, which have no physical link."""
        return [
            path_text(os.path.basename(directory))
            for directory in self._machine.glob("/sys/class/infiniband/mlx5_*")
            if not os.path.lexists(self._machine.path(f"{directory}/device/physfn"))
        ]

    def _read_device(self, device: str) -> list[Reading]:
        """Return the device's readings, or one reading with the status `unreadable` and the error."""
        link = f"{device}:1"
        try:
            stdout, failure = self._program.run("-d", device, "-c", "--json")
        except OSError as error:
            stdout, failure = "", str(error)
        return parse_readings(stdout, link) or [Reading("state", component=link, status="unreadable", text=failure)]

    def release(self) -> None:
        pass
