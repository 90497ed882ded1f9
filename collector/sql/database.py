"""Running a query in a temporary DuckDB database, which exists only while the result is being read."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from collector.archive.reader import Archive
from collector.sql.derived import DERIVED_TABLES
from collector.sql.staging import record_rows, write_staging_file
from collector.sql.tables import table_of
from collector.sql.views import derived_view, quoted, views_of
from spool.errors import JobspoolError, UsageError
from spool.query import Query
from spool.records.kinds import ADDED_KINDS, ERROR, MODELS
from spool.text import is_valid_text

try:
    import duckdb
except ImportError:
    raise UsageError(
        "SQL needs DuckDB, which is not installed. In jobspool's source directory, run: pip install '.[sql]'"
    ) from None

Parameters = Sequence[object] | Mapping[str, object] | None

#: The line size that DuckDB is told to expect, unless a line is longer. Its buffers grow with this number.
_DEFAULT_LINE_BYTES = 1 << 20
_MAX_THREADS = 4
_SETTINGS = {"autoinstall_known_extensions": False, "python_enable_replacements": False, "memory_limit": "1GiB"}


@contextmanager
def run_query(
    text: str, parameters: Parameters, query: Query, archive: Archive, directory: Path
) -> Iterator[tuple[list[str], Iterator[dict[str, Any]]]]:
    """Run the statements in `text` on the records that `query` selects. Yield the columns and rows of the last one.

    Temporary files go into `directory`.
    """
    threads = min(len(os.sched_getaffinity(0)), _MAX_THREADS)
    settings: dict[str, Any] = {**_SETTINGS, "temp_directory": str(directory / "spill"), "threads": threads}
    try:
        with duckdb.connect(config=settings) as connection:
            connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
            _LazyDatabase(connection, directory, query, archive).run(text, parameters)
            columns = _unique_column_names(column[0] for column in connection.description or [])
            yield columns, _fetch_rows(connection, columns)
    except duckdb.Error as error:
        message = " ".join(str(error).partition("\n\nLINE ")[0].split())
        if isinstance(error, duckdb.OutOfMemoryException | duckdb.IOException | duckdb.InternalException):
            raise JobspoolError(message) from None
        raise UsageError(message) from None


class _StagedType(NamedTuple):
    """What one staging file holds."""

    kind: str
    #: Whether it holds the foreign records of a known type.
    foreign: bool = False
    #: Whether `kind` is the name of a derived table, and not of a record type.
    derived: bool = False

    @property
    def file_name(self) -> str:
        if self.derived:
            return f"{self.kind}.derived.jsonl.zst"
        return f"{self.kind}.foreign.jsonl.zst" if self.foreign else f"{self.kind}.jsonl.zst"

    @property
    def is_unknown(self) -> bool:
        """Whether its view is `other_<type>`."""
        return not self.derived and (self.foreign or self.kind not in (*MODELS, ERROR))

    @property
    def has_node(self) -> bool:
        return self.foreign or self.kind not in MODELS or "node" in table_of(self.kind).columns


class _LazyDatabase:
    """Reads a record type from the archive only when a statement needs it.

    The views of each type read a staging file, which is missing at first. When DuckDB fails to open one, that file is
    written and the statement runs again. So DuckDB itself determines which types a statement uses.
    """

    def __init__(self, connection: duckdb.DuckDBPyConnection, directory: Path, query: Query, archive: Archive) -> None:
        self._connection = connection
        self._directory = directory
        self._query = query
        self._archive = archive
        #: The record type of each staging file that has not been written yet.
        self._missing_files: dict[Path, _StagedType] = {}

    def run(self, text: str, parameters: Parameters) -> None:
        if "\0" in text or not is_valid_text(text):
            raise UsageError("Invalid query. It must be UTF-8 text with no NUL characters")
        statements = self._connection.extract_statements(text)
        if not statements:
            raise UsageError("The query is empty. Give an SQL statement, such as: SELECT count(*) FROM sample")
        other_kinds = re.findall(r"\bother_([\w-]{1,64})", text, re.ASCII)
        staged_types = [_StagedType(kind) for kind in (*MODELS, ERROR)]
        staged_types += [_StagedType(kind, foreign=kind in ADDED_KINDS) for kind in other_kinds]
        staged_types += [_StagedType(name, derived=True) for name in DERIVED_TABLES]
        for staged in dict.fromkeys(staged_types):
            path = self._directory / staged.file_name
            self._missing_files[path] = staged
            self._load(staged, path, rows=())  # A view can be created only while its file exists.
        if statements[0].type == duckdb.StatementType.SELECT and not statements[0].named_parameters:
            # This only resolves the names, so that a misspelt one is reported before any records are read.
            self._connection.sql(statements[0])
        for path in self._missing_files:
            path.unlink()
        for statement in statements:
            self._execute(statement, parameters if statement.named_parameters else None)

    def _execute(self, statement: duckdb.Statement, parameters: Parameters) -> None:
        while True:
            try:
                self._connection.execute(statement, parameters)
                return
            except duckdb.IOException as error:
                path = self._missing_file_named_in(error)
                if path is None:
                    raise
            staged = self._missing_files.pop(path)
            self._check_case_conflict(staged)
            self._load(staged, path, self._rows_of(staged))

    def _rows_of(self, staged: _StagedType) -> Iterator[object]:
        if staged.derived:
            return DERIVED_TABLES[staged.kind].rows(self._archive, self._query)
        # Types that have no node are not filtered by node, so that one node's samples can be joined with jobs.
        nodes = self._query.nodes if staged.has_node else frozenset()
        query = replace(self._query, kinds=frozenset({staged.kind}), nodes=nodes)
        return record_rows(self._archive, self._archive.stored(query), staged.foreign)

    def _missing_file_named_in(self, error: duckdb.IOException) -> Path | None:
        """Return the staging file that DuckDB failed to open. Its exception has the path only in the message."""
        message = str(error)
        return next((path for path in self._missing_files if f"{self._directory.name}/{path.name}" in message), None)

    def _check_case_conflict(self, staged: _StagedType) -> None:
        """Raise UsageError if the query names two types that would share a view, because SQL ignores case."""
        for other in self._missing_files.values():
            same_view = other.kind.lower() == staged.kind.lower() and other.is_unknown and staged.is_unknown
            if same_view and any(self._archive.stored(replace(self._query, kinds=frozenset({other.kind})))):
                raise UsageError(
                    f"The record types {other.kind} and {staged.kind} differ only by case, which SQL ignores. "
                    "Use a separate query for each"
                )

    def _load(self, staged: _StagedType, path: Path, rows: Iterable[object]) -> None:
        """Write the staging file of a record type or a derived table, and create its views."""
        max_line_bytes = max(write_staging_file(rows, path), _DEFAULT_LINE_BYTES)
        if staged.derived:
            views = [derived_view(staged.kind, str(path), max_line_bytes)]
        else:
            views = list(views_of(staged.kind, str(path), max_line_bytes, foreign=staged.foreign))
        for view in views:
            self._connection.execute(f"CREATE OR REPLACE VIEW {quoted(view.name)} AS {view.select}")


def _unique_column_names(names: Iterable[str]) -> list[str]:
    """Add `_2`, `_3` and so on to repeated names. A join can repeat a name, but each row becomes a dict."""
    unique_names: list[str] = []
    for name in names:
        unique, number = name, 1
        while unique in unique_names:
            number += 1
            unique = f"{name}_{number}"
        unique_names.append(unique)
    return unique_names


def _fetch_rows(connection: duckdb.DuckDBPyConnection, columns: list[str]) -> Iterator[dict[str, Any]]:
    while columns and (rows := connection.fetchmany(2048)):
        yield from (dict(zip(columns, row, strict=True)) for row in rows)
