"""Parsing Cray XC environmental data (SEDC): dumps of readings, and dumps of the names of their scan IDs."""

import csv
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from collector.hardware.context import Context
from collector.hardware.locations import location_levels
from collector.hardware.values import node_for_location, number
from spool.records.sensor import Reading, Sensor
from spool.records.times import moment

_HEAD_LINES = 30
_SCAN_ID = re.compile(r"([0-9]{1,9})(?:\.0+)?")
_SENSOR_NAME = re.compile(r"(?:BC|CC|L0|L1)_\w+")
_TIME_OF_DAY = re.compile("[0-9]:[0-9][0-9]")
#: The columns of a dump of readings, with the titles that each may have.
_COLUMN_TITLES = {
    "time": re.compile("ts|time|timestamp|datetime"),
    "source": re.compile("source|cname|location"),
    "id": re.compile("(?:sensor|scan)?id"),
    "value": re.compile("(?:sensor)?value|reading"),
}
#: Lines that are not rows: empty lines, comments, and the rules and the row count that psql prints.
_NOT_A_ROW = re.compile(r"[-+\s]*|\s*\([0-9]+ rows?\)\s*|#.*+\s*")
#: Matches `21,5` but not `1,234`, in which the comma could separate thousands.
_DECIMAL_COMMA = re.compile(r"(?![+-]?[1-9][0-9]{0,2},[0-9]{3}\Z)[+-]?[0-9]+,[0-9]+")


class _Layout(NamedTuple):
    """The table format of one file."""

    separator: str
    lines_before_rows: int
    #: Column indexes: of `time`, `source`, `id` and `value`, or in a list of names of `id`, `name` and perhaps `unit`.
    columns: dict[str, int]


def _cells(line: str, separator: str) -> list[str]:
    """Split a line into its cells. Invalid CSV has none."""
    try:
        return [cell.strip() for cell in next(csv.reader([line.strip("\r\n")], delimiter=separator), [])]
    except csv.Error:
        return []


def _find_column(pattern: re.Pattern[str], cells: list[str]) -> int | None:
    return next((column for column, cell in enumerate(cells) if pattern.fullmatch(cell)), None)


def _detect_layout(lines: list[str]) -> _Layout | None:
    """Return the layout of a file that starts with these lines, or None if it is not an SEDC dump.

    Readings are recognised by their header. A list of names is recognised by a row, because its header can be anything.
    """
    for (index, line), separator in itertools.product(enumerate(lines[:_HEAD_LINES]), ",;\t|"):
        cells = _cells(line, separator)
        titles = [re.sub("[^a-z]", "", cell.lower()) for cell in cells]
        columns = {}
        for role, pattern in _COLUMN_TITLES.items():
            if (column := _find_column(pattern, titles)) is not None:
                columns[role] = column
        if len(columns) == len(_COLUMN_TITLES):
            return _Layout(separator, lines_before_rows=index + 1, columns=columns)
        name_column = _find_column(_SENSOR_NAME, cells)
        if name_column is not None and any(map(_SCAN_ID.fullmatch, cells)) and not any(map(_TIME_OF_DAY.search, cells)):
            return _names_layout([_cells(line, separator) for line in lines[: index + 1]], separator, name_column)
    return None


