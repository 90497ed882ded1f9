"""sacct's columns in a dump: their names, and what their values look like."""

import re

#: The columns of Open XDMoD's logs, in order.
XDMOD_COLUMNS = (
    *("JobID", "JobIDRaw", "Cluster", "Partition", "QOS", "Account", "Group", "GID", "User", "UID"),
    *("Submit", "Eligible", "Start", "End", "Elapsed", "ExitCode", "State", "NNodes", "NCPUS", "ReqCPUS"),
    *("ReqMem", "ReqTRES", "AllocTRES", "Timelimit", "NodeList", "JobName"),
)
#: The name of the empty value that follows the last delimiter of `sacct -p`.
LINE_END = "(end of line)"

#: The columns that people fill in. Only these can contain a newline, or any delimiter.
FREE_TEXT = frozenset(
    {"JobName", "WorkDir", "SubmitLine", "Constraints", "Comment", "AdminComment", "SystemComment", "Extra"}
    | {"StdIn", "StdOut", "StdErr", "Container", "WCKey"}
)

_NO_VALUE = "||Unknown|None|N/A|INVALID"
_STEP = r"(?:\.(?:[0-9]+(?:\+[0-9]+)?|[A-Za-z]+))?"
_HOST = r"[\w.-]+(?:\[[0-9,-]+\][\w.-]*)*"
_RESOURCE = r"[\w/:.+-]+=[\w:.\[\]-]+"
_TRES_USAGE_COLUMNS = " ".join(
    f"TRESUsage{direction}{figure}"
    for direction in ("In", "Out")
    for figure in ("Ave", "Tot", "Max", "MaxNode", "MaxTask", "Min", "MinNode", "MinTask")
)
#: The columns whose values are lists with commas.
LISTS = frozenset(f"ReqTRES AllocTRES ReqGRES AllocGRES NodeList Partition Flags {_TRES_USAGE_COLUMNS}".split())
_COLUMNS_OF_PATTERN = {
    rf"[0-9]+(?:_[0-9]+|_\[[0-9,:%.-]+\]?|\+[0-9]+)?{_STEP}": "JobID",
    rf"[0-9]+{_STEP}": "JobIDRaw",
    r"[A-Z_]+(?: by -?[0-9]+)?\+?": "State",
    rf"[0-9]{{4}}-[0-9-]+[T ][0-9:.+Z-]+|[0-9]{{9,10}}{_NO_VALUE}": "Submit Eligible Start End",
    rf"[0-9][0-9:.-]*|UNLIMITED|Partition_Limit{_NO_VALUE}": (
        "Elapsed Suspended Timelimit TimelimitRaw UserCPU SystemCPU TotalCPU AveCPU MinCPU CPUTime"
    ),
    rf"[0-9][0-9.]*[KMGTPE]?[cn]?\??{_NO_VALUE}": (
        "UID GID Priority ElapsedRaw CPUTimeRAW NCPUS AllocCPUS NNodes AllocNodes NTasks ReqCPUS ReqNodes ReqMem "
        "AveRSS MaxRSS AveVMSize MaxVMSize AveDiskRead AveDiskWrite ConsumedEnergy ConsumedEnergyRaw"
    ),
    r"[0-9]+:[0-9]+|": "ExitCode DerivedExitCode",
    rf"{_RESOURCE}(?:,{_RESOURCE})*|": f"ReqTRES AllocTRES {_TRES_USAGE_COLUMNS}",
    rf"{_HOST}(?:,{_HOST})*|None assigned|": "NodeList",
    r"[\w.,-]*": "Partition Flags",
    r"[\w.,:=/()+*-]*": "ReqGRES AllocGRES",
}
#: What a value must look like, for the columns of which that is known.
PATTERNS = {
    column: re.compile(pattern) for pattern, columns in _COLUMNS_OF_PATTERN.items() for column in columns.split()
} | {LINE_END: re.compile("")}

_PLAIN_COLUMNS = ("Cluster", "QOS", "Account", "Group", "User", "Reservation", "Reason", "Layout", "FailedNode")
_BY_LOWER_CASE = {name.lower(): name for name in (*PATTERNS, *FREE_TEXT, *_PLAIN_COLUMNS)}


def standard_name(name: str) -> str:
    """Return a column's name as sacct prints it. As in `sacct -o`, case and a width such as `%20` do not matter."""
    name = name.strip().partition("%")[0]
    return _BY_LOWER_CASE.get(name.lower(), name)


def unabbreviated(name: str) -> str:
    """Return the standard name for one in `sacct -o`, which can be the start of a name: `ncpu`, `part` or `elap`."""
    name = standard_name(name)
    matches = sorted(full for full in _BY_LOWER_CASE if full.startswith(name.lower()))
    is_unambiguous = matches and all(full.startswith(matches[0]) for full in matches)
    return _BY_LOWER_CASE[matches[0]] if is_unambiguous else name


def is_known(name: str) -> bool:
    return name.lower() in _BY_LOWER_CASE
