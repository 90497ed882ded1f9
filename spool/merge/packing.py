"""The worker process of the merge. It validates, sorts and compresses spool files, and writes nothing to disk.

It skips any file that is invalid, unreadable or too large, and the main process reads that file instead. So the death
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


class WorkerSettings(NamedTuple):
    spool: Path
    cluster: str
    limits: Limits
    due: SealSchedule


class WorkerTask(NamedTuple):
    producer: str
    names: list[str]


class WorkerResult(NamedTuple):
    #: The size of each file that was read completely, by name. The task's other files were skipped.
    sizes: dict[str, int]
    groups: dict[GroupKey, PackedGroup]
    not_due: list[Record]


class _SkipFileError(Exception):
    pass


class _SkipInvalidFile:
    """Takes the place of `RejectionWriter`, because only the main process writes to `rejected/`."""

    def reject(self, line: int, reason: str, data: Iterable[bytes]) -> None:
        raise _SkipFileError

    def reject_file(self, reason: str, data: Iterable[bytes]) -> None:
        raise _SkipFileError


def _read(settings: WorkerSettings, task: WorkerTask, intake: Intake) -> tuple[dict[str, int], list[Record]]:
    """Return the sizes and the records of the task's files that are valid and fit in the buffer."""
    sizes, records, free_bytes = {}, [], BUFFER_BYTES
    with suppress(OSError), Producer(settings.spool, task.producer) as producer:
        for name in task.names:
            with suppress(OSError, _SkipFileError):
                file, size = open_input(name, producer.fd)
                with file:
                    if size >= free_bytes:
                        raise _SkipFileError
                    found = []
                    for record in intake.records(file, _SkipInvalidFile()):
                        found.append(record)
                        free_bytes -= len(record.line) + RECORD_OVERHEAD_BYTES
                        if free_bytes < 0:
                            raise _SkipFileError
                if found:
                    sizes[name] = size
                    records += found
    return sizes, records


def run_task(settings: WorkerSettings, task: WorkerTask, intake: Intake, codec: Codec) -> WorkerResult:
    sizes, records = _read(settings, task, intake)
    groups: dict[GroupKey, list[Record]] = defaultdict(list)
    for record in records:
        groups[record.cluster, int(record.seconds // HOUR), record.kind, record.node].append(record)
    packed, not_due = {}, []
    for key, group in groups.items():
        _cluster, hour, _kind, _node = key
        if settings.due.is_hour_due(hour):
            packed[key] = pack(codec, group)
        else:
            not_due += group
    return WorkerResult(sizes, packed, not_due)


def main() -> None:
    """Run tasks until the main process closes the socket whose descriptor is the first argument."""
    with suppress(EOFError, ConnectionError), Connection(int(sys.argv[1])) as connection:
        settings: WorkerSettings = connection.recv()
        intake, codec = Intake(settings.cluster, settings.limits), Codec()
        while True:
            connection.send(run_task(settings, connection.recv(), intake, codec))
