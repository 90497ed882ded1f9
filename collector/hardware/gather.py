"""Grouping the lines of a log into faults. Lines of several hosts, and of several faults, may be interleaved."""

import bisect
from collections.abc import Iterable, Iterator

from msgspec import Struct, field

from collector.hardware.context import Context
from collector.hardware.faults import Fault, FaultLine, FaultPart, parse_fault_line
from collector.hardware.lines import KernelLine, candidate_lines, parse_line
from spool.records.identity import digest
from spool.text import decode_text

#: The largest gap between two lines of one fault. Syslog's times are whole seconds, so it cannot be smaller.
MAX_GAP_SECONDS = 1
_MAX_LINES_PER_FAULT = 32
_MAX_PENDING_PER_HOST = 64
_MAX_RANKED_LINES = 256
#: When a whole file is read, a fault is complete after this many chunks without a line for it.
_MAX_IDLE_CHUNKS = 4
#: Bits of a machine check's status register.
_UNCORRECTED = 1 << 61
_AMD_DEFERRED = 1 << 44
_PAGE_SHIFT = 12
#: The kinds of line that can report the same memory error.
_MEMORY_KINDS = ("mce", "edac")


def _is_close_in_time(fault: Fault, line: KernelLine) -> bool:
    """Return whether a line is close enough to a fault's last line to belong to it. A line with no time always is."""
    before, after = fault.parts[-1].line.grouping_seconds, line.grouping_seconds
    return before is None or after is None or abs(before - after) <= MAX_GAP_SECONDS


def _is_same_memory_error(registers: dict[str, int], edac: FaultLine, is_amd: bool) -> bool:
    """Return whether a machine check with these registers and an EDAC line can report the same error."""
    status = registers["status"]
    is_uncorrected = bool(status & _UNCORRECTED or (is_amd and status & _AMD_DEFERRED))
    if is_uncorrected != (edac.severity == "uncorrected"):
        return False
    address, page = registers.get("address"), edac.registers.get("page")
    if address and page:
        if address >> _PAGE_SHIFT == page:
            return True
        # Newer AMD processors do not report a system address, so for AMD a different page proves nothing.
        if not is_amd:
            return False
    # These are the error codes of memory controllers.
    return status & 0xED80 == 0x80 or (is_amd and status & 0xEF0F == 0x10B)


def _is_same_oom_kill(earlier: list[FaultLine], new: FaultLine) -> bool:
    """Return whether a line belongs to the out-of-memory kill that the earlier lines report.

    The kernel names a process, and then reports that it was killed. After that it may kill the whole cgroup.
    """
    if "group" in new.facts:
        return new.job_id == earlier[0].job_id
    if new.starts_fault:
        return False
    pids = [line.facts["pid"] for line in earlier if "pid" in line.facts]
    return not pids or new.facts["pid"] in pids or any("group" in line.facts for line in earlier)


def _is_second_report(check: FaultLine, new: FaultLine) -> bool:
    """Return whether another driver reports the same machine check. A repeat by the same driver is a new error."""
    return (
        check.reporter != new.reporter
        and check.registers == new.registers
        and check.component == new.component
        and check.facts["bank"] == new.facts["bank"]
    )


def _belongs_to(fault: Fault, new: FaultLine) -> bool:
    earlier = [part.parsed for part in fault.parts]
    if new.kind not in _MEMORY_KINDS:
        if new.kind != earlier[0].kind or new.component != earlier[0].component:
            return False
        return _is_same_oom_kill(earlier, new) if new.kind == "oom" else not new.starts_fault
    checks = [line for line in earlier if line.kind == "mce" and line.starts_fault]
    if not checks:
        return False
    if not new.starts_fault:
        return True
    if new.kind == "edac":
        is_amd = any(line.facts.get("vendor") == "amd" for line in earlier)
        return all(line.kind == "mce" for line in earlier) and _is_same_memory_error(fault.registers, new, is_amd)
    return all(_is_second_report(check, new) for check in checks)


