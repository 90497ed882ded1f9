"""Fuzz targets for record files, single records, spool file names, manifests and export receipts."""

import gzip
import io
import json
import os
import re
from contextlib import suppress

import zstandard
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from collector.export.receipts import Header, Receipt
from collector.health.rejected_samples import _header_fields
from spool import hints
from spool.archive import manifest
from spool.errors import JobspoolError
from spool.intake.read import Intake
from spool.intake.split import OversizedPiece, Splitter
from spool.intake.unpack import CorruptError, unpack_in_memory
from spool.records.check import InvalidRecordError
from spool.records.conventions import to_sonar_conventions
from spool.records.times import hour_text, parse_hour
from spool.store import Limits
from tests.fuzz.oracles import assert_readable, check, saved, target
from tests.support import T0, envelope, iso, line_of, sample

_GPU = {"jobs": [{"job": 7, "processes": [{"resident": 5, "cpu_util": 0.5}]}], "system": {"gpus": [{"fan": 1}]}}
_ROW = {
    "job_id": 7,
    "JobIDRaw": "7.0",
    "JobID": "6_1",
    "time_limit": 62,
    "requested_memory_per_node": 8,
    "nodes": ["c"],
}
_POLLED = {"job_id": 7, "submit": T0, "state": "RUNNING", "array_job_id": 6}
RECORDS = [
    sample(),
    line_of(envelope("sample", version="0.13.0-devel", node="c1", **_GPU)),
    line_of(envelope("job", version="0.13.0-devel", slurm_jobs=[_ROW])),
    line_of(envelope("jobs", producer="jobspool", slurm_jobs=[_ROW])),
    line_of(envelope("event", raw="a", log="b", rank=1, job_id="7.0", job=_POLLED)),
    line_of(envelope("metrics", node="c1", jobs=[7], values={"a": 1.5})),
    line_of(envelope("other", cluster="", job={"het_job_id": 1}, more=[[{}]])),
    line_of({"meta": {"token": "secret", "attrs": [{"key": "a"}]}, "errors": [{}, {"time": iso(T0), "node": "c1"}]}),
]
_PRETTY = json.dumps(envelope(node="c1"), indent=1).encode()
_FILES = [b"\n".join(RECORDS[:2]), sample()[:50] + sample() + b"\r\n\0", b"[" + _PRETTY + b",\n" + _PRETTY + b"]"]


class _CollectedRejections(list):
    def reject(self, line, reason, data):
        self.append(b"".join(data))

    def reject_file(self, reason, data):
        self.reject(None, reason, data)


def _without_separators(data):
    return re.sub(rb"[\s\0,\x1e\[\]\xef\xbb\xbf]+", b"", data)


@target(*_FILES)
def splitter(data):
    """No byte is dropped or duplicated, wherever the reads end."""
    for read_size, limit in ((len(data), 1 << 20), (7 + len(data) // 20, 300)):
        read = io.BytesIO(data).read
        pieces = [piece for _, piece in Splitter(lambda _, read=read, read_size=read_size: read(read_size), limit)]
        assert all(len(piece) <= limit for piece in pieces if isinstance(piece, bytes))
        whole = b"".join(data[p.offset : p.offset + p.size] if isinstance(p, OversizedPiece) else p for p in pieces)
        assert _without_separators(whole) == _without_separators(data)


@target(*_FILES, gzip.compress(sample(), mtime=0), zstandard.compress(sample()), sample().decode().encode("utf-16"))
def intake(data):
    kept = _CollectedRejections()
    records = list(Intake("lab", Limits()).records(io.BytesIO(data), kept))
    for found in records:
        assert_readable(found)
    assert records or kept or not _without_separators(unpack_in_memory(data)[0])
    with suppress(CorruptError):
        content, cut = unpack_in_memory(data)
        assert cut or content != data or unpack_in_memory(zstandard.compress(data)) == (data, None)


@target(*RECORDS, _PRETTY)
def record(data):
    try:
        found = check(data)
    except InvalidRecordError as error:
        assert str(error).encode()
        return
    assert_readable(found)
    if found.kind in ("sample", "jobs"):
        assert json.loads(to_sonar_conventions(found.kind, found.line))["data"]


@target(sample(), sample()[:150], _PRETTY)
def rejected_header(data):
    """The fields that `coverage` takes from a rejected record are found in any bytes."""
    for key, value in _header_fields(data[:1024]).items():
        assert key.encode() in data and value.encode()


@target(f"2025061515_2025061516-hook+sample-{'0' * 32}.jsonl", f"claimed-{'a' * 32}-x.json")
def file_name(data):
    name = os.fsdecode(data)
    if hint := hints.hint_of(name):
        assert hint.first_hour <= hint.last_hour
        assert hints.hint_of(hints.hinted_name(hint))[:2] == hint[:2]
    claimed = hints.claimed_name(name)
    assert len(os.fsencode(claimed)) <= 255 and data.endswith(os.fsencode(hints.unclaimed_name(claimed)))
    assert (manifest.commit_of(name) or 0) < 2**63


_PART = manifest.Part("sample", 9, "0" * 64, 1, [manifest.Frame(0, 9, 20, T0, T0, {"c1": 1}, [7])])
_HOUR = "2025/06/15/15"


@target(
    manifest.encode(manifest.Manifest(1, "lab", _HOUR, 1, iso(T0), [_PART], manifest.Tombstone(["a"], ["b"], 1))),
    manifest.encode(manifest.JournalEntry(1, 1, _HOUR, iso(T0), "0" * 64)),
)
def manifests(data):
    path = saved("manifest.json", data)
    for model in (manifest.Manifest, manifest.JournalEntry, manifest.PendingCommit, manifest.Origin):
        try:
            found = manifest.load(path, model)
        except JobspoolError:
            continue
        assert hour_text(parse_hour(getattr(found, "hour", _HOUR), "/"))
        assert manifest.load(saved("again.json", manifest.encode(found)), model) == found


_RECEIPT = Receipt(1, "a" * 32, "lab", 2, _HOUR, iso(T0), 1, "b" * 64)
_RECEIPT.sign(Ed25519PrivateKey.from_private_bytes(bytes(32)))


@target(manifest.encode(_RECEIPT), manifest.encode(Header(1, "a" * 32, "archive", "")))
def receipt(data):
    """The signature is valid only for the exact receipt that was signed."""
    path = saved("receipt.json", data)
    with suppress(JobspoolError):
        manifest.load(path, Header)
    with suppress(JobspoolError):
        found = manifest.load(path, Receipt)
        found.is_signed_by(found.key or "")
        found.key = _RECEIPT.key
        assert found.is_signed_by(_RECEIPT.key) == (found == _RECEIPT)
