"""Running a query in a DuckDB that lives only as long as its answer is read."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from collector.archive.reader import Archive
from collector.sql.staging import stage
from collector.sql.tables import table_of
from collector.sql.views import quoted, views_of
from spool.errors import JobspoolError, UsageError
from spool.query import Query
from spool.reader import Stored
from spool.records.kinds import ERROR, MODELS

try:
    import duckdb
except ImportError:
    raise UsageError("SQL needs DuckDB; in jobspool's clone, run: pip install '.[sql]'") from None

Parameters = Sequence[object] | Mapping[str, object] | None

_LINE_BYTES = 1 << 20  # DuckDB's buffers grow with the longest line that it is told to expect
_SETTINGS = {"autoinstall_known_extensions": False, "python_enable_replacements": False, "memory_limit": "1GiB"}


@contextmanager
def answer(
    text: str, parameters: Parameters, query: Query, archive: Archive, directory: Path
) -> Iterator[tuple[list[str], Iterator[dict[str, Any]]]]:
    """The columns and rows of the last statement in `text`, over the records that `query` selects."""
    own = {"temp_directory": str(directory / "spill"), "threads": min(len(os.sched_getaffinity(0)), 4)}
    settings: dict[str, Any] = _SETTINGS | own
    try:
        with duckdb.connect(config=settings) as connection:
            connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
            _Database(connection, directory, query, archive).run(text, parameters)
            columns = _distinct(column[0] for column in connection.description or [])
            yield columns, _rows(connection, columns)
    except duckdb.Error as error:
        failed = isinstance(error, duckdb.OutOfMemoryException | duckdb.IOException | duckdb.InternalException)
        message = " ".join(str(error).partition("\n\nLINE ")[0].split())
        raise (JobspoolError if failed else UsageError)(message) from None


class _Database:
    """A type's file is missing until DuckDB asks for it. So DuckDB itself tells which types a statement reads."""

    def __init__(self, connection: duckdb.DuckDBPyConnection, directory: Path, query: Query, archive: Archive) -> None:
        self._connection = connection
        self._directory = directory
        self._query = query
        self._archive = archive
        self._missing: dict[Path, str] = {}

    def run(self, text: str, parameters: Parameters) -> None:
        if re.search("[\0\ud800-\udfff]", text):
            raise UsageError("the query is not UTF-8 text")
        statements = self._connection.extract_statements(text)
        if not statements:
            raise UsageError("the query is empty")
        for kind in dict.fromkeys([*MODELS, ERROR, *re.findall(r"\bother_([\w-]{1,64})", text, re.ASCII)]):
            self._missing[path := self._directory / f"{kind}.jsonl.zst"] = kind
            self._load(kind, path, ())
        if statements[0].type == duckdb.StatementType.SELECT and not statements[0].named_parameters:
            self._connection.sql(statements[0])  # only binds, so that a misspelt name is told before a long read
        for path in self._missing:
            path.unlink()
        for statement in statements:
            self._execute(statement, parameters if statement.named_parameters else None)

    def _execute(self, statement: duckdb.Statement, parameters: Parameters) -> None:
        while True:
            try:
                self._connection.execute(statement, parameters)
                return
            except duckdb.IOException as error:
                path = next(
                    (path for path in self._missing if f"{self._directory.name}/{path.name}" in str(error)), None
                )
                if path is None:
                    raise
            kind = self._missing.pop(path)
            self._refuse_other_spellings(kind)
            # A join of one node's samples with their jobs needs the records that belong to no node.
            nodes = self._query.nodes if kind not in MODELS or "node" in table_of(kind).columns else frozenset()
            self._load(kind, path, self._archive.stored(replace(self._query, kinds=frozenset({kind}), nodes=nodes)))

    def _refuse_other_spellings(self, kind: str) -> None:
        """Raise UsageError if the query names two types that have one view, because SQL's names ignore case."""
        for other in self._missing.values():
            same_view = other.lower() == kind.lower() and {kind, other}.isdisjoint({*MODELS, ERROR})
            if same_view and any(self._archive.stored(replace(self._query, kinds=frozenset({other})))):
                raise UsageError(f"the types {other} and {kind} differ only by case; use one query for each")

    def _load(self, kind: str, path: Path, records: Iterable[Stored]) -> None:
        for view in views_of(kind, str(path), max(stage(self._archive, records, path), _LINE_BYTES)):
            self._connection.execute(f"CREATE OR REPLACE VIEW {quoted(view.name)} AS {view.select}")


def _distinct(names: Iterable[str]) -> list[str]:
    """A join can give two columns one name, and a row is a dict."""
    found: list[str] = []
    for name in names:
        unique, number = name, 1
        while unique in found:
            unique = f"{name}_{(number := number + 1)}"
        found.append(unique)
    return found


def _rows(connection: duckdb.DuckDBPyConnection, columns: list[str]) -> Iterator[dict[str, Any]]:
    while columns and (rows := connection.fetchmany(2048)):
        yield from (dict(zip(columns, row, strict=True)) for row in rows)
