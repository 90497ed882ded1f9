"""The `parquet` layout: tables that are partitioned by cluster and day, with one file for each commit."""

from collections.abc import Iterator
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
class _RowFile:
    """A temporary JSON Lines file with the rows of one table, for DuckDB to convert."""

    table: Table
    path: Path
    file: IO[bytes]
    max_line_bytes: int = _MIN_LINE_BYTES

    def write(self, row: Row) -> None:
        line = msgspec.json.encode(row) + b"\n"
        self.max_line_bytes = max(self.max_line_bytes, len(line))
        self.file.write(line)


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
        day = entry.hour[:10].replace("/", "-")
        partition = f"cluster={shortened(source.cluster, _MAX_CLUSTER_NAME_BYTES)}/day={day}"
        # One type at a time, because each table needs an open file and there can be any number of types.
        for kind in source.kinds(sealed):
            tables: dict[str, _RowFile] = {}
            with ExitStack() as stack:
                for node, lines in source.groups(sealed, hour, kind):
                    output.records += len(lines)
                    for table, row in (found for line in lines for found in _rows(kind, node, line)):
                        if table.name not in tables:
                            path = scratch / table.name
                            tables[table.name] = _RowFile(table, path, stack.enter_context(path.open("wb")))
                        tables[table.name].write(row)
            for name, rows in tables.items():
                output.files[f"{name}/{partition}/{entry.commit:06d}.parquet"] = self._convert(rows, entry.commit)
        return output

    def _convert(self, rows: _RowFile, commit: int) -> Path:
        """Replace the file of rows with a Parquet file, and return its path."""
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
            problem = f"could not write table {rows.table.name} of commit {commit}: {error}"
            raise JobspoolError(problem) from None
        rows.path.unlink()
        return path
