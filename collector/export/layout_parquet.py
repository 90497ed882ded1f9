"""Parquet tables, partitioned by cluster and day, with a file for each commit."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import IO

import msgspec

from collector.export.layout import Made, Source, hour_number
from collector.export.tables import UNTYPED, Row, Table, table_of
from spool.archive.manifest import JournalEntry
from spool.errors import JobspoolError, UsageError
from spool.records.decode import decode, seconds_of
from spool.records.kinds import MODELS
from spool.records.times import moment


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
        made, hour = Made(), hour_number(entry)
        sealed = source.sealed(hour, entry.commit)
        tables: dict[str, tuple[Table, IO[bytes]]] = {}
        with ExitStack() as stack:
            for kind in source.kinds(sealed):
                for node, lines in source.groups(sealed, hour, kind):
                    made.records += len(lines)
                    for table, row in (found for line in lines for found in _rows(kind, node, line)):
                        if table.name not in tables:
                            tables[table.name] = table, stack.enter_context((scratch / table.name).open("wb"))
                        tables[table.name][1].write(msgspec.json.encode(row) + b"\n")
        for name, (table, _) in tables.items():
            path = scratch / f"{name}.parquet"
            try:
                rows = self._duckdb.read_json(
                    str(scratch / name), columns=table.columns, format="newline_delimited", maximum_object_size=1 << 27
                )
                rows.write_parquet(str(path), compression="zstd")
            except self._failure as error:
                raise JobspoolError(
                    f"the table {name} of commit {entry.commit} could not be written: {error}"
                ) from None
            (scratch / name).unlink()
            day = entry.hour[:10].replace("/", "-")
            made.files[f"{name}/cluster={source.cluster}/day={day}/{entry.commit:06d}.parquet"] = path
        return made
