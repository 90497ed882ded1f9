"""Printing rows as a table, as JSON Lines or as CSV."""

import csv
import itertools
import logging
import re
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

import msgspec

from collector.render.columns import Column, plain_text, select_columns
from collector.render.table import table_lines
from collector.render.terminal import PLAIN, Terminal
from spool.records.names import printable

#: The start of a text that a spreadsheet would run as a formula.
_FORMULA = re.compile(r"[=+@\t\r]|-(?![0-9.]*\Z)")
_TIME_FIELD = re.compile(r"time|\w+_time|seen|log_start")
_FIRST_FIELDS = ("time", "cluster", "node")
_BUFFER_BYTES = 16 << 20
_MAX_NAMED_COLUMNS = 10


@dataclass(frozen=True)
class Output:
    """How the user wants rows printed."""

    format: str = "table"
    #: The names that were given with `--columns`.
    columns: Sequence[str] = ()
    terminal: Terminal = PLAIN

    @property
    def is_table(self) -> bool:
        return self.format == "table"

    def print_rows(
        self, rows: Iterable[object], fields: Sequence[str], table: Sequence[Column] | None = None, if_empty: str = ""
    ) -> None:
        """Print rows as they come. JSON has all of a row's fields, CSV has `fields`, and a table has `table`.

        Without `table`, the table has a column for each field, and the last ones are dropped first. A table with no
        rows is not printed, and the message `if_empty` is logged instead.
        """
        selected = select_columns(self.columns, table or (), fields)
        if self.is_table:
            if not self._print_table(rows, fields, selected or table) and if_empty:
                logging.info("%s", if_empty)
            return
        plain_rows: Iterable[Mapping[str, Any]] = map(msgspec.to_builtins, rows)
        if selected:
            fields = [column.field or column.header.lower() for column in selected]
            plain_rows = (_selected_values(row, selected) for row in rows)
        if self.format == "csv":
            csv.writer(sys.stdout).writerows(csv_rows(plain_rows, fields, for_terminal=sys.stdout.isatty()))
        else:
            print_json_lines(plain_rows)

    def print_batches(
        self, batches: Iterable[Sequence[object]], fields: Sequence[str], table: Sequence[Column], if_empty: str = ""
    ) -> None:
        """Like `print_rows`, but each batch is printed before the next is waited for. Each gets a table of its own."""
        if not self.is_table:
            self.print_rows(_flushed(batches), fields, table)
            return
        for number, rows in enumerate(batches):
            if number and rows:
                print_lines([""])
            self.print_rows(rows, fields, table, "" if number else if_empty)

    def print_uneven_rows(self, rows: Iterable[Mapping[str, Any]]) -> None:
        """Print rows whose fields differ. Every field of any row is a column, so the rows wait in a file first."""
        if self.columns:
            # A table's header is a field's name in capitals.
            names = [name.lower() if name.isupper() else name for name in self.columns]
            replace(self, columns=names).print_rows(self._with_typed_times(_with_fields(rows, names)), names)
            return
        if self.format == "json":
            print_json_lines(rows)
            return
        import jsonlines

        fields: dict[str, None] = {}
        with tempfile.SpooledTemporaryFile(_BUFFER_BYTES) as buffer:
            with jsonlines.Writer(buffer, dumps=msgspec.json.encode) as writer:
                for row in rows:
                    fields.update(dict.fromkeys(row))
                    writer.write(row)
            buffer.seek(0)
            if fields:
                first = [name for name in _FIRST_FIELDS if name in fields]
                others = [name for name in fields if name not in first]
                buffered_rows = jsonlines.Reader(buffer, loads=msgspec.json.decode)
                self.print_rows(self._with_typed_times(buffered_rows), first + others)

    def _with_typed_times(self, rows: Iterable[Mapping[str, Any]]) -> Iterable[Mapping[str, Any]]:
        """For a table, parse the times in each row, so that they are shown in the chosen zone."""
        return map(_with_typed_time, rows) if self.is_table else rows

    def _print_table(self, rows: Iterable[object], fields: Sequence[str], columns: Sequence[Column] | None) -> bool:
        """Print the table, and return whether it had any rows."""
        if columns:
            lines = table_lines(rows, columns, self.terminal)
        else:
            lines = table_lines(rows, _columns_of(fields), self.terminal, on_dropped=_log_dropped)
        header = next(lines, None)
        if header is not None:
            print_lines(itertools.chain([header], lines))
        return header is not None


