"""Telling jobspool's records from foreign ones: those that a site gave a type name before jobspool used that name.

An earlier release stored them as an unknown type, without checking their fields. They are still treated as one.
"""

from typing import Any

import msgspec

from spool.records.base import LARGEST_UINT, A, NodeAttributes
from spool.records.decode import decode
from spool.records.kinds import ADDED_KINDS, KIND_OF_MODEL, MODELS

_DIGITS_TO_ZERO = bytes.maketrans(b"123456789", b"000000000")
#: A number that does not fit in 64 bits has at least this many digits.
_LONG_NUMBER = b"0" * 20


def decode_own(line: bytes, model: type[A]) -> A | None:
    """Return the attributes of a stored record, or None if the record is foreign or does not fit its model."""
    try:
        attributes = decode(line, model)
    except msgspec.ValidationError:
        return None
    if KIND_OF_MODEL.get(model) not in ADDED_KINDS:
        return attributes
    has_long_number = _LONG_NUMBER in line.translate(_DIGITS_TO_ZERO)  # much faster than a regular expression
    if has_long_number and _has_too_large_number(msgspec.to_builtins(attributes)):
        return None
    if _is_empty(attributes) and _has_only_other_fields(line, model):
        return None
    return attributes


def is_foreign(kind: str, line: bytes) -> bool:
    """Return whether a stored record only shares its type's name with jobspool's records."""
    return kind in ADDED_KINDS and decode_own(line, MODELS[kind]) is None


def _has_too_large_number(value: Any) -> bool:
    if isinstance(value, dict):
        return any(map(_has_too_large_number, value.values()))
    if isinstance(value, list):
        return any(map(_has_too_large_number, value))
    return isinstance(value, int) and value > LARGEST_UINT


def _is_empty(attributes: msgspec.Struct) -> bool:
    """Return whether only the fields that every record has are set."""
    names = (name for name in attributes.__struct_fields__ if name not in NodeAttributes.__struct_fields__)
    return not any(getattr(attributes, name) for name in names)


def _has_only_other_fields(line: bytes, model: type[A]) -> bool:
    """Return whether a record has fields besides those of every record, and its model has none of them."""
    attributes = msgspec.json.decode(line)["data"]["attributes"]
    names = attributes.keys() - NodeAttributes.__struct_fields__
    return bool(names) and names.isdisjoint(model.__struct_fields__)
