"""The directory of the query tables, and how far its content is up to date.

Its files are never changed. The collector writes new ones, and then replaces the catalog that names them.
"""

import itertools
import math
import os
import zlib
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec
import zstandard
from msgspec import Struct

from collector.archive.reader import Archive
from collector.summaries.live import LiveSummaries
from collector.summaries.revisions import BASELINE_KINDS
from spool.archive.feed import START, Cursor, feeds
from spool.archive.journal import Journal
from spool.archive.sealed import SealedHour
from spool.durable import write_file
from spool.errors import DamageError
from spool.hints import FileNameHint
from spool.records.times import HOUR, hour_of
from spool.store import Store

DIRECTORY = "tables"
CATALOG = "catalog"
#: A file with the time until which readers may use the tables without looking at the spool.
LEASE = "lease"
#: The types that the rows of jobs are computed from.
ROW_KINDS = frozenset({"usage", "jobs", "lifecycle"})
#: The types that can change a table.
_KINDS = ROW_KINDS | {*BASELINE_KINDS, "gpu"}
#: The collector seals an hour within this many hours, unless records are late.
_ROUTINE_HOURS = 2


class TableFile(Struct, array_like=True, gc=False):
    name: str
    size: int
    crc32: int


class Damage(NamedTuple):
    """An hour of which some records could not be read."""

    cluster: str
    hour: int
    problem: str


class Published(Struct):
    """The part of the catalog that says what the tables include."""

    #: When the spool was read, and the last commit of each cluster.
    time: float
    cursors: dict[str, Cursor]
    #: Whether any row changes with the time alone, as that of a running job does.
    follows_clock: bool
    #: The start of the first hour that was left out, because it is more than a day in the future.
    future_from: float | None
    damage: list[Damage]
    live: TableFile


def directory_of(store: Store) -> Path:
    return store.state.path / DIRECTORY


def write_table_file(store: Store, prefix: str, data: bytes) -> TableFile:
    name = f"{prefix}-{os.urandom(8).hex()}"
    write_file(store.state.subdirectory(DIRECTORY) / name, data)
    return TableFile(name, len(data), zlib.crc32(data))


def read_table_file(store: Store, file: TableFile) -> bytes:
    """Return a file's content. Raises OSError or DamageError."""
    path = directory_of(store) / file.name
    data = path.read_bytes()
    if (len(data), zlib.crc32(data)) != (file.size, file.crc32):
        raise DamageError(f"{path} is damaged")
    return data


def write_live(store: Store, live: LiveSummaries) -> TableFile:
    return write_table_file(store, "live", zstandard.compress(msgspec.msgpack.encode(live), 1))


def decode_live(data: bytes) -> LiveSummaries:
    return msgspec.msgpack.decode(zstandard.decompress(data), type=LiveSummaries)


def grant_lease(store: Store, until: float) -> None:
    write_file(directory_of(store) / LEASE, str(until).encode())


def end_lease(store: Store) -> None:
    """Make readers see the newest records at once, and not only after the collector's next pass."""
    with suppress(OSError):
        (directory_of(store) / LEASE).unlink()


def has_current_lease(archive: Archive, published: Published) -> bool:
    """Return whether a running collector has said that readers need not look at the spool."""
    with suppress(OSError, ValueError):
        return published.time - HOUR < archive.now < float((directory_of(archive.store) / LEASE).read_bytes())
    return False


def outdated_from(archive: Archive, published: Published) -> float:
    """Return the time from which the tables may differ from the records. It is infinite if they are up to date.

    While a collector is running, they count as up to date although they lack what has arrived since its last pass.
    """
    has_lease = has_current_lease(archive, published)
    first_routine_hour = hour_of(published.time) - _ROUTINE_HOURS if has_lease else math.inf
    hours = [math.inf]
    all_feeds = feeds(archive.store.archive.readable())
    if published.cursors.keys() - {feed.cluster for feed in all_feeds}:
        return 0
    for feed in all_feeds:
        cursor = published.cursors.get(feed.cluster, START)
        if not feed.has(cursor):  # the archive was restored from a backup
            return 0
        if has_lease and Journal(archive.store.archive.readable(), feed.cluster).is_head(cursor.commit):
            continue  # this is the usual case, and it lists no directory
        entries = feed.entries_after(cursor, archive.report_problem)
        unusual = sorted((entry for entry in entries if entry.hour_number < first_routine_hour), key=lambda e: e.hour)
        changing = (entry for entry in unusual if _changes_tables(archive.sealed_commit(feed, entry)))
        hours += (entry.hour_number for entry in itertools.islice(changing, 1))
    if not has_lease:
        hours.append(_first_hour_in_spool(archive))
        if published.follows_clock:
            hours.append(hour_of(min(published.time, archive.now)))
    return max(min(hours) - 1, 0) * HOUR  # a job's figures also depend on the samples just after it


def _changes_tables(commit: SealedHour) -> bool:
    """Return whether a commit can change a row. Pruning readings does not, because their summaries stay."""
    return bool(commit.kinds() & _KINDS or commit.pruned_kinds & ROW_KINDS or not commit.manifests)


def _first_hour_in_spool(archive: Archive) -> float:
    hours: set[float] = {math.inf}

    def must_be_read(_: str, hint: FileNameHint | None) -> bool:
        if hint and hint.may_hold(_KINDS):
            hours.add(hint.first_hour)
        return hint is None

    hours.update([hour_of(record.seconds) for record in archive.spooled(must_be_read) if record.kind in _KINDS])
    return min(hours)
