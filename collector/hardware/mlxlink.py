"""A link's physical counters, as `mlxlink -c` prints them with or without `--json`."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial

from collector.hardware.context import Context
from collector.hardware.documents import documents
from collector.hardware.values import number, words
from spool.records.sensor import Reading, Sensor
from spool.records.times import moment

Fields = dict[str, str]

_NUMBERS = {
    "Time Since Last Clear [Min]": ("seconds_since_clear", "s"),
    "Raw Physical BER": ("raw_ber", "errors/bit"),
    "Raw Physical BER Per Lane": ("raw_ber_lane", "errors/bit"),
    "Raw Physical Errors Per Lane": ("raw_errors_lane", "errors"),
    "Effective Physical BER": ("effective_ber", "errors/bit"),
    "Effective Physical Errors": ("effective_errors", "errors"),
    "Symbol BER": ("symbol_ber", "errors/bit"),
    "Symbol Errors": ("symbol_errors", "errors"),
    "Link Down Counter": ("link_downed", None),
    "Link Error Recovery Counter": ("link_error_recovery", None),
}
_WORDS = ("State", "Speed", "Width", "FEC")
#: What a lane carries in Gb/s, coding included: by InfiniBand's name for its speed, and by Ethernet's round figure.
_INFINIBAND = {"SDR": 2.5, "DDR": 5, "QDR": 10, "FDR10": 10.3125, "FDR": 14.0625, "EDR": 25.78125, "HDR": 53.125}
_INFINIBAND |= {"NDR": 106.25, "XDR": 212.5}
_ETHERNET: dict[float, float] = {10: 10.3125, 25: 25.78125, 50: 53.125, 100: 106.25, 200: 212.5}
_NO_ERRORS = 15e-255
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_COMMAND = re.compile(r"mlxlink\b.{0,200}?\s(?:-d|--device)[ =]+([\w./:-]+)")
_PORT = re.compile(r"\s(?:-p|--port)[ =]+([0-9/]+)")
_CLAIM = re.compile(r'^[ \t]*"?(?:Operational Info|Physical Counters and BER Info)\b|"output"\s*:\s*\{\s*"Oper', re.M)


def _bit_rate(fields: Fields) -> int | None:
    speed, width = fields.get("Speed", ""), re.fullmatch("([1-9][0-9]?)[xX]", fields.get("Width", ""))
    if not width:
        return None
    lanes, round_figure = int(width[1]), re.match("([0-9]{1,5})G", speed)
    lane = _ETHERNET.get(int(round_figure[1]) / lanes) if round_figure else _INFINIBAND.get(speed.removeprefix("IB-"))
    return round(lane * lanes * 1e9) if lane else None


def _readings(fields: Fields, link: str | None, complain: Callable[[str], None]) -> Iterator[Reading]:
    for title in _WORDS:
        if fields.get(title):
            yield Reading(title.lower(), component=link, text=fields[title])
    if rate := _bit_rate(fields):
        yield Reading("bit_rate", rate, "bit/s", link)
    for title, (name, unit) in _NUMBERS.items():
        said, by_lane = fields.get(title, ""), name.endswith("_lane")
        if said in ("", "N/A"):
            continue
        values = [number(part) for part in (said.split(",") if by_lane else [said])]
        good = [value for value in values if value is not None and 0 <= value <= (1 if "_ber" in name else 2**64)]
        if len(good) < len(values):
            complain(f"{title} is {said[:60]!r}, expected a count or a rate")
            continue
        for lane, value in enumerate(good):
            value = round(value * 60, 3) if unit == "s" else 0.0 if value == _NO_ERRORS else value
            yield Reading(f"{name}{lane}" if by_lane else name, value, unit, link)
        if name == "raw_errors_lane":
            yield Reading("raw_errors", number(str(sum(good))), unit, link)


def _json_fields(document: object) -> Fields:
    for key in ("result", "output"):
        document = document.get(key) if isinstance(document, dict) else None
    fields: Fields = {}
    for section in document.values() if isinstance(document, dict) else ():
        for title, value in section.items() if isinstance(section, dict) else ():
            value = value.get("values") if isinstance(value, dict) else value
            fields.setdefault(title, ",".join(map(words, value)) if isinstance(value, list) else words(value))
    return fields


def _runs(lines: Iterable[str]) -> Iterator[tuple[int, str | None, list[str]]]:
    """The output does not name its link. Only a command line that was saved above it does."""
    first, link = 1, None
    held: list[str] = []
    for count, line in enumerate(lines, 1):
        line = _COLOUR.sub("", line)
        if command := _COMMAND.search(line):
            yield first, link, held
            first, link, held = count + 1, f"{command[1]}:{port[1] if (port := _PORT.search(line)) else 1}", []
        else:
            held.append(line)
    yield first, link, held


def _reports(lines: list[str], first: int, complain: Callable[[str], None]) -> Iterator[tuple[int, Fields]]:
    if any(line.lstrip().startswith("{") for line in lines):
        yield from ((at, _json_fields(document)) for at, document in documents(lines, complain, first))
        return
    fields: Fields = {}
    start = first
    for count, line in enumerate(lines, first):
        title, _, said = (" ".join(part.split()) for part in line.partition(":"))
        if fields and (title == "Operational Info" or (title in fields and title in _NUMBERS)):
            yield start, fields
            start, fields = count, {}
        if title in _NUMBERS or title in _WORDS:
            fields.setdefault(title, said)
    if fields:
        yield start, fields


def claims(head: str) -> bool:
    return bool(_CLAIM.search(_COLOUR.sub("", head).replace("\r", "\n"))) or '"Raw Physical BER"' in head


def read(lines: Iterator[str], context: Context) -> Iterator[Sensor]:
    found = False
    for first, link, held in _runs(lines):
        for at, fields in _reports(held, first, context.complain):
            complain = partial(_complain_at, context, at)
            if not fields.keys() & _NUMBERS.keys() and fields.get("State", "Active") == "Active":
                complain("it has no counters; run mlxlink with -c")
            if readings := list(_readings(fields, link, complain)):
                found = True
                yield Sensor(moment(context.modified), context.cluster, context.node, "mlxlink", readings, True)
    if not found:
        raise ValueError("it has no whole report of `mlxlink -c`")


def _complain_at(context: Context, line: int, problem: str) -> None:
    context.complain(f"the report from line {line}: {problem}")


def parse_readings(output: str, link: str) -> list[Reading]:
    """Return the valid readings in the output of one run of mlxlink."""
    reports = _reports(output.splitlines(keepends=True), 1, lambda _: None)
    return [reading for _, fields in reports for reading in _readings(fields, link, lambda _: None)]
