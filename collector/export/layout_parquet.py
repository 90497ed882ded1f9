"""The `parquet` layout: tables that are partitioned by cluster and day, with one file for each commit."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import msgspec

from collector.export.layout import LayoutOutput, SelectedRecords
from collector.sql.tables import UNTYPED, Row, Table, cast_or_null, read_type, table_of
from collector.sql.views import quoted
from spool.archive.manifest import JournalEntry
from spool.errors import JobspoolError, UsageError
from spool.records.decode import seconds_of
from spool.records.foreign import decode_own
from spool.records.kinds import MODELS
from spool.records.names import shortened
from spool.records.times import moment

#: A directory name can have at most 255 bytes.
_MAX_CLUSTER_NAME_BYTES = 255 - len("cluster=")
#: DuckDB sizes its buffers by the maximum line length that it is given. That is raised only if a row needs it.
_MIN_LINE_BYTES = 1 << 20


@dataclass
class RowFile:
    """A temporary JSON Lines file with the rows of one table, for DuckDB to convert."""

    table: Table
    path: Path
    max_line_bytes: int = _MIN_LINE_BYTES

    def line_of(self, row: Row) -> bytes:
        """Return a row's line, and note its length."""
        line = msgspec.json.encode(row) + b"\n"
        self.max_line_bytes = max(self.max_line_bytes, len(line))
        return line

    def append(self, rows: Iterable[Row]) -> None:
        with self.path.open("ab") as file:
            file.writelines(map(self.line_of, rows))


def partition_of(cluster: str, day: str) -> str:
    """Return the directory of a cluster's day within a table."""
    return f"cluster={shortened(cluster, _MAX_CLUSTER_NAME_BYTES)}/day={day}"


def _rows(kind: str, node: str, line: bytes) -> Iterator[tuple[Table, Row]]:
    """Return the rows of one record, each with its table."""
    if kind in MODELS and (attributes := decode_own(line, MODELS[kind])):
        return table_of(kind).rows(attributes, {})
    row = {"time": moment(seconds_of(line)), "node": node or None, "record": line.decode()}
    return iter([(Table(kind if kind == "error" else f"other_{kind}", UNTYPED), row)])


class ParquetLayout:
    span_hours = 1

    def __init__(self) -> None:
        try:
            import duckdb
        except ImportError:
            raise UsageError(
                "The parquet layout needs DuckDB. In jobspool's source directory, run: pip install '.[parquet]'"
            ) from None
        self._duckdb_error = duckdb.Error
        self._duckdb = duckdb.connect(config={"autoinstall_known_extensions": False, "threads": 1})

    def make(self, source: SelectedRecords, entries: list[JournalEntry], scratch: Path) -> LayoutOutput:
        (entry,) = entries
        output, hour = LayoutOutput(), entry.hour_number
        sealed = source.sealed(hour, entry.commit)
        partition = partition_of(source.cluster, entry.hour[:10].replace("/", "-"))
        # One type at a time, because each table needs an open file and there can be any number of types.
        for kind in source.kinds(sealed):
            tables: dict[str, RowFile] = {}
            files: dict[str, IO[bytes]] = {}
            with ExitStack() as stack:
                for node, lines in source.groups(sealed, hour, kind):
                    output.records += len(lines)
                    for table, row in (found for line in lines for found in _rows(kind, node, line)):
                        if table.name not in tables:
                            tables[table.name] = RowFile(table, scratch / table.name)
                            files[table.name] = stack.enter_context(tables[table.name].path.open("wb"))
                        files[table.name].write(tables[table.name].line_of(row))
            for name, rows in tables.items():
                path = self.convert(rows, f"commit {entry.commit}")
                output.files[f"{name}/{partition}/{entry.commit:06d}.parquet"] = path
        return output

    def convert(self, rows: RowFile, subject: str) -> Path:
        """Replace the file of rows with a Parquet file, and return its path. `subject` names it in errors."""
        path, columns = rows.path.with_suffix(".parquet"), rows.table.columns
        values = (f"{cast_or_null(quoted(name), sql_type)} AS {quoted(name)}" for name, sql_type in columns.items())
        try:
            relation = self._duckdb.read_json(
                str(rows.path),
                columns={name: read_type(sql_type) for name, sql_type in columns.items()},
                format="newline_delimited",
                maximum_object_size=rows.max_line_bytes,
            )
            relation.project(", ".join(values)).write_parquet(str(path), compression="zstd")
        except self._duckdb_error as error:
            problem = f"could not write table {rows.table.name} of {subject}: {error}"
            raise JobspoolError(problem) from None
        rows.path.unlink()
        return path

    def read(self, path: Path, name: str) -> Iterator[Row]:
        """Yield the rows of a Parquet file, with times as RFC 3339 text. `name` names the file in errors."""
        try:
            relation = self._duckdb.read_parquet(str(path), hive_partitioning=False)
            columns = relation.columns
            # DuckDB needs pytz to return a time with a zone.
            values = (
                f"strftime(make_timestamp(epoch_us({quoted(column)})), '%Y-%m-%dT%H:%M:%S.%fZ')"
                if str(sql_type) == "TIMESTAMP WITH TIME ZONE"
                else quoted(column)
                for column, sql_type in zip(columns, relation.types, strict=True)
            )
            query = f"SELECT {', '.join(values)} FROM read_parquet(?, hive_partitioning = false)"
            result = self._duckdb.execute(query, [str(path)])
            while batch := result.fetchmany(1000):
                yield from (dict(zip(columns, row, strict=True)) for row in batch)
        except self._duckdb_error as error:
            raise JobspoolError(f"could not read {name} at the destination: {error}") from None
