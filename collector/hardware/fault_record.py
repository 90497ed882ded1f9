"""A fault's lines, and the `hardware` record that is built from them. No I/O."""

from typing import Any, NamedTuple

from msgspec import Struct, field

from collector.hardware.context import Context
from collector.hardware.faults import FaultLine
from collector.hardware.kills import scope_in
from collector.hardware.lines import KernelLine
from collector.hardware.locations import location_levels, node_at
from collector.hardware.registers import UNKNOWN, Decoder
from spool.records.hardware import SEVERITIES, Decoded, Hardware
from spool.records.times import moment

#: The decoded fields that form the message of a fault whose lines have none.
_MESSAGE_FIELDS = ("error", "errors", "request", "transaction")
#: The width to which a register is padded with zeros, by the kind of fault and the register's name.
_HEX_DIGITS = {("mce", "status"): 16, ("aer", "status"): 8, ("aer", "mask"): 8}


class FaultPart(NamedTuple):
    """One line of a fault, as it was logged and as it was parsed."""

    line: KernelLine
    parsed: FaultLine


class Fault(Struct):
    """The lines of one fault. An incomplete fault is stored in a state file between two reads of a log."""

    parts: list[FaultPart]
    #: Distinguishes faults whose lines are identical. It is part of the record's identity.
    rank: int
    #: When the last line was added, on the clock of the code that reads the log.
    updated_at: float = field(default=0, name="touched")
    #: The notices that accompany the lines in `parts`. They are not part of the record's identity.
    notices: list[FaultPart] = []

    def first_value(self, name: str) -> Any:
        """Return a field of `FaultLine` from the first line that has a value for it, or None."""
        for part in self.parts:
            if (value := getattr(part.parsed, name)) not in (None, "", UNKNOWN):
                return value
        return None

    @property
    def registers(self) -> dict[str, int]:
        return {name: value for part in self.parts for name, value in part.parsed.registers.items()}

    @property
    def kind(self) -> str:
        first = self.parts[0].parsed
        is_machine_check = first.role is None and any(part.parsed.kind == "mce" for part in self.parts)
        return "mce" if is_machine_check else first.kind


def record_of(fault: Fault, decoder: Decoder, context: Context, log: str) -> Hardware:
    """Return the `hardware` record of a fault. `log` names its origin, and is part of its identity."""
    first_line, kind, registers = fault.parts[0].line, fault.kind, fault.registers
    logged_severity = _logged_severity(fault, registers)
    facts = _facts(fault, kind)
    decoded = facts | decoder.decode(registers, facts | {"kind": kind, "severity": logged_severity})
    if "xid" in facts:
        decoded |= context.names.get("xid", {}).get(facts["xid"], {})
    if fault.notices:
        decoded["related_lines"] = [part.line.raw for part in fault.notices]

    severity = decoded.pop("severity", None)
    if not severity and kind == "mce" and "status" in registers:
        severity = _machine_check_severity(decoded)
    if severity not in SEVERITIES:
        severity = logged_severity or UNKNOWN

    time = first_line.time or fault.first_value("time")
    hex_registers = {name: f"0x{value:0{_HEX_DIGITS.get((kind, name), 1)}x}" for name, value in registers.items()}
    record = Hardware(
        time=moment(time or int(context.modified)),
        cluster=context.cluster,
        node=first_line.host or context.node,
        kind=kind,
        severity=str(severity),
        component=_component(fault, facts),
        message=_message(fault, kind, decoded),
        count=first_line.repeats * _error_count(fault, decoded),
        status=hex_registers.get("status") or hex_registers.get("code"),
        registers=hex_registers,
        decoded=decoded,
        job_id=fault.first_value("job_id"),
        uptime_seconds=first_line.uptime,
        time_estimated=not time,
        raw="\n".join(part.line.raw for part in fault.parts),
        log=log,
        rank=fault.rank,
    )
    if kind == "hwerr":
        record.location = location_levels(record.component or "")
        record.node = node_at(record.component or "", context.nodes)
    return record


def _facts(fault: Fault, kind: str) -> Decoded:
    """Merge the facts of a fault's lines. An earlier line overrides a later one, and any line overrides a notice."""
    is_machine_check = kind == "mce" and fault.parts[0].parsed.role is None
    facts: Decoded = {"vendor": "intel"} if is_machine_check else {}
    parts = fault.parts + fault.notices
    for part in reversed(parts):
        for name, value in part.parsed.facts.items():
            if value is not None:
                facts[name] = value
    if kind == "oom" and (scope := scope_in("\n".join(part.line.text for part in parts))):
        facts["scope"] = scope
    return facts


def _logged_severity(fault: Fault, registers: dict[str, int]) -> str | None:
    """Return the severity that the lines state, before any register map is applied."""
    if "fatal_mask" in registers:
        return "fatal" if registers["fatal_mask"] & registers.get("active", 0) else "uncorrected"
    severity: str | None = fault.first_value("severity")
    return severity


def _machine_check_severity(decoded: Decoded) -> str:
    if not decoded.get("valid"):
        return UNKNOWN
    if decoded.get("uncorrected"):
        return "fatal" if decoded.get("context_corrupt") else "uncorrected"
    return "uncorrected" if decoded.get("deferred") else "corrected"


def _component(fault: Fault, facts: Decoded) -> str | None:
    """Return the failing component. EDAC names the memory module, while a machine check names only a CPU."""
    for part in fault.parts:
        if part.parsed.kind == "edac":
            return part.parsed.component
    component = fault.first_value("component") or facts.get("dimm") or facts.get("device") or facts.get("fru")
    return str(component) if component else None


def _message(fault: Fault, kind: str, decoded: Decoded) -> str | None:
    if kind == "apei":
        details = (str(decoded[name]) for name in ("section", "error_type") if name in decoded)
        return ": ".join(details) or "hardware error reported by the firmware"
    if kind == "memory_failure" and "pid" in decoded:
        return f"{decoded['command']} was killed by a memory error"
    if kind == "oom":
        # A report's line tells more than a notice, and a later notice tells more than an earlier one.
        reports = [part for part in fault.parts if part.parsed.role is None]
        parts = [*reports, *reversed(fault.parts + fault.notices)]
        return next((part.parsed.message for part in parts if part.parsed.message), None)
    message: str | None = fault.first_value("message")
    return message or _message_from_fields(decoded)


def _message_from_fields(decoded: Decoded) -> str | None:
    phrases = []
    for name in _MESSAGE_FIELDS:
        value = decoded.get(name)
        if isinstance(value, list):
            phrases += value
        elif value:
            phrases.append(str(value))
    return ", ".join(phrases) or None


def _error_count(fault: Fault, decoded: Decoded) -> int:
    """Return the number of errors in one report: EDAC's count, or else the status register's count, or else 1."""
    if fault.parts[0].parsed.kind == "apei":
        return sum(part.parsed.count or 0 for part in fault.parts) or 1  # each section is one error
    count = fault.first_value("count") or decoded.get("corrected_count")
    return count if count and isinstance(count, int) else 1
