"""Writing the records of one type to a staging file, which that type's views read.

DuckDB could read the archive's files directly. But then it would not see the spool, remove duplicates, detect damage,
or correct the values in which Sonar deviates from its specification.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec
import zstandard

from collector.archive.reader import Archive
from spool.reader import StoredRecord
from spool.records.decode import seconds_of
from spool.records.foreign import is_foreign
from spool.records.kinds import ERROR, MODELS
from spool.records.times import moment
from spool.text import decode_text


def write_staging_file(rows: Iterable[object], path: Path) -> int:
    """Write rows as compressed JSON Lines. Return the size of the longest line in bytes."""
    longest_bytes = 0
    encode = msgspec.json.Encoder().encode
    with zstandard.open(path, "wb", zstandard.ZstdCompressor(level=1)) as file:
        for row in rows:
            line = encode(row) + b"\n"
            longest_bytes = max(longest_bytes, len(line))
            file.write(line)
    return longest_bytes


def record_rows(archive: Archive, records: Iterable[StoredRecord], foreign: bool) -> Iterator[object]:
    """Yield the records' attributes. `foreign` chooses between a known type's own records and its foreign ones."""
    rows = (_attributes(archive, stored, foreign) for stored in records)
    return (row for row in rows if row is not None)


def _attributes(archive: Archive, stored: StoredRecord, foreign: bool) -> object | None:
    """Return what the views read from one record, or None if the record is invalid or belongs to other views."""
    if foreign and not is_foreign(stored.kind, stored.line):
        return None
    if not foreign and stored.kind in MODELS:
        return archive.decode(stored, MODELS[stored.kind])
    errors = msgspec.json.decode(stored.line).get("errors") if stored.kind == ERROR else None
    return {
        "cluster": stored.cluster,
        "time": moment(seconds_of(stored.line)),
        "node": stored.node or None,
        "record": decode_text(stored.line),
        "detail": "; ".join(error["detail"] for error in errors or [] if error.get("detail")) or None,
    }
