"""Record identities. Two records with the same identity are duplicates. These rules are part of the archive format."""

import hashlib
import re

import msgspec

from spool.records.base import RecordStruct

_KINDS_FROM_LOGS = ("event", "hardware")
_VERSION = re.compile(rb'"version"\s*:\s*"(?:[^"\\]|\\.)*"')


class _Entry(RecordStruct):
    raw: str | None = None
    log: str | None = None
    rank: int = 0


class _Data(RecordStruct):
    attributes: _Entry


class _Event(RecordStruct):
    data: _Data


class _Meta(msgspec.Struct):
    meta: msgspec.Raw


_decode_event = msgspec.json.Decoder(_Event).decode
_decode_meta = msgspec.json.Decoder(_Meta).decode


def digest(data: bytes) -> bytes:
    """Return the first 16 bytes of the SHA-256 hash."""
    return hashlib.sha256(data).digest()[:16]


def entry_identity(raw: str, log: str, rank: int) -> bytes:
    """Return the identity of a log entry. `rank` numbers the entries that have the same text in one log."""
    return digest(msgspec.json.encode((raw, log, rank)))


def identity(kind: str, line: bytes) -> bytes:
    """Return a hash of the stored bytes without `meta.version`.

    For a record that came from a log, return a hash of its `raw`, `log` and `rank` instead.
    """
    if kind in _KINDS_FROM_LOGS:
        entry = _decode_event(line).data.attributes
        if entry.raw is not None and entry.log is not None:
            return entry_identity(entry.raw, entry.log, entry.rank)
    meta = bytes(_decode_meta(line).meta)
    return digest(line.replace(meta, _VERSION.sub(b"", meta, 1), 1))


def duplicates_have_same_time(kind: str) -> bool:
    """Return whether duplicate records of this type always have the same time."""
    return kind not in _KINDS_FROM_LOGS
