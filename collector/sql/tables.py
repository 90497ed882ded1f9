"""Records as rows of flat, typed tables. The tables follow from the record types.

A list of objects becomes a table of its own, whose rows repeat the keys of the objects around them.
What has no fixed shape, such as a dict, becomes a JSON column.
"""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from msgspec import inspect

from spool.records.base import Timestamp
from spool.records.kinds import MODELS

Row = dict[str, Any]
#: The way from an object to a value inside it.
Fields = tuple[inspect.Field, ...]

_KEYS = ("time", "node", "job", "user", "epoch", "pid", "sampler", "id", "generation", "revision", "role")
_SCALARS = {inspect.BoolType: "BOOLEAN", inspect.FloatType: "DOUBLE", inspect.DateTimeType: "TIMESTAMPTZ"}
#: `metrics.values` and `metrics.units` as one table.
METRIC_VALUES = "metrics_values"
_NOT_COLUMNS = {("metrics", "values"), ("metrics", "units")}
_VALUES = {"metric": "VARCHAR", "device": "VARCHAR", "value": "DOUBLE", "text": "VARCHAR", "unit": "VARCHAR"}
#: For errors, and for types that this release does not know.
UNTYPED = {"time": "TIMESTAMPTZ", "node": "VARCHAR", "record": "VARCHAR"}
#: The column types that cannot hold every value that intake accepts, each with a type that can.
_WIDER_TYPES = {"TIMESTAMPTZ": "VARCHAR", "BIGINT": "HUGEINT"}


@dataclass
class Table:
    name: str
    #: SQL types by column.
    columns: dict[str, str] = field(default_factory=dict)
    #: Each own column's path of attributes, and each child's.
    paths: dict[str, Fields] = field(default_factory=dict)
    children: list[tuple[Fields, "Table"]] = field(default_factory=list)

    def rows(self, thing: object, keys: Row) -> Iterator[tuple["Table", Row]]:
        row = dict(keys)
        for column, path in self.paths.items():
            row[column] = _at(thing, path)
        yield self, row
        keys = {name: row[name] for name in _KEYS if name in row}
        for path, child in self.children:
            items = _at(thing, path) or ()
            if isinstance(items, dict):
                yield from ((child, keys | _value_row(name, value, thing)) for name, value in items.items())
            else:
                yield from (found for item in items for found in child.rows(item, keys))


def read_type(sql_type: str) -> str:
    """The type in which DuckDB must read a column from JSON, so that no value fails the whole file."""
    item_type = sql_type.rstrip("[]")
    return sql_type.replace(item_type, _WIDER_TYPES.get(item_type, item_type))


def cast_or_null(value: str, sql_type: str) -> str:
    """SQL that turns a value of the `read_type` into the column's type, or into NULL if it does not fit."""
    if read_type(sql_type) == sql_type:
        return value
    cast = f"TRY_CAST({value} AS {sql_type})"
    if sql_type != "TIMESTAMPTZ":
        return cast
    # DuckDB has more years than Python has, and than RFC 3339 can write.
    return f"CASE WHEN {cast} BETWEEN '0001-01-01 00:00:00+00' AND '9999-12-31 23:59:59.999999+00' THEN {cast} END"


def _at(thing: Any, path: Fields) -> Any:
    for member in path:
        thing = None if thing is None else getattr(thing, member.name)
    return thing


def _value_row(name: str, value: object, record: Any) -> Row:
    metric, _, device = name.partition("#")
    kind = "text" if isinstance(value, str) else "value"
    return {"metric": metric, "device": device or None, kind: value, "unit": record.units.get(metric)}


def _required(kind: inspect.Type) -> inspect.Type:
    if isinstance(kind, inspect.UnionType):
        known = [member for member in kind.types if not isinstance(member, inspect.NoneType)]
        if {type(member) for member in known} == {inspect.IntType, inspect.FloatType}:
            return inspect.FloatType()
        return known[0] if len(known) == 1 else kind
    return kind


def _sql_type(kind: inspect.Type) -> str:
    if isinstance(kind, inspect.CollectionType):
        return f"{_sql_type(_required(kind.item_type))}[]"
    if isinstance(kind, inspect.IntType):
        return "UBIGINT" if kind.ge == 0 else "BIGINT"
    if isinstance(kind, inspect.StrType):
        return "TIMESTAMPTZ" if kind == inspect.type_info(Timestamp) else "VARCHAR"
    if isinstance(kind, inspect.LiteralType | inspect.EnumType):
        return "VARCHAR"
    return _SCALARS.get(type(kind), "JSON")


def _leaves(struct: inspect.StructType, path: Fields = ()) -> Iterator[tuple[Fields, inspect.Type]]:
    for member in struct.fields:
        kind = _required(member.type)
        if isinstance(kind, inspect.StructType):
            yield from _leaves(kind, (*path, member))
        else:
            yield (*path, member), kind


def _table(name: str, struct: inspect.StructType, keys: dict[str, str]) -> Table:
    table, nested = Table(name, dict(keys)), []
    for path, kind in _leaves(struct):
        names = [member.name for member in path]
        if isinstance(kind, inspect.ListType) and isinstance(kind.item_type, inspect.StructType):
            nested.append((path, kind.item_type))
        elif names[-1] != "cluster" and (name, *names) not in _NOT_COLUMNS:  # the directory's name gives the cluster
            column = names[-1] if names[-1] not in table.columns else "_".join(names if names[1:] else ["own", *names])
            table.columns[column], table.paths[column] = _sql_type(kind), path
    keys = {column: kind for column, kind in table.columns.items() if column in _KEYS}
    table.children = [(path, _table(f"{name}_{path[-1].name}", item, keys)) for path, item in nested]
    if name == "metrics":
        values = tuple(member for member in struct.fields if member.name == "values")
        table.children.append((values, Table(METRIC_VALUES, keys | _VALUES)))
    return table


@functools.cache
def table_of(kind: str) -> Table:
    struct = inspect.type_info(MODELS[kind])
    assert isinstance(struct, inspect.StructType)
    return _table(kind, struct, {})
