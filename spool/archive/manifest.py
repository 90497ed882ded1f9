"""The models and names of the archive's metadata files. Readers ignore unknown fields."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, TypeVar

import msgspec

from spool.errors import DamageError, JobspoolError, explain
from spool.records.base import Uint
from spool.records.names import KIND
from spool.records.times import parse_hour

FORMAT = 1
MANIFEST_NAME = re.compile(r"manifest\.([0-9]{6,18})\.json")
STAGED_SUFFIX = ".tmp"
_MARKER_PREFIX = ".pruned."
_COMMIT_IN_NAME = re.compile(r"\.([0-9]{6,18})\.json(?:l\.zst)?(?:\.tmp)?\Z")

HourText = Annotated[str, msgspec.Meta(pattern=r"^[1-9][0-9]{3}/(0[1-9]|1[0-2])(/[0-9]{2}){2}\Z")]


class Frame(msgspec.Struct, gc=False, omit_defaults=True):
    """One zstd frame of a part. `nodes` has the number of records of each node, in their stored order."""

    offset: Uint
    size: Uint
    raw_size: Uint
    #: The time range of the records, in seconds since the epoch, rounded outwards.
    first: int
    last: int
    nodes: dict[str, Uint]
    #: For samples: the batch jobs in them, and possibly others. With this, the index does not have to read the frame.
    jobs: list[Uint] | None = None


class Part(msgspec.Struct):
    """One file of records of one type."""

    type: Annotated[str, msgspec.Meta(pattern=rf"^{KIND.pattern}\Z")]
    size: Uint
    sha256: str
    records: Uint
    frames: list[Frame]


class Tombstone(msgspec.Struct):
    """The record of what `prune` deleted from the hour."""

    types: list[str]
    #: The names of the deleted parts, and of the manifests that had no parts left.
    files: list[str]
    records: Uint


class Versioned(msgspec.Struct):
    """The base of every metadata file."""

    format: int


class Manifest(Versioned, omit_defaults=True):
    """The contents of one commit."""

    cluster: str
    hour: HourText
    commit: Uint
    time: str
    parts: list[Part]
    pruned: Tombstone | None = None


class JournalEntry(Versioned):
    commit: Uint
    hour: HourText
    time: str
    manifest_sha256: str

    @property
    def hour_number(self) -> int:
        return parse_hour(self.hour, "/")


class PendingCommit(Versioned):
    """A commit in progress, announced before any of its files is made."""

    commit: Uint
    hour: HourText
    #: A random token by which a writer recognises its own announcement.
    writer: str = ""


class Origin(Versioned):
    """The random id of an archive."""

    id: str


V = TypeVar("V", bound=Versioned)


def part_name(kind: str, commit: int) -> str:
    return f"{kind}.{commit:06d}.jsonl.zst"


def manifest_name(commit: int) -> str:
    return f"manifest.{commit:06d}.json"


def staged_name(commit: int, name: str) -> str:
    """Return the name that a file has until its commit is in the journal. No pattern for sealed files matches it.

    For an empty `name`, return the prefix of all the commit's staged names.
    """
    suffix = STAGED_SUFFIX if name else ""
    return f".commit-{commit}.{name}{suffix}"


def marker_name(part: str) -> str:
    """Return the name of the file that marks a part as pruned while the disk is too full for a tombstone."""
    return f"{_MARKER_PREFIX}{part}{STAGED_SUFFIX}"


def marked_names(names: Iterable[str]) -> set[str]:
    """Return the names of the parts that have a prune marker among `names`."""
    markers = (name for name in names if name.startswith(_MARKER_PREFIX))
    return {name.removeprefix(_MARKER_PREFIX).removesuffix(STAGED_SUFFIX) for name in markers}


def commit_of(name: str) -> int | None:
    """Return the commit number in the name of a sealed or staged part or manifest."""
    match = _COMMIT_IN_NAME.search(name)
    return int(match[1]) if match else None


def encode(value: Versioned) -> bytes:
    return msgspec.json.encode(value) + b"\n"


def load(path: Path, model: type[V]) -> V:
    """Read a metadata file. Raises DamageError, or JobspoolError if it has the format of a later release."""
    try:
        with path.open("rb", buffering=0) as file:
            data = file.read()
        version = msgspec.json.decode(data, type=Versioned).format
        if version > FORMAT:
            raise JobspoolError(
                f"{path} has format {version}, but this release reads format {FORMAT}. Upgrade jobspool"
            )
        return msgspec.json.decode(data, type=model)
    except OSError as error:
        raise DamageError(explain(error)) from None
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise DamageError(f"{path} is damaged: {error}") from None
