"""Parquet tables, partitioned by cluster and day, with a file for each commit."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import msgspec

from collector.export.layout import Made, Source
from collector.sql.tables import UNTYPED, Row, Table, cast_or_null, read_type, table_of
from collector.sql.views import quoted
from spool.archive.manifest import JournalEntry
from spool.errors import JobspoolError, UsageError
from spool.records.decode import decode, seconds_of
from spool.records.kinds import MODELS
from spool.records.names import shortened
from spool.records.times import moment

#: A directory's name has at most 255 bytes.
_LONGEST_CLUSTER = 255 - len("cluster=")
#: DuckDB's buffers grow with the longest line that it is told to expect.
_LEAST_LINE_BYTES = 1 << 20


@dataclass
class _RowFile:
    """One table's rows as JSON Lines."""

    table: Table
    path: Path
    file: IO[bytes]
    longest_line: int = _LEAST_LINE_BYTES

    def write(self, row: Row) -> None:
        line = msgspec.json.encode(row) + b"\n"
        self.longest_line = max(self.longest_line, len(line))
        self.file.write(line)


def _rows(kind: str, node: str, line: bytes) -> Iterator[tuple[Table, Row]]:
    if kind in MODELS:
        return table_of(kind).rows(decode(line, MODELS[kind]), {})
    row = {"time": moment(seconds_of(line)), "node": node or None, "record": line.decode()}
    return iter([(Table(kind if kind == "error" else f"other_{kind}", UNTYPED), row)])


class ParquetLayout:
    span_hours = 1

    def __init__(self) -> None:
        try:
            import duckdb
        except ImportError:
            raise UsageError("Parquet needs DuckDB; in jobspool's clone, run: pip install '.[parquet]'") from None
        self._failure = duckdb.Error
        self._duckdb = duckdb.connect(config={"autoinstall_known_extensions": False, "threads": 1})

    def make(self, source: Source, entries: list[JournalEntry], scratch: Path) -> Made:
        (entry,) = entries
        made, hour = Made(), entry.hour_number
        sealed = source.sealed(hour, entry.commit)
        day = entry.hour[:10].replace("/", "-")
        partition = f"cluster={shortened(source.cluster, _LONGEST_CLUSTER)}/day={day}"
        # One type at a time, because each table needs an open file and there can be any number of types.
        for kind in source.kinds(sealed):
            tables: dict[str, _RowFile] = {}
            with ExitStack() as stack:
                for node, lines in source.groups(sealed, hour, kind):
                    made.records += len(lines)
                    for table, row in (found for line in lines for found in _rows(kind, node, line)):
                        if table.name not in tables:
                            path = scratch / table.name
                            tables[table.name] = _RowFile(table, path, stack.enter_context(path.open("wb")))
                        tables[table.name].write(row)
            for name, rows in tables.items():
                made.files[f"{name}/{partition}/{entry.commit:06d}.parquet"] = self._convert(rows, entry.commit)
        return made

    def _convert(self, rows: _RowFile, commit: int) -> Path:
        """Replace the file of rows with a Parquet file, and return its path."""
        path, columns = rows.path.with_suffix(".parquet"), rows.table.columns
        values = (f"{cast_or_null(quoted(name), sql_type)} AS {quoted(name)}" for name, sql_type in columns.items())
        try:
            relation = self._duckdb.read_json(
                str(rows.path),
                columns={name: read_type(sql_type) for name, sql_type in columns.items()},
                format="newline_delimited",
                maximum_object_size=rows.longest_line,
            )
            relation.project(", ".join(values)).write_parquet(str(path), compression="zstd")
        except self._failure as error:
            problem = f"the table {rows.table.name} of commit {commit} could not be written: {error}"
            raise JobspoolError(problem) from None
        rows.path.unlink()
        return path
