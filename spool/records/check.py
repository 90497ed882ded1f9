"""Validating a record, and finding the cluster, type, node and time that it is filed under."""

import functools
import itertools
import re
from contextlib import suppress
from typing import Any

import msgspec

from spool.records import amend, names
from spool.records.base import Attributes, ErrorObject, Instant, NodeAttributes
from spool.records.decode import envelope_decoder
from spool.records.explain import explain_mismatch, short_json
from spool.records.foreign import is_foreign
from spool.records.kinds import ALIASES, ERROR, KINDS_REQUIRING_NODE, MODELS
from spool.records.record import PRODUCER, Record
from spool.records.strict import strict_decoder
from spool.records.times import LAST_SECOND
from spool.text import first_invalid_byte, looks_like_utf16_without_bom

_NOT_BRACKETS = re.compile(rb'(?:[^"{}\[\]]++|"(?:[^"\\]++|\\.)*+"?)++', re.DOTALL)
#: Maps an opening bracket to 1 and a closing one to -1, as signed bytes.
_DEPTH_CHANGES = bytes.maketrans(b"{[}]", b"\x01\x01\xff\xff")
#: As numbers, because `in` finds a number in bytes faster than it finds bytes.
_NEWLINE, _CARRIAGE_RETURN = b"\n\r"
_LONG_NUMBER = re.compile(rb"\d{19}")


class InvalidRecordError(Exception):
    """The input is not a valid record. The message says why."""


class MalformedJsonError(InvalidRecordError):
    """The input is not a single JSON value. It may still contain valid records."""


class Checker:
    """Validates records. `cluster` is the default for records that have none."""

    def __init__(self, cluster: str, nesting: int = 64) -> None:
        self._cluster = cluster
        self._nesting = nesting
        self._decode = strict_decoder().decode

    def check(self, line: bytes) -> Record:
        """Return the record as it will be stored, or raise InvalidRecordError."""
        try:
            data = self._decode(line).data
        except (msgspec.MsgspecError, UnicodeDecodeError, RecursionError, MemoryError):
            return self._check_slowly(line)
        attributes = data.attributes
        if not attributes.cluster:
            return self._check_slowly(line)
        node = getattr(attributes, "node", None) or ""
        record = _checked_record(attributes.cluster, data.kind, node, attributes.time.timestamp(), _as_one_line(line))
        return _with_jobs(record, attributes)

    def _check_slowly(self, line: bytes) -> Record:
        """Validate a record that the strict decoder did not accept, and give a precise reason if it is invalid."""
        with suppress(MemoryError):
            return self._parsed_record(line)
        raise InvalidRecordError("there is not enough memory to parse the record")

    def _parsed_record(self, line: bytes) -> Record:
        document = self._parse(line)
        data = document.get("data") if isinstance(document, dict) else None
        tag = data.get("type") if isinstance(data, dict) else None
        kind = ALIASES.get(tag, tag) if isinstance(tag, str) else ERROR
        try:
            envelope = envelope_decoder(_model_of(kind, line, document)).decode(line)
        except msgspec.ValidationError as error:
            raise InvalidRecordError(explain_mismatch(error, document)) from None
        if _LONG_NUMBER.search(line):
            _check_integer_range(msgspec.to_builtins(envelope), "the record")
        line = _as_one_line(line)
        if "token" in document["meta"]:
            line = amend.remove_token(line)
        if envelope.data is None:
            return self._error_record(envelope.errors or [], line)
        attributes = envelope.data.attributes
        if not attributes.cluster:
            line = amend.fill_cluster(line, self._cluster)
        node = getattr(attributes, "node", "")
        record = _checked_record(attributes.cluster or self._cluster, kind, node, attributes.time.timestamp(), line)
        return _with_jobs(record, attributes)

    def _parse(self, line: bytes) -> Any:
        offset = first_invalid_byte(line)
        if offset is not None:
            raise MalformedJsonError(f"byte {offset + 1} (0x{line[offset]:02x}) is not UTF-8")
        if _nesting_depth(line) > self._nesting:
            raise MalformedJsonError(f"the JSON is nested deeper than {self._nesting} levels (limits.nesting)")
        try:
            return msgspec.json.decode(line)
        except msgspec.DecodeError as error:
            if looks_like_utf16_without_bom(line):
                raise MalformedJsonError("the line looks like UTF-16 text. Convert the file to UTF-8") from None
            cause = str(error).removeprefix("JSON is malformed: ")
            if "truncated" in cause:  # msgspec has no separate exception for this
                cause = "the line is truncated"
            raise MalformedJsonError(f"invalid JSON: {cause}") from None

    def _error_record(self, errors: list[ErrorObject], line: bytes) -> Record:
        """Return a record that has `errors` instead of `data`. It is filed under the first error that has a time."""
        if not errors:
            raise InvalidRecordError("the record has neither data nor errors")
        index = next((index for index, error in enumerate(errors) if error.time), None)
        if index is None:
            raise InvalidRecordError("the error record has no time, so it cannot be archived")
        error = errors[index]
        try:
            seconds = msgspec.convert(error.time, Instant).timestamp()
        except msgspec.ValidationError:
            raise InvalidRecordError(
                f"errors[{index}].time is {short_json(error.time)}, expected a valid date and time"
            ) from None
        if not error.cluster:
            line = amend.fill_error_cluster(line, index, self._cluster)
        return _checked_record(error.cluster or self._cluster, ERROR, error.node, seconds, line)


