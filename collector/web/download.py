"""Sending rows as a CSV file."""

import csv
import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from flask import Response

from collector.render.output import csv_rows

_CHUNK_CHARACTERS = 1 << 16


def csv_download(name: str, rows: Iterable[Mapping[str, Any]], fields: Sequence[str]) -> Response:
    """Send the rows as they come."""

    def chunks() -> Iterator[str]:
        buffer = io.StringIO()
        writer = csv.writer(buffer)
        for cells in csv_rows(rows, fields):
            writer.writerow(cells)
            if buffer.tell() > _CHUNK_CHARACTERS:
                yield buffer.getvalue()
                buffer.seek(0)
                buffer.truncate()
        yield buffer.getvalue()

    return Response(chunks(), mimetype="text/csv", headers={"Content-Disposition": f'attachment; filename="{name}"'})
