"""Parsing the kernel's reports of faults, and building the `hardware` record of a fault. No I/O."""

import re
from collections.abc import Callable
from enum import StrEnum, auto
from typing import Any, NamedTuple

from msgspec import Struct, field

from collector.hardware.context import Context
from collector.hardware.kills import LIMIT_CGROUP, scope_in
from collector.hardware.lines import KernelLine
from collector.hardware.locations import location_levels, node_at
from collector.hardware.registers import UNKNOWN, Decoder
from slurm.membership import job_of_cgroup
from spool.records.hardware import SEVERITIES, Decoded, Hardware
from spool.records.times import moment

HEX = "(?:0x)?[0-9a-fA-F]{1,16}"
PCI = r"[0-9a-fA-F]{4,8}:[0-9a-fA-F]{2}:[0-9a-fA-F]{2}(?:\.[0-7])?"
PAGE_SHIFT = 12
_MCE = r"(?P<reporter>(?:mce: )?\[Hardware Error\]|EDAC [\w ]*MC\d+): "
_AER = rf"[\w-]+ (?P<device>{PCI}): +(?:AER: +)?"
_REGISTER = re.compile(rf"\b(TSC|ADDR|MISC|SYND|IPID|PPIN|Addr|Syndrome):? ({HEX})\b")
_REGISTER_ALIASES = {"addr": "address", "synd": "syndrome"}
#: By the kernel's vendor number. 9 is Hygon, which has AMD's registers.
_VENDORS = {"0": "intel", "2": "amd", "9": "amd"}
#: The decoded fields that form the message of a fault whose lines have none.
_MESSAGE_FIELDS = ("error", "errors", "request", "transaction")
#: The width to which a register is padded with zeros, by the kind of fault and the register's name.
_HEX_DIGITS = {("mce", "status"): 16, ("aer", "status"): 8, ("aer", "mask"): 8}


class Role(StrEnum):
    """What a notice says, which decides the lines that it is grouped with. See `notices.py`."""

    #: "Machine check events logged".
    MCE_LOGGED = auto()
    #: A driver's line before its report of a machine check.
    MCE_BANNER = auto()
    #: Any other line of the machine check drivers.
    MCE_TEXT = auto()
    APEI_HEADER = auto()
    APEI_SEVERITY = auto()
    APEI_DETAIL = auto()
    AER_RECEIVED = auto()
    #: A line of a driver's own report about its device, as amdgpu writes.
    DEVICE_REPORT = auto()
    GPU_NAMED = auto()
    GPU_LOST = auto()
    #: An Xid 79 that already has its record. It is kept so that the driver's next line is not counted again.
    GPU_XID = auto()
    OOM_INVOKED = auto()
    OOM_CHOSEN = auto()
    OOM_KILLED = auto()
    #: A memory page failed or was taken out of use.
    PAGE = auto()
    OTHER = auto()


class FaultLine(Struct):
    """What one line reports about a fault. State files store the fields under the keys given as `name`."""

    kind: str
    #: False for a line that only adds details to an earlier fault of its kind.
    starts_fault: bool = field(default=True, name="opens")
    #: Whether more lines of the same fault may follow.
    expects_more: bool = field(default=True, name="goes_on")
    #: The prefix of the driver that reported a machine check.
    reporter: str = field(default="", name="by")
    component: str = ""
    severity: str = UNKNOWN
    message: str = ""
    count: int | None = None
    time: int | None = None
    job_id: str | None = None
    registers: dict[str, int] = {}
    #: Fields for the record's `decoded` that come from the text, and not from a register map.
    facts: Decoded = {}
    #: None for a line of a report, and the role for a notice.
    role: Role | None = None


def _machine_check(match: re.Match[str]) -> FaultLine:
    facts: Decoded = {"cpu": int(match["cpu"]), "bank": int(match["bank"])}
    if "_STATUS" in match[0]:
        facts["vendor"] = "amd"
    registers = {"status": int(match["status"], 16)}
    return FaultLine(
        "mce", reporter=match["reporter"], component=f"cpu{match['cpu']}", registers=registers, facts=facts
    )


