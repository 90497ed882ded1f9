"""Reading a site's CSV catalogue of NVIDIA Xid codes."""

import csv
import re
from collections.abc import Iterator

from collector.hardware.context import Context
from collector.hardware.values import number
from spool.records.base import NodeAttributes

_HEAD_LINES = 10
#: A header cell `xid`. One of the two groups is the separator next to it.
_XID_CELL = re.compile(r'(?:^\s*+"?xid"? *+([,;\t])|([,;\t]) *+"?xid"? *+(?:[,;\t]|\s*+$))', re.IGNORECASE)


def recognises(head: str) -> bool:
    """Return whether one of the first lines is a header with a column `xid`."""
    return any(map(_XID_CELL.search, head.lstrip().splitlines()[:_HEAD_LINES]))


def lists_names(head: str) -> bool:
    return recognises(head)


def read(lines: Iterator[str], context: Context) -> Iterator[NodeAttributes]:
    """Add the catalogue to `context.names`. There are no records.

    The header is the first line with a column `xid`. Each other column becomes a decoded field.
    """
    header_line, header, separator = _find_header(lines)
    rows = csv.reader(lines, delimiter=separator)
    try:
        titles = next(csv.reader([header], rows.dialect))
        names = [re.sub(r"\W+", "_", title.strip(' "\t').lower()) for title in titles]
        for row in rows:
            fields = {name: text.strip() for name, text in zip(names, row, strict=False) if text.strip()}
            if not fields:
                continue
            text = fields.pop("xid", "")
            code = number(text)
            if code is None or code < 0 or code % 1:
                line_number = header_line + rows.line_num
                context.add_line_error(line_number, f"invalid Xid {text[:40]!r}, expected a whole number such as 79")
            else:
                context.names.setdefault("xid", {})[int(code)] = fields
    except csv.Error as error:
        raise ValueError(f"line {header_line + rows.line_num}: invalid CSV: {error}") from None
    return iter(())


def _find_header(lines: Iterator[str]) -> tuple[int, str, str]:
    """Read up to the header. Return its line number, its text and its separator."""
    for line_number, line in enumerate(lines, 1):
        if cell := _XID_CELL.search(line):
            return line_number, line, cell[1] or cell[2]
    raise ValueError("no header with a column 'xid' found")