def _model_of(kind: str, line: bytes, document: Any) -> type[Attributes]:
    """Return the model that a record must fit. Another program's foreign record is accepted as an unknown type."""
    meta = document.get("meta") if isinstance(document, dict) else None
    is_ours = isinstance(meta, dict) and meta.get("producer") == PRODUCER
    if not is_ours and is_foreign(kind, line):
        return NodeAttributes
    return MODELS.get(kind, NodeAttributes)


def _nesting_depth(line: bytes) -> int:
    """Return how deeply the brackets outside strings are nested, without parsing the JSON."""
    brackets = _NOT_BRACKETS.sub(b"", line)
    changes = memoryview(brackets.translate(_DEPTH_CHANGES)).cast("b")
    return max(itertools.accumulate(changes), default=0)


def _with_jobs(record: Record, attributes: Any) -> Record:
    """Add a sample's batch job IDs to the record, so that the merge does not have to parse it again."""
    if record.kind == "sample":
        record.jobs = [job.job or 0 for job in attributes.jobs or () if not job.epoch]
    return record


def _as_one_line(line: bytes) -> bytes:
    return msgspec.json.format(line, indent=-1) if _NEWLINE in line or _CARRIAGE_RETURN in line else line


def _check_integer_range(value: Any, name: str) -> None:
    if isinstance(value, dict):
        for key, item in value.items():
            _check_integer_range(item, key)
    elif isinstance(value, list):
        for item in value:
            _check_integer_range(item, name)
    elif isinstance(value, int) and not -(2**63) <= value < 2**64:
        raise InvalidRecordError(f"{name} is {short_json(value)}, which does not fit in 64 bits")


@functools.lru_cache(maxsize=4096)
def _check_names(cluster: str, kind: str, node: str) -> None:
    if not names.CLUSTER.fullmatch(cluster):
        raise InvalidRecordError(f"cluster is {short_json(cluster)}, expected {names.NAME_RULE}")
    if not names.KIND.fullmatch(kind):
        raise InvalidRecordError(f"type is {short_json(kind)}, expected up to 64 letters, digits, '_' and '-'")
    if node and not names.NODE.fullmatch(node):
        raise InvalidRecordError(f"node is {short_json(node)}, expected {names.NAME_RULE}")
    if not node and kind in KINDS_REQUIRING_NODE:
        raise InvalidRecordError(f"the {kind} record has no node")


def _checked_record(cluster: str, kind: str, node: str, seconds: float, line: bytes) -> Record:
    _check_names(cluster, kind, node)
    if not 0 <= seconds < LAST_SECOND:
        raise InvalidRecordError("time is outside the years 1970 to 9999")
    return Record(cluster, kind, node, seconds, line)