def _flushed(batches: Iterable[Sequence[object]]) -> Iterator[object]:
    for rows in batches:
        yield from rows
        sys.stdout.flush()


def _with_typed_time(row: Mapping[str, Any]) -> Mapping[str, Any]:
    parsed = dict(row)
    for name in filter(_TIME_FIELD.fullmatch, row):
        with suppress(TypeError, ValueError):  # `cpu_time` is a number, and an error may have no time
            if (time := datetime.fromisoformat(row[name])).tzinfo:
                parsed[name] = time
    return parsed


def _with_fields(rows: Iterable[Mapping[str, Any]], names: Sequence[str]) -> Iterator[Mapping[str, Any]]:
    """Yield the named fields of each row, ignoring case. At the end, warn of each name that no row had."""
    unused = set(names)
    had_rows = False
    for row in rows:
        had_rows = True
        values = {name.lower(): value for name, value in row.items()} | dict(row)
        unused -= values.keys()
        yield {name: values.get(name) for name in names}
    if had_rows and unused:
        logging.warning("No record has the field %s", ", ".join(sorted(unused)))


def _columns_of(fields: Sequence[str]) -> list[Column]:
    """Return a column for each field. Names that differ only by case keep it, so that no two headers are alike."""
    columns = [Column.of_field(field, rank) for rank, field in enumerate(fields)]
    if len({column.header for column in columns}) < len(columns):
        columns = [replace(column, header=field) for column, field in zip(columns, fields, strict=True)]
    return [replace(column, header=printable(column.header)) for column in columns]


def _log_dropped(columns: list[Column]) -> None:
    names = [column.field or "" for column in columns[:_MAX_NAMED_COLUMNS]]
    if len(columns) > _MAX_NAMED_COLUMNS:
        names.append(f"and {len(columns) - _MAX_NAMED_COLUMNS} more")
    logging.warning("No room for these columns: %s. Use --columns or --format csv", ", ".join(names))


def _selected_values(row: object, columns: Sequence[Column]) -> Mapping[str, Any]:
    """Return the field of each column as it is stored, not as the table formats it."""
    values = {}
    for column in columns:
        if column.field:
            values[column.field] = Column.of_field(column.field).value(row)
        else:
            values[column.header.lower()] = column.value(row)
    plain: Mapping[str, Any] = msgspec.to_builtins(values)
    return plain


def print_lines(lines: Iterable[str]) -> None:
    """Print lines as they come, and flush them, so that a later message does not appear before them."""
    sys.stdout.writelines(f"{line}\n" for line in lines)
    sys.stdout.flush()


def print_json_lines(rows: Iterable[object]) -> None:
    import jsonlines

    with jsonlines.Writer(sys.stdout.buffer, dumps=msgspec.json.encode) as writer:
        writer.write_all(rows)


def csv_rows(
    rows: Iterable[Mapping[str, Any]], fields: Sequence[str], *, for_terminal: bool = False
) -> Iterator[list[str]]:
    """Yield the cells of the header and of each row. A text that a spreadsheet would run gets a `'` in front."""

    def cell(value: object) -> str:
        text = "" if value is None else plain_text(value)
        if for_terminal:
            text = printable(text)
        return f"'{text}" if isinstance(value, str) and _FORMULA.match(text) else text

    yield list(map(cell, fields))
    yield from ([cell(row.get(field)) for field in fields] for row in rows)
