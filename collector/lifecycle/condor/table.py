"""Parsing the resources in a classic event: the table of a run's end, and the slot's attributes of its start.

The attributes get the names that the XML and JSON formats use. They are parsed when an attempt is computed, and not
when a log is read, because reading does not need them.
"""

import re
from typing import NamedTuple

from collector.lifecycle.condor.ad import Ad

_TABLE_HEADER = re.compile(r"Partitionable Resources[ \t]*:(.*)")
#: A resource's name, an optional unit such as `(MB)`, and the cells. Other rows, such as the disk's, are not used.
_ROW = re.compile(r"\n[ \t]*+((?i:Cpus|Gpus|Memory|TimeExecute))(?: \(\w+\))?[ \t]*+:(.*)")
_CELL = re.compile(r'"[^"]*"|\S+')
_NUMBER = re.compile(r"-?[0-9]+(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?")
_SLOT_ATTRIBUTE = re.compile(r"^[ \t]*(\w+) = (.*\S)", re.MULTILINE)
#: The name of a cell's attribute, by the title of its column.
_ATTRIBUTE_OF_COLUMN = {"Usage": "{}Usage", "Request": "Request{}", "Allocated": "{}", "Assigned": "Assigned{}"}


class _Column(NamedTuple):
    title: str
    #: Where the title ends, counted from the colon. Numbers are aligned to this position.
    end: int


def parse_slot(text: str) -> Ad:
    """Return the lines such as `Cpus = 8` of an execute event."""
    return {name: _parse_value(value) for name, value in _SLOT_ATTRIBUTE.findall(text)}


def parse_table(text: str) -> Ad:
    """Return the cells of the table `Partitionable Resources`. A blank cell gives no attribute."""
    header = _TABLE_HEADER.search(text)
    if header is None:
        return {}
    columns = [_Column(title[0], title.end()) for title in _CELL.finditer(header[1])]
    is_aligned = "  " in header[1] and "\t" not in header[1]
    ad = {}
    for name, row in _ROW.findall(text, header.end()):
        for title, cell in _cells_by_title(row, columns, is_aligned).items():
            if attribute := _ATTRIBUTE_OF_COLUMN.get(title):
                ad[attribute.format(name)] = _parse_value(cell)
    return ad


def _parse_value(text: str) -> float | str:
    return float(text) if _NUMBER.fullmatch(text) else text.strip('"')


def _cells_by_title(row: str, columns: list[_Column], is_aligned: bool) -> dict[str, str]:
    """Assign a row's cells to their columns. If that is ambiguous, return no cells."""
    cells = list(_CELL.finditer(row))
    if len(cells) == len(columns):
        return {column.title: cell[0] for column, cell in zip(columns, cells, strict=True)}
    # A value that is too wide moves the cells after it. So the order is more reliable than the position.
    number_titles = [column.title for column in columns if column.title != "Assigned"]
    if len(cells) == len(number_titles) and all(_NUMBER.fullmatch(cell[0]) for cell in cells):
        return {title: cell[0] for title, cell in zip(number_titles, cells, strict=True)}
    if not is_aligned or not columns:
        return {}
    by_title = {}
    for cell in cells:
        column = next((column for column in columns if cell.start() < column.end), columns[-1])
        if column.title in by_title:
            return {}
        by_title[column.title] = cell[0]
    return by_title
