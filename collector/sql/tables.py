"""The flat, typed tables of the SQL views and of Parquet exports. They are generated from the record types.

A list of objects becomes a child table, whose rows repeat the key columns of the enclosing objects.
A value with no fixed structure, such as a dict, becomes a JSON column.
"""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from msgspec import inspect

from spool.records.base import Timestamp
from spool.records.kinds import MODELS

Row = dict[str, Any]
#: The fields that lead from an object to a value that is nested in it.
FieldPath = tuple[inspect.Field, ...]

#: The columns that a child table inherits.
_KEY_COLUMNS = (
    *("time", "node", "role", "sampler"),
    *("job", "user", "epoch", "pid"),
    *("id", "generation", "revision"),
    *("index", "uuid"),
)
#: A `usage` record's series also needs its job and its times.
_USAGE_KEY_COLUMNS = ("time", "node", "revision", "partial", "job_id", "user", "start", "ends")
_SCALAR_TYPES = {inspect.BoolType: "BOOLEAN", inspect.FloatType: "DOUBLE", inspect.DateTimeType: "TIMESTAMPTZ"}
#: The name of the table that combines `metrics.values` and `metrics.units`, with one row for each value.
METRIC_VALUES = "metrics_values"
_METRIC_VALUE_FIELDS = {("metrics", "values"), ("metrics", "units")}
_METRIC_VALUE_COLUMNS = {
    "metric": "VARCHAR",
    "device": "VARCHAR",
    "value": "DOUBLE",
    "text": "VARCHAR",
    "unit": "VARCHAR",
}
#: The columns for error records, and for record types that this release does not know.
UNTYPED = {"time": "TIMESTAMPTZ", "node": "VARCHAR", "record": "VARCHAR"}
#: The column types that cannot hold every value that intake accepts, each with a type that can.
_WIDER_TYPES = {"TIMESTAMPTZ": "VARCHAR", "BIGINT": "HUGEINT"}


class ChildTable(NamedTuple):
    #: Leads from the parent's object to the list that has this table's rows.
    path: FieldPath
    table: "Table"


@dataclass
class Table:
    name: str
    #: SQL types by column.
    columns: dict[str, str] = field(default_factory=dict)
    #: The path to the value of each column, except for the inherited key columns.
    paths: dict[str, FieldPath] = field(default_factory=dict)
    children: list[ChildTable] = field(default_factory=list)
    #: The columns that the child tables inherit.
    keys: list[str] = field(default_factory=list)

    def rows(self, source: object, keys: Row) -> Iterator[tuple["Table", Row]]:
        """Yield the row for an object, then the rows of its child tables. `keys` are the inherited columns."""
        row = dict(keys)
        for column, path in self.paths.items():
            row[column] = _value_at(source, path)
        yield self, row
        keys = {name: row[name] for name in self.keys}
        for path, child in self.children:
            items = _value_at(source, path) or ()
            if isinstance(items, dict):
                for name, value in items.items():
                    yield child, keys | _metric_value_row(name, value, source)
            else:
                for item in items:
                    yield from child.rows(item, keys)


def read_type(sql_type: str) -> str:
    """Return the type as which DuckDB must read a column from JSON, so that one extreme value cannot fail the file."""
    item_type = sql_type.rstrip("[]")
    return sql_type.replace(item_type, _WIDER_TYPES.get(item_type, item_type))


def cast_or_null(value: str, sql_type: str) -> str:
    """Return SQL that casts a value from the `read_type` to the column's type, or to NULL if it does not fit."""
    if read_type(sql_type) == sql_type:
        return value
    cast = f"TRY_CAST({value} AS {sql_type})"
    if sql_type != "TIMESTAMPTZ":
        return cast
    # DuckDB supports years that neither Python nor RFC 3339 can represent.
    return f"CASE WHEN {cast} BETWEEN '0001-01-01 00:00:00+00' AND '9999-12-31 23:59:59.999999+00' THEN {cast} END"


def _value_at(source: Any, path: FieldPath) -> Any:
    for member in path:
        source = None if source is None else getattr(source, member.name)
    return source


