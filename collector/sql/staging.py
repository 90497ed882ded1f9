"""The records of one type, as the file that its views read.

DuckDB could open sealed parts itself, but it would miss the spool, copies, damage, and Sonar's departures.
"""

from collections.abc import Iterable
from pathlib import Path

import msgspec
import zstandard

from collector.archive.reader import Archive
from spool.reader import Stored
from spool.records.decode import seconds_of
from spool.records.kinds import ERROR, MODELS
from spool.records.times import moment


def stage(archive: Archive, records: Iterable[Stored], path: Path) -> int:
    """Returns the size of the longest line."""
    longest, encode = 0, msgspec.json.Encoder().encode
    with zstandard.open(path, "wb", zstandard.ZstdCompressor(level=1)) as file:
        for stored in records:
            if (attributes := _attributes(archive, stored)) is None:
                continue
            line = encode(attributes) + b"\n"
            longest = max(longest, len(line))
            file.write(line)
    return longest


def _attributes(archive: Archive, stored: Stored) -> object | None:
    if stored.kind in MODELS:
        return archive.decode(stored, MODELS[stored.kind])
    errors = msgspec.json.decode(stored.line).get("errors") if stored.kind == ERROR else None
    return {
        "cluster": stored.cluster,
        "time": moment(seconds_of(stored.line)),
        "node": stored.node or None,
        "record": stored.line.decode(),
        "detail": "; ".join(error["detail"] for error in errors or [] if error.get("detail")) or None,
    }
