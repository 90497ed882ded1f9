"""Cray XC's environmental data (SEDC): a dump of readings, and the site's dump of the names of their scan ids."""

import csv
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from collector.hardware.context import Context
from collector.hardware.locations import levels
from collector.hardware.values import node_of, number
from spool.records.sensor import Reading, Sensor
from spool.records.times import moment

_HEAD_LINES = 30
_ID = re.compile(r"([0-9]{1,9})(?:\.0+)?")
_NAME = re.compile(r"(?:BC|CC|L0|L1)_\w+")
_STAMP = re.compile("[0-9]:[0-9][0-9]")
_HEADS = {
    "time": re.compile("ts|time|timestamp|datetime"),
    "source": re.compile("source|cname|location"),
    "id": re.compile("(?:sensor|scan)?id"),
    "value": re.compile("(?:sensor)?value|reading"),
}
#: What psql prints around its rows.
_FRAME = re.compile(r"[-+\s]*|\s*\([0-9]+ rows?\)\s*|#.*+\s*")
_DECIMAL_COMMA = re.compile(r"(?![+-]?[1-9][0-9]{0,2},[0-9]{3}\Z)[+-]?[0-9]+,[0-9]+")


class _Layout(NamedTuple):
    separator: str
    #: The lines before the first row.
    skip: int
    columns: dict[str, int]


def _cells(line: str, separator: str) -> list[str]:
    try:
        return [cell.strip() for cell in next(csv.reader([line.strip("\r\n")], delimiter=separator), [])]
    except csv.Error:
        return []


def _first(pattern: re.Pattern[str], cells: list[str]) -> int | None:
    return next((n for n, cell in enumerate(cells) if pattern.fullmatch(cell)), None)


def _layout(lines: list[str]) -> _Layout | None:
    """Readings are known by their header, and a list of names by its first row, since its header may say anything."""
    for (count, line), separator in itertools.product(enumerate(lines[:_HEAD_LINES]), ",;\t|"):
        cells = _cells(line, separator)
        titles = [re.sub("[^a-z]", "", cell.lower()) for cell in cells]
        found = {role: n for role, pattern in _HEADS.items() if (n := _first(pattern, titles)) is not None}
        if len(found) == len(_HEADS):
            return _Layout(separator, count + 1, found)
        name = _first(_NAME, cells)
        if name is not None and any(map(_ID.fullmatch, cells)) and not any(map(_STAMP.search, cells)):
            return _names_layout([_cells(line, separator) for line in lines[: count + 1]], separator, name)
    return None


def _names_layout(rows: list[list[str]], separator: str, name: int) -> _Layout:
    """The last of `rows` has a known kind of name. Rows before it may have others."""
    cells = rows[-1]
    keys = [n for n, cell in enumerate(cells) if _ID.fullmatch(cell)]
    alike = {n: row for n, row in enumerate(rows) if len(row) == len(cells) and not _FRAME.fullmatch("".join(row))}
    skip = next((n for n, row in alike.items() if _ID.fullmatch(row[keys[-1]])), 0)
    header = next(([title.lower() for title in row] for n, row in reversed(alike.items()) if n < skip), [])
    key = next((n for n in keys if header and header[n].endswith("id")), keys[-1])
    rest = [n for n, cell in enumerate(cells) if n != name and n not in keys and (cell or n > max(name, key))]
    units = [n for n, title in enumerate(header) if "unit" in title]
    units = units or (rest if sum(bool(cells[n]) for n in rest) <= 1 else [])
    return _Layout(separator, skip, {"id": key, "name": name} | ({"unit": units[0]} if units else {}))


def claims(head: str) -> bool:
    return _layout(head.splitlines()) is not None


def is_names(head: str) -> bool:
    return (layout := _layout(head.splitlines())) is not None and "name" in layout.columns


def read(lines: Iterator[str], context: Context) -> Iterator[Sensor]:
    """One record a reading, so that dumps that overlap double nothing."""
    head = list(itertools.islice(lines, _HEAD_LINES))
    if not (layout := _layout(head)):
        raise ValueError("it has neither the columns ts, source, id and value, nor scan ids with their names")
    names, last = context.names.setdefault("sedc", {}), None
    header = head[layout.skip - 1].strip() if layout.skip else None
    width = len(_cells(head[layout.skip - 1], layout.separator))
    for count, line in enumerate(itertools.chain(head[layout.skip :], lines), layout.skip + 1):
        cells = _cells(line, layout.separator)
        if _FRAME.fullmatch(line) or line.strip() == header or (cells and not any(cells)):
            continue
        row = {role: cells[n] if n < len(cells) else "" for role, n in layout.columns.items()}
        try:
            if not (key := _ID.fullmatch(row["id"])):
                raise ValueError(f"the scan id is {row['id'][:40]!r}, expected a whole number")
            if "name" in row:
                if not row["name"]:
                    raise ValueError(f"scan id {key[1]} has no name")
                names[int(key[1])] = (row["name"], row.get("unit") or None)
                continue
            if any(cells[width:]):
                raise ValueError(f"it has {len(cells)} columns, and the header has {width}")
            last, _ = context.clock.read(row["time"], last, context.modified)
            value = _value(row["value"])
        except ValueError as error:
            context.complain(f"line {count}: {error}")
            continue
        (name, unit), place = names.get(int(key[1]), ("", None)), row["source"]
        reading = Reading(name or key[1], value, unit, place or None, key[1], levels(place))
        yield Sensor(moment(last), context.cluster, node_of(place, context), "sedc", [reading])


def _value(said: str) -> int | float | None:
    value = number(said.replace(",", ".") if _DECIMAL_COMMA.fullmatch(said) else said)
    if value is None and said not in ("", "\\N", "NULL"):
        raise ValueError(f"the value is {said[:40]!r}, expected a number such as 1234.5")
    return value
