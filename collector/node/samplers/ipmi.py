"""The sampler of a BMC's sensors, through `ipmitool`."""

from collections.abc import Mapping
from typing import ClassVar

from collector.hardware.ipmi import parse_readings
from collector.node.samplers.program import Program
from collector.node.sources import Node
from spool.records.sensor import Sensor
from spool.records.times import moment


class Ipmi:
    options: ClassVar[Mapping[str, str | None]] = {"command": "ipmitool", "deadline": "25s"}

    def __init__(self, node: Node, options: Mapping[str, str]) -> None:
        self._node = node
        self._program = Program(options, "ipmitool")

    def take(self, seconds: float) -> Sensor | None:
        if self._program.absent:
            return None
        output, failure = self._program.run("sdr", "elist")
        if not (readings := list(parse_readings(output.splitlines(), lambda _: None))):
            raise OSError(failure)
        return Sensor(moment(seconds), self._node.cluster, self._node.name, "ipmi", readings)

    def release(self) -> None:
        pass