def _metric_value_row(name: str, value: object, record: Any) -> Row:
    metric, _, device = name.partition("#")
    column = "text" if isinstance(value, str) else "value"
    return {"metric": metric, "device": device or None, column: value, "unit": record.units.get(metric)}


def _without_none(field_type: inspect.Type) -> inspect.Type:
    """Return `X` for `X | None`, and `float` for `int | float`."""
    if not isinstance(field_type, inspect.UnionType):
        return field_type
    members = [member for member in field_type.types if not isinstance(member, inspect.NoneType)]
    if {type(member) for member in members} == {inspect.IntType, inspect.FloatType}:
        return inspect.FloatType()
    return members[0] if len(members) == 1 else field_type


def _sql_type(field_type: inspect.Type) -> str:
    if isinstance(field_type, inspect.CollectionType):
        return f"{_sql_type(_without_none(field_type.item_type))}[]"
    if isinstance(field_type, inspect.IntType):
        return "UBIGINT" if field_type.ge == 0 else "BIGINT"
    if isinstance(field_type, inspect.StrType):
        return "TIMESTAMPTZ" if field_type == inspect.type_info(Timestamp) else "VARCHAR"
    if isinstance(field_type, inspect.LiteralType | inspect.EnumType):
        return "VARCHAR"
    return _SCALAR_TYPES.get(type(field_type), "JSON")


def _flat_fields(struct: inspect.StructType, path: FieldPath = ()) -> Iterator[tuple[FieldPath, inspect.Type]]:
    """Yield the path and type of each field. A nested object is replaced by its own fields."""
    for member in struct.fields:
        field_type = _without_none(member.type)
        if isinstance(field_type, inspect.StructType):
            yield from _flat_fields(field_type, (*path, member))
        else:
            yield (*path, member), field_type


def _column_name(field_names: list[str], table: Table) -> str:
    """Return the name of the last field. If the table already has that column, add a prefix."""
    if field_names[-1] not in table.columns:
        return field_names[-1]
    if len(field_names) == 1:
        return f"own_{field_names[0]}"
    return "_".join(field_names)


def _usage_column_name(field_names: list[str]) -> str:
    """Return the whole path, because nested objects come in pairs, such as `first` and `last`."""
    return "_".join(field_names).replace("_times_times", "_times")


def _build_table(name: str, struct: inspect.StructType, inherited_columns: dict[str, str]) -> Table:
    table = Table(name, dict(inherited_columns))
    is_usage = name.partition("_")[0] == "usage"
    object_lists = []
    for path, field_type in _flat_fields(struct):
        field_names = [member.name for member in path]
        if isinstance(field_type, inspect.ListType) and isinstance(field_type.item_type, inspect.StructType):
            object_lists.append((path, field_type.item_type))
        # `cluster` is left out, because a Parquet export has it in the directory's name.
        elif field_names[-1] != "cluster" and (name, *field_names) not in _METRIC_VALUE_FIELDS:
            column = _usage_column_name(field_names) if is_usage else _column_name(field_names, table)
            table.columns[column] = _sql_type(field_type)
            table.paths[column] = path
    table.keys = [column for column in table.columns if column in (_USAGE_KEY_COLUMNS if is_usage else _KEY_COLUMNS)]
    key_columns = {column: table.columns[column] for column in table.keys}
    for path, item_type in object_lists:
        table.children.append(ChildTable(path, _build_table(f"{name}_{path[-1].name}", item_type, key_columns)))
    if name == "metrics":
        values_path = tuple(member for member in struct.fields if member.name == "values")
        table.children.append(ChildTable(values_path, Table(METRIC_VALUES, key_columns | _METRIC_VALUE_COLUMNS)))
    return table


@functools.cache
def table_of(kind: str) -> Table:
    """Return the main table of a record type, with its child tables."""
    return build_table(kind, MODELS[kind])


def build_table(name: str, model: type) -> Table:
    """Return the table that has a row for each instance of a struct."""
    struct = inspect.type_info(model)
    assert isinstance(struct, inspect.StructType)
    return _build_table(name, struct, {})
