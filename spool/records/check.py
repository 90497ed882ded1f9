"""Deciding whether some bytes are a record, and where it belongs."""

import functools
import itertools
import re
from contextlib import suppress
from typing import Any

import msgspec

from spool.records import amend, names
from spool.records.base import Envelope, ErrorObject, Instant, NodeAttributes
from spool.records.exact import exact_decoder
from spool.records.explain import explain_mismatch, shown
from spool.records.kinds import ALIASES, ERROR, MODELS, NEED_NODE
from spool.records.record import Record
from spool.records.times import LAST_SECOND

_NOT_BRACKETS = re.compile(rb'(?:[^"{}\[\]]++|"(?:[^"\\]++|\\.)*+"?)++', re.DOTALL)
_STEPS = bytes.maketrans(b"{[}]", b"\x01\x01\xff\xff")
_LONG_NUMBER = re.compile(rb"\d{19}")


class RefusedError(Exception):
    """These bytes are no record. The message says why."""


class MalformedError(RefusedError):
    """These bytes are not one JSON value, though records may lie among them."""


class Checker:
    """Checks records. `cluster` is given to those that name none."""

    def __init__(self, cluster: str, nesting: int = 64) -> None:
        self._cluster = cluster
        self._nesting = nesting
        self._decode = exact_decoder().decode

    def check(self, line: bytes) -> Record:
        """The record as it will be stored. Raises RefusedError."""
        try:
            data = self._decode(line).data
        except (msgspec.MsgspecError, UnicodeDecodeError, RecursionError, MemoryError):
            return self._check_closely(line)
        attributes = data.attributes
        if not attributes.cluster:
            return self._check_closely(line)
        node = getattr(attributes, "node", None) or ""
        record = _placed(attributes.cluster, data.kind, node, attributes.time.timestamp(), _one_line(line))
        return _with_jobs(record, attributes)

    def _check_closely(self, line: bytes) -> Record:
        with suppress(MemoryError):
            return self._parsed_record(line)
        raise RefusedError("the record's parts do not fit in memory")

    def _parsed_record(self, line: bytes) -> Record:
        document = self._parse(line)
        data = document.get("data") if isinstance(document, dict) else None
        tag = data.get("type") if isinstance(data, dict) else None
        kind = ALIASES.get(tag, tag) if isinstance(tag, str) else ERROR
        try:
            envelope = _decoder(MODELS.get(kind, NodeAttributes)).decode(line)
        except msgspec.ValidationError as error:
            raise RefusedError(explain_mismatch(error, document)) from None
        if _LONG_NUMBER.search(line):
            _check_range(msgspec.to_builtins(envelope), "the record")
        line = _one_line(line)
        if "token" in document["meta"]:
            line = amend.remove_token(line)
        if envelope.data is None:
            return self._error_record(envelope.errors or [], line)
        attributes = envelope.data.attributes
        if not attributes.cluster:
            line = amend.fill_cluster(line, self._cluster)
        node = getattr(attributes, "node", "")
        record = _placed(attributes.cluster or self._cluster, kind, node, attributes.time.timestamp(), line)
        return _with_jobs(record, attributes)

    def _parse(self, line: bytes) -> Any:
        try:
            line.decode()
        except UnicodeDecodeError as error:
            raise MalformedError(f"byte {error.start + 1} (0x{line[error.start]:02x}) is not UTF-8") from None
        steps = memoryview(_NOT_BRACKETS.sub(b"", line).translate(_STEPS)).cast("b")
        if max(itertools.accumulate(steps), default=0) > self._nesting:
            raise MalformedError(f"nested deeper than {self._nesting} levels (limits.nesting)")
        try:
            return msgspec.json.decode(line)
        except msgspec.DecodeError as error:
            cause = str(error).removeprefix("JSON is malformed: ")
            raise MalformedError(
                "not valid JSON: the line is cut short" if "truncated" in cause else f"not valid JSON: {cause}"
            ) from None

    def _error_record(self, errors: list[ErrorObject], line: bytes) -> Record:
        if not errors:
            raise RefusedError("the record has neither data nor errors")
        index = next((index for index, error in enumerate(errors) if error.time), None)
        if index is None:
            raise RefusedError("the error record has no time, so it belongs to no hour")
        error = errors[index]
        try:
            seconds = msgspec.convert(error.time, Instant).timestamp()
        except msgspec.ValidationError:
            raise RefusedError(f"errors[{index}].time is {shown(error.time)}, which is no time") from None
        if not error.cluster:
            line = amend.fill_error_cluster(line, index, self._cluster)
        return _placed(error.cluster or self._cluster, ERROR, error.node, seconds, line)


@functools.cache
def _decoder(model: Any) -> msgspec.json.Decoder[Envelope[Any]]:
    return msgspec.json.Decoder(Envelope[model])


def _with_jobs(record: Record, attributes: Any) -> Record:
    if record.kind == "sample":
        record.jobs = [job.job or 0 for job in attributes.jobs or () if not job.epoch]
    return record


def _one_line(line: bytes) -> bytes:
    return msgspec.json.format(line, indent=-1) if b"\n" in line or b"\r" in line else line


def _check_range(value: Any, name: str) -> None:
    if isinstance(value, dict):
        for key, item in value.items():
            _check_range(item, key)
    elif isinstance(value, list):
        for item in value:
            _check_range(item, name)
    elif isinstance(value, int) and not -(2**63) <= value < 2**64:
        raise RefusedError(f"{name} is {shown(value)}, which does not fit in 64 bits")


@functools.lru_cache(maxsize=4096)
def _check_names(cluster: str, kind: str, node: str) -> None:
    if not names.CLUSTER.fullmatch(cluster):
        raise RefusedError(f"cluster is {shown(cluster)}, expected {names.NAME_RULE}")
    if not names.KIND.fullmatch(kind):
        raise RefusedError(f"type is {shown(kind)}, expected up to 64 letters, digits, '_' and '-'")
    if node and not names.NODE.fullmatch(node):
        raise RefusedError(f"node is {shown(node)}, expected {names.NAME_RULE}")
    if not node and kind in NEED_NODE:
        raise RefusedError(f"the {kind} record has no node")


def _placed(cluster: str, kind: str, node: str, seconds: float, line: bytes) -> Record:
    _check_names(cluster, kind, node)
    if not 0 <= seconds < LAST_SECOND:
        raise RefusedError("time is outside the years 1970 to 9999")
    return Record(cluster, kind, node, seconds, line)
