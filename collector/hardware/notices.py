"""Parsing notices: the kernel's lines about faults that are not a report which `faults.py` decodes. No I/O.

A notice that accompanies such a report adds facts to its record. Otherwise it is a fault, alone or with other notices.
"""

import re
from collections.abc import Callable

from collector.hardware.faults import HEX, PAGE_SHIFT, PCI, FaultLine, Role
from collector.hardware.registers import UNKNOWN
from spool.records.hardware import Decoded

_LOST_GPU_XID = 79
_APEI_SEVERITIES = {"corrected": "corrected", "recoverable": "uncorrected", "fatal": "fatal", "info": "info"}
_APEI_TEXT_FIELDS = {"section_type": "section", "fru_text": "fru", "DIMM location": "dimm"}
_VICTIM = re.compile(r"(?:[Kk]illing|Sending SIGBUS to) (?P<name>.{0,64}):(?P<pid>\d{1,9}) (?:early )?(?:due|because)")
#: The first words of the lines of an APEI block that has no number. The firmware's record of an earlier boot has none.
_APEI_WORDS = r"Hardware error from APEI|APEI generic|It has been corrected|event severity: | *Error \d+, type: "


def _notice(kind: str, role: Role, message: str = "") -> FaultLine:
    return FaultLine(kind, role=role, message=message.strip())


def _machine_check_logged(match: re.Match[str]) -> FaultLine:
    return _notice("mce", Role.MCE_LOGGED, "machine check events logged; see mcelog or rasdaemon for the details")


def _machine_check_banner(match: re.Match[str]) -> FaultLine:
    return _notice("mce", Role.MCE_BANNER, match["text"])


def _hardware_error_text(match: re.Match[str]) -> FaultLine:
    """Parse a line of the machine check drivers that has no known form. It may be a detail of an APEI block too."""
    parsed = _apei_detail(match["text"].strip())
    parsed.kind, parsed.role, parsed.message = UNKNOWN, Role.MCE_TEXT, match["text"].strip()
    if match["text"].startswith("Kernel panic"):
        parsed.severity = "fatal"
    return parsed


def _apei(match: re.Match[str]) -> FaultLine:
    """Parse a line of a block in which the firmware reports an error."""
    text = match["text"].strip()
    parsed = _apei_detail(text)
    parsed.reporter = match["number"] or ""
    if text.startswith(("Hardware error from APEI", "APEI generic")):
        parsed.role = Role.APEI_HEADER
    return parsed


def _apei_detail(text: str) -> FaultLine:
    parsed = _notice("apei", Role.APEI_DETAIL)
    name, _, value = text.partition(": ")
    if name in ("event severity", "severity"):
        parsed.role = Role.APEI_SEVERITY
        parsed.severity = _APEI_SEVERITIES.get(value.rpartition(" ")[2], UNKNOWN)
    elif re.fullmatch(r"Error \d+, type", name):
        parsed.count = 1
    elif name in _APEI_TEXT_FIELDS and value and not value.startswith("not present"):
        parsed.facts = {_APEI_TEXT_FIELDS[name]: value}
    elif name == "error_type" and ", " in value:
        parsed.facts = {"error_type": value.partition(", ")[2]}
    elif name == "physical_address" and re.fullmatch(HEX, value):
        parsed.registers = {"address": int(value, 16)}
    elif name == "device_id" and re.fullmatch(PCI, value):
        parsed.facts = {"device": value}
    return parsed


def _aer_received(match: re.Match[str]) -> FaultLine:
    """Parse a root port's line that announces a PCIe error."""
    parsed = _notice("aer", Role.AER_RECEIVED, match["text"])
    source = re.search(PCI, match["text"])
    parsed.component = source[0] if source else match["device"]
    if "(Fatal)" in match["text"]:
        parsed.severity = "fatal"
    else:
        parsed.severity = "corrected" if "Correct" in match["text"] else "uncorrected"
    return parsed


def _device_report(match: re.Match[str]) -> FaultLine:
    parsed = _notice(UNKNOWN, Role.DEVICE_REPORT, match["text"])
    parsed.component, parsed.reporter = match["device"], match["number"] or ""
    return parsed


def _gpu_named(match: re.Match[str]) -> FaultLine:
    """Parse the first line of a message about a GPU. Only a later line tells whether it reports a fault."""
    parsed = _notice("xid", Role.GPU_NAMED)
    parsed.component = _gpu_address(match.string)
    return parsed


