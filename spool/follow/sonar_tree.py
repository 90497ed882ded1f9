"""Following files of records, such as the directory tree of a running Sonar."""

import glob
import os
from collections.abc import Callable, Iterator
from contextlib import suppress

from spool.follow.format import FileChunk, FileFormat, LogFile
from spool.follow.paths import expand
from spool.intake.read import IgnoredRejections, Intake, RejectionSink
from spool.records.record import Record
from spool.text import UTF8_BOM

_DAY_DIRECTORIES = "[0-9][0-9][0-9][0-9]/[0-9][0-9]/[0-9][0-9]"


class SonarFiles(FileFormat):
    """Files with one record per line. A pattern may match files, or directories with Sonar's YYYY/MM/DD layout."""

    reader = "records"

    def __init__(self, intake: Intake) -> None:
        self._intake = intake

    def files(self, pattern: str, changed_since: float) -> Iterator[str]:
        for path in expand(pattern):
            if not os.path.isdir(path):
                yield path
                continue
            for day in expand(f"{glob.escape(path)}/{_DAY_DIRECTORIES}"):
                with suppress(FileNotFoundError):
                    if os.stat(day).st_mtime >= changed_since:
                        yield from expand(f"{glob.escape(day)}/*.json")

    def read(
        self,
        log: LogFile,
        chunk: FileChunk,
        context: bytes,
        emit: Callable[[Record], None],
        rejections: RejectionSink,
    ) -> tuple[int, bytes]:
        lines = chunk.data.split(b"\n")
        for index, line in enumerate(lines):
            if text := line.removeprefix(UTF8_BOM).strip(b" \t\r\0"):
                may_be_unfinished = index == len(lines) - 1 and not chunk.final
                receiver = IgnoredRejections() if may_be_unfinished else rejections
                for record in self._intake.line_records(chunk.line + index, text, receiver):
                    emit(record)
        return len(chunk.data) - len(lines[-1]), b""
