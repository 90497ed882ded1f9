"""Parsing a link's physical counters from the output of `mlxlink -c`, with or without `--json`."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple

from collector.hardware.context import Context
from collector.hardware.json_stream import LineErrorHandler, json_values
from collector.hardware.values import COLOUR, json_object, number, scalar_text
from spool.records.sensor import Reading, Sensor
from spool.records.times import moment

#: The values in one report, by mlxlink's titles.
Fields = dict[str, str]


class _Counter(NamedTuple):
    """How a numeric field of a report becomes readings."""

    name: str
    unit: str | None
    #: Whether the field has one value for each lane, separated by commas.
    per_lane: bool = False


class _CommandOutput(NamedTuple):
    """The lines that follow one saved mlxlink command line."""

    first_line: int
    link: str | None
    lines: list[str]


_RATE_UNIT = "errors/bit"
_COUNTERS = {
    "Time Since Last Clear [Min]": _Counter("seconds_since_clear", "s"),
    "Raw Physical BER": _Counter("raw_ber", _RATE_UNIT),
    "Raw Physical BER Per Lane": _Counter("raw_ber_lane", _RATE_UNIT, per_lane=True),
    "Raw Physical Errors Per Lane": _Counter("raw_errors_lane", "errors", per_lane=True),
    "Effective Physical BER": _Counter("effective_ber", _RATE_UNIT),
    "Effective Physical Errors": _Counter("effective_errors", "errors"),
    "Symbol BER": _Counter("symbol_ber", _RATE_UNIT),
    "Symbol Errors": _Counter("symbol_errors", "errors"),
    "Link Down Counter": _Counter("link_downed", None),
    "Link Error Recovery Counter": _Counter("link_error_recovery", None),
}
_TEXT_FIELDS = ("State", "Speed", "Width", "FEC")
#: The signalling rate of one lane in Gb/s, including the encoding: by InfiniBand speed, and by nominal Ethernet rate.
_INFINIBAND_GBPS = {"SDR": 2.5, "DDR": 5, "QDR": 10, "FDR10": 10.3125, "FDR": 14.0625, "EDR": 25.78125, "HDR": 53.125}
_INFINIBAND_GBPS |= {"NDR": 106.25, "XDR": 212.5}
_ETHERNET_GBPS: dict[float, float] = {10: 10.3125, 25: 25.78125, 50: 53.125, 100: 106.25, 200: 212.5}
#: mlxlink prints this rate when there were no errors.
_NO_ERRORS = 15e-255
_COMMAND = re.compile(r"mlxlink\b.{0,200}?\s(?:-d|--device)[ =]+([\w./:-]+)")
_PORT = re.compile(r"\s(?:-p|--port)[ =]+([0-9/]+)")
_HEADING = re.compile(r'^[ \t]*"?(?:Operational Info|Physical Counters and BER Info)\b|"output"\s*:\s*\{\s*"Oper', re.M)


def _bits_per_second(fields: Fields) -> int | None:
    """Return the signalling rate of all lanes together, or None if the speed or the width is unknown."""
    width = re.fullmatch("([1-9][0-9]?)[xX]", fields.get("Width", ""))
    if not width:
        return None
    lanes, speed = int(width[1]), fields.get("Speed", "")
    if nominal_gbps := re.match("([0-9]{1,5})G", speed):
        lane_gbps = _ETHERNET_GBPS.get(int(nominal_gbps[1]) / lanes)
    else:
        lane_gbps = _INFINIBAND_GBPS.get(speed.removeprefix("IB-"))
    return round(lane_gbps * lanes * 1e9) if lane_gbps else None


def _readings(fields: Fields, link: str | None, add_error: Callable[[str], None]) -> Iterator[Reading]:
    """Yield the readings of one report. An invalid field is reported and skipped."""
    for title in _TEXT_FIELDS:
        if fields.get(title):
            yield Reading(title.lower(), component=link, text=fields[title])
    if rate := _bits_per_second(fields):
        yield Reading("bit_rate", rate, "bit/s", component=link)
    for title, counter in _COUNTERS.items():
        text = fields.get(title, "")
        if text in ("", "N/A"):
            continue
        parts = text.split(",") if counter.per_lane else [text]
        maximum = 1 if counter.unit == _RATE_UNIT else 2**64
        values = [value for value in map(number, parts) if value is not None and 0 <= value <= maximum]
        if len(values) < len(parts):
            add_error(f"{title} is {text[:60]!r}, expected a count, or a rate between 0 and 1")
            continue
        for lane, value in enumerate(values):
            if counter.unit == "s":
                value = round(value * 60, 3)  # mlxlink prints minutes
            elif value == _NO_ERRORS:
                value = 0.0
            name = f"{counter.name}{lane}" if counter.per_lane else counter.name
            yield Reading(name, value, counter.unit, component=link)
        if counter.name == "raw_errors_lane":
            total = number(str(sum(values)))  # a float if it might not fit in 64 bits
            yield Reading("raw_errors", total, counter.unit, component=link)


def _json_fields(document: object) -> Fields:
    """Return the fields of all sections of a JSON report. If a title is repeated, the first value is used."""
    output = json_object(json_object(document).get("result")).get("output")
    fields: Fields = {}
    for section in json_object(output).values():
        for title, value in json_object(section).items():
            if isinstance(value, dict):
                value = value.get("values")
            text = ",".join(map(scalar_text, value)) if isinstance(value, list) else scalar_text(value)
            fields.setdefault(title, text)
    return fields


def _split_at_commands(lines: Iterable[str]) -> Iterator[_CommandOutput]:
    """Split a file at each saved mlxlink command line. Only that line names the link: the output does not."""
    output = _CommandOutput(first_line=1, link=None, lines=[])
    for line_number, line in enumerate(lines, 1):
        line = COLOUR.sub("", line)
        if command := _COMMAND.search(line):
            yield output
            port = _PORT.search(line)
            link = f"{command[1]}:{port[1] if port else 1}"
            output = _CommandOutput(first_line=line_number + 1, link=link, lines=[])
        else:
            output.lines.append(line)
    yield output


def _reports(lines: list[str], first_line: int, on_error: LineErrorHandler) -> Iterator[tuple[int, Fields]]:
    """Yield each report, in JSON or in text, with the number of its first line."""
    if any(line.lstrip().startswith("{") for line in lines):
        for line_number, document in json_values(lines, on_error, first_line):
            yield line_number, _json_fields(document)
        return
    fields: Fields = {}
    report_line = first_line
    for line_number, line in enumerate(lines, first_line):
        title, _, text = (" ".join(part.split()) for part in line.partition(":"))
        starts_next_report = title == "Operational Info" or (title in fields and title in _COUNTERS)
        if fields and starts_next_report:
            yield report_line, fields
            report_line, fields = line_number, {}
        if title in _COUNTERS or title in _TEXT_FIELDS:
            fields.setdefault(title, text)
    if fields:
        yield report_line, fields


def recognises(head: str) -> bool:
    """Return whether the text has one of mlxlink's headings, or its raw bit error rate as a JSON key."""
    return bool(_HEADING.search(COLOUR.sub("", head).replace("\r", "\n"))) or '"Raw Physical BER"' in head


def lists_names(head: str) -> bool:
    return False


def read(lines: Iterator[str], context: Context) -> Iterator[Sensor]:
    """Yield one record for each report in the file."""
    found_any = False
    for output in _split_at_commands(lines):
        for line_number, fields in _reports(output.lines, output.first_line, context.add_line_error):
            add_error = partial(_add_report_error, context, line_number)
            if not fields.keys() & _COUNTERS.keys() and fields.get("State", "Active") == "Active":
                add_error("no counters found. Run mlxlink with -c")
            if readings := list(_readings(fields, output.link, add_error)):
                found_any = True
                time = moment(context.modified)
                yield Sensor(time, context.cluster, context.node, "mlxlink", readings, time_estimated=True)
    if not found_any:
        raise ValueError("no complete report found. Use the full output of `mlxlink -c`")


def _add_report_error(context: Context, line_number: int, message: str) -> None:
    context.add_error(f"report starting at line {line_number}: {message}")


def parse_readings(output: str, link: str) -> list[Reading]:
    """Return the valid readings in the output of one run of mlxlink."""
    reports = _reports(output.splitlines(keepends=True), first_line=1, on_error=lambda *_: None)
    return [reading for _, fields in reports for reading in _readings(fields, link, add_error=lambda _: None)]
