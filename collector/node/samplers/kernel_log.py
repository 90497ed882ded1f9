"""The agent's reading of the kernel's log. Faults go into the outbox first, and the place in the log moves after."""

import errno
import os
import re
import stat
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import ClassVar

import msgspec

from collector.hardware.faults import Fault, record_of
from collector.hardware.files import site_decoding
from collector.hardware.gather import Gatherer
from collector.hardware.lines import parse_line
from collector.hardware.logs import SETTLE_SECONDS, HardwareLogs
from collector.node.sources import Node
from spool.batch import Batch
from spool.durable import write_file
from spool.errors import BusyError, JobspoolError
from spool.follow.follower import follow
from spool.records.record import make_record
from spool.report import Report
from spool.text import decode_text

_ENTRY = re.compile(rb"[0-9]+,([0-9]+),")
#: The longest entry that the kernel gives, and the most that one turn reads.
_ENTRY_BYTES, _MOST_ENTRIES = 8192, 200_000


class _Place(msgspec.Struct):
    boot: str
    #: What to add to an entry's uptime. It is kept with the place, so that an entry read again gets the same time.
    offset_seconds: int
    sequence: int = -1
    gatherer: Gatherer = msgspec.field(default_factory=Gatherer)


def entries_of(descriptor: int) -> Iterator[bytes]:
    """Each entry that is waiting, less its lines of attributes."""
    for _ in range(_MOST_ENTRIES):
        try:
            if not (data := os.read(descriptor, _ENTRY_BYTES)):
                return
            yield data.partition(b"\n")[0]
        except BlockingIOError:
            return
        except OSError as error:
            if error.errno != errno.EPIPE:  # some were overwritten, which their numbers show
                raise


class Kmsg:
    options: ClassVar[Mapping[str, str | None]] = {"path": "/dev/kmsg"}

    def __init__(self, node: Node, options: Mapping[str, str]) -> None:
        assert node.site is not None
        self._node, self._store, self._path = node, node.site.store, str(node.site.path(options["path"]))
        self._decoding = site_decoding(node.site, node.name)
        self._descriptor: int | None = None

    def take(self, seconds: float) -> Report:
        if stat.S_ISCHR(os.stat(self._path).st_mode):
            if self._descriptor is None:
                self._descriptor = self._open()
            return self.take_entries(entries_of(self._descriptor))
        logs = HardwareLogs(self._decoding)
        budget = self._store.limits.pass_bytes
        with suppress(BusyError):  # `sample` beside the agent
            return follow(self._store, "kmsg", logs, [self._path], time.time(), budget=budget, to_outbox=True)
        return Report()

    def _open(self) -> int:
        try:
            return os.open(self._path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
        except PermissionError:
            raise JobspoolError(f"{self._path} needs CAP_SYSLOG: see the end of jobspool-agent.service") from None

    def take_entries(self, entries: Iterator[bytes]) -> Report:
        path, boot = (
            self._store.state.writable() / "kmsg.place",
            self._node.machine.read("/proc/sys/kernel/random/boot_id").strip(),
        )
        report, now = Report(), time.time()
        offset = round(now - self._node.machine.monotonic())
        try:
            place = msgspec.msgpack.decode(before := path.read_bytes(), type=_Place)
        except (FileNotFoundError, msgspec.DecodeError):
            place, before = _Place(boot, offset), b""
        context = replace(self._decoding.context, modified=now)
        with Batch(self._store.outbox) as batch:

            def emit(faults: Iterable[Fault]) -> None:
                for fault in faults:
                    batch.add(make_record(record_of(fault, self._decoding.decoder, context, place.boot)))

            if place.boot != boot:
                emit(place.gatherer.close())
                place = _Place(boot, offset)
            for entry in entries:
                if (head := _ENTRY.match(entry)) is None or (sequence := int(head[1])) <= place.sequence:
                    continue
                if 0 <= place.sequence < sequence - 1:
                    report.add_error(
                        f"the kernel overwrote {sequence - place.sequence - 1} lines before they were read"
                    )
                place.sequence = sequence
                if (line := parse_line(decode_text(entry), sequence, context)) and line.uptime is not None:
                    emit(place.gatherer.add(line._replace(time=place.offset_seconds + line.uptime), now))
            emit(place.gatherer.close(now - SETTLE_SECONDS))
            batch.publish()
        place.offset_seconds, report.records = offset, batch.records
        if (after := msgspec.msgpack.encode(place)) != before:
            write_file(path, after, 0o600)
        return report

    def release(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
