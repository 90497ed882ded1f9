"""The archive's bookkeeping files. Readers ignore fields that they do not know."""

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
    """One zstd frame. `nodes` counts each node's records, in the order in which they lie."""

    offset: Uint
    size: Uint
    raw_size: Uint
    #: Whole seconds since the epoch that enclose the records' times.
    first: int
    last: int
    nodes: dict[str, Uint]
    #: For samples, at least the batch jobs that they show. It spares the index reading them.
    jobs: list[Uint] | None = None


class Part(msgspec.Struct):
    type: Annotated[str, msgspec.Meta(pattern=rf"^{KIND.pattern}\Z")]
    size: Uint
    sha256: str
    records: Uint
    frames: list[Frame]


class Tombstone(msgspec.Struct):
    """What `prune` removed from the hour."""

    types: list[str]
    #: The parts, and the manifests that then had none left.
    files: list[str]
    records: Uint


class Versioned(msgspec.Struct):
    format: int


class Manifest(Versioned, omit_defaults=True):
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


class Intent(Versioned):
    """A commit in progress, announced before any of its files is made."""

    commit: Uint
    hour: HourText
    #: A random token by which a writer recognises its own announcement.
    writer: str = ""


class Origin(Versioned):
    id: str


V = TypeVar("V", bound=Versioned)


def part_name(kind: str, commit: int) -> str:
    return f"{kind}.{commit:06d}.jsonl.zst"


def manifest_name(commit: int) -> str:
    return f"manifest.{commit:06d}.json"


def staged_name(commit: int, name: str) -> str:
    """What a file is called until its commit is in the journal. No pattern for sealed files matches it."""
    return f".commit-{commit}.{name}{name and STAGED_SUFFIX}"


def marker_name(part: str) -> str:
    """The name that marks a part as pruned, while the disk is too full for its tombstone."""
    return f"{_MARKER_PREFIX}{part}{STAGED_SUFFIX}"


def marked_names(names: Iterable[str]) -> set[str]:
    """The parts that the markers among these names stand for."""
    markers = (name for name in names if name.startswith(_MARKER_PREFIX))
    return {name.removeprefix(_MARKER_PREFIX).removesuffix(STAGED_SUFFIX) for name in markers}


def commit_of(name: str) -> int | None:
    """The commit that a part or a manifest, sealed or staged, has in its name."""
    match = _COMMIT_IN_NAME.search(name)
    return int(match[1]) if match else None


def encode(value: Versioned) -> bytes:
    return msgspec.json.encode(value) + b"\n"


def load(path: Path, model: type[V]) -> V:
    """Raises DamageError, or JobspoolError for the file of a later release."""
    try:
        data = path.read_bytes()
        version = msgspec.json.decode(data, type=Versioned).format
        if version > FORMAT:
            raise JobspoolError(f"{path} has format {version}, and this release reads {FORMAT}: upgrade jobspool")
        return msgspec.json.decode(data, type=model)
    except OSError as error:
        raise DamageError(explain(error)) from None
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise DamageError(f"{path} is damaged: {error}") from None
