"""What was refused: `<id>.data` has the bytes as they came, and `<id>.why` a JSON line for each piece.

The id comes from the content and its source, so refusing the same input again adds nothing.
"""

import hashlib
import logging
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from spool.durable import Draft
from spool.records.times import rfc3339
from spool.store import Directory

log = logging.getLogger(__name__)
_LOGGED_PIECES = 5


class Refusal(msgspec.Struct):
    time: str
    source: str
    #: In the source. None where the file was kept whole.
    line: int | None
    reason: str
    #: The piece's place in the `.data` file.
    data_line: int
    offset: int
    size: int
    #: What read the source: `records`, or `log` for a job log.
    reader: str = "records"

    def __str__(self) -> str:
        return f"{self.source}{f' line {self.line}' if self.line else ''}: {self.reason}"


class _Pair:
    def __init__(self, directory: Path, stack: ExitStack) -> None:
        self.data = stack.enter_context(Draft(directory, 0o600))
        self.why = stack.enter_context(Draft(directory, 0o600))
        self.hash = hashlib.sha256()
        self.lines = 1

    def add(self, refusal: Refusal, data: Iterable[bytes]) -> None:
        refusal.data_line, refusal.offset = self.lines, self.data.size
        self.hash.update(msgspec.json.encode((refusal.source, refusal.line)))
        for chunk in data:
            self.data.write(chunk)
            self.hash.update(chunk)
            self.lines += chunk.count(b"\n")
        refusal.size = self.data.size - refusal.offset
        if refusal.line is not None:
            self.data.write(b"\n")
            self.lines += 1
        self.why.write(msgspec.json.encode(refusal) + b"\n")

    def publish(self) -> str:
        name = self.hash.hexdigest()[:16]
        self.data.publish(f"{name}.data")
        self.why.publish(f"{name}.why")
        return name


class Rejects(AbstractContextManager["Rejects"]):
    """Keeps what is refused from one source. It is durable once the block has ended without an error."""

    def __init__(
        self,
        directory: Directory,
        source: str,
        reader: str = "records",
        source_line: Callable[[int], int] | None = None,
    ) -> None:
        self._directory = directory
        self._source = source
        self._reader = reader
        self._source_line = source_line
        self._stack: ExitStack | None = None
        self._pairs: dict[bool, _Pair] = {}
        self.count = 0
        self.ids: list[str] = []

    def refuse(self, line: int, reason: str, data: Iterable[bytes]) -> None:
        self._keep(self._source_line(line) if self._source_line else line, reason, data)

    def refuse_file(self, reason: str, data: Iterable[bytes]) -> None:
        self._keep(None, reason, data)

    def _keep(self, line: int | None, reason: str, data: Iterable[bytes]) -> None:
        self._stack = self._stack or ExitStack()
        whole = line is None
        if whole not in self._pairs:
            self._pairs[whole] = _Pair(self._directory.writable(), self._stack)
        refusal = Refusal(rfc3339(time.time()), self._source, line, reason, 0, 0, 0, self._reader)
        self._pairs[whole].add(refusal, data)
        self.count += 1
        if self.count <= _LOGGED_PIECES:
            log.warning("%s; kept in rejected/", refusal)

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        if self._stack is None:
            return
        with self._stack:
            if kind is None:
                self.ids = [pair.publish() for pair in self._pairs.values()]
                self._directory.readable()  # had it been unmounted meanwhile, they would lie in the mount point
        if self.count > _LOGGED_PIECES:
            log.warning("%s: %d more refused; see `jobspool rejected`", self._source, self.count - _LOGGED_PIECES)


@dataclass(frozen=True)
class Rejected:
    """One pair of files."""

    data: Path

    @property
    def id(self) -> str:
        return self.data.stem

    def refusals(self) -> Iterator[Refusal]:
        """If the reasons are lost, the data is still listed."""
        try:
            with self.data.with_suffix(".why").open("rb") as file:
                for line in file:
                    yield msgspec.json.decode(line, type=Refusal)
        except (FileNotFoundError, msgspec.DecodeError):
            with suppress(FileNotFoundError):
                status = self.data.stat()
                source = f"rejected/{self.data.name}"
                yield Refusal(rfc3339(status.st_mtime), source, None, "the reason is lost", 1, 0, status.st_size)

    def remove(self) -> None:
        self.data.with_suffix(".why").unlink(missing_ok=True)
        self.data.unlink(missing_ok=True)


def list_rejected(directory: Directory) -> list[Rejected]:
    """Oldest first."""
    found = []
    with suppress(FileNotFoundError):
        for path in directory.readable().iterdir():
            if path.suffix == ".data":
                with suppress(FileNotFoundError):
                    found.append((path.stat().st_mtime, path))
    return [Rejected(path) for _, path in sorted(found)]
