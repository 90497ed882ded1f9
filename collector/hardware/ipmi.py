"""Parsing the sensors of a BMC from the output of `ipmitool sdr`, `ipmitool sdr elist` or `ipmitool sensor`."""

import re
from collections.abc import Callable, Iterable, Iterator

from collector.hardware.context import Context
from collector.hardware.values import number
from spool.records.sensor import Reading, Sensor
from spool.records.times import moment

_COMMANDS = "`ipmitool sdr`, `ipmitool sdr elist` or `ipmitool sensor`"
_HEAD_LINES = 50
_STATUS = re.compile(r"ok|ns|na|[lu]?(?:nc|cr|nr)|0x[0-9a-f]{4}")
_UNITS = {"degrees C": "degC", "degrees F": "degF", "Volts": "V", "Amps": "A", "Watts": "W", "Joules": "J"}
_UNITS |= {"RPM": "rpm", "percent": "%", "feet": "ft", "CFM": "cf/min", "Hz": "Hz", "unspecified": "", "discrete": ""}
#: For example `110 Watts, Presence detected`.
_MEASUREMENT = re.compile(r"(?P<value>[^\s,]++) ?(?P<unit>[^,]*+)(?:, *+(?P<remark>.*))?")
#: A comma in the number, as in `3,29 Volts`. Such a value is kept as text.
_COMMA_IN_NUMBER = re.compile(r"[^ ]*,[0-9]")


def _parse_row(line: str) -> Reading | None:
    """Return the reading in one line, or None if the line is not a valid sensor row."""
    key = entity = ""
    match [" ".join(cell.split()) for cell in line.split("|")]:
        case [name, text, status]:  # sdr
            pass
        case [name, key, status, entity, text] if re.fullmatch("[0-9A-Fa-f]{2}h", key):  # sdr elist
            entity = f"entity {entity}"
        case [name, amount, unit, status, _, _, _, _, _, _]:  # sensor
            text = f"{amount} {unit}" if number(amount) is not None else amount
        case _:
            return None
    if not _STATUS.fullmatch(status):
        return None
    reading = Reading(name, component=entity or None, key=key or None, status=status, text=text or None)
    measurement = _MEASUREMENT.fullmatch(text)
    if measurement and not _COMMA_IN_NUMBER.match(text) and (value := number(measurement["value"])) is not None:
        reading.value = value
        reading.unit = _UNITS.get(measurement["unit"], measurement["unit"]) or None
        reading.text = measurement["remark"] or None
    return reading


def parse_readings(lines: Iterable[str], add_error: Callable[[str], None]) -> Iterator[Reading]:
    """Yield the reading in each valid row, and report the invalid rows."""
    for line_number, line in enumerate(lines, 1):
        if reading := _parse_row(line):
            yield reading
        elif "|" in line:  # other lines are shell prompts and ipmitool's own messages
            add_error(f"line {line_number}: invalid sensor row {line.strip()[:80]!r}, expected a row of {_COMMANDS}")


def recognises(head: str) -> bool:
    """Return whether at least a third of the first lines are sensor rows."""
    lines = [line for line in head.splitlines() if line.strip()][:_HEAD_LINES]
    row_count = sum(_parse_row(line) is not None for line in lines)
    return row_count > 0 and row_count * 3 >= len(lines)


def lists_names(head: str) -> bool:
    return False


def read(lines: Iterator[str], context: Context) -> Iterator[Sensor]:
    """Yield one record with all the readings in the file."""
    if not (readings := list(parse_readings(lines, context.add_error))):
        raise ValueError(f"no sensor rows found. Use the output of {_COMMANDS}")
    yield Sensor(moment(context.modified), context.cluster, context.node, "ipmi", readings, time_estimated=True)
