"""Parsing the kernel's reports of faults, one line at a time. No I/O."""

import re
from collections.abc import Callable
from enum import StrEnum, auto

from msgspec import Struct, field

from collector.hardware.kills import LIMIT_CGROUP
from collector.hardware.registers import UNKNOWN
from slurm.membership import job_of_cgroup
from spool.records.hardware import Decoded

HEX = "(?:0x)?[0-9a-fA-F]{1,16}"
PCI = r"[0-9a-fA-F]{4,8}:[0-9a-fA-F]{2}:[0-9a-fA-F]{2}(?:\.[0-7])?"
PAGE_SHIFT = 12
_MCE = r"(?P<reporter>(?:mce: )?\[Hardware Error\]|EDAC [\w ]*MC\d+): "
_AER = rf"[\w-]+ (?P<device>{PCI}): +(?:AER: +)?"
_REGISTER = re.compile(rf"\b(TSC|ADDR|MISC|SYND|IPID|PPIN|Addr|Syndrome):? ({HEX})\b")
_REGISTER_ALIASES = {"addr": "address", "synd": "syndrome"}
#: By the kernel's vendor number. 9 is Hygon, which has AMD's registers.
_VENDORS = {"0": "intel", "2": "amd", "9": "amd"}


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
