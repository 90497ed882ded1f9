"""Gathering a log's lines into faults. The lines of several hosts, and of several faults, may be mixed."""

import bisect
from collections.abc import Iterable, Iterator

from msgspec import Struct

from collector.hardware.context import Context
from collector.hardware.faults import Fault, Said, said_by
from collector.hardware.lines import Line, candidates, parse_line
from spool.records.identity import digest
from spool.text import decode_text

#: The lines of one fault are no further apart than this. Syslog's times are whole seconds.
NEAR_SECONDS = 1
_MOST_LINES, _MOST_OPEN, _MOST_RANKED = 32, 64, 256
_PATIENT_STRETCHES = 4
_UNCORRECTED, _DEFERRED = 1 << 61, 1 << 44
_MEMORY = ("mce", "edac")


def _is_near(a: Line, b: Line) -> bool:
    return a.stamp is None or b.stamp is None or abs(a.stamp - b.stamp) <= NEAR_SECONDS


def _is_of_memory(registers: dict[str, int], edac: Said, amd: bool) -> bool:
    """Whether a machine check and an EDAC line can be of one error. Newer AMD's address is not the system's."""
    status, address, page = registers["status"], registers.get("address"), edac.registers.get("page")
    if bool(status & _UNCORRECTED or (amd and status & _DEFERRED)) != (edac.severity == "uncorrected"):
        return False
    if address and page and (address >> 12 == page or not amd):
        return address >> 12 == page
    return status & 0xED80 == 0x80 or (amd and status & 0xEF0F == 0x10B)  # the codes of memory controllers


def _is_of_kill(saids: list[Said], said: Said) -> bool:
    """A line names the victim before it dies. A cgroup can then be killed whole."""
    if "group" in said.facts:
        return said.job_id == saids[0].job_id
    pids = [earlier.facts["pid"] for earlier in saids if "pid" in earlier.facts]
    return not said.opens and (not pids or said.facts["pid"] in pids or any("group" in s.facts for s in saids))


def _joins(fault: Fault, said: Said) -> bool:
    saids = [earlier for _, earlier in fault.parts]
    checks = [earlier for earlier in saids if earlier.kind == "mce" and earlier.opens]
    if said.kind not in _MEMORY:
        if (said.kind, said.component) != (saids[0].kind, saids[0].component):
            return False
        return _is_of_kill(saids, said) if said.kind == "oom" else not said.opens
    if not said.opens or not checks:
        return bool(checks)
    if said.kind == "edac":
        amd = any(earlier.facts.get("vendor") == "amd" for earlier in saids)
        return all(earlier.kind == "mce" for earlier in saids) and _is_of_memory(fault.registers, said, amd)
    # The same words from the same reporter are another error.
    return all(
        (check.registers, check.component, check.facts["bank"]) == (said.registers, said.component, said.facts["bank"])
        and check.by != said.by
        for check in checks
    )


class Gatherer(Struct):
    """All that must be remembered between two readings of a log."""

    #: By host, the oldest first.
    open: dict[str, list[Fault]] = {}
    #: How often each of the latest first lines has come.
    ranks: dict[bytes, int] = {}

    def read(self, data: bytes, offset: int, context: Context, now: float = 0) -> Iterator[Fault]:
        """The faults that these whole lines complete."""
        for start, raw in candidates(data):
            if line := parse_line(decode_text(raw), offset + start, context):
                yield from self.add(line, now)

    def add(self, line: Line, now: float) -> Iterator[Fault]:
        if (said := said_by(line.text)) is None:
            return
        faults = self.open.pop(line.host, [])
        while faults and (len(faults) > _MOST_OPEN or not _is_near(faults[0].parts[-1][0], line)):
            yield faults.pop(0)
        # A detail belongs to the last fault, and second reports come in the order of the first ones.
        near = (fault for fault in (faults if said.opens else reversed(faults)) if _is_near(fault.parts[-1][0], line))
        fault = next((fault for fault in near if _joins(fault, said)), None)
        if fault:
            faults.remove(fault)
            fault.parts[_MOST_LINES - 1 :] = [(line, said)]
        elif said.opens or not said.goes_on or said.kind == "oom":
            fault = Fault([(line, said)], self._rank(line))
        if fault and said.goes_on:
            fault.touched = now
            faults.append(fault)
        elif fault:
            yield fault
        if faults:
            self.open[line.host] = faults

    def _rank(self, line: Line) -> int:
        """Equal lines are told apart by their number, or with no time by their place."""
        if line.stamp is None:
            return line.offset
        key = digest(line.raw.encode())[:8]
        rank = self.ranks[key] = self.ranks.pop(key, -1) + 1
        if len(self.ranks) > _MOST_RANKED:
            del self.ranks[next(iter(self.ranks))]
        return rank

    def close(self, untouched_since: float = float("inf")) -> Iterator[Fault]:
        for host, faults in list(self.open.items()):
            yield from (fault for fault in faults if fault.touched < untouched_since)
            self.open[host] = [fault for fault in faults if fault.touched >= untouched_since]
            if not self.open[host]:
                del self.open[host]


def faults_in(stretches: Iterable[bytes], context: Context) -> Iterator[Fault]:
    """Those of a whole log, in the order of their first lines. One that gets no line for some stretches is over."""
    gatherer, offset, done = Gatherer(), 0, list[Fault]()
    for turn, data in enumerate(stretches):
        done += [*gatherer.read(data, offset, context, turn), *gatherer.close(turn - _PATIENT_STRETCHES)]
        offset += len(data)
        done.sort(key=_place)
        earliest = min((_place(fault) for faults in gatherer.open.values() for fault in faults), default=offset)
        ready = bisect.bisect_left(done, earliest, key=_place)
        yield from done[:ready]
        del done[:ready]
    yield from sorted([*done, *gatherer.close()], key=_place)


def _place(fault: Fault) -> int:
    return fault.parts[0][0].offset
