"""Finding clusters and hours in the archive, listing only the directories that a range of time needs."""

import os
from collections.abc import Iterator
from pathlib import Path

from spool.records.names import CLUSTER
from spool.records.times import LAST_SECOND, hour_of, hour_text, parse_hour

LOCK = ".lock"
ORIGIN = "_origin.json"
#: The origin of each cluster that was imported from an export.
ORIGINS = "_origins"
#: What each named export target has been given.
TARGETS = "_targets"
JOURNAL = "_journal"
LAST_HOUR = hour_of(LAST_SECOND)


def listing(directory: Path) -> list[str]:
    """Sorted names. A directory that is not there is empty."""
    try:
        return sorted(os.listdir(directory))
    except (FileNotFoundError, NotADirectoryError):
        return []


def clusters(archive: Path) -> list[str]:
    return [name for name in listing(archive) if CLUSTER.fullmatch(name) and (archive / name).is_dir()]


def hour_directory(archive: Path, cluster: str, hour: int) -> Path:
    return archive / cluster / hour_text(hour, "/")


def hours(archive: Path, cluster: str, first: int = 0, last: int = LAST_HOUR, reverse: bool = False) -> Iterator[int]:
    """The hours from `first` to `last`, both included, that have a directory."""
    low, high = (hour_text(min(max(hour, 0), LAST_HOUR)) for hour in (first, last))

    def walk(directory: Path, digits: str) -> Iterator[int]:
        if len(digits) == 10:
            try:
                hour = parse_hour(digits)
            except ValueError:
                return
            if hour_text(hour) == digits:
                yield hour
            return
        width = len(digits) + 2 if digits else 4
        for name in listing(directory)[:: -1 if reverse else 1]:
            longer = digits + name
            if name.isdigit() and len(longer) == width and low[:width] <= longer <= high[:width]:
                yield from walk(directory / name, longer)

    return walk(archive / cluster, "")
