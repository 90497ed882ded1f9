"""Grouping the lines of a log into faults. Lines of several hosts, and of several faults, may be interleaved."""

import bisect
from collections.abc import Callable, Iterable, Iterator

from msgspec import Struct, field

from collector.hardware.candidates import candidate_lines
from collector.hardware.context import Context
from collector.hardware.fault_record import Fault, FaultPart
from collector.hardware.faults import PAGE_SHIFT, FaultLine, Role, parse_fault_line
from collector.hardware.lines import KernelLine, parse_line, quoted_message
from collector.hardware.notice_groups import continues, follows_report, is_fault, precedes_report
from collector.hardware.notices import is_lost_gpu_xid, parse_notice
from collector.hardware.repeated_hour import HourTracker
from spool.records.identity import digest
from spool.text import decode_text

#: The largest gap between two lines of one fault. Syslog's times are whole seconds, so it cannot be smaller.
MAX_GAP_SECONDS = 1
#: How long the out-of-memory killer may take to list all processes.
OOM_REPORT_SECONDS = 60
#: The notices after which the gap can be larger. The out-of-memory killer first lists all processes, and a GPU
#: cannot fall off the bus twice within seconds.
_MAX_GAP_SECONDS_AFTER: dict[Role | None, int] = {
    Role.OOM_INVOKED: OOM_REPORT_SECONDS,
    Role.GPU_XID: 10,
    Role.GPU_LOST: 10,
}
_MAX_LINES_PER_FAULT = 32
_MAX_NOTICES_PER_FAULT = 128
_MAX_PENDING_PER_HOST = 64
_MAX_RANKED_LINES = 256
#: When a whole file is read, a fault is complete after this many chunks without a line for it.
_MAX_IDLE_CHUNKS = 4
#: Bits of a machine check's status register.
_UNCORRECTED = 1 << 61
_AMD_DEFERRED = 1 << 44
#: The kinds of line that can report the same memory error.
_MEMORY_KINDS = ("mce", "edac")


def _is_close_in_time(fault: Fault, line: KernelLine) -> bool:
    """Return whether a line is close enough to a fault's last line to belong to it. A line with no time always is."""
    last = fault.parts[-1]
    before, after = last.line.grouping_seconds, line.grouping_seconds
    max_gap = _MAX_GAP_SECONDS_AFTER.get(last.parsed.role, MAX_GAP_SECONDS)
    return before is None or after is None or abs(before - after) <= max_gap


def _is_same_memory_error(registers: dict[str, int], edac: FaultLine, is_amd: bool) -> bool:
    """Return whether a machine check with these registers and an EDAC line can report the same error."""
    status = registers["status"]
    is_uncorrected = bool(status & _UNCORRECTED or (is_amd and status & _AMD_DEFERRED))
    if is_uncorrected != (edac.severity == "uncorrected"):
        return False
    address, page = registers.get("address"), edac.registers.get("page")
    if address and page:
        if address >> PAGE_SHIFT == page:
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


def _parse_message(text: str) -> FaultLine | None:
    return parse_fault_line(text) or parse_notice(text)


def _reports_fault(text: str) -> bool:
    parsed = _parse_message(text)
    return parsed is not None and parsed.role is not Role.GPU_NAMED


def _rank(line: KernelLine, ranks: dict[bytes, int]) -> int:
    """Return a number that distinguishes identical lines: the repeat count, or the offset if it has no time."""
    if line.grouping_seconds is None:
        return line.offset
    key = digest(line.raw.encode())[:8]
    rank = ranks.pop(key, -1) + 1
    ranks[key] = rank
    if len(ranks) > _MAX_RANKED_LINES:
        oldest = next(iter(ranks))
        del ranks[oldest]
    return rank


