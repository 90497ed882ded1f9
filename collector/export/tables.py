"""Records as rows of flat, typed tables. The tables follow from the record types.

A list of objects becomes a table of its own, whose rows repeat the keys of the objects around them.
"""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from msgspec import inspect

from spool.records.kinds import MODELS

Row = dict[str, Any]

_KEYS = ("time", "node", "job", "user", "epoch", "pid", "sampler", "id", "generation", "revision", "role")
_SCALARS = {inspect.BoolType: "BOOLEAN", inspect.FloatType: "DOUBLE", inspect.DateTimeType: "TIMESTAMPTZ"}
#: `metrics.values` and `metrics.units` as one table.
_VALUES = {"metric": "VARCHAR", "device": "VARCHAR", "value": "DOUBLE", "text": "VARCHAR", "unit": "VARCHAR"}


@dataclass
class Table:
    name: str
    #: SQL types by column.
    columns: dict[str, str] = field(default_factory=dict)
    #: Each own column's path of attributes, and each child's.
    paths: dict[str, tuple[str, ...]] = field(default_factory=dict)
    children: list[tuple[tuple[str, ...], "Table"]] = field(default_factory=list)

    def rows(self, thing: object, keys: Row) -> Iterator[tuple["Table", Row]]:
        row = dict(keys)
        for column, path in self.paths.items():
            value = _at(thing, path)
            row[column] = value or None if self.columns[column] == "TIMESTAMPTZ" else value
        yield self, row
        keys = {name: row[name] for name in _KEYS if name in row}
        for path, child in self.children:
            items = _at(thing, path) or ()
            if isinstance(items, dict):
                yield from ((child, keys | _value_row(name, value, thing)) for name, value in items.items())
            else:
                yield from (found for item in items for found in child.rows(item, keys))


def _at(thing: Any, path: tuple[str, ...]) -> Any:
    for name in path:
        thing = None if thing is None else getattr(thing, name)
    return thing


def _value_row(name: str, value: object, record: Any) -> Row:
    metric, _, device = name.partition("#")
    kind = "text" if isinstance(value, str) else "value"
    return {"metric": metric, "device": device or None, kind: value, "unit": record.units.get(metric)}


def _required(kind: inspect.Type) -> inspect.Type:
    return (
        next(t for t in kind.types if not isinstance(t, inspect.NoneType))
        if isinstance(kind, inspect.UnionType)
        else kind
    )


def _sql_type(kind: inspect.Type) -> str:
    if isinstance(kind, inspect.ListType):
        return f"{_sql_type(kind.item_type)}[]"
    if isinstance(kind, inspect.IntType):
        return "UBIGINT" if kind.ge == 0 else "BIGINT"
    if isinstance(kind, inspect.StrType):
        return "TIMESTAMPTZ" if kind.pattern else "VARCHAR"
    return _SCALARS[type(kind)]


def _leaves(struct: inspect.StructType, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], inspect.Type]]:
    for member in struct.fields:
        kind = _required(member.type)
        if isinstance(kind, inspect.StructType):
            yield from _leaves(kind, (*path, member.name))
        else:
            yield (*path, member.name), kind


def _table(name: str, struct: inspect.StructType, keys: dict[str, str]) -> Table:
    table, nested = Table(name, dict(keys)), []
    for path, kind in _leaves(struct):
        if isinstance(kind, inspect.DictType) or isinstance(getattr(kind, "item_type", None), inspect.StructType):
            nested.append((path, kind))
        elif path[-1] != "cluster":  # which the folder's name gives
            column = path[-1] if path[-1] not in table.columns else "_".join(path if len(path) > 1 else ("own", *path))
            table.columns[column], table.paths[column] = _sql_type(kind), path
    keys = {column: kind for column, kind in table.columns.items() if column in _KEYS}
    for path, kind in nested:
        if isinstance(kind, inspect.ListType) and isinstance(kind.item_type, inspect.StructType):
            table.children.append((path, _table(f"{name}_{path[-1]}", kind.item_type, keys)))
        elif path == ("values",):
            table.children.append((path, Table(f"{name}_values", keys | _VALUES)))
    return table


@functools.cache
def table_of(kind: str) -> Table:
    struct = inspect.type_info(MODELS[kind])
    assert isinstance(struct, inspect.StructType)
    return _table(kind, struct, {})
