"""The sampler of physical link counters, through `mlxlink`."""

import os
import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import ClassVar

from collector.hardware.mlxlink import parse_readings
from collector.node.machine import Machine
from collector.node.samplers.program import Program
from collector.node.sources import Node
from spool.background import BackgroundCall
from spool.records.sensor import Reading, Sensor
from spool.records.times import moment
from spool.text import path_text


class Mlxlink:
    options: ClassVar[Mapping[str, str | None]] = {"command": "mlxlink", "deadline": "25s", "devices": "", "root": "/"}

    def __init__(self, node: Node, options: Mapping[str, str]) -> None:
        self._node = node
        self._program = Program(options, "mlxlink")
        self._devices = re.findall(r"[\w./:-]+", options["devices"])
        self._machine = Machine(Path(options["root"]))

    def take(self, seconds: float) -> Sensor | None:
        devices = self._devices or [
            path_text(os.path.basename(directory))
            for directory in self._machine.glob("/sys/class/infiniband/mlx5_*")
            if not os.path.lexists(self._machine.path(f"{directory}/device/physfn"))  # a virtual function has no link
        ]
        if self._program.absent or not devices:
            return None
        calls = [
            BackgroundCall(partial(self._ask, device)) for device in devices
        ]  # so a stuck card uses no other's time
        readings = [reading for call in calls for reading in call.result(None)]
        if all(reading.status for reading in readings):
            raise OSError(f"{readings[0].component}: {readings[0].text}")
        return Sensor(moment(seconds), self._node.cluster, self._node.name, "mlxlink", readings)

    def _ask(self, device: str) -> list[Reading]:
        link = f"{device}:1"
        try:
            output, failure = self._program.run("-d", device, "-c", "--json")
        except OSError as error:
            output, failure = "", str(error)
        return parse_readings(output, link) or [Reading("state", component=link, status="unreadable", text=failure)]

    def release(self) -> None:
        pass