def _gpu_lost(match: re.Match[str]) -> FaultLine:
    parsed = _notice("xid", Role.GPU_LOST, "GPU has fallen off the bus.")
    parsed.component = _gpu_address(match.string)
    parsed.severity = "fatal"
    parsed.facts = {"error": "fallen off the bus"}
    return parsed


def _gpu_address(text: str) -> str:
    """Return the PCI address in a text as an Xid line has it, which is without the function."""
    address = re.search(PCI, text)
    return address[0].lower().partition(".")[0] if address else ""


def is_lost_gpu_xid(parsed: FaultLine) -> bool:
    """Return whether a line is the Xid of a GPU that fell off the bus."""
    return parsed.registers.get("xid") == _LOST_GPU_XID


def _oom(role: Role, message: str, facts: Decoded) -> FaultLine:
    return FaultLine("oom", role=role, component="memory", severity="warning", message=message, facts=facts)


def _oom_invoked(match: re.Match[str]) -> FaultLine:
    """Parse the first line of an out-of-memory report. Its process asked for memory, and need not be the victim."""
    return _oom(Role.OOM_INVOKED, "the out-of-memory killer was invoked", {})


def _oom_chosen(match: re.Match[str]) -> FaultLine:
    """Parse the line in which a kernel before 5.1 names its choice. It may kill a child of that process instead."""
    message = f"{match['name']} or a child was killed for memory"
    return _oom(Role.OOM_CHOSEN, message, {"chosen_pid": int(match["pid"])})


def _oom_killed(match: re.Match[str]) -> FaultLine:
    facts: Decoded = {"pid": int(match["pid"]), "command": match["name"]}
    return _oom(Role.OOM_KILLED, f"{match['name']} was killed for memory", facts)


def _oom_without_victim(match: re.Match[str]) -> FaultLine:
    return _oom(Role.OOM_CHOSEN, match.string.strip(), {})


def _memory_failure(match: re.Match[str]) -> FaultLine:
    """Parse a line about a page with an uncorrected error, or about a process that was killed for using the page."""
    parsed = _notice("memory_failure", Role.PAGE, f"memory failure: {match['text']}")
    parsed.component, parsed.severity = "memory", "uncorrected"
    groups = match.groupdict()
    if groups.get("page"):
        parsed.registers = {"page": int(groups["page"], 16)}
    elif groups.get("address"):
        parsed.registers = {"page": int(groups["address"], 16) >> PAGE_SHIFT}
    if victim := _VICTIM.search(match["text"]):
        parsed.facts = {"pid": int(victim["pid"]), "command": victim["name"]}
    return parsed


def _soft_offline(match: re.Match[str]) -> FaultLine:
    """Parse a line about a page that the kernel stops using, because it had too many corrected errors."""
    parsed = _memory_failure(match)
    parsed.severity, parsed.message = "corrected", match["text"]
    parsed.facts = {"soft_offline": True}
    return parsed


def unknown_fault(text: str) -> FaultLine:
    """Return the notice for a line that reports a fault and cannot be decoded."""
    parsed = _notice(UNKNOWN, Role.OTHER, text)
    parsed.expects_more = False
    if address := re.search(PCI, text):
        parsed.component = address[0]
    if text.startswith("Kernel panic"):
        parsed.severity = "fatal"
    return parsed


