"""The sampler `kmsg`: hardware faults from the kernel log.

The faults are written to the outbox before the position in the log is saved, so a crash loses none.
"""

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

from collector.hardware.candidates import has_marker
from collector.hardware.fault_record import Fault, record_of
from collector.hardware.files import site_file_reader
from collector.hardware.gather import FaultGatherer
from collector.hardware.lines import parse_line
from collector.hardware.logs import SETTLE_SECONDS, HardwareLogs
from collector.node.record_samplers import NodeContext
from spool.batch import Batch
from spool.durable import write_file
from spool.errors import BusyError, JobspoolError
from spool.follow.follower import follow
from spool.records.record import make_record
from spool.report import Report
from spool.state_files import DECODE_ERRORS
from spool.text import decode_text

_ENTRY_HEADER = re.compile(rb"[0-9]+,(?P<sequence>[0-9]+),")
#: The size of the kernel's longest entry.
_MAX_ENTRY_BYTES = 8192
_MAX_ENTRIES_PER_SAMPLE = 200_000


class _KmsgPosition(msgspec.Struct):
    """How far the kernel log has been read. It is saved in `state/kmsg.place`."""

    boot: str
    #: Add this to an entry's uptime to get its time. It is saved, so an entry that is read again gets the same time.
    offset_seconds: int
    sequence: int = -1
    gatherer: FaultGatherer = msgspec.field(default_factory=FaultGatherer)


def _read_entries(descriptor: int) -> Iterator[bytes]:
    """Yield the first line of each unread entry. The other lines are attributes."""
    for _ in range(_MAX_ENTRIES_PER_SAMPLE):
        try:
            if not (data := os.read(descriptor, _MAX_ENTRY_BYTES)):
                return
            yield data.partition(b"\n")[0]
        except BlockingIOError:
            return
        except OSError as error:
            if error.errno != errno.EPIPE:  # EPIPE means overwritten entries. The sequence numbers show how many.
                raise


class Kmsg:
    options: ClassVar[Mapping[str, str | None]] = {"path": "/dev/kmsg"}

    def __init__(self, node: NodeContext, options: Mapping[str, str]) -> None:
        assert node.site is not None
        self._node = node
        self._store = node.site.store
        self._path = str(node.site.path(options["path"]))
        self._file_reader = site_file_reader(node.site, node.name)
        self._descriptor: int | None = None

    def take(self, sample_time: float) -> Report:
        """Read the new entries. If the path is not a device like /dev/kmsg, follow it as a log file."""
        if stat.S_ISCHR(os.stat(self._path).st_mode):
            if self._descriptor is None:
                self._descriptor = self._open()
            return self.take_entries(_read_entries(self._descriptor))
        logs = HardwareLogs(self._file_reader)
        budget = self._store.limits.pass_bytes
        with suppress(BusyError):  # the `sample` command and the agent are running at the same time
            return follow(self._store, "kmsg", logs, [self._path], time.time(), budget=budget, to_outbox=True)
        return Report()

    def _open(self) -> int:
        try:
            return os.open(self._path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
        except PermissionError:
            raise JobspoolError(
                f"Cannot read {self._path} without CAP_SYSLOG. Uncomment the CAP_SYSLOG lines in jobspool-agent.service"
            ) from None

    def take_entries(self, entries: Iterator[bytes]) -> Report:
        """Write the faults in these entries to the outbox, and then save the position."""
        position_file = self._store.state.writable() / "kmsg.place"
        boot = self._node.machine.read("/proc/sys/kernel/random/boot_id").strip()
        report, now = Report(), time.time()
        offset = round(now - self._node.machine.monotonic())
        try:
            saved = position_file.read_bytes()
            position = msgspec.msgpack.decode(saved, type=_KmsgPosition)
        except (FileNotFoundError, *DECODE_ERRORS):
            saved = b""
            position = _KmsgPosition(boot, offset)
        context = replace(self._file_reader.context, modified=now)
        with Batch(self._store.outbox) as batch:

            def add_faults(faults: Iterable[Fault]) -> None:
                for fault in faults:
                    batch.add(make_record(record_of(fault, self._file_reader.decoder, context, position.boot)))

            if position.boot != boot:
                add_faults(position.gatherer.close())
                position = _KmsgPosition(boot, offset)
            for entry in entries:
                if (header := _ENTRY_HEADER.match(entry)) is None:
                    continue
                sequence = int(header["sequence"])
                if sequence <= position.sequence:
                    continue
                lost = sequence - position.sequence - 1
                if lost and position.sequence >= 0:
                    report.add_error(f"The kernel overwrote {lost} lines of its log before they were read")
                position.sequence = sequence
                if not has_marker(entry):
                    continue
                if (line := parse_line(decode_text(entry), sequence, context)) and line.uptime is not None:
                    add_faults(position.gatherer.add(line._replace(time=position.offset_seconds + line.uptime), now))
            add_faults(position.gatherer.close(now - SETTLE_SECONDS))
            batch.publish()
        report.records = batch.records
        position.offset_seconds = offset
        if (encoded := msgspec.msgpack.encode(position)) != saved:
            write_file(position_file, encoded, 0o600)
        return report

    def release(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