def _machine_check_detail(match: re.Match[str]) -> FaultLine | None:
    """Parse a line that follows the first line of a machine check. Return None if it is not a known detail."""
    text = match["text"]
    parsed = FaultLine("mce", starts_fault=False, reporter=match["reporter"])
    for name, value in _REGISTER.findall(text):
        name = name.lower()
        parsed.registers[_REGISTER_ALIASES.get(name, name)] = int(value, 16)
    if processor := re.match(rf"PROCESSOR (\d+):({HEX}) TIME (\d{{1,10}}) SOCKET (\d{{1,5}})", text):
        vendor, cpuid, time, socket = processor.groups()
        parsed.time = int(time) or None
        parsed.facts = {"vendor": _VENDORS.get(vendor, UNKNOWN), "cpuid": cpuid, "socket": int(socket)}
    elif unit := re.match(r"(.*) Ext(?:\.|ended) Error Code: \d+(?:, (.*?))?\.?$", text):
        parsed.message = ": ".join(filter(None, unit.groups()))
    if parsed.registers or parsed.facts or parsed.message or text.startswith(("RIP ", "cache level")):
        return parsed
    return None


def _edac(match: re.Match[str]) -> FaultLine:
    parsed = FaultLine(
        "edac",
        component=f"mc{match['mc']}/{match['label']}",
        severity="corrected" if match["class"] == "CE" else "uncorrected",
        message=match["what"] or "error",
        count=int(match["count"] or 1),
        facts={"controller": int(match["mc"])},
    )
    details = re.findall(r"\b(csrow|channel|slot|page|offset|syndrome):(0x[0-9a-f]{1,16}|\d{1,9})\b", match["rest"])
    for name, value in details:
        if value.startswith("0x"):
            parsed.registers[name] = int(value, 16)
        else:
            parsed.facts[f"edac_{name}"] = int(value)
    parsed.facts["dimm"] = match["label"]
    return parsed


def _aer(match: re.Match[str]) -> FaultLine:
    text = match["severity"].lower()
    if text.startswith("correct"):
        severity = "corrected"
    elif "(fatal" in text:
        severity = "fatal"
    else:
        severity = "uncorrected"
    return FaultLine("aer", component=match["device"], severity=severity, facts={"layer": match["layer"]})


def _aer_status(match: re.Match[str]) -> FaultLine:
    status, mask = int(match["status"], 16), int(match["mask"], 16)
    return FaultLine(
        "aer",
        starts_fault=False,
        expects_more=False,
        component=match["device"],
        registers={"status": status, "mask": mask, "active": status & ~mask},
        facts={"device_id": match.groupdict().get("id")},
    )


def _firmware_aer(match: re.Match[str]) -> FaultLine:
    """Parse a PCIe error that the firmware reported. It is a corrected error unless a severity line follows."""
    parsed = _aer_status(match)
    parsed.starts_fault = parsed.expects_more = True
    parsed.severity = "corrected"
    return parsed


def _firmware_aer_severity(match: re.Match[str]) -> FaultLine:
    registers = {"fatal_mask": int(match["mask"], 16)}
    return FaultLine("aer", starts_fault=False, expects_more=False, component=match["device"], registers=registers)


def _xid(match: re.Match[str]) -> FaultLine:
    xid = int(match["xid"])
    parsed = FaultLine(
        "xid",
        expects_more=False,
        component=match["device"].lower(),
        message=match["text"],
        registers={"xid": xid},
        facts={"xid": xid},
    )
    if re.fullmatch("[0-9]{1,9}", match["pid"] or ""):
        parsed.facts |= {"pid": int(match["pid"]), "command": match["name"]}
    if severity := re.search(r"\b(Fatal|Nonfatal) +XC", match["text"]):
        parsed.severity = "fatal" if severity[1] == "Fatal" else "warning"
    return parsed


def _oom_cgroup(match: re.Match[str]) -> FaultLine:
    """Parse the line that names the cgroup of an out-of-memory kill."""
    job = job_of_cgroup(f"0::{match['cgroup']}")
    parsed = FaultLine("oom", component="memory", severity="warning", job_id=str(job) if isinstance(job, int) else None)
    if pid := re.search(r",pid=([0-9]{1,9})\b", match.string):
        parsed.facts = {"pid": int(pid[1])}
    elif match.string.startswith("Tasks"):
        parsed.facts = {"group": True}
    if match["cgroup"].startswith("/"):
        parsed.facts["cgroup"] = match["cgroup"]
    if limit := LIMIT_CGROUP.search(match.string):
        parsed.facts["limit_cgroup"] = limit[1]
    return parsed


