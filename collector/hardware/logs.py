"""Following logs that tell of hardware: the kernel's as syslog writes it, HWERR lines, or Redfish events."""

import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import msgspec

from collector.hardware.faults import Fault, record_of
from collector.hardware.files import FILE_LOG, Decoding
from collector.hardware.gather import NEAR_SECONDS, Gatherer
from spool.follow.finding import expand
from spool.follow.format import Format, Log, Stretch
from spool.intake.read import Refusals
from spool.records.record import Record, make_record
from spool.text import UTF8_BOM, decode_text

#: A fault that has had no line for this long is whole.
SETTLE_SECONDS = 2.0 * NEAR_SECONDS


class HardwareLogs(Format):
    reader, revisit_seconds = "hardware", SETTLE_SECONDS

    def __init__(self, decoding: Decoding) -> None:
        self._decoding = decoding

    def files(self, pattern: str, changed_since: float) -> Iterator[str]:
        return expand(pattern)

    def read(
        self, log: Log, stretch: Stretch, context: bytes, emit: Callable[[Record], None], refusals: Refusals
    ) -> tuple[int, bytes]:
        """While a fault may get more lines, the last line end is left unread, so that the log is visited again."""
        used, now = stretch.data.rfind(b"\n") + 1, time.time()
        data, known = stretch.data[:used], replace(self._decoding.context, modified=log.modified)
        if log.read(64, 0).lstrip(UTF8_BOM + b" \r\n").startswith(b"{"):
            self._events(replace(stretch, data=stretch.data if stretch.final else data), log, emit, refusals)
            return used, b""
        gatherer = msgspec.msgpack.decode(context, type=Gatherer) if context else Gatherer()
        faults = list(gatherer.read(data, stretch.offset, known, now))
        if used == len(stretch.data):  # else a line is half written, and may be one of theirs
            still = log.modified < now - SETTLE_SECONDS and not log.read(1, stretch.offset + used)
            faults += gatherer.close() if still else gatherer.close(now - SETTLE_SECONDS)
        elif log.read(1, stretch.offset + len(stretch.data)):
            faults += gatherer.close(now - SETTLE_SECONDS)
        context = msgspec.msgpack.encode(gatherer)
        if stretch.final:  # a last line with no end is read, and read again if it gets one
            faults += [*gatherer.read(stretch.data[used:], stretch.offset + used, known), *gatherer.close()]
        self._emit(faults, log.modified, emit)
        return used - bool(gatherer.open and used), context

    def abandon(self, context: bytes, modified: float, emit: Callable[[Record], None]) -> None:
        self._emit(msgspec.msgpack.decode(context, type=Gatherer).close(), modified, emit)

    def _emit(self, faults: Iterable[Fault], modified: float, emit: Callable[[Record], None]) -> None:
        known = replace(self._decoding.context, modified=modified)
        for fault in faults:
            emit(make_record(record_of(fault, self._decoding.decoder, known, FILE_LOG)))

    def _events(self, stretch: Stretch, log: Log, emit: Callable[[Record], None], refusals: Refusals) -> None:
        from collector.hardware import redfish

        for number, line in enumerate(stretch.data.split(b"\n"), stretch.line):
            problems: list[str] = []
            known = replace(self._decoding.context, modified=log.modified, complain=problems.append)
            try:
                for found in (
                    redfish.read(iter([decode_text(line.removeprefix(UTF8_BOM))]), known) if line.strip() else ()
                ):
                    emit(make_record(found))
            except ValueError as error:
                problems.append(str(error))
            if problems:
                refusals.refuse(number, problems[0].removeprefix("line 1: "), [line])