_HARDWARE_ERROR = r"(?:mce: )?\[Hardware Error\]: ?"
_PID_AND_NAME = r"(?P<pid>\d{1,9})(?:, UID \d+,)? \((?P<name>.{0,64})\)"
_OUT_OF_MEMORY = r"(?:Memory cgroup o|O)ut of [Mm]emory[^:]*: "
_PAGE = r"(?P<page>0x[0-9a-f]{1,16}|0(?=:))\b"
#: The first pattern that matches is used. A new one also needs a marker in `candidates.py`.
_PARSERS: dict[str, Callable[[re.Match[str]], FaultLine]] = {
    rf"(?:{_HARDWARE_ERROR}|mce: )?Machine check events logged": _machine_check_logged,
    rf"(?:{_HARDWARE_ERROR}|EDAC [\w ]*MC\d+: )"
    r"(?P<text>(?:Corrected|Uncorrected,|Deferred|System Fatal) [\w ]*error.*|HANDLING MCE.*)": _machine_check_banner,
    rf"(?:\{{(?P<number>\d+)\}}|(?={_HARDWARE_ERROR}(?:{_APEI_WORDS}))){_HARDWARE_ERROR}(?P<text>.*)": _apei,
    rf"{_HARDWARE_ERROR}(?P<text>.*\S.*)": _hardware_error_text,
    r"(?P<text>Kernel panic - not syncing: .*(?:[Mm]achine [Cc]heck|[Hh]ardware error|MCE).*)": _hardware_error_text,
    rf"[\w-]+ (?P<device>{PCI}): (?:AER|DPC): "
    r"(?P<text>.*error (?:message )?received.*|containment event.*|unmasked uncorrectable.*)": _aer_received,
    rf"[\w-]+ (?P<device>{PCI}): (?:\w+: )?(?:\{{(?P<number>\d+)\}} ?)?"
    r"\[Hardware [Ee]rror\]:? ?(?P<text>.*)": _device_report,
    r"NVRM: .*fallen off (?:of )?the bus": _gpu_lost,
    rf"NVRM: The NVIDIA GPU {PCI}": _gpu_named,
    r".{0,64} invoked oom-killer: ": _oom_invoked,
    rf"{_OUT_OF_MEMORY}[Kk]ill process {_PID_AND_NAME} score": _oom_chosen,
    rf"(?:{_OUT_OF_MEMORY})?Killed process {_PID_AND_NAME}": _oom_killed,
    r"(?:Memory cgroup o|O)ut of memory(?: and no killable|[^:]*: (?:OOM victim|[Kk]ill))": _oom_without_victim,
    r"(?:RAS: |Memory failure: )?"
    rf"(?P<text>[Ss]oft[ _-]offlin\w*:? (?:pfn:? |page )?{_PAGE}.*)": _soft_offline,
    rf"(?:Memory failure:|MCE:?) {_PAGE}:? (?P<text>.*)": _memory_failure,
    r"(?:\w+: )?"
    r"(?P<text>Uncorrected hardware memory error in \S+ at (?P<address>[0-9a-f]{1,16}))": _memory_failure,
    r"(?:mce: |MCE: )?(?P<text>Memory error (?:may )?not recovered.*)": _memory_failure,
    r"(?:mce: )?(?:MCE: |Memory failure: |0x[0-9a-f]+: )"
    r"(?P<text>.*due to hardware memory corruption.*)": _memory_failure,
}
_COMPILED_PARSERS = [(re.compile(pattern, re.ASCII), parse) for pattern, parse in _PARSERS.items()]

#: Messages that report a fault. A word such as "error" or "ECC" is not enough, since drivers print those as they start.
_UNDECODED = (
    r"NVRM: Xid\b.*\d",
    r"NVRM: .*RmInitAdapter failed",
    r"nvidia-nvswitch\d*: SXid",
    r"HWERR\[",
    r"EDAC (?!DEBUG).*(?:\b[CU]E[ :]|(?:Parity|System) Error)",
    r"Memory failure: (?!Unpoison)",
    r"Hardware event\. This is not a software error",
    r"(?:mce: )?(?:CPU ?\d+: Machine Check E|CPU\d+ BANK\d+ CMCI storm detected|CMCI storm detected)",
    r"MCE: CPU\d+: machine check|.{0,30}Machine check (?:interrupt \[|in kernel mode)",
    r"(?:[\w-]+ \S+ +)?(?:AER: +)?PCIe Bus Error",
    r"EEH: (?:Frozen|Recovering) PHB",
    r"NMI: (?:PCI system|IOCK) error|Uhhuh\. NMI received",
    r"SError Interrupt on CPU",
    r"Kernel panic - not syncing: .*(?:NMI|SError|[Oo]ut of memory|deadlocked on memory)",
    r"(?:\w+: )?(?:I/O error, dev (?:sd|nvme)|critical (?:medium|target) error, dev )",
    r"nvme\w+: .*I/O Error",
    # Any driver's report of a memory error, except a count of 0. A program's line starts with its name and its ID.
    r"(?!\S+\[\d+\]:|audit).*?(?<!\b0 )(?<![Nn]o )\b(?:[Uu]n)?[Cc]orrect(?:able|ed) (?:ECC|hardware) error"
    r"(?!s?[:=]? ?0\b)(?!.*(?:abled|support))",
)
_UNDECODED_PATTERN = re.compile("|".join(f"(?:{pattern})" for pattern in _UNDECODED), re.ASCII)


def parse_notice(text: str) -> FaultLine | None:
    """Parse a kernel message without its prefix. Return None if it does not report a fault."""
    for pattern, parse in _COMPILED_PARSERS:
        if match := pattern.match(text):
            return parse(match)
    return unknown_fault(text) if _UNDECODED_PATTERN.match(text) else None
