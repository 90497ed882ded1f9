"""A site's catalogue of NVIDIA's Xid codes, as CSV."""

import csv
import itertools
import re
from collections.abc import Iterator

from collector.hardware.context import Context
from spool.records.base import NodeAttributes

_HEADER = re.compile(r'\s*"?xid"?\s*([,;\t])', re.IGNORECASE)


def claims(head: str) -> bool:
    return bool(_HEADER.match(head))


is_names = claims


def read(lines: Iterator[str], context: Context) -> Iterator[NodeAttributes]:
    """Each further column becomes a decoded field."""
    first = next(line for line in lines if line.strip())
    rows = csv.reader(itertools.chain([first], lines), delimiter=re.findall("[,;\t]", first)[0])
    try:
        names = [re.sub(r"\W+", "_", name.strip().lower()) for name in next(rows)[1:]]
        for code, *cells in filter(any, rows):
            if re.fullmatch(r"[0-9]{1,9}(\.0+)?", code.strip()):
                fields = {name: cell.strip() for name, cell in zip(names, cells, strict=False) if cell.strip()}
                context.names.setdefault("xid", {})[int(float(code))] = fields
            else:
                context.complain(f"line {rows.line_num}: {code[:40]!r} is no Xid")
    except csv.Error as error:
        raise ValueError(f"line {rows.line_num}: {error}") from None
    return iter(())
