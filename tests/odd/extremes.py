"""Extreme values for every field of every record type. The fields are read from the record models."""

import copy
import functools
import operator
from typing import NamedTuple

from msgspec import inspect

from spool.records.base import Envelope, NodeAttributes, Timestamp
from spool.records.kinds import ERROR, MODELS
from spool.records.times import LAST_SECOND
from tests.support import iso

UNKNOWN = "weather"
#: A step in a path: an item of a list, a key of a dict, or a value of a dict.
ITEM, KEY, VALUE = "[]", "{key}", "{value}"
#: In place of a value: leave the field out, or repeat the list's items many times.
ABSENT, REPEATED = "(absent)", "(repeated)"
LONG_NAME = "n" * 253

_INTEGERS = [0, 1, -1, LAST_SECOND - 1, 2**53, 2**63 - 1, 2**63, 2**64 - 1, -(2**63)]
_FLOATS = [0.0, 5e-324, 1e-9, 1e18, 1e308, -1e308]
_TIMES = [
    "0001-01-01T00:00:00Z",
    "0001-01-01T00:00:00+23:59",
    "1969-12-31T23:59:59Z",
    "1970-01-01T00:00:00Z",
    "1970-01-01T00:00:20.000001Z",
    "9999-12-30T23:59:59Z",
    "9999-12-31T23:59:59-23:59",
]
_IMPOSSIBLE_TIMES = [
    "",
    "0000-00-00T00:00:00Z",
    "0000-01-01T00:00:00Z",
    "2025-02-30T25:61:61Z",
    "2025-06-15T15:00:00+99:99",
    "2025-06-15T15:00:00." + "1" * 50 + "Z",
    "\u0662\u0660\u0662\u0665-06-15T15:00:00Z",
]
_TEXTS = [
    "",
    "x" * 3000,
    "9" * 5000,
    "a\0b\x1b[2J\r\n'\"\\ \U0001f600",
    "\u00b2",
    "\u0667",
    "NULL",
    LONG_NAME,
    "c[1-99999999999]",
    "c[1-999999]",
    f"c[1-{'9' * 400}]",
    "c[9-1],[,]",
    "cpu=0,mem=0,gres/gpu=0",
    f"cpu={2**53 - 1},mem=7E,gres/gpu={2**53 - 1}",
    f"cpu=-1,mem=1e999,gres/gpu:={'9' * 400}",
    f"cpu={'9' * 400}-99:99:99,gres/gpuutil={'9' * 400},gres/gpumem=.",
    f"gres/gpu:0g.0gb=1,gres/gpu:{'9' * 400}g.5gb=1,gres/shard={'9' * 400}",
    f"gpu:0,gpu:0g.0gb:{'9' * 400}(S:0,shard:0,mps:0",
    "0-99999999999,9-1",
]
_TYPE_NAMES = ["Sample", "Weather", "sample_jobs", "attempts", "other_weather", ERROR, "0", "t" * 64]


class Change(NamedTuple):
    """One extreme value for one field."""

    kind: str
    path: tuple[str, ...]
    value: object

    @property
    def field(self):
        return f"{self.kind}:{'.'.join(self.path)}"

    @property
    def moves_record(self):
        """Whether the record is filed elsewhere, so that its other values meet no ordinary record."""
        is_own = self.path[:-1] in (("data", "attributes"), ("errors", ITEM))
        return self.path in (("data", "type"), ("errors",)) or (is_own and self.path[-1] in ("time", "cluster", "node"))


def changes(start):
    """Every field with each extreme value of its type. `start` is the time of the ordinary records."""
    in_far_zones = [iso(start + 86340).replace("Z", "+23:59"), iso(start - 86340).replace("Z", "-23:59")]
    found = []
    for kind in (*MODELS, UNKNOWN, ERROR):
        for path, value in _extremes(_envelope_type(kind), (), [*_TIMES, *in_far_zones]):
            if _belongs(kind, path):
                found.append(Change(kind, path, value))
    found += [Change(UNKNOWN, ("data", "type"), name) for name in _TYPE_NAMES]
    return found