def _oom_process(match: re.Match[str]) -> FaultLine:
    """Parse the line that names the process of an out-of-memory kill."""
    facts: Decoded = {"pid": int(match["pid"]), "command": match["name"]}
    if match["kb"]:
        facts["resident_kb"] = int(match["kb"])
    message = f"{match['name']} was killed for memory"
    return FaultLine("oom", starts_fault=False, component="memory", severity="warning", message=message, facts=facts)


def _hwerr(match: re.Match[str]) -> FaultLine:
    code = int(match["code"], 16)
    message = re.split(r":Info\d=", match["text"])[0]
    infos = re.findall(rf":(Info\d)=({HEX})\b", match["text"])
    parsed = FaultLine(
        "hwerr",
        expects_more=False,
        component=match["location"],
        message=message,
        registers={"code": code} | {name: int(value, 16) for name, value in infos},
        facts={"code": code, "sequence": int(match["number"])},
    )
    if severity := re.search(r"(?i)\b(?P<negation>un|non[- ]?|not )?correct(?:able|ed)\b", message):
        parsed.severity = "uncorrected" if severity["negation"] else "corrected"
    return parsed


_CPU, _BANK = r"(?P<cpu>\d{1,6})", r"(?P<bank>\d{1,4})"
#: The first pattern that matches is used. These lines are the identity of records that are already archived, so a
#: pattern that matched more lines would duplicate those records. Add a new form of line to `notices.py`.
_PARSERS: dict[str, Callable[[re.Match[str]], FaultLine | None]] = {
    rf"NVRM: Xid \((?:PCI:)?(?P<device>{PCI})[^)]*\): (?P<xid>\d{{1,9}}),? ?"
    r"(?:pid=(?P<pid>[^,]*), (?:name=(?P<name>[^,]*), )?)?(?P<text>.*)": _xid,
    rf"{_MCE}CPU {_CPU}: Machine Check[\w ]*: \w+ Bank {_BANK}: (?P<status>{HEX})\b": _machine_check,
    rf"{_MCE}CPU: ?{_CPU}\s.*?MC{_BANK}_STATUS\[[^\]]*\]: (?P<status>{HEX})\b": _machine_check,
    r"EDAC MC(?P<mc>\d{1,4}): (?:(?P<count>\d{1,9}) )?(?P<class>CE|UE) "
    r"(?:(?P<what>.{0,80}?) )??on (?P<label>.{1,200}?) \((?P<rest>.*)": _edac,
    rf"{_MCE}(?P<text>.*)": _machine_check_detail,
    rf"{_AER}PCIe Bus Error: severity=(?P<severity>[^,]+), type=(?P<layer>[^,]+)": _aer,
    rf"{_AER}device \[(?P<id>\w+:\w+)\] error status/mask=(?P<status>{HEX})/(?P<mask>{HEX})\b": _aer_status,
    rf"{_AER}aer_status: (?P<status>{HEX}), aer_mask: (?P<mask>{HEX})\b": _firmware_aer,
    rf"{_AER}aer_uncor_severity: (?P<mask>{HEX})\b": _firmware_aer_severity,
    r"oom-kill:constraint=(?:.*?,task_memcg=)?(?P<cgroup>[^,]*)": _oom_cgroup,
    r"Tasks? in (?P<cgroup>\S+) (?:killed as a result of limit|are going to be killed)": _oom_cgroup,
    r"(?:.*ut of memory[^:]*: )?Killed process (?P<pid>\d{1,9}) \((?P<name>.{0,64}?)\)"
    r"(?:,? total-vm|, UID|$)(?:.*anon-rss:(?P<kb>\d{1,15})kB)?": _oom_process,
    r"HWERR\[(?P<location>[\w-]+)\]\[(?P<number>\d{1,15})\]:(?P<code>0x[0-9a-fA-F]{1,8}):(?P<text>.*)": _hwerr,
}
_COMPILED_PARSERS = [(re.compile(pattern, re.ASCII), parse) for pattern, parse in _PARSERS.items()]


def parse_fault_line(text: str) -> FaultLine | None:
    """Parse a kernel message without its prefix. Return None if it does not report a fault."""
    for pattern, parse in _COMPILED_PARSERS:
        if match := pattern.match(text):
            return parse(match)
    return None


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
