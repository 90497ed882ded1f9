"""A record type's index mapping, with the function that makes its values fit that. Pure."""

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

#: A longer term could pass Lucene's 32,766 bytes, and cost the whole document. It is still stored.
KEYWORD = {"type": "keyword", "ignore_above": 8191}
_TIMESTAMP = inspect.type_info(Timestamp)
#: The server refuses a time that is further from UTC, or that has more than 9 decimals.
_LARGEST_OFFSET = timedelta(hours=18)
_TOO_MANY_DECIMALS = re.compile(r"\.[0-9]{10}")
_NUMBERS = (inspect.IntType, inspect.FloatType)
_WORDS = (inspect.StrType, inspect.LiteralType, inspect.EnumType)
_PAIR = {
    "key": KEYWORD,
    "text": KEYWORD,
    "flag": {"type": "boolean"},
    "number": {"type": "double"},
    "unsigned": {"type": "unsigned_long"},
}


class Shape(NamedTuple):
    mapping: Json
    #: Without it a value goes as it is. It gives None for what is to be left out.
    fit: Callable[[Any], Any] | None = None


@functools.cache
def shape_of(model: type) -> Shape:
    return _shape(inspect.type_info(model))


def _shape(kind: inspect.Type) -> Shape:
    match kind:
        case inspect.Metadata(type=inner):
            return _shape(inner)
        case inspect.UnionType(types=types):
            return _either([one for one in types if not isinstance(one, inspect.NoneType)])
        case inspect.StructType(fields=fields):
            return _object(fields)
        case inspect.CollectionType(item_type=item):
            return _list(_shape(item))
        case inspect.DateTimeType():
            return Shape({"type": "date"}, _fit_time)
        case inspect.StrType() if kind == _TIMESTAMP:
            return Shape({"type": "date"}, _fit_timestamp)
        case inspect.IntType(lt=limit) if limit == LAST_SECOND:
            return Shape({"type": "date", "format": "epoch_second"})
        case inspect.IntType(ge=0, le=None):
            return Shape({"type": "unsigned_long"})
        case inspect.IntType():
            return Shape({"type": "long"}, lambda number: number if number < 2**63 else None)
        case inspect.FloatType():
            return Shape({"type": "double"})
        case inspect.BoolType():
            return Shape({"type": "boolean"})
    if isinstance(kind, _WORDS):
        return Shape(KEYWORD)
    return Shape({"type": "nested", "properties": _PAIR}, lambda value: list(_pairs("", msgspec.to_builtins(value))))


def _fit_time(time: datetime) -> datetime | None:
    """The time in a zone that the server takes. None if it then has no year from 1 to 9999."""
    if abs(time.utcoffset() or timedelta()) <= _LARGEST_OFFSET:
        return time
    try:
        return time.astimezone(UTC)
    except OverflowError:
        return None


def _fit_timestamp(text: str) -> str | datetime | None:
    """One of Sonar's times, as it was written if the server takes that. None if it is empty or impossible."""
    try:
        time = msgspec.convert(text, datetime)
    except msgspec.ValidationError:
        return None
    fitted = _fit_time(time)
    return text if fitted is time and not _TOO_MANY_DECIMALS.search(text) else fitted


def _either(kinds: list[inspect.Type]) -> Shape:
    if len(kinds) == 1:
        return _shape(kinds[0])
    return _shape(inspect.FloatType() if all(isinstance(kind, _NUMBERS) for kind in kinds) else inspect.AnyType())


def _object(fields: tuple[inspect.Field, ...]) -> Shape:
    """Defaults are written out: a zero that Sonar omits would otherwise be missed by a query, and by an average."""
    shapes = [(field.name, field.encode_name, *_shape(field.type)) for field in fields]

    def fit(struct: object) -> Json:
        return {
            key: value
            for name, key, _, inner in shapes
            if (value := getattr(struct, name)) is not None and (not inner or (value := inner(value)) is not None)
        }

    return Shape({"properties": {key: mapping for _, key, mapping, _ in shapes}}, fit)


def _list(item: Shape) -> Shape:
    mapping, fit = item
    if mapping.get("properties") is _PAIR:
        return _shape(inspect.AnyType())
    nested = {"type": "nested"} if "properties" in mapping else {}
    return Shape(mapping | nested, fit and (lambda values: [fit(value) for value in values if value is not None]))


def _pairs(key: str, value: object) -> Iterator[Json]:
    """Keys that users choose become values, so that they add no field, and no two can disagree about its type."""
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _pairs(f"{key}.{name}" if key else str(name), inner)
    elif isinstance(value, list | tuple):
        for inner in value:
            yield from _pairs(key, inner)
    elif isinstance(value, str | bool):
        yield {"key": key, "text" if isinstance(value, str) else "flag": value}
    elif isinstance(value, int) and 0 <= value < 2**64:
        yield {"key": key, "number": value, "unsigned": value}
    elif isinstance(value, int) and abs(value) > sys.float_info.max:
        yield {"key": key, "text": str(value)}
    elif value is not None:
        yield {"key": key, "number": value}
