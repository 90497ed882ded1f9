"""When two records are the same one. These rules are part of the archive format."""

import hashlib
import re

import msgspec

from spool.records.base import Wire

_FROM_LOGS = ("event", "hardware")
_VERSION = re.compile(rb'"version"\s*:\s*"(?:[^"\\]|\\.)*"')


class _Entry(Wire):
    raw: str | None = None
    log: str | None = None
    rank: int = 0


class _Data(Wire):
    attributes: _Entry


class _Event(Wire):
    data: _Data


class _Meta(msgspec.Struct):
    meta: msgspec.Raw


_event = msgspec.json.Decoder(_Event).decode
_meta = msgspec.json.Decoder(_Meta).decode


def digest(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()[:16]


def entry_identity(raw: str, log: str, rank: int) -> bytes:
    return digest(msgspec.json.encode((raw, log, rank)))


def identity(kind: str, line: bytes) -> bytes:
    """The stored bytes less `meta.version`; for what came from a log, its raw text, its log and its rank."""
    if kind in _FROM_LOGS:
        entry = _event(line).data.attributes
        if entry.raw is not None and entry.log is not None:
            return entry_identity(entry.raw, entry.log, entry.rank)
    meta = bytes(_meta(line).meta)
    return digest(line.replace(meta, _VERSION.sub(b"", meta, 1), 1))


def time_is_identity(kind: str) -> bool:
    """Whether two copies of a record of this type always have the same time."""
    return kind not in _FROM_LOGS
