"""The worker process of the merge and of an import. It validates, sorts and compresses records, and writes no file.

It skips any input that is invalid, unreadable or too large, and the main process reads that input instead. So the death
of a worker costs only time.
"""

import sys
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple

from spool.archive.frames import Codec
from spool.intake.read import Intake
from spool.merge.due import SealSchedule
from spool.producers import Producer, open_input
from spool.records.record import Record
from spool.records.times import HOUR
from spool.sorter import BUFFER_BYTES, GroupKey, PackedGroup, pack
from spool.store import Limits

#: The approximate memory use of a record, in addition to its line.
RECORD_OVERHEAD_BYTES = 200
#: A smaller group is not compressed, because the main process can probably join it with more of the node's records.
_MIN_PACKED_BYTES = 16 << 10


class WorkerSettings(NamedTuple):
    cluster: str
    limits: Limits
    due: SealSchedule


class PackedRecords(NamedTuple):
    groups: dict[GroupKey, PackedGroup]
    #: The records of small groups, and those that are not due.
    uncompressed: list[Record]

    @property
    def total(self) -> int:
        """The number of records, including duplicates."""
        return len(self.uncompressed) + sum(group.records for group in self.groups.values())


class SpoolFiles(NamedTuple):
    spool: Path
    producer: str
    names: list[str]


class SpoolFilesResult(NamedTuple):
    #: The size of each file that was read completely, by name. The other files were skipped.
    sizes: dict[str, int]
    records: PackedRecords


class _SkipFileError(Exception):
    pass


class _SkipInvalidFile:
    """Takes the place of `RejectionWriter`, because only the main process writes to `rejected/`."""

    def reject(self, line: int, reason: str, data: Iterable[bytes]) -> None:
        raise _SkipFileError

    def reject_file(self, reason: str, data: Iterable[bytes]) -> None:
        raise _SkipFileError


_SKIP_INVALID_FILE = _SkipInvalidFile()


class Packer:
    """Does the tasks of one worker."""

    def __init__(self, settings: WorkerSettings) -> None:
        self._intake = Intake(settings.cluster, settings.limits)
        self._due = settings.due
        self._codec = Codec()

    def pack_spool_files(self, files: SpoolFiles) -> SpoolFilesResult:
        """Pack the files that are valid and fit in the buffer."""
        sizes, records, free_bytes = {}, [], BUFFER_BYTES
        with suppress(OSError), Producer(files.spool, files.producer) as producer:
            for name in files.names:
                try:
                    file, size = open_input(name, producer.fd)
                    with file:
                        if size >= free_bytes:
                            continue
                        found = []
                        for record in self._intake.records(file, _SKIP_INVALID_FILE):
                            found.append(record)
                            free_bytes -= len(record.line) + RECORD_OVERHEAD_BYTES
                            if free_bytes < 0:
                                raise _SkipFileError
                except (OSError, _SkipFileError):
                    continue
                if found:
                    sizes[name] = size
                    records += found
        return SpoolFilesResult(sizes, self._pack(records))

    def pack_blocks(self, blocks: list[bytes]) -> list[PackedRecords]:
        """Pack each block of lines. A block gives no records unless all its lines are valid."""
        return [self._pack(self._intake.valid_lines(block)) for block in blocks]

    def _pack(self, records: list[Record]) -> PackedRecords:
        groups: dict[GroupKey, list[Record]] = defaultdict(list)
        for record in records:
            groups[record.cluster, int(record.seconds // HOUR), record.kind, record.node].append(record)
        packed = PackedRecords(groups={}, uncompressed=[])
        for key, group in groups.items():
            _cluster, hour, _kind, _node = key
            if self._due.is_hour_due(hour) and sum(len(record.line) for record in group) >= _MIN_PACKED_BYTES:
                packed.groups[key] = pack(self._codec, group)
            else:
                packed.uncompressed.extend(group)
        return packed


def main() -> None:
    """Run tasks until the main process closes the socket whose descriptor is the first argument."""
    with suppress(EOFError, ConnectionError), Connection(int(sys.argv[1])) as connection:
        work, settings = connection.recv()
        packer = Packer(settings)
        while True:
            connection.send(work(packer, connection.recv()))
