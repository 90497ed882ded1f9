"""The formats of the files that the collector writes for users.

An owner's directory has an index, which lists its bundles. A bundle has up to some dozens of jobs: first all of their
rows, and then the details of each. A bundle is never changed. The collector writes a new one, and replaces the index.
The root has a status file, which all users can read.
"""

import os
import re
import zlib
from pathlib import Path
from typing import NamedTuple, TypeVar

import msgspec
import zstandard
from msgspec import Raw, Struct

from collector.archive.digests import unpack
from collector.jobs.cluster_history import ClusterHistory
from spool.durable import DRAFT_PREFIX
from spool.errors import DamageError
from spool.version import VERSION

T = TypeVar("T")

INDEX, STATUS, BUNDLE_PREFIX = "index", "status", "jobs-"
#: Raise this when a change alters any of the files, or a type that they contain.
_LAYOUT = 3
#: The files are a cache, and only the release that wrote them reads them.
FORMAT = f"{VERSION}/{_LAYOUT}"


class Scope(Struct, array_like=True):
    """What some attempts cover. It tells a reader whether to look at them."""

    #: The lowest `begin` of their rows, and the range of all their other times.
    begin: float
    first: float
    last: float
    #: The range of the numbers in their job IDs, and in those of their parents.
    lowest_id: int
    highest_id: int
    users: list[str]

    @classmethod
    def joining(cls, scopes: list["Scope"]) -> "Scope":
        return cls(
            begin=min(scope.begin for scope in scopes),
            first=min(scope.first for scope in scopes),
            last=max(scope.last for scope in scopes),
            lowest_id=min(scope.lowest_id for scope in scopes),
            highest_id=max(scope.highest_id for scope in scopes),
            users=sorted({user for scope in scopes for user in scope.users}),
        )


def id_number(job_id: str) -> int:
    """Return the number at the start of an ID, or 0 if there is none that a user could ask for."""
    match = re.match(r"[0-9]{1,18}", job_id)
    return int(match[0]) if match else 0


class Entry(Struct, array_like=True):
    """One owner's attempts of one job ID."""

    job_id: str
    #: Their IDs as users write them, such as `123_4`.
    full_ids: list[str]
    scope: Scope
    #: A list of `AttemptRow`.
    rows: Raw
    details_size: int


class StoredJob(NamedTuple):
    entry: Entry
    #: A compressed list of `AttemptDetail`. It is empty if one of them has a value that cannot be encoded.
    details: bytes

    def checksum(self) -> int:
        return zlib.crc32(self.details, zlib.crc32(self.entry.rows))


class Bundle(Struct, array_like=True):
    name: str
    cluster: str
    #: The size of the file, and of its first part, which has the entries.
    size: int
    entries_size: int
    crc32: int
    scope: Scope


class Status(Struct):
    format: str
    own_cluster: str
    #: When the jobs were computed. None until the recent ones have been written.
    time: float | None = None
    #: Whether the older jobs have been written too.
    is_filled: bool = False
    #: Whether some owner who should have a directory lacks changes, because of an error or damage.
    has_stale_jobs: bool = False
    #: The time up to which each cluster has records.
    last_times: dict[str, float] = {}
    histories: dict[str, ClusterHistory] = {}


class _Versioned(Struct):
    format: str


class Index(Struct):
    format: str
    bundles: list[Bundle]


def read_versioned(path: Path, model: type[T]) -> T:
    """Read an index or the status. Raises OSError or DamageError, also for a file of another release."""
    data = path.read_bytes()
    if (found := unpack(data, _Versioned)) and found.format != FORMAT:
        raise DamageError(f"{path} was written by jobspool {found.format.partition('/')[0]}, and this is {VERSION}")
    if (value := unpack(data, model)) is None:
        raise DamageError(f"{path} is damaged")
    return value


def encode_bundle(name: str, cluster: str, jobs: list[StoredJob]) -> tuple[Bundle, bytes]:
    entries = zstandard.ZstdCompressor(write_checksum=True).compress(msgspec.json.encode([job.entry for job in jobs]))
    data = b"".join([entries, *(job.details for job in jobs)])
    scope = Scope.joining([job.entry.scope for job in jobs])
    return Bundle(name, cluster, len(data), len(entries), zlib.crc32(data), scope), data


def read_head(directory: Path, bundle: Bundle) -> bytes:
    """Return the part of a bundle that has its entries."""
    with (directory / bundle.name).open("rb") as file:
        return file.read(bundle.entries_size)


def read_jobs(directory: Path, bundle: Bundle) -> list[StoredJob]:
    """Raises OSError or DamageError."""
    path = directory / bundle.name
    data = path.read_bytes()
    if (len(data), zlib.crc32(data)) != (bundle.size, bundle.crc32):
        raise DamageError(f"{path} is damaged")
    jobs, start = [], bundle.entries_size
    for entry in decode_entries(data[:start], path):
        jobs.append(StoredJob(entry, data[start : start + entry.details_size]))
        start += entry.details_size
    return jobs


def decode_entries(data: bytes, path: Path) -> list[Entry]:
    """Raises DamageError."""
    try:
        return msgspec.json.decode(zstandard.decompress(data), type=list[Entry])
    except (zstandard.ZstdError, msgspec.DecodeError, MemoryError):
        raise DamageError(f"{path} is damaged") from None


def replace_file(path: Path, data: bytes) -> None:
    """Write a file that anyone can read who can enter its directory.

    It is not synced, because a pass writes thousands. The collector finds and repairs what a crash has damaged.
    """
    draft = path.with_name(f"{DRAFT_PREFIX}{path.name}")
    with draft.open("wb") as file:
        os.fchmod(file.fileno(), 0o644)
        file.write(data)
    draft.rename(path)
