"""A merge's helper process, which checks, orders and compresses spool files. It writes nothing.

Whatever is out of the ordinary it leaves to the merge, so its death can cost only time.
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
from spool.merge.due import Due
from spool.producers import Producer, open_input
from spool.records.record import Record
from spool.records.times import HOUR
from spool.sorter import BUFFER_BYTES, Key, Packed, pack
from spool.store import Limits


class Setting(NamedTuple):
    spool: Path
    cluster: str
    limits: Limits
    due: Due


class Task(NamedTuple):
    producer: str
    names: list[str]


class Result(NamedTuple):
    #: Of the files that were read whole, by name. The task's other files are untouched.
    sizes: dict[str, int]
    groups: dict[Key, Packed]
    not_due: list[Record]


class _UnusualError(Exception):
    pass


class _Unrefused:
    def refuse(self, line: int, reason: str, data: Iterable[bytes]) -> None:
        raise _UnusualError

    def refuse_file(self, reason: str, data: Iterable[bytes]) -> None:
        raise _UnusualError


def _read(setting: Setting, task: Task, intake: Intake) -> tuple[dict[str, int], list[Record]]:
    sizes, records, room = {}, [], BUFFER_BYTES
    with suppress(OSError), Producer(setting.spool, task.producer) as producer:
        for name in task.names:
            with suppress(OSError, _UnusualError):
                file, size = open_input(name, producer.fd)
                with file:
                    found = []
                    for record in intake.records(file, _Unrefused()) if size < room else ():
                        found.append(record)
                        if (room := room - len(record.line) - 200) < 0:
                            raise _UnusualError
                if found:
                    sizes[name] = size
                    records += found
    return sizes, records


def work(setting: Setting, task: Task, intake: Intake, codec: Codec) -> Result:
    sizes, records = _read(setting, task, intake)
    groups: dict[Key, list[Record]] = defaultdict(list)
    for record in records:
        groups[record.cluster, int(record.seconds // HOUR), record.kind, record.node].append(record)
    not_due = [record for key in list(groups) if not setting.due.hour(key[1]) for record in groups.pop(key)]
    return Result(sizes, {key: pack(codec, some) for key, some in groups.items()}, not_due)


def main() -> None:
    with suppress(EOFError, ConnectionError), Connection(int(sys.argv[1])) as merge:
        setting: Setting = merge.recv()
        intake, codec = Intake(setting.cluster, setting.limits), Codec()
        while True:
            merge.send(work(setting, merge.recv(), intake, codec))
