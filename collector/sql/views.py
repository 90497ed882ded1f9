"""The views: the flat tables of a record type, as SQL over a JSON Lines file of its attributes."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import msgspec
from msgspec import inspect

from collector.sql.tables import METRIC_VALUES, UNTYPED, Fields, Table, cast_or_null, read_type, table_of
from spool.records.kinds import ERROR, MODELS
from spool.records.sonar import SampleAttributes

#: A key's SQL type, an object's keys, or a list of one such object.
Shape = dict[str, Any]

_VALUE_SOURCES = {"values": "MAP(VARCHAR, JSON)", "units": "MAP(VARCHAR, VARCHAR)"}
_VALUES = """
    SELECT * EXCLUDE (_entry, _units), split_part(_entry.key, '#', 1) AS metric,
        nullif(_entry.key[length(metric) + 2:], '') AS device,
        CASE WHEN json_type(_entry.value) != 'VARCHAR' THEN _entry.value::DOUBLE END AS value,
        CASE WHEN json_type(_entry.value) = 'VARCHAR' THEN _entry.value ->> '$' END AS text, _units[metric] AS unit
    FROM (SELECT {keys}, unnest(map_entries(_item."values")) AS _entry, _item.units AS _units FROM ({rows}))
"""
_ATTEMPTS = """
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
    return '"' + name.replace('"', '""') + '"'


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def views_of(kind: str, path: str = "", longest_line: int = 0) -> Iterator[View]:
    """A view comes after those that it is made from."""

    def records(shape: Shape) -> str:
        columns = ", ".join(f"{literal(key)}: {literal(_type(part))}" for key, part in shape.items())
        return (
            f"read_json({literal(path)}, columns = {{{columns}}}, format = 'newline_delimited', "
            f"hive_partitioning = false, maximum_object_size = {longest_line})"
        )

    if kind not in MODELS:
        columns = {"cluster": "VARCHAR"} | UNTYPED | ({"detail": "VARCHAR"} if kind == ERROR else {})
        yield View(kind if kind == ERROR else f"other_{kind}", columns, f"FROM {records(columns)}")
        return
    sonars = MODELS[kind].__module__ == SampleAttributes.__module__
    for chain in _chains([((), table_of(kind))]):
        table = chain[-1][1]
        rows = f"SELECT _item.cluster, _item FROM {records({'cluster': 'VARCHAR'} | _shape(chain))} AS _item"
        yield View(table.name, {"cluster": "VARCHAR"} | table.columns, _select(chain, rows, sonars))
    if kind == "lifecycle":
        yield View("attempts", {"cluster": "VARCHAR"} | table_of(kind).columns, _ATTEMPTS)


def _chains(chain: list[tuple[Fields, Table]]) -> Iterator[list[tuple[Fields, Table]]]:
    """For each table, the way to it from the record's own."""
    yield chain
    for child in chain[-1][1].children:
        yield from _chains([*chain, child])


def _own(table: Table, last: Table) -> dict[str, Fields]:
    """The columns that `last` has from `table`: all, or the keys that it inherits."""
    inherited = last.columns.keys() - last.paths.keys()
    if table is not last:
        return {column: path for column, path in table.paths.items() if column in inherited}
    return table.paths


def _shape(chain: list[tuple[Fields, Table]]) -> Shape:
    """Only what the last table needs, since DuckDB converts all of a nested value that it is told of."""
    (_, table), *rest = chain
    parts: list[tuple[Fields, Any]] = [
        (path, read_type(table.columns[column])) for column, path in _own(table, chain[-1][1]).items()
    ]
    shape: Shape = {}
    if rest and rest[0][1].name == METRIC_VALUES:
        shape |= _VALUE_SOURCES
    elif rest:
        parts.append((rest[0][0], [_shape(rest)]))
    for path, part in parts:
        inner = shape
        for member in path[:-1]:
            inner = inner.setdefault(member.encode_name, {})
        inner[path[-1].encode_name] = part
    return shape


def _type(shape: Any) -> str:
    if isinstance(shape, dict):
        return f"STRUCT({', '.join(f'{quoted(key)} {_type(part)}' for key, part in shape.items()) or '_ JSON'})"
    return f"{_type(shape[0])}[]" if isinstance(shape, list) else str(shape)


def _select(chain: list[tuple[Fields, Table]], rows: str, sonars: bool) -> str:
    """At each step `rows` has the keys so far, and `_item`: the object that the step's columns come from."""
    keys, last = ["cluster"], chain[-1][1]
    for (_, table), below in zip(chain, [*chain[1:], None], strict=True):
        own = _own(table, last)
        values = [f"{_value(path, table.columns[column], sonars)} AS {quoted(column)}" for column, path in own.items()]
        if below and below[1].name == METRIC_VALUES:
            return _VALUES.format(keys=", ".join(keys + values), rows=rows)
        items = [f"unnest({_at(below[0])}) AS _item"] if below else []
        rows = f"SELECT {', '.join(keys + values + items)} FROM ({rows})"
        keys += map(quoted, own)
    return rows


def _at(path: Iterable[inspect.Field]) -> str:
    return ".".join(["_item", *(quoted(member.encode_name) for member in path)])


def _value(path: Fields, sql_type: str, sonars: bool) -> str:
    """An absent field has its default. In our own types, that holds only where the object around it is there."""
    member = path[-1]
    default = member.default if member.default_factory is msgspec.NODEFAULT else member.default_factory()
    if default is None or default is msgspec.NODEFAULT or sql_type == "TIMESTAMPTZ":
        return cast_or_null(_at(path), sql_type)
    text = default if isinstance(default, str) and sql_type != "JSON" else msgspec.json.encode(default).decode()
    value = cast_or_null(f"coalesce({_at(path)}, {literal(text)}::{read_type(sql_type)})", sql_type)
    return value if sonars or len(path) == 1 else f"CASE WHEN {_at(path[:-1])} IS NOT NULL THEN {value} END"
