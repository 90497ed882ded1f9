"""The rules for which notices belong together, and which belong to a decoded report."""

from collector.hardware.fault_record import Fault
from collector.hardware.faults import PAGE_SHIFT, FaultLine, Role
from collector.hardware.notices import is_lost_gpu_xid

_APEI_ROLES = (Role.APEI_HEADER, Role.APEI_SEVERITY, Role.APEI_DETAIL)
#: For each role: the roles of the notices that it can directly follow in one fault.
_FOLLOWS: dict[Role | None, tuple[Role, ...]] = {
    Role.MCE_LOGGED: _APEI_ROLES,
    Role.MCE_BANNER: (Role.MCE_LOGGED,),
    Role.MCE_TEXT: (Role.MCE_LOGGED, Role.MCE_BANNER, Role.MCE_TEXT, *_APEI_ROLES),
    Role.APEI_SEVERITY: (Role.APEI_HEADER, Role.APEI_DETAIL),
    Role.APEI_DETAIL: (Role.MCE_LOGGED, Role.MCE_TEXT, *_APEI_ROLES),
    Role.GPU_NAMED: (Role.GPU_XID, Role.GPU_LOST),
    Role.GPU_LOST: (Role.GPU_XID, Role.GPU_LOST, Role.GPU_NAMED),
    Role.OOM_CHOSEN: (Role.OOM_INVOKED,),
    Role.OOM_KILLED: (Role.OOM_INVOKED, Role.OOM_CHOSEN),
    Role.PAGE: (Role.PAGE,),
    Role.AER_RECEIVED: (Role.AER_RECEIVED,),
    Role.DEVICE_REPORT: (Role.DEVICE_REPORT,),
}


def _agree(earlier: list[object], new: object) -> bool:
    """Return whether a value does not contradict earlier ones. An empty value contradicts nothing."""
    return not new or all(value == new for value in earlier if value)


def continues(group: Fault, new: FaultLine) -> bool:
    """Return whether a notice belongs to the fault that a group of earlier notices reports."""
    earlier = [part.parsed for part in group.parts]
    if earlier[-1].role not in _FOLLOWS.get(new.role, ()):
        return False
    if new.role is Role.PAGE:
        return _is_same_page_failure(earlier, new)
    if new.kind == "xid":
        is_unfinished = earlier[0].role is Role.GPU_XID or earlier[-1].role is Role.GPU_NAMED
        return is_unfinished and _agree([line.component for line in earlier], new.component)
    if new.role is Role.DEVICE_REPORT:
        return (earlier[0].component, earlier[0].reporter) == (new.component, new.reporter)
    if new.role is Role.AER_RECEIVED:
        return new.message.startswith("unmasked")  # the second line of a containment event
    if new.role in (Role.MCE_LOGGED, Role.APEI_SEVERITY) and any(line.role is new.role for line in earlier):
        return False
    return new.kind != "apei" or (earlier[0].kind == "apei" and earlier[0].reporter == new.reporter)


def _is_same_page_failure(earlier: list[FaultLine], new: FaultLine) -> bool:
    """Return whether a line is about the same page and process. Each killed process gets a record of its own."""
    if "soft_offline" in earlier[0].facts:
        return new.registers == earlier[0].registers and "pid" not in new.facts
    same_page = _agree([line.registers.get("page") for line in earlier], new.registers.get("page"))
    return same_page and _agree([line.facts.get("pid") for line in earlier], new.facts.get("pid"))


def follows_report(fault: Fault, new: FaultLine) -> bool:
    """Return whether a notice is about a report that came before it."""
    if new.role is Role.MCE_LOGGED:
        return fault.kind in ("mce", "edac") and all(part.parsed.role is not new.role for part in fault.notices)
    if new.role is Role.MCE_TEXT:
        return fault.kind == "mce"
    if new.role in (Role.OOM_CHOSEN, Role.OOM_KILLED) and fault.kind == "oom":
        has_kill = any(not part.parsed.starts_fault for part in fault.parts)
        return not has_kill and all(part.parsed.role is not new.role for part in fault.notices)
    return False


def precedes_report(group: Fault, new: FaultLine) -> bool:
    """Return whether a group of notices is about the report that a later line belongs to."""
    first, last = group.parts[0].parsed, group.parts[-1].parsed
    if first.kind == "apei":
        return _is_same_firmware_error(group, new)
    if last.role in (Role.MCE_LOGGED, Role.MCE_BANNER, Role.MCE_TEXT):
        return new.kind in ("mce", "edac") and new.starts_fault
    if last.role is Role.GPU_LOST:
        return is_fault(group) and is_lost_gpu_xid(new) and _agree([first.component], new.component)
    if last.role is Role.AER_RECEIVED:
        would_hide_it = new.severity == "corrected" and first.severity != "corrected"
        return new.kind == "aer" and new.starts_fault and not would_hide_it
    return last.role in (Role.OOM_INVOKED, Role.OOM_CHOSEN) and new.kind == last.kind


def _is_same_firmware_error(block: Fault, new: FaultLine) -> bool:
    """Return whether a driver reports the only page or PCI device of an APEI block, and hides nothing worse."""
    severity = block.first_value("severity")
    lines = [part.parsed for part in block.parts]
    if severity == "fatal" or sum(line.count or 0 for line in lines) > 1:
        return False
    if new.kind == "aer":
        return any(line.facts.get("device") == new.component for line in lines)
    if severity == "uncorrected" and new.severity != "uncorrected":
        return False
    page = new.registers.get("page") or new.registers.get("address", 0) >> PAGE_SHIFT
    return page != 0 and any(line.registers.get("address", 0) >> PAGE_SHIFT == page for line in lines)


def is_fault(group: Fault) -> bool:
    """Return whether a group of notices reports a fault that has no other record."""
    roles = [part.parsed.role for part in group.parts]
    return roles[0] is not Role.GPU_XID and roles != [Role.GPU_NAMED]
