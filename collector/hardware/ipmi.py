"""A BMC's sensors, as `ipmitool sdr`, `sdr elist` and `sensor` print them."""

import re
from collections.abc import Callable, Iterable, Iterator

from collector.hardware.context import Context
from collector.hardware.values import number
from spool.records.sensor import Reading, Sensor
from spool.records.times import moment

_STATUS = re.compile(r"ok|ns|na|[lu]?(?:nc|cr|nr)|0x[0-9a-f]{4}")
_UNITS = {"degrees C": "degC", "degrees F": "degF", "Volts": "V", "Amps": "A", "Watts": "W", "Joules": "J"}
_UNITS |= {"RPM": "rpm", "percent": "%", "feet": "ft", "CFM": "cf/min", "Hz": "Hz", "unspecified": "", "discrete": ""}
_MEASURE = re.compile(r"([^\s,]++) ?([^,]*+)(?:, *+(.*))?")


def _reading(line: str) -> Reading | None:
    key = entity = ""
    match [" ".join(cell.split()) for cell in line.split("|")]:
        case [name, said, status]:
            pass
        case [name, key, status, entity, said] if re.fullmatch("[0-9A-Fa-f]{2}h", key):
            entity = f"entity {entity}"
        case [name, amount, unit, status, _, _, _, _, _, _]:
            said = f"{amount} {unit}" if number(amount) is not None else amount
        case _:
            return None
    if not _STATUS.fullmatch(status):
        return None
    measure = _MEASURE.fullmatch(said)
    value = number(measure[1]) if measure else None
    if not measure or value is None or re.match(r"[^ ]*,[0-9]", said):
        return Reading(name, None, None, entity or None, key or None, status=status, text=said or None)
    unit = _UNITS.get(measure[2], measure[2])
    return Reading(name, value, unit or None, entity or None, key or None, status=status, text=measure[3] or None)


def parse_readings(lines: Iterable[str], complain: Callable[[str], None]) -> Iterator[Reading]:
    for count, line in enumerate(lines, 1):
        if reading := _reading(line):
            yield reading
        elif "|" in line:  # the others are prompts and ipmitool's own remarks
            complain(f"line {count}: {line.strip()[:80]!r} is no row of `ipmitool sdr`, `sdr elist` or `sensor`")


def claims(head: str) -> bool:
    lines = [line for line in head.splitlines() if line.strip()][:50]
    rows = sum(_reading(line) is not None for line in lines)
    return rows > 0 and rows * 3 >= len(lines)


def read(lines: Iterator[str], context: Context) -> Iterator[Sensor]:
    if not (readings := list(parse_readings(lines, context.complain))):
        raise ValueError("it has no row of `ipmitool sdr`, `sdr elist` or `sensor`")
    yield Sensor(moment(context.modified), context.cluster, context.node, "ipmi", readings, time_estimated=True)
