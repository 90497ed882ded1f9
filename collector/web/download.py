"""Sending rows as a CSV file."""

import csv
import io
import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from flask import Response

from collector.render.output import csv_rows
from spool.errors import JobspoolError

_CHUNK_CHARACTERS = 1 << 16


def csv_download(
    name: str, rows: Iterable[Mapping[str, Any]], fields: Sequence[str], problems: Collection[str]
) -> Response:
    """Send the rows as they come. `problems` gets those that reading them meets.

    A file must not look complete if it is not. So a problem gives an error page, or later breaks the download off.
    """

    def checked(buffer: io.StringIO) -> str:
        if problems:
            raise JobspoolError(f"The file would be incomplete. {min(problems)}")
        return buffer.getvalue()

    def chunks() -> Iterator[str]:
        buffer = io.StringIO()
        writer = csv.writer(buffer)
        for cells in csv_rows(rows, fields):
            writer.writerow(cells)
            if buffer.tell() > _CHUNK_CHARACTERS:
                yield checked(buffer)
                buffer.seek(0)
                buffer.truncate()
        yield checked(buffer)

    remaining = chunks()
    body = itertools.chain([next(remaining)], remaining)
    return Response(body, mimetype="text/csv", headers={"Content-Disposition": f'attachment; filename="{name}"'})
