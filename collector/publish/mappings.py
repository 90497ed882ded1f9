"""Deriving an index mapping from a record type, with a function that converts records to match it. No I/O."""

import functools
import re
import sys
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

import msgspec
from msgspec import inspect

from spool.records.base import Timestamp
from spool.records.times import LAST_SECOND

Json = dict[str, Any]

#: Longer text is stored but not indexed. It could exceed Lucene's 32,766 bytes, and the document would be rejected.
KEYWORD = {"type": "keyword", "ignore_above": 8191}
_TIMESTAMP = inspect.type_info(Timestamp)
#: The server rejects a time that has a larger offset from UTC, or that has more than 9 decimals.
_LARGEST_OFFSET = timedelta(hours=18)
_TOO_MANY_DECIMALS = re.compile(r"\.[0-9]{10}")
_NUMBER_TYPES = (inspect.IntType, inspect.FloatType)
_TEXT_TYPES = (inspect.StrType, inspect.LiteralType, inspect.EnumType)
#: The fields of one entry in the list that replaces an object with user-chosen keys.
_PAIR_PROPERTIES = {
    "key": KEYWORD,
    "text": KEYWORD,
    "flag": {"type": "boolean"},
    "number": {"type": "double"},
    "unsigned": {"type": "unsigned_long"},
}


class IndexedType(NamedTuple):
    """How the values of one Python type are stored in an index."""

    mapping: Json
    #: Converts a value, or returns None to omit it. If there is no function, values are sent unchanged.
    convert: Callable[[Any], Any] | None = None


@functools.cache
def indexed_type_of(model: type) -> IndexedType:
    return _indexed_type(inspect.type_info(model))


def _indexed_type(kind: inspect.Type) -> IndexedType:
    match kind:
        case inspect.Metadata(type=inner):
            return _indexed_type(inner)
        case inspect.UnionType(types=types):
            return _union([one for one in types if not isinstance(one, inspect.NoneType)])
        case inspect.StructType(fields=fields):
            return _object(fields)
        case inspect.CollectionType(item_type=item):
            return _list(_indexed_type(item))
        case inspect.DateTimeType():
            return IndexedType({"type": "date"}, _convert_time)
        case inspect.StrType() if kind == _TIMESTAMP:
            return IndexedType({"type": "date"}, _convert_timestamp)
        case inspect.IntType(lt=limit) if limit == LAST_SECOND:
            return IndexedType({"type": "date", "format": "epoch_second"})
        case inspect.IntType(ge=0, le=None):
            return IndexedType({"type": "unsigned_long"})
        case inspect.IntType():
            return IndexedType({"type": "long"}, lambda number: number if number < 2**63 else None)
        case inspect.FloatType():
            return IndexedType({"type": "double"})
        case inspect.BoolType():
            return IndexedType({"type": "boolean"})
    if isinstance(kind, _TEXT_TYPES):
        return IndexedType(KEYWORD)
    return IndexedType({"type": "nested", "properties": _PAIR_PROPERTIES}, _convert_to_pairs)


def _convert_time(time: datetime) -> datetime | None:
    """Return the time in a zone that the server accepts, or None if its year is then outside 1 to 9999."""
    if abs(time.utcoffset() or timedelta()) <= _LARGEST_OFFSET:
        return time
    try:
        return time.astimezone(UTC)
    except OverflowError:
        return None


def _convert_timestamp(text: str) -> str | datetime | None:
    """Return one of Sonar's timestamps, unchanged if the server accepts it. Return None if it is empty or invalid."""
    try:
        time = msgspec.convert(text, datetime)
    except msgspec.ValidationError:
        return None
    converted = _convert_time(time)
    return text if converted is time and not _TOO_MANY_DECIMALS.search(text) else converted


def _union(kinds: list[inspect.Type]) -> IndexedType:
    if len(kinds) == 1:
        return _indexed_type(kinds[0])
    if all(isinstance(kind, _NUMBER_TYPES) for kind in kinds):
        return _indexed_type(inspect.FloatType())
    return _indexed_type(inspect.AnyType())


def _object(fields: tuple[inspect.Field, ...]) -> IndexedType:
    """Map a struct. Default values are included, because queries and averages would miss a zero that Sonar omits."""
    properties = {}
    converters = []
    for field in fields:
        indexed = _indexed_type(field.type)
        properties[field.encode_name] = indexed.mapping
        converters.append((field.name, field.encode_name, indexed.convert))

    def convert(struct: object) -> Json:
        document = {}
        for attribute, key, convert_value in converters:
            value = getattr(struct, attribute)
            if value is not None and convert_value:
                value = convert_value(value)
            if value is not None:
                document[key] = value
        return document

    return IndexedType({"properties": properties}, convert)


def _list(item: IndexedType) -> IndexedType:
    mapping, convert_item = item
    if mapping.get("properties") is _PAIR_PROPERTIES:
        return _indexed_type(inspect.AnyType())
    if "properties" in mapping:
        mapping = mapping | {"type": "nested"}
    if convert_item is None:
        return IndexedType(mapping)
    return IndexedType(mapping, lambda values: [convert_item(value) for value in values if value is not None])


def _convert_to_pairs(value: object) -> list[Json]:
    return list(_pairs("", msgspec.to_builtins(value)))


def _pairs(key: str, value: object) -> Iterator[Json]:
    """Flatten a value into entries that each have a key and a typed value.

    User-chosen keys thus add no fields to the index, and two records cannot disagree about the type of a field.
    """
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _pairs(f"{key}.{name}" if key else str(name), inner)
    elif isinstance(value, list | tuple):
        for inner in value:
            yield from _pairs(key, inner)
    elif isinstance(value, str):
        yield {"key": key, "text": value}
    elif isinstance(value, bool):
        yield {"key": key, "flag": value}
    elif isinstance(value, int) and 0 <= value < 2**64:
        yield {"key": key, "number": value, "unsigned": value}
    elif isinstance(value, int) and abs(value) > sys.float_info.max:
        yield {"key": key, "text": str(value)}
    elif value is not None:
        yield {"key": key, "number": value}
