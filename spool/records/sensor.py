"""The `sensor` record: what one source read at one time. An absent field is unknown."""

from spool.records.base import Instant, NodeAttributes, RecordStruct, Uint


class Reading(RecordStruct):
    name: str = ""
    value: int | float | None = None
    unit: str | None = None
    component: str | None = None
    #: The source's own id for the sensor, such as `temp1`, `30h` or `991`.
    key: str | None = None
    #: The position in a Cray system, parsed from a cname or an xname.
    location: dict[str, Uint] = {}
    status: str | None = None
    #: Text that the source gave with the number, or instead of one.
    text: str | None = None
    #: The time of the reading, if it differs from the record's time.
    read_time: Instant | None = None


class Sensor(NodeAttributes):
    #: `hwmon`, `edac`, `ipmi`, `mlxlink`, `sedc` or `redfish`.
    source: str | None = None
    readings: list[Reading] = []
    #: True if the source gave no time. Then `time` is the modification time of its file.
    time_estimated: bool = False