def changed(record, change, rng):
    """A copy of the record with the change. Missing objects on the way to the field are made."""
    return _put(record, _envelope_type(change.kind), change.path, change.value, rng)


@functools.cache
def _envelope_type(kind):
    return inspect.type_info(Envelope[MODELS.get(kind, NodeAttributes)])


def _belongs(kind, path):
    """The envelope is the same for all types, so its own fields are changed for only some of them."""
    if path[0] == "meta":
        return kind in ("sample", "jobs")
    if path[0] == "errors":
        return kind == ERROR
    return kind != ERROR and path[:2] == ("data", "attributes") and len(path) > 2


def _extremes(kind, path, times):
    match kind:
        case inspect.UnionType(types=types):
            for member in types:
                yield from _extremes(member, path, times)
        case inspect.StructType(fields=fields):
            for field in fields:
                yield from _extremes(field.type, (*path, field.name), times)
                if not field.required:
                    yield (*path, field.name), ABSENT
        case inspect.ListType(item_type=item):
            yield from ((path, value) for value in ([REPEATED] if kind.min_length else [[], REPEATED]))
            yield from _extremes(item, (*path, ITEM), times)
        case inspect.DictType(key_type=key, value_type=value):
            yield path, {}
            yield from _extremes(key, (*path, KEY), times)
            yield from _extremes(value, (*path, VALUE), times)
        case _:
            yield from ((path, value) for value in _scalars(kind, times))


def _scalars(kind, times):
    """Raises KeyError for a type of field that has no extreme values yet."""
    if kind == inspect.type_info(Timestamp):
        return [*times, *_IMPOSSIBLE_TIMES]
    if isinstance(kind, inspect.IntType | inspect.FloatType):
        numbers = _INTEGERS if isinstance(kind, inspect.IntType) else _FLOATS
        bounds = [bound for bound in (kind.ge, kind.le) if bound is not None and bound not in numbers]
        return [number for number in (*numbers, *bounds) if _is_in_bounds(number, kind)]
    return {
        inspect.StrType: _TEXTS,
        inspect.DateTimeType: times,
        inspect.BoolType: [True, False],
        inspect.NoneType: [None],
    }[type(kind)]


def _is_in_bounds(number, kind):
    bounds = ((operator.ge, kind.ge), (operator.gt, kind.gt), (operator.le, kind.le), (operator.lt, kind.lt))
    return all(compare(number, bound) for compare, bound in bounds if bound is not None)


def _plain(kind):
    """The simplest value of a type."""
    match kind:
        case inspect.UnionType(types=types):
            return _plain(types[0])
        case inspect.StructType(fields=fields):
            return {field.name: _plain(field.type) for field in fields if field.required}
        case inspect.ListType(item_type=item):
            return [_plain(item)] * (kind.min_length or 0)
        case inspect.DictType():
            return {}
        case inspect.DateTimeType():
            return iso(1e9)
        case inspect.StrType():
            return "a"
        case inspect.BoolType():
            return True
    return 1


def _put(holder, kind, path, value, rng):
    if isinstance(kind, inspect.UnionType):
        containers = inspect.StructType | inspect.ListType | inspect.DictType
        kind = next((member for member in kind.types if isinstance(member, containers)), kind)
    if not path and value != REPEATED:
        return value
    holder = copy.copy(holder) if isinstance(holder, dict | list) else _plain(kind)
    if not path:
        return (holder or [_plain(kind.item_type)])[:3] * 10
    step, rest = path[0], path[1:]
    if step == ITEM:
        holder = holder or [_plain(kind.item_type)]
        index = rng.randrange(len(holder))
        holder[index] = _put(holder[index], kind.item_type, rest, value, rng)
    elif step in (KEY, VALUE):
        holder = holder or {"a": _plain(kind.value_type)}
        key = rng.choice(list(holder))
        if step == KEY:
            holder[value] = holder.pop(key)
        else:
            holder[key] = _put(holder[key], kind.value_type, rest, value, rng)
    elif not rest and value == ABSENT:
        holder.pop(step, None)
    else:
        inner = next(field.type for field in kind.fields if field.name == step)
        holder[step] = _put(holder.get(step), inner, rest, value, rng)
    return holder
