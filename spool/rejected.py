"""The `rejected/` directory, which keeps invalid input.

`<id>.data` has the original bytes, and `<id>.why` has a JSON line for each rejected piece of them. The ID is a hash of
the content and its source, so rejecting the same input again adds no files.
"""

import hashlib
import logging
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, cast

import msgspec

from spool.durable import Draft
from spool.records.times import rfc3339
from spool.store import Directory

log = logging.getLogger(__name__)
_MAX_LOGGED_REJECTIONS = 5


class Rejection(msgspec.Struct):
    """One line of a `.why` file: where a rejected piece came from, and why it was rejected."""

    time: str
    source: str
    #: The line number in the source, or None if the whole file was rejected.
    line: int | None
    reason: str
    #: The position of the piece in the `.data` file.
    data_line: int
    offset: int
    size: int
    #: The reader of the source, such as `records`, or `log` for a job log.
    reader: str = "records"

    def __str__(self) -> str:
        location = f"{self.source} line {self.line}" if self.line else self.source
        return f"{location}: {self.reason}"


class _FilePair:
    """A `.data` file and its `.why` file, while they are being written."""

    def __init__(self, directory: Path, stack: ExitStack) -> None:
        import jsonlines  # only when needed, because the node agent loads this module

        self.data = stack.enter_context(Draft(directory, 0o600))
        self.why = stack.enter_context(Draft(directory, 0o600))
        self._why_writer = jsonlines.Writer(cast(BinaryIO, self.why), dumps=msgspec.json.encode)
        self.hash = hashlib.sha256()
        self.lines = 1

    def add(self, rejection: Rejection, data: Iterable[bytes]) -> None:
        """Append a piece, and set its position in `rejection`."""
        rejection.data_line = self.lines
        rejection.offset = self.data.size
        self.hash.update(msgspec.json.encode((rejection.source, rejection.line)))
        for chunk in data:
            self.data.write(chunk)
            self.hash.update(chunk)
            self.lines += chunk.count(b"\n")
        rejection.size = self.data.size - rejection.offset
        if rejection.line is not None:
            self.data.write(b"\n")
            self.lines += 1
        self._why_writer.write(rejection)

    def publish(self) -> str:
        """Make both files durable, and return their ID."""
        name = self.hash.hexdigest()[:16]
        self.data.publish(f"{name}.data")
        self.why.publish(f"{name}.why")
        return name


class RejectionWriter(AbstractContextManager["RejectionWriter"]):
    """Writes the invalid input of one source. It is durable when the `with` block has ended without an error.

    `source_line` converts a line number of the data that is read to a line number of the source.
    """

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
        #: One pair for pieces (False), and one for the whole file (True).
        self._pairs: dict[bool, _FilePair] = {}
        self.count = 0
        self.ids: list[str] = []

    def reject(self, line: int, reason: str, data: Iterable[bytes]) -> None:
        self._keep(self._source_line(line) if self._source_line else line, reason, data)

    def reject_file(self, reason: str, data: Iterable[bytes]) -> None:
        self._keep(None, reason, data)

    def _keep(self, line: int | None, reason: str, data: Iterable[bytes]) -> None:
        self._stack = self._stack or ExitStack()
        whole = line is None
        if whole not in self._pairs:
            self._pairs[whole] = _FilePair(self._directory.writable(), self._stack)
        now = rfc3339(time.time())
        rejection = Rejection(now, self._source, line, reason, data_line=0, offset=0, size=0, reader=self._reader)
        self._pairs[whole].add(rejection, data)
        self.count += 1
        if self.count <= _MAX_LOGGED_REJECTIONS:
            log.warning("%s; kept in rejected/", rejection)

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        if self._stack is None:
            return
        with self._stack:
            if kind is None:
                self.ids = [pair.publish() for pair in self._pairs.values()]
                self._directory.readable()  # fails if it was unmounted meanwhile, and they went into the mount point
        if self.count > _MAX_LOGGED_REJECTIONS:
            not_logged = self.count - _MAX_LOGGED_REJECTIONS
            log.warning(
                "%s: %d more entries were rejected. List them with: jobspool rejected", self._source, not_logged
            )


@dataclass(frozen=True)
class RejectedFile:
    """A `.data` file in `rejected/`, with its `.why` file."""

    data: Path

    @property
    def id(self) -> str:
        return self.data.stem

    def rejections(self) -> Iterator[Rejection]:
        """Yield the rejected pieces. If the `.why` file is missing or damaged, yield one for the whole data file."""
        import jsonlines  # only when needed, because the node agent loads this module

        try:
            with self.data.with_suffix(".why").open("rb") as file:
                yield from jsonlines.Reader(file, loads=msgspec.json.Decoder(Rejection).decode)
        except (FileNotFoundError, jsonlines.InvalidLineError, msgspec.DecodeError):
            with suppress(FileNotFoundError):
                status = self.data.stat()
                yield Rejection(
                    time=rfc3339(status.st_mtime),
                    source=f"rejected/{self.data.name}",
                    line=None,
                    reason="the reason is unknown, because the .why file is missing or damaged",
                    data_line=1,
                    offset=0,
                    size=status.st_size,
                )

    def remove(self) -> None:
        self.data.with_suffix(".why").unlink(missing_ok=True)
        self.data.unlink(missing_ok=True)


def list_rejected(directory: Directory) -> list[RejectedFile]:
    """Return the files in `rejected/`, oldest first."""
    found = []
    with suppress(FileNotFoundError):
        for path in directory.readable().iterdir():
            if path.suffix == ".data":
                with suppress(FileNotFoundError):
                    found.append((path.stat().st_mtime, path))
    return [RejectedFile(path) for _, path in sorted(found)]