def _find_fault(pending: list[Fault], line: KernelLine, parsed: FaultLine) -> Fault | None:
    """Return the pending fault that a line belongs to, if there is one."""
    # A detail line belongs to the newest fault. Second reports come in the same order as the first reports.
    for fault in pending if parsed.starts_fault else reversed(pending):
        if _is_close_in_time(fault, line) and _belongs_to(fault, parsed):
            return fault
    return None


class FaultGatherer(Struct):
    """Groups lines into faults. It is stored in a state file between two reads of a log."""

    #: The faults that may still get more lines, by host, oldest first.
    pending: dict[str, list[Fault]] = field(default_factory=dict, name="open")
    #: For each recent first line of a fault, by its hash: how many times it has been repeated.
    ranks: dict[bytes, int] = {}

    def read(self, data: bytes, offset: int, context: Context, now: float = 0) -> Iterator[Fault]:
        """Add the whole lines that start at `offset` in the log, and yield the faults that they complete."""
        for start, raw in candidate_lines(data):
            if line := parse_line(decode_text(raw), offset + start, context):
                yield from self.add(line, now)

    def add(self, line: KernelLine, now: float) -> Iterator[Fault]:
        """Add one line, and yield the faults that it completes."""
        if (parsed := parse_fault_line(line.text)) is None:
            return
        pending = self.pending.pop(line.host, [])
        while pending and (len(pending) > _MAX_PENDING_PER_HOST or not _is_close_in_time(pending[0], line)):
            yield pending.pop(0)
        if fault := _find_fault(pending, line, parsed):
            pending.remove(fault)
            del fault.parts[_MAX_LINES_PER_FAULT - 1 :]  # at the limit, the new line replaces the last one
            fault.parts.append(FaultPart(line, parsed))
        elif parsed.starts_fault or not parsed.expects_more or parsed.kind == "oom":
            # Only the detail lines of a machine check mean nothing without their first line.
            fault = Fault([FaultPart(line, parsed)], self._rank(line))
        if fault and parsed.expects_more:
            fault.updated_at = now
            pending.append(fault)
        elif fault:
            yield fault
        if pending:
            self.pending[line.host] = pending

    def _rank(self, line: KernelLine) -> int:
        """Return a number that distinguishes identical lines: the repeat count, or the offset if it has no time."""
        if line.grouping_seconds is None:
            return line.offset
        key = digest(line.raw.encode())[:8]
        rank = self.ranks.pop(key, -1) + 1
        self.ranks[key] = rank
        if len(self.ranks) > _MAX_RANKED_LINES:
            oldest = next(iter(self.ranks))
            del self.ranks[oldest]
        return rank

    def close(self, untouched_since: float = float("inf")) -> Iterator[Fault]:
        """Remove and yield the pending faults that have had no line since this time. The default is all of them."""
        for host, faults in list(self.pending.items()):
            yield from (fault for fault in faults if fault.updated_at < untouched_since)
            self.pending[host] = [fault for fault in faults if fault.updated_at >= untouched_since]
            if not self.pending[host]:
                del self.pending[host]


def faults_in(chunks: Iterable[bytes], context: Context) -> Iterator[Fault]:
    """Yield the faults of a whole log in the order of their first lines. Each chunk must end at a line end."""
    gatherer = FaultGatherer()
    offset = 0
    complete: list[Fault] = []
    for chunk_number, data in enumerate(chunks):
        complete += gatherer.read(data, offset, context, now=chunk_number)
        complete += gatherer.close(chunk_number - _MAX_IDLE_CHUNKS)
        offset += len(data)
        complete.sort(key=_first_offset)
        # A complete fault must wait for every pending fault that started before it.
        pending_offsets = (_first_offset(fault) for faults in gatherer.pending.values() for fault in faults)
        ready_count = bisect.bisect_left(complete, min(pending_offsets, default=offset), key=_first_offset)
        yield from complete[:ready_count]
        del complete[:ready_count]
    yield from sorted([*complete, *gatherer.close()], key=_first_offset)


def _first_offset(fault: Fault) -> int:
    return fault.parts[0].line.offset
