"""The `sensor` record: what one source read at one time. An absent field is unknown."""

from spool.records.base import Instant, NodeAttributes, Uint, Wire


class Reading(Wire):
    name: str = ""
    value: int | float | None = None
    unit: str | None = None
    component: str | None = None
    #: The source's own id for the sensor, such as `temp1`, `30h` or `991`.
    key: str | None = None
    #: The levels of a cname or an xname.
    location: dict[str, Uint] = {}
    status: str | None = None
    #: What the source gave in words, beside a number or in place of one.
    text: str | None = None
    #: Where it is not the record's time.
    read_time: Instant | None = None


class Sensor(NodeAttributes):
    #: `hwmon`, `edac`, `ipmi`, `mlxlink`, `sedc` or `redfish`.
    source: str | None = None
    readings: list[Reading] = []
    #: The source gave no time, so `time` is when its file was last written.
    time_estimated: bool = False
