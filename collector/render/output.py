"""Rows as a table, as JSON Lines or as CSV."""

import csv
import re
import sys
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec

from collector.render.terminal import aligned
from spool.records.names import printable

Row = Mapping[str, Any]

_FRACTION = re.compile(r"(?<=\A.{10}T\d\d:\d\d:\d\d)\.\d+(?=Z\Z)")  # of a time, which a table does without
_NUMBERS = {int, float, type(None)}
_FORMULA = re.compile(r"[=+@\t\r]|-(?![0-9.]*\Z)")


def print_rows(rows: Iterable[object], form: str, columns: Sequence[str], table: Sequence[str] | None = None) -> None:
    """`columns` are those of CSV, and of the table unless `table` picks fewer. JSON has every field."""
    plain: Iterable[Row] = (msgspec.to_builtins(row) for row in rows)
    if form == "json":
        _json(plain)
    elif form == "csv":
        _csv(plain, columns)
    else:
        _table(plain, table or columns)


def print_uneven_rows(rows: Iterable[Row], form: str) -> None:
    """Every field of any row is a column. The rows wait on disk until all columns are known."""
    columns: dict[str, None] = {}
    first = ("time", "cluster", "node")
    with tempfile.SpooledTemporaryFile(16 << 20) as waiting:
        for row in rows:
            columns.update(dict.fromkeys(row))
            waiting.write(msgspec.json.encode(row) + b"\n")
        waiting.seek(0)
        if columns:
            print_rows(
                map(msgspec.json.decode, waiting),
                form,
                [*(name for name in first if name in columns), *(name for name in columns if name not in first)],
            )


def _json(rows: Iterable[Row]) -> None:
    import jsonlines

    with jsonlines.Writer(sys.stdout.buffer, dumps=msgspec.json.encode) as writer:
        writer.write_all(rows)


def _text(value: object) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None else msgspec.json.encode(value).decode()


def _csv(rows: Iterable[Row], columns: Sequence[str]) -> None:
    """Text that a spreadsheet would run as a formula gets an apostrophe first."""
    shown = printable if sys.stdout.isatty() else str

    def cell(value: object) -> str:
        text = shown(_text(value))
        return f"'{text}" if isinstance(value, str) and _FORMULA.match(text) else text

    writer = csv.writer(sys.stdout)
    writer.writerow(map(cell, columns))
    writer.writerows([cell(row.get(column)) for column in columns] for row in rows)


def _table(rows: Iterable[Row], columns: Sequence[str]) -> None:
    values = [[row.get(column) for column in columns] for row in rows]
    if not values:
        return
    numbers = {n for n, column in enumerate(zip(*values, strict=True)) if set(map(type, column)) <= _NUMBERS}
    cells = (["-" if value is None else _FRACTION.sub("", _text(value)) for value in row] for row in values)
    print("\n".join(aligned([[column.upper() for column in columns], *cells], numbers)))
