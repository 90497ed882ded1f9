"""Finding the samples among the input in `rejected/`."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

import msgspec

from collector.archive.reader import Archive
from spool.records.base import Instant
from spool.rejected import list_rejected
from spool.text import decode_text

#: Finds the identifying fields in a rejected record, which may not be valid JSON.
_HEADER_FIELD = re.compile(rb'"(type|time|cluster|node)"\s*:\s*"([^"\\]{1,253})"')
_HEADER_BYTES = 1024


class RejectedSample(NamedTuple):
    cluster: str | None
    node: str
    time: float


def rejected_samples(archive: Archive) -> Iterator[RejectedSample]:
    """Yield the rejected records that seem to be samples.

    The fields are taken from the rejected bytes where possible. Otherwise the node is the spool directory that the
    record came from, and the time is when it was rejected.
    """
    for batch in list_rejected(archive.store.rejected):
        with suppress(FileNotFoundError), batch.data.open("rb") as data:
            for rejection in batch.rejections():
                if rejection.reader != "records":
                    continue
                data.seek(rejection.offset)
                header = _header_fields(data.read(min(rejection.size, _HEADER_BYTES)))
                if header.get("type", "sample") != "sample":
                    continue
                producer = rejection.source.partition("/")[2].partition("/")[0]  # as in spool/PRODUCER/FILE
                try:
                    time = msgspec.convert(header.get("time"), Instant)
                except msgspec.ValidationError:
                    time = datetime.fromisoformat(rejection.time)
                yield RejectedSample(header.get("cluster"), header.get("node") or producer, time.timestamp())


def _header_fields(data: bytes) -> dict[str, str]:
    """Return the identifying fields that are found in the data. If one occurs twice, the first is used."""
    return {key.decode(): decode_text(value) for key, value in reversed(_HEADER_FIELD.findall(data))}
