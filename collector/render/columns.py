"""The description of a table's columns, for a terminal and for HTML alike."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, tzinfo
from enum import Enum, auto
from typing import Any

import msgspec

from collector.formatting import UNKNOWN, clock
from collector.suggestions import did_you_mean, valid_names
from spool.errors import UsageError
from spool.records.names import printable


class Hide(Enum):
    """When a column says nothing, and is left out unless it is asked for."""

    NEVER = auto()
    #: Every value is unknown.
    IF_UNKNOWN = auto()
    #: Every value is unknown, empty or zero.
    IF_EMPTY = auto()
    #: Every row has the same value.
    IF_CONSTANT = auto()


@dataclass(frozen=True)
class Column:
    #: In capitals, with underscores. `--columns` takes this or the field.
    header: str
    #: The row's attribute or key, as it is called in JSON and CSV.
    field: str | None = None
    #: Turns a known value into text. Such a column holds numbers, and is aligned to the right.
    number_format: Callable[[Any], str] | None = None
    #: Computes the value from the whole row, in place of reading the field.
    compute: Callable[[Any], object] | None = None
    #: Where space is short, the highest rank is dropped first. Rank 0 is never dropped.
    rank: int = 0
    hide: Hide = Hide.NEVER
    #: How narrow text may be made before columns are dropped. It then continues on further lines.
    min_width: int = 24
    #: Cut text that is too wide, instead of continuing it.
    truncate: bool = False
    #: Whether the values are states, which get colours.
    is_state: bool = False
    #: Whether times are shown with their seconds.
    show_seconds: bool = True

    @classmethod
    def of_field(cls, field: str, rank: int = 0) -> "Column":
        """Return a column that shows a field's value as it is."""
        return cls(field.upper(), field, rank=rank)

    def value(self, row: object) -> object:
        if self.compute:
            return self.compute(row)
        assert self.field is not None
        return row.get(self.field) if isinstance(row, Mapping) else getattr(row, self.field)

    def holds_numbers(self, rows: Sequence[object]) -> bool:
        if self.number_format:
            return True
        types = (type(value) for value in map(self.value, rows) if value is not None)
        return next(types, None) in (int, float) and set(types) <= {int, float}

    def text(self, value: object, zone: tzinfo | None) -> str:
        """Format a value. Control characters are written out, so that users' text cannot act on a terminal."""
        if value is None:
            return UNKNOWN
        if self.number_format:
            return self.number_format(value)
        if isinstance(value, datetime):
            return clock(value, zone, seconds=self.show_seconds)
        return printable(plain_text(value))


def plain_text(value: object) -> str:
    """Return text as it is, a whole number without `.0`, and anything else as JSON."""
    if isinstance(value, str):
        return value
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return msgspec.json.encode(value).decode()


def informative(columns: Sequence[Column], rows: Sequence[object]) -> list[Column]:
    """Return the columns without those that are to be hidden for these rows."""

    def is_hidden(column: Column) -> bool:
        if column.hide is Hide.IF_UNKNOWN:
            return all(column.value(row) is None for row in rows)
        if column.hide is Hide.IF_EMPTY:
            return not any(map(column.value, rows))
        if column.hide is Hide.IF_CONSTANT:
            return len(set(map(column.value, rows))) <= 1
        return False

    return [column for column in columns if not is_hidden(column)]


def select_columns(names: Sequence[str], columns: Sequence[Column], fields: Sequence[str]) -> list[Column]:
    """Return the columns that the user named, each by its header or by any field of the rows. Raises UsageError."""
    known = {field.lower(): Column.of_field(field) for field in fields}
    known |= {column.header.lower(): column for column in columns}
    selected = {}
    for name in names:
        column = known.get(name.lower()) or known.get(name.lower().replace("-", "_"))
        if column is None:
            raise UsageError(f"Invalid column {name!r}{did_you_mean(name.lower(), known) or valid_names(known)}")
        if name in fields and not columns:  # in a query's result, two names may differ only by case
            column = Column.of_field(name)
        selected[column.field or column.header] = replace(column, rank=0, hide=Hide.NEVER, truncate=False)
    return list(selected.values())


def field_of_header(sort: str, columns: Sequence[Column]) -> str:
    """Replace a table header in the value of `--sort` by its field's name."""
    name = sort.lstrip("-")
    fields_by_header = {column.header: column.field for column in columns}
    return sort.removesuffix(name) + (fields_by_header.get(name.upper()) or name)


def always_showing(field: str | None, columns: Sequence[Column]) -> list[Column]:
    """Return the columns with that of one field never dropped, such as the field by which rows are sorted."""
    return [replace(column, rank=0) if field and column.field == field else column for column in columns]


CLUSTER = Column("CLUSTER", "cluster", hide=Hide.IF_CONSTANT, min_width=12)
