"""Text in columns. Users' text is kept from acting on the terminal."""

import unicodedata
from collections.abc import Container, Iterable, Sequence

from spool.records.names import printable

#: A wider cell does not widen its column, or one long text would be paid for in every row.
_WIDEST_COLUMN = 200


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in text if not unicodedata.combining(c))


def _column_width(cells: Iterable[str]) -> int:
    return max((width for width in map(_width, cells) if width <= _WIDEST_COLUMN), default=0)


def aligned(rows: Iterable[Sequence[str]], right: Container[int] = ()) -> list[str]:
    """`right` has the numbers of the columns that are set to the right."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [_column_width(column) for column in zip(*cells, strict=True)]

    def padded(n: int, cell: str) -> str:
        space = " " * (widths[n] - _width(cell))
        return space + cell if n in right else cell + space

    return ["  ".join(padded(n, cell) for n, cell in enumerate(row)).rstrip() for row in cells]
