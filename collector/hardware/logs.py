"""Following hardware logs as they grow: kernel messages from syslog, HWERR lines, or Redfish events."""

import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import msgspec

from collector.hardware.fault_record import Fault, record_of
from collector.hardware.files import FILE_LOG, HardwareFileReader
from collector.hardware.gather import MAX_GAP_SECONDS, OOM_REPORT_SECONDS, FaultGatherer
from spool.follow.format import FileChunk, FileFormat, LogFile
from spool.follow.paths import expand
from spool.intake.read import RejectionSink
from spool.records.record import Record, make_record
from spool.text import UTF8_BOM, decode_text

#: A fault that has had no new line for this long is complete.
SETTLE_SECONDS = 2.0 * MAX_GAP_SECONDS
_HEAD_BYTES = 4096


def _has_redfish_events(log: LogFile) -> bool:
    """Return whether a log starts with a JSON object that is not the journal's. An APEI line starts with `{1}`."""
    head = log.read(_HEAD_BYTES, 0).lstrip(UTF8_BOM + b" \r\n")
    return head.startswith(b"{") and not head[1:2].isdigit() and b'"__REALTIME_TIMESTAMP"' not in head


class HardwareLogs(FileFormat):
    """The format of the logs in `follow.hardware`. The state that it keeps for each log is a `FaultGatherer`."""

    reader = "hardware"
    revisit_seconds = SETTLE_SECONDS

    def __init__(self, file_reader: HardwareFileReader) -> None:
        self._file_reader = file_reader

    def files(self, pattern: str, changed_since: float) -> Iterator[str]:
        return expand(pattern)

    def read(
        self,
        log: LogFile,
        chunk: FileChunk,
        context: bytes,
        emit: Callable[[Record], None],
        rejections: RejectionSink,
    ) -> tuple[int, bytes]:
        """Emit the complete faults. Return the number of bytes that were consumed, and the state for the next call."""
        whole_lines_bytes = chunk.data.rfind(b"\n") + 1
        whole_lines, partial_line = chunk.data[:whole_lines_bytes], chunk.data[whole_lines_bytes:]
        if _has_redfish_events(log):
            self._read_redfish(chunk.data if chunk.final else whole_lines, chunk.line, log, emit, rejections)
            return whole_lines_bytes, b""

        now = time.time()
        file_context = replace(self._file_reader.context, modified=log.modified)
        gatherer = msgspec.msgpack.decode(context, type=FaultGatherer) if context else FaultGatherer()
        faults = list(gatherer.read(whole_lines, chunk.offset, file_context, now))
        at_end_of_file = not log.read(1, chunk.offset + len(chunk.data))
        now_if_live = now if log.modified > now - OOM_REPORT_SECONDS else None
        if at_end_of_file and partial_line:
            pass  # the line that is being written may belong to a pending fault
        elif at_end_of_file and log.modified < now - SETTLE_SECONDS:
            faults += gatherer.close(now=now_if_live)
        else:
            faults += gatherer.close(now - SETTLE_SECONDS, now=now_if_live)
        state = msgspec.msgpack.encode(gatherer)
        if chunk.final:
            # Read a last line that has no newline. It is not in `state`, so it is read again if it gets one.
            faults += gatherer.read(partial_line, chunk.offset + whole_lines_bytes, file_context)
            faults += gatherer.close()
        self._emit_faults(faults, log.modified, emit)
        if any(gatherer.pending_faults()) and whole_lines_bytes:
            # Leave the last newline unread, so that the follower returns to this log even if it does not grow.
            return whole_lines_bytes - 1, state
        return whole_lines_bytes, state

    def flush_pending(self, context: bytes, modified: float, emit: Callable[[Record], None]) -> None:
        """Emit the pending faults of a log that was deleted or truncated."""
        self._emit_faults(msgspec.msgpack.decode(context, type=FaultGatherer).close(), modified, emit)

    def _emit_faults(self, faults: Iterable[Fault], modified: float, emit: Callable[[Record], None]) -> None:
        file_context = replace(self._file_reader.context, modified=modified)
        for fault in faults:
            record = record_of(fault, self._file_reader.decoder, file_context, FILE_LOG)
            if not self._file_reader.is_archived_elsewhere(record):
                emit(make_record(record))

    def _read_redfish(
        self, data: bytes, first_line: int, log: LogFile, emit: Callable[[Record], None], rejections: RejectionSink
    ) -> None:
        """Emit the records in lines of Redfish events. A line with an error is also kept in `rejected/`."""
        from collector.hardware import redfish

        for line_number, line in enumerate(data.split(b"\n"), first_line):
            if not line.strip():
                continue
            errors: list[str] = []
            line_context = replace(self._file_reader.context, modified=log.modified, add_error=errors.append)
            try:
                for attributes in redfish.read_line(decode_text(line.removeprefix(UTF8_BOM)), line_context):
                    emit(make_record(attributes))
            except ValueError as error:
                errors.append(str(error))
            if errors:
                rejections.reject(line_number, errors[0], [line])