def _names_layout(rows: list[list[str]], separator: str, name_column: int) -> _Layout:
    """Return the layout of a list of names.

    The last of `rows` is the first whose name has a known prefix. Rows before it may have other names.
    """
    cells = rows[-1]
    number_columns = [column for column, cell in enumerate(cells) if _SCAN_ID.fullmatch(cell)]
    table = {
        index: row
        for index, row in enumerate(rows)
        if len(row) == len(cells) and not _NOT_A_ROW.fullmatch("".join(row))
    }
    first_row = next((index for index, row in table.items() if _SCAN_ID.fullmatch(row[number_columns[-1]])), 0)
    rows_above = [row for index, row in table.items() if index < first_row]
    header = [title.lower() for title in rows_above[-1]] if rows_above else []

    titled_id_columns = [column for column in number_columns if header and header[column].endswith("id")]
    id_column = titled_id_columns[0] if titled_id_columns else number_columns[-1]
    columns = {"id": id_column, "name": name_column}

    unit_columns = [column for column, title in enumerate(header) if "unit" in title]
    if not unit_columns:
        # Use the first remaining column as the unit, unless more than one of them has text.
        remaining = [
            column
            for column, cell in enumerate(cells)
            if column != name_column and column not in number_columns and (cell or column > max(name_column, id_column))
        ]
        if sum(bool(cells[column]) for column in remaining) <= 1:
            unit_columns = remaining
    if unit_columns:
        columns["unit"] = unit_columns[0]
    return _Layout(separator, lines_before_rows=first_row, columns=columns)


def recognises(head: str) -> bool:
    """Return whether the text is the start of a dump of readings or of names."""
    return _detect_layout(head.splitlines()) is not None


def lists_names(head: str) -> bool:
    layout = _detect_layout(head.splitlines())
    return layout is not None and "name" in layout.columns


def read(lines: Iterator[str], context: Context) -> Iterator[Sensor]:
    """Yield the records in a dump of readings, or add a dump of names to `context.names`.

    Each reading is a record of its own, so that dumps that overlap create no duplicates.
    """
    head = list(itertools.islice(lines, _HEAD_LINES))
    if not (layout := _detect_layout(head)):
        raise ValueError("invalid SEDC dump, expected the columns ts, source, id and value, or scan IDs with names")
    names = context.names.setdefault("sedc", {})
    skipped = layout.lines_before_rows
    header = head[skipped - 1].strip() if skipped else None
    header_width = len(_cells(head[skipped - 1], layout.separator))
    seconds = None  # the time of the previous row helps the clock to interpret the next one
    for line_number, line in enumerate(itertools.chain(head[skipped:], lines), skipped + 1):
        cells = _cells(line, layout.separator)
        if _NOT_A_ROW.fullmatch(line) or line.strip() == header or (cells and not any(cells)):
            continue
        row = {role: cells[column] if column < len(cells) else "" for role, column in layout.columns.items()}
        try:
            scan_id = _parse_scan_id(row["id"])
            if "name" in row:
                if not row["name"]:
                    raise ValueError(f"scan ID {scan_id} has no name")
                names[int(scan_id)] = (row["name"], row.get("unit") or None)
                continue
            if any(cells[header_width:]):
                raise ValueError(f"the row has {len(cells)} columns, but the header has {header_width}")
            seconds, _ = context.clock.read(row["time"], seconds, context.modified)
            value = _parse_value(row["value"])
        except ValueError as error:
            context.add_line_error(line_number, str(error))
            continue
        name, unit = names.get(int(scan_id), (scan_id, None))
        location = row["source"]
        reading = Reading(
            name, value, unit, component=location or None, key=scan_id, location=location_levels(location)
        )
        yield Sensor(moment(seconds), context.cluster, node_for_location(location, context), "sedc", [reading])


def _parse_scan_id(text: str) -> str:
    """Return the digits of a scan ID, without the `.0` that a spreadsheet may add. Raises ValueError."""
    if not (match := _SCAN_ID.fullmatch(text)):
        raise ValueError(f"invalid scan ID {text[:40]!r}, expected a whole number")
    return match[1]


def _parse_value(text: str) -> int | float | None:
    """Parse the value of a reading. Return None for an empty cell or a database NULL. Raises ValueError."""
    value = number(text.replace(",", ".") if _DECIMAL_COMMA.fullmatch(text) else text)
    if value is None and text not in ("", "\\N", "NULL"):
        raise ValueError(f"invalid value {text[:40]!r}, expected a number such as 1234.5")
    return value
