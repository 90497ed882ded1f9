"""Passing the records of imported files to the `Sealer`, with or without workers.

With workers, the main process reads and decompresses each file, and cuts it into blocks of whole lines. A worker packs
a block only if every line is a valid record. From the first block that is not packed, the main process reads the rest
of the file itself. So the records, their order and the rejections do not depend on the workers.
"""

import io
import os
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, closing
from typing import BinaryIO, NamedTuple

from spool.errors import explain
from spool.intake.read import ForeignReader, Intake
from spool.intake.unpack import CorruptError, FileContent
from spool.merge.packing import PackedRecords, Packer, WorkerSettings
from spool.merge.sealer import Sealer
from spool.merge.workers import Workers
from spool.progress import Advance
from spool.records.record import Record
from spool.rejected import RejectionWriter
from spool.report import MergeReport
from spool.store import Store
from spool.text import path_text

_BLOCK_BYTES = 2 << 20
_MAX_BLOCKS_PER_TASK = 1000
_RECORDS_PER_PROGRESS_UPDATE = 1000


class _InputFile:
    """An open file, and how much of it the sealer has taken."""

    def __init__(self, file: BinaryIO, source: str, advance: Advance) -> None:
        self.file = file
        self.source = source
        self.size = os.fstat(file.fileno()).st_size
        self.lines_taken = 0
        self._advance = advance
        self._bytes_reported = 0

    def keep_in_memory(self) -> None:
        """Replace the file with a copy, so that many small files can wait for a worker without staying open."""
        copy = io.BytesIO(self.file.read())
        self.file.close()
        self.file = copy

    def report_progress(self, position: int) -> None:
        position = max(position, self._bytes_reported)  # the main process may be reading the file again
        self._advance(position - self._bytes_reported)
        self._bytes_reported = position

    def with_progress(self, records: Iterable[Record]) -> Iterator[Record]:
        for count, record in enumerate(records, 1):
            yield record
            if count % _RECORDS_PER_PROGRESS_UPDATE == 0:
                self.report_progress(self.file.tell())

    def close(self) -> None:
        self.report_progress(self.size)
        self.file.close()


class _BlockEnd(NamedTuple):
    """Where a block ends."""

    input_file: _InputFile
    position: int
    is_last: bool


def _blocks(input_file: _InputFile) -> Iterator[tuple[bytes, _BlockEnd]]:
    """Yield a file's content in blocks of whole lines.

    If the rest of the file is damaged, unreadable or starts with a very long line, the last block is empty. No worker
    packs that, so the main process reads the rest, and reports any problem.
    """
    try:
        if input_file.size < _BLOCK_BYTES:
            input_file.keep_in_memory()
        content = FileContent(input_file.file)
        data = b""
        while chunk := content.read(_BLOCK_BYTES):
            if len(data) >= _BLOCK_BYTES:
                end = data.rfind(b"\n") + 1
                if not end:
                    break
                yield data[:end], _BlockEnd(input_file, input_file.file.tell(), is_last=False)
                data = data[end:]
            data += chunk
        if chunk or content.truncation_reason:
            data = b""
    except (OSError, CorruptError):
        data = b""
    yield data, _BlockEnd(input_file, input_file.size, is_last=True)


class Importer(AbstractContextManager["Importer"]):
    """Reads the files of one import. Call `finish` after the last file. Fewer than 2 workers means none."""

    def __init__(
        self,
        store: Store,
        sealer: Sealer,
        report: MergeReport,
        advance: Advance,
        settings: WorkerSettings,
        worker_count: int,
    ) -> None:
        self._store = store
        self._sealer = sealer
        self._report = report
        self._advance = advance
        self._intake = Intake(settings.cluster, settings.limits)
        self._workers = Workers(Packer.pack_blocks, settings, worker_count if worker_count > 1 else 0, 1)
        self._next_task: list[bytes] = []
        self._next_task_bytes = 0
        #: One for each block whose result has not been taken, oldest first.
        self._waiting: deque[_BlockEnd] = deque()
        #: Whether `add` has been called.
        self.has_plain_files = False

    def add(self, file: BinaryIO, source: str) -> None:
        """Import a file, and close it. Either may happen in a later call."""
        self.has_plain_files = True
        input_file = _InputFile(file, source, self._advance)
        if not self._workers.are_running:
            self.finish()
            self._read_rest(input_file)
            return
        for block, end in _blocks(input_file):
            self._waiting.append(end)
            self._next_task.append(block)
            self._next_task_bytes += len(block)
            if end.is_last:  # the file itself waits too, in memory if it is small and open if it is large
                self._next_task_bytes += input_file.size
            if self._next_task_bytes >= _BLOCK_BYTES or len(self._next_task) >= _MAX_BLOCKS_PER_TASK:
                self._submit()
            if input_file.file.closed:
                return

    def add_foreign(self, file: BinaryIO, source: str, reader: ForeignReader) -> None:
        """Import a file that is in another program's format, and close it."""
        with (
            closing(_InputFile(file, source, self._advance)) as input_file,
            RejectionWriter(self._store.rejected, source, reader="dump") as rejects,
        ):
            self._sealer.take(input_file.with_progress(reader.records(file, source, rejects)))
        self._report.rejected += rejects.count

    def finish(self) -> None:
        """Pass all remaining records to the sealer."""
        if self._next_task:
            self._submit()
        self._take_results(self._workers.drain())

    def _submit(self) -> None:
        task, self._next_task, self._next_task_bytes = self._next_task, [], 0
        self._take_results(self._workers.submit(task))

    def _take_results(self, finished: Iterable[tuple[list[bytes], list[PackedRecords] | None]]) -> None:
        for blocks, results in finished:
            for index in range(len(blocks)):
                self._take_block(self._waiting.popleft(), results[index] if results else None)

    def _take_block(self, end: _BlockEnd, packed: PackedRecords | None) -> None:
        input_file = end.input_file
        if input_file.file.closed:  # it was read to its end after an earlier block
            return
        if packed is None or not packed.total:
            self._read_rest(input_file)
            return
        self._sealer.take_packed(packed)
        input_file.lines_taken += packed.total
        input_file.report_progress(end.position)
        if end.is_last:
            input_file.close()

    def _read_rest(self, input_file: _InputFile) -> None:
        """Read what the workers have not packed of a file, and close it."""
        try:
            input_file.file.seek(0)
            with RejectionWriter(self._store.rejected, input_file.source) as rejects:
                records = self._intake.records(input_file.file, rejects, input_file.lines_taken)
                self._sealer.take(input_file.with_progress(records))
            self._report.rejected += rejects.count
        except OSError as error:
            self._report.add_error(path_text(explain(error)))
        finally:
            input_file.close()

    def __exit__(self, *details: object) -> None:
        self._workers.__exit__(*details)
        for end in self._waiting:
            end.input_file.file.close()
