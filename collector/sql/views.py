"""Generating the SQL of the views, which present a record type's staging file as its flat tables."""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from collector.sql.derived import derived_table
from collector.sql.tables import METRIC_VALUES, UNTYPED, ChildTable, FieldPath, Table, cast_or_null, read_type, table_of
from spool.records.kinds import ERROR, MODELS
from spool.records.sonar import SampleAttributes

#: Describes a JSON object to DuckDB. Each key has an SQL type, a nested shape, or a list that contains one shape.
Shape = dict[str, Any]
#: The tables that lead from a record type's main table down to one of its tables.
TableChain = list[ChildTable]

_METRIC_VALUES_SHAPE = {"values": "MAP(VARCHAR, JSON)", "units": "MAP(VARCHAR, VARCHAR)"}
_METRIC_VALUES_SELECT = """
    SELECT * EXCLUDE (_entry, _units), split_part(_entry.key, '#', 1) AS metric,
        nullif(_entry.key[length(metric) + 2:], '') AS device,
        CASE WHEN json_type(_entry.value) != 'VARCHAR' THEN _entry.value::DOUBLE END AS value,
        CASE WHEN json_type(_entry.value) = 'VARCHAR' THEN _entry.value ->> '$' END AS text, _units[metric] AS unit
    FROM (SELECT {keys}, unnest(map_entries(_item."values")) AS _entry, _item.units AS _units FROM ({rows}))
"""
_ATTEMPTS_SELECT = """
    WITH latest AS (
        FROM lifecycle
        QUALIFY row_number() OVER (PARTITION BY cluster, id ORDER BY generation DESC, revision DESC, time DESC) = 1
    )
    FROM latest ANTI JOIN (SELECT cluster, unnest(supersedes) AS id FROM latest) USING (cluster, id)
"""


class View(NamedTuple):
    name: str
    #: SQL types by column.
    columns: dict[str, str]
    select: str


def quoted(name: str) -> str:
    """Return a name as an SQL identifier."""
    return '"' + name.replace('"', '""') + '"'


def literal(text: str) -> str:
    """Return text as an SQL string."""
    return "'" + text.replace("'", "''") + "'"


def views_of(kind: str, path: str = "", max_line_bytes: int = 0, *, foreign: bool = False) -> Iterator[View]:
    """Yield the views of a record type whose staging file is `path`. Each view comes after the views that it uses.

    With `foreign`, yield the view of the type's foreign records instead.
    """

    read_json = functools.partial(_read_json, path, max_line_bytes)
    cluster_column = {"cluster": "VARCHAR"}
    if kind == ERROR:
        columns = cluster_column | UNTYPED | {"detail": "VARCHAR"}
        yield View(ERROR, columns, f"FROM {read_json(columns)}")
        return
    if foreign or kind not in MODELS:
        columns = cluster_column | UNTYPED
        yield View(f"other_{kind}", columns, f"FROM {read_json(columns)}")
        return
    is_sonar_type = MODELS[kind].__module__ == SampleAttributes.__module__
    for chain in _all_chains([ChildTable(path=(), table=table_of(kind))]):
        table = chain[-1].table
        records = f"SELECT _item.cluster, _item FROM {read_json(cluster_column | _shape_of(chain))} AS _item"
        yield View(table.name, cluster_column | table.columns, _select_of(chain, records, is_sonar_type))
    if kind == "lifecycle":
        yield View("attempts", cluster_column | table_of(kind).columns, _ATTEMPTS_SELECT)


def derived_view(name: str, path: str = "", max_line_bytes: int = 0) -> View:
    """Return the view of a derived table whose staging file is `path`."""
    columns = {"cluster": "VARCHAR"} | derived_table(name).columns
    shape = {column: read_type(sql_type) for column, sql_type in columns.items()}
    values = (f"{cast_or_null(quoted(column), sql_type)} AS {quoted(column)}" for column, sql_type in columns.items())
    return View(name, columns, f"SELECT {', '.join(values)} FROM {_read_json(path, max_line_bytes, shape)}")


