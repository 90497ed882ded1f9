"""Gathering a log's lines into faults. The lines of several hosts, and of several faults, may be mixed."""

import bisect
from collections.abc import Iterable, Iterator

from msgspec import Struct

from collector.hardware.context import Context
from collector.hardware.faults import Fault, Said, said_by
from collector.hardware.lines import Line, candidates, parse_line
from spool.records.identity import digest
from spool.records.names import text_of

#: The lines of one fault are no further apart than this. Syslog's times are whole seconds.
NEAR_SECONDS = 1
_MOST_LINES, _MOST_OPEN, _MOST_RANKED = 32, 64, 256
_PATIENT_STRETCHES = 4
_MEMORY = ("mce", "edac")


def _is_near(a: Line, b: Line) -> bool:
    return a.stamp is None or b.stamp is None or abs(a.stamp - b.stamp) <= NEAR_SECONDS


def _is_of_memory(registers: dict[str, int], edac: dict[str, int], amd: bool) -> bool:
    """Whether a machine check and an EDAC line can be of one error. AMD's address is not the system's."""
    if registers.get("address") and edac.get("page") and not amd:
        return registers["address"] >> 12 == edac["page"]
    return registers["status"] & 0xED80 == 0x80 or (amd and registers["status"] & 0xEF00 == 0x100)


def _joins(fault: Fault, said: Said) -> bool:
    saids = [earlier for _, earlier in fault.parts]
    checks = [earlier for earlier in saids if earlier.kind == "mce" and earlier.opens]
    if said.kind not in _MEMORY:
        return not said.opens and (said.kind, said.component) == (saids[0].kind, saids[0].component)
    if not said.opens:
        return bool(checks)
    if said.kind == "edac":
        amd = any(earlier.facts.get("vendor") == "amd" for earlier in saids)
        return (
            bool(checks) and all(s.kind == "mce" for s in saids) and _is_of_memory(fault.registers, said.registers, amd)
        )
    # The same words from the same reporter are another error.
    return bool(checks) and all(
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
            if line := parse_line(text_of(raw), offset + start, context):
                yield from self.add(line, now)

    def add(self, line: Line, now: float) -> Iterator[Fault]:
        if (said := said_by(line.text)) is None:
            return
        faults = self.open.pop(line.host, [])
        while faults and (len(faults) > _MOST_OPEN or not _is_near(faults[0].parts[-1][0], line)):
            yield faults.pop(0)
        near = (fault for fault in reversed(faults) if _is_near(fault.parts[-1][0], line))
        # Of the machine checks, only the last can get more lines, but any can be reported again.
        fault = next((fault for fault in near if len(fault.parts) < _MOST_LINES and _joins(fault, said)), None)
        if fault:
            faults.remove(fault)
            fault.parts.append((line, said))
        elif said.opens or not said.goes_on:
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
