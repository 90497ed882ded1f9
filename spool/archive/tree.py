"""The archive's directory tree: its special names, and its clusters and hours."""

import os
from collections.abc import Iterator
from pathlib import Path

from spool.records.names import CLUSTER
from spool.records.times import LAST_SECOND, hour_of, hour_text, parse_hour

LOCK = ".lock"
ORIGIN = "_origin.json"
#: The directory with the origin of each cluster that was imported from an export.
ORIGINS = "_origins"
#: The directory that records which clusters were sent to each named export target.
TARGETS = "_targets"
JOURNAL = "_journal"
LAST_HOUR = hour_of(LAST_SECOND)


def list_directory(directory: Path) -> list[str]:
    """Return the sorted names in a directory, or none if it does not exist."""
    try:
        return sorted(os.listdir(directory))
    except (FileNotFoundError, NotADirectoryError):
        return []


def clusters(archive: Path) -> list[str]:
    return [name for name in list_directory(archive) if CLUSTER.fullmatch(name) and (archive / name).is_dir()]


def hour_directory(archive: Path, cluster: str, hour: int) -> Path:
    return archive.joinpath(cluster, hour_text(hour, "/"))


def hours(archive: Path, cluster: str, first: int = 0, last: int = LAST_HOUR, reverse: bool = False) -> Iterator[int]:
    """Yield the hours from `first` to `last`, inclusive, that have a directory. No other directories are listed."""
    low, high = (hour_text(min(max(hour, 0), LAST_HOUR)) for hour in (first, last))

    def walk(directory: Path, digits: str) -> Iterator[int]:
        """`digits` is the part of YYYYMMDDHH that the path of `directory` gives."""
        width = len(digits) + 2 if digits else 4
        names = (name for name in list_directory(directory) if name.isascii() and name.isdigit())
        wanted = [
            name for name in names if len(digits + name) == width and low[:width] <= digits + name <= high[:width]
        ]
        if reverse:
            wanted.reverse()
        if len(digits) < len("YYYYMMDD"):
            for name in wanted:
                yield from walk(directory / name, digits + name)
        elif (midnight := _first_hour_of_day(digits)) is not None:
            yield from (midnight + hour for hour in map(int, wanted) if hour < 24)

    return walk(archive / cluster, "")


def _first_hour_of_day(digits: str) -> int | None:
    """Return the first hour of the day YYYYMMDD, or None if there is no such day."""
    try:
        hour = parse_hour(f"{digits}00")
    except ValueError:
        return None
    return hour if hour_text(hour).startswith(digits) else None
