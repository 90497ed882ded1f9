"""The sampler `ipmi`: the BMC's sensors, read with `ipmitool`."""

from collections.abc import Mapping
from typing import ClassVar

from collector.hardware.ipmi import parse_readings
from collector.node.record_samplers import NodeContext
from collector.node.samplers.program import SensorProgram
from spool.records.sensor import Sensor
from spool.records.times import moment


class Ipmi:
    options: ClassVar[Mapping[str, str | None]] = {"command": "ipmitool", "deadline": "25s"}

    def __init__(self, node: NodeContext, options: Mapping[str, str]) -> None:
        self._node = node
        self._program = SensorProgram(options, default_command="ipmitool")

    def take(self, sample_time: float) -> Sensor | None:
        if self._program.default_is_missing:
            return None
        output = self._program.run("sdr", "elist")
        if not (readings := list(parse_readings(output.stdout.splitlines(), lambda _: None))):
            raise OSError(output.error_if_no_readings)
        return Sensor(moment(sample_time), self._node.cluster, self._node.name, "ipmi", readings)

    def release(self) -> None:
        pass
