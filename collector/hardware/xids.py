"""A site's catalogue of NVIDIA's Xid codes, as CSV."""

import csv
import re
from collections.abc import Iterator

from collector.hardware.context import Context
from collector.hardware.values import number
from spool.records.base import NodeAttributes

_HEAD_LINES = 10
_XID_CELL = re.compile(r'(?:^\s*+"?xid"? *+([,;\t])|([,;\t]) *+"?xid"? *+(?:[,;\t]|\s*+$))', re.IGNORECASE)


def claims(head: str) -> bool:
    return any(map(_XID_CELL.search, head.lstrip().splitlines()[:_HEAD_LINES]))


is_names = claims


def read(lines: Iterator[str], context: Context) -> Iterator[NodeAttributes]:
    """The header is the first line with a column `xid`. Each other column becomes a decoded field."""
    headers = ((at, line, cell) for at, line in enumerate(lines, 1) if (cell := _XID_CELL.search(line)))
    if (found := next(headers, None)) is None:
        raise ValueError("it has no column called xid")
    first, header, cell = found
    rows = csv.reader(lines, delimiter=cell[1] or cell[2])
    try:
        titles = next(csv.reader([header], rows.dialect))
        names = [re.sub(r"\W+", "_", title.strip(' "\t').lower()) for title in titles]
        for row in rows:
            if not (fields := {name: text.strip() for name, text in zip(names, row, strict=False) if text.strip()}):
                continue
            code = number(said := fields.pop("xid", ""))
            if code is None or code < 0 or code % 1:
                context.complain(f"line {first + rows.line_num}: {said[:40]!r} is no Xid")
            else:
                context.names.setdefault("xid", {})[int(code)] = fields
    except csv.Error as error:
        raise ValueError(f"line {first + rows.line_num}: {error}") from None
    return iter(())