def _read_json(path: str, max_line_bytes: int, shape: Shape) -> str:
    columns = ", ".join(f"{literal(key)}: {literal(_sql_type_of(part))}" for key, part in shape.items())
    return (
        f"read_json({literal(path)}, columns = {{{columns}}}, format = 'newline_delimited', "
        f"hive_partitioning = false, maximum_object_size = {max_line_bytes})"
    )


def _all_chains(chain: TableChain) -> Iterator[TableChain]:
    """Yield a chain, and the chain to each table below its last table."""
    yield chain
    for child in chain[-1].table.children:
        yield from _all_chains([*chain, child])


def _contributed_columns(table: Table, target: Table) -> dict[str, FieldPath]:
    """Return the columns that `target` gets from `table`: all of them if it is that table, else the inherited keys."""
    if table is target:
        return table.paths
    inherited = target.columns.keys() - target.paths.keys()
    return {column: path for column, path in table.paths.items() if column in inherited}


def _shape_of(chain: TableChain) -> Shape:
    """Return a shape with only the values that the last table needs, because DuckDB converts all that is in a shape."""
    table = chain[0].table
    shape: Shape = {}
    parts: list[tuple[FieldPath, Any]] = [
        (path, read_type(table.columns[column]))
        for column, path in _contributed_columns(table, chain[-1].table).items()
    ]
    if len(chain) > 1:
        child = chain[1]
        if child.table.name == METRIC_VALUES:
            shape |= _METRIC_VALUES_SHAPE
        else:
            parts.append((child.path, [_shape_of(chain[1:])]))
    for path, part in parts:
        inner = shape
        for member in path[:-1]:
            inner = inner.setdefault(member.encode_name, {})
        inner[path[-1].encode_name] = part
    return shape


def _sql_type_of(shape: Any) -> str:
    if isinstance(shape, dict):
        members = ", ".join(f"{quoted(key)} {_sql_type_of(part)}" for key, part in shape.items())
        return f"STRUCT({members or '_ JSON'})"  # A struct must have at least one member.
    if isinstance(shape, list):
        return f"{_sql_type_of(shape[0])}[]"
    return str(shape)


def _select_of(chain: TableChain, records: str, is_sonar_type: bool) -> str:
    """Return the SELECT for the last table of a chain. It nests one subquery for each table.

    Each subquery passes on the key columns so far, and `_item`: the object that the next table's columns come from.
    """
    select = records
    keys = ["cluster"]
    for (_, table), child in zip(chain, [*chain[1:], None], strict=True):
        columns = _contributed_columns(table, chain[-1].table)
        expressions = list(keys)
        for column, path in columns.items():
            expressions.append(f"{_value_sql(path, table.columns[column], is_sonar_type)} AS {quoted(column)}")
        if child and child.table.name == METRIC_VALUES:
            return _METRIC_VALUES_SELECT.format(keys=", ".join(expressions), rows=select)
        if child:
            expressions.append(f"unnest({_path_sql(child.path)}) AS _item")
        select = f"SELECT {', '.join(expressions)} FROM ({select})"
        keys += map(quoted, columns)
    return select


def _path_sql(path: FieldPath) -> str:
    return ".".join(["_item", *(quoted(member.encode_name) for member in path)])


def _value_sql(path: FieldPath, sql_type: str, is_sonar_type: bool) -> str:
    """Return SQL for a field's value, or for its default if it is absent.

    In jobspool's own record types, the default applies only if the enclosing object is present.
    """
    member = path[-1]
    default = member.default if member.default_factory is msgspec.NODEFAULT else member.default_factory()
    if default is None or default is msgspec.NODEFAULT or sql_type == "TIMESTAMPTZ":
        return cast_or_null(_path_sql(path), sql_type)
    text = default if isinstance(default, str) and sql_type != "JSON" else msgspec.json.encode(default).decode()
    value = cast_or_null(f"coalesce({_path_sql(path)}, {literal(text)}::{read_type(sql_type)})", sql_type)
    if is_sonar_type or len(path) == 1:
        return value
    return f"CASE WHEN {_path_sql(path[:-1])} IS NOT NULL THEN {value} END"