class FaultGatherer(Struct):
    """Groups lines into faults. It is stored in a state file between two reads of a log."""

    #: The faults that may still get more lines, by host, oldest first.
    pending: dict[str, list[Fault]] = field(default_factory=dict, name="open")
    #: For each recent first line of a fault, by its hash: how many times it has been repeated.
    ranks: dict[bytes, int] = {}
    #: The groups of notices that belong to no report so far, by host, oldest first.
    pending_notices: dict[str, list[Fault]] = {}
    #: The same as `ranks`, for notices. They are counted apart, so that they cannot change the rank of a report.
    notice_ranks: dict[bytes, int] = {}
    hours: HourTracker = field(default_factory=HourTracker)

    def pending_faults(self) -> Iterator[Fault]:
        """Yield the faults that may still get more lines."""
        for faults in self.pending.values():
            yield from faults
        for groups in self.pending_notices.values():
            yield from filter(is_fault, groups)

    def read(self, data: bytes, offset: int, context: Context, now: float = 0) -> Iterator[Fault]:
        """Add the whole lines that start at `offset` in the log, and yield the faults that they complete."""
        for start, raw in candidate_lines(data):
            text = decode_text(raw)
            line = parse_line(text, offset + start, context)
            parsed = line and _parse_message(line.text)
            if not line or not parsed:
                if (message := quoted_message(text)) and _reports_fault(message):
                    context.skip_line(text)
                continue
            if line.time and (time := self.hours.time_of_line(data, start, line.time, context)) != line.time:
                line = line._replace(time=time)
            yield from self._add_parsed(line, parsed, now)
        self.hours.finish(data, context)

    def add(self, line: KernelLine, now: float) -> Iterator[Fault]:
        """Add one line, and yield the faults that it completes."""
        if parsed := _parse_message(line.text):
            yield from self._add_parsed(line, parsed, now)

    def _add_parsed(self, line: KernelLine, parsed: FaultLine, now: float) -> Iterator[Fault]:
        return self._add_notice(line, parsed, now) if parsed.role else self._add_report_line(line, parsed, now)

    def _add_report_line(self, line: KernelLine, parsed: FaultLine, now: float) -> Iterator[Fault]:
        pending = self.pending.pop(line.host, [])
        while pending and (len(pending) > _MAX_PENDING_PER_HOST or not _is_close_in_time(pending[0], line)):
            yield pending.pop(0)
        if fault := _find_fault(pending, line, parsed):
            pending.remove(fault)
            del fault.parts[_MAX_LINES_PER_FAULT - 1 :]  # at the limit, the new line replaces the last one
            fault.parts.append(FaultPart(line, parsed))
        elif parsed.starts_fault or not parsed.expects_more or parsed.kind == "oom":
            fault = Fault([FaultPart(line, parsed)], _rank(line, self.ranks))
        if fault and line.host in self.pending_notices:
            self._take_notices(fault, line, parsed)
        if fault and parsed.expects_more:
            fault.updated_at = now
            pending.append(fault)
        elif fault:
            yield fault
        if pending:
            self.pending[line.host] = pending

        if fault is None and (notice := parse_notice(line.text)):
            # The details of a machine check cannot be decoded without its first line.
            yield from self._add_notice(line, notice, now)
        elif is_lost_gpu_xid(parsed):
            yield from self._add_notice(line, FaultLine("xid", role=Role.GPU_XID, component=parsed.component), now)

    def _take_notices(self, fault: Fault, line: KernelLine, parsed: FaultLine) -> None:
        """Move the newest group of notices that announced a line to the line's fault."""
        groups = self.pending_notices[line.host]
        for group in reversed(groups):
            if _is_close_in_time(group, line) and precedes_report(group, parsed):
                groups.remove(group)
                fault.notices = (fault.notices + group.parts)[:_MAX_NOTICES_PER_FAULT]
                return

    def _add_notice(self, line: KernelLine, notice: FaultLine, now: float) -> Iterator[Fault]:
        """Add a notice to the newest report or group of notices that it belongs to, or else start a group."""
        host = line.host or self._host_of_continuation(notice)
        groups = self.pending_notices.setdefault(host, [])
        while groups and (len(groups) > _MAX_PENDING_PER_HOST or not _is_close_in_time(groups[0], line)):
            if is_fault(oldest := groups.pop(0)):
                yield oldest
        owners = [fault for fault in self.pending.get(host, ()) if follows_report(fault, notice)]
        owners += [group for group in groups if continues(group, notice)]
        owner = max((one for one in owners if _is_close_in_time(one, line)), key=_last_offset, default=None)
        if owner is not None:
            parts = owner.parts if owner.parts[0].parsed.role else owner.notices
            if line.grouping_seconds is None:  # a continuation line has the time of its message
                line = line._replace(time=owner.parts[-1].line.time, uptime=owner.parts[-1].line.uptime)
            del parts[_MAX_NOTICES_PER_FAULT - 1 :]
            parts.append(FaultPart(line, notice))
            owner.updated_at = now
            return
        rank = 0 if notice.role is Role.GPU_XID else _rank(line, self.notice_ranks)
        group = Fault([FaultPart(line, notice)], rank, updated_at=now)
        if notice.expects_more:
            groups.append(group)
        else:
            yield group

    def _host_of_continuation(self, notice: FaultLine) -> str:
        """Return the host of a line that names none. The journal writes a prefix only on a message's first line."""
        if notice.role is not Role.GPU_LOST or notice.component:
            return ""
        groups = (group for groups in self.pending_notices.values() for group in groups)
        unfinished = (group for group in groups if group.parts[-1].parsed.role is Role.GPU_NAMED)
        newest = max(unfinished, key=_last_offset, default=None)
        return newest.parts[0].line.host if newest else ""

    def close(self, untouched_since: float = float("inf"), *, now: float | None = None) -> Iterator[Fault]:
        """Remove and yield the pending faults that have had no line since this time. The default is all of them.

        If the log is live, give `now`. Then an out-of-memory report waits longer for the line about its kill.
        """

        def is_complete(fault: Fault) -> bool:
            is_recent = now is not None and fault.updated_at > now - OOM_REPORT_SECONDS
            waits_for_kill = is_recent and fault.parts[-1].parsed.role is Role.OOM_INVOKED
            return fault.updated_at < untouched_since and not waits_for_kill

        yield from _remove(self.pending, is_complete)
        yield from filter(is_fault, _remove(self.pending_notices, is_complete))


def _remove(pending: dict[str, list[Fault]], is_complete: Callable[[Fault], bool]) -> Iterator[Fault]:
    for host, faults in list(pending.items()):
        yield from filter(is_complete, faults)
        pending[host] = [fault for fault in faults if not is_complete(fault)]
        if not pending[host]:
            del pending[host]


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
        pending_offsets = map(_first_offset, gatherer.pending_faults())
        ready_count = bisect.bisect_left(complete, min(pending_offsets, default=offset), key=_first_offset)
        yield from complete[:ready_count]
        del complete[:ready_count]
    yield from sorted([*complete, *gatherer.close()], key=_first_offset)


def _first_offset(fault: Fault) -> int:
    return fault.parts[0].line.offset


def _last_offset(fault: Fault) -> int:
    return fault.parts[-1].line.offset
