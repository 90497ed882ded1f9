"""The files and the state of `job_stats` at a destination."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from collector.export.layout_parquet import ParquetLayout, RowFile, partition_of
from collector.export.storage import ExportStorage
from collector.sql.derived import JOB_STATS, derived_table
from spool.archive import tree
from spool.archive.feed import Cursor
from spool.archive.manifest import FORMAT, Versioned, encode, load

_STATES = f"{tree.JOURNAL}/_{JOB_STATS}"
_MAX_STATE_BYTES = 1 << 24
_MAX_DAY_BYTES = 1 << 34


class JobStatsState(Versioned):
    """What a destination's `job_stats` has of one cluster. It is written after the files that it describes."""

    #: The last commit that the rows include, under each of the cluster's names.
    cursors: dict[str, Cursor] = {}
    #: The time that all exports so far cover. Each range is its first hour and the hour after its last.
    ranges: list[tuple[int, int]] = []
    #: A hash of the rows in each day's file.
    days: dict[str, str] = {}
    #: The earliest start of an attempt that was running.
    running_since: float | None = None

    def add_ranges(self, ranges: Iterable[tuple[int, int]]) -> None:
        """Add time ranges, and join those that overlap or touch."""
        joined: list[tuple[int, int]] = []
        for first, stop in sorted([*self.ranges, *ranges]):
            if joined and first <= joined[-1][1]:
                joined[-1] = (joined[-1][0], max(stop, joined[-1][1]))
            else:
                joined.append((first, stop))
        self.ranges = joined


def _state_name(cluster: str) -> str:
    return f"{_STATES}/{cluster}/state.json"


def _day_name(cluster: str, day: str) -> str:
    return f"{JOB_STATS}/{partition_of(cluster, day)}/{JOB_STATS}.parquet"


@dataclass
class JobStatsStore:
    storage: ExportStorage
    with_retries: Callable[[Callable[[], Any]], Any]
    layout: ParquetLayout
    scratch: Path
    files_sent: int = 0
    bytes_sent: int = 0
    _temporary_files: int = 0

    def clusters(self) -> list[str]:
        """Return the clusters that have a state."""
        names = map(Path, self.with_retries(lambda: self.storage.list(_STATES)))
        return sorted(name.parent.name for name in names if name.name == "state.json")

    def read_state(self, cluster: str) -> JobStatsState:
        name = _state_name(cluster)
        self.with_retries(lambda: self.storage.get([name], self.scratch, _MAX_STATE_BYTES))
        return load(self.scratch / name, JobStatsState) if (self.scratch / name).exists() else JobStatsState(FORMAT)

    def write_state(self, cluster: str, state: JobStatsState) -> None:
        path = self._temporary_path()
        path.write_bytes(encode(state))
        self.with_retries(lambda: self.storage.put({_state_name(cluster): path}))

    def new_rows(self) -> RowFile:
        """Return an empty temporary file of rows."""
        return RowFile(derived_table(JOB_STATS), self._temporary_path())

    def read_days(self, cluster: str, days: Iterable[str]) -> dict[str, RowFile]:
        """Return the rows of those days that have a file."""
        names = {day: _day_name(cluster, day) for day in days}
        self.with_retries(lambda: self.storage.get(names.values(), self.scratch, _MAX_DAY_BYTES))
        files = {}
        for day, name in names.items():
            if (self.scratch / name).exists():
                # DuckDB would read a cluster's name in the path as a glob.
                path = (self.scratch / name).rename(self._temporary_path())
                rows = files[day] = self.new_rows()
                rows.append(self.layout.read(path, name))
                path.unlink()
        return files

    def write_days(self, cluster: str, days: Mapping[str, RowFile]) -> None:
        """Replace these days' files, in this order."""
        if files := {_day_name(cluster, day): self.layout.convert(rows, f"day {day}") for day, rows in days.items()}:
            self.with_retries(lambda: self.storage.put(files))
            self.files_sent += len(files)
            self.bytes_sent += sum(file.stat().st_size for file in files.values())

    def _temporary_path(self) -> Path:
        self._temporary_files += 1
        path = self.scratch / str(self._temporary_files)
        path.touch()
        return path
