"""Reading the file that Slurm's `jobcomp/filetxt` plugin writes. It has an entry for each run that has ended.

An entry is a line of `Key=value` pairs. Its `Name` and `WorkDir` are not quoted, and can contain anything.
"""

import re
from collections.abc import Iterator

from slurm.dumps.rows import DUMP_AGAIN, BadRow, Line, Row
from slurm.states import ENDED, RESIZING

ENTRY_START = re.compile(r"JobId=(?P<JobIDRaw>[0-9]+) UserId=")
_OWNER = re.compile(
    ENTRY_START.pattern + r"(?P<User>[^\n=]*)\((?P<UID>[0-9]+)\) GroupId=(?P<Group>[^\n=]*)\((?P<GID>[0-9]+)\) Name="
)
_RUN = re.compile(
    r" JobState=(?P<State>\S+) Partition=(?P<Partition>\S*) TimeLimit=(?P<Timelimit>\S+) StartTime=(?P<Start>\S+)"
    r" EndTime=(?P<End>\S+) NodeList=(?P<NodeList>\S*) NodeCnt=(?P<NNodes>[0-9]+) ProcCnt=(?P<NCPUS>[0-9]+)"
    r"(?: WorkDir=| ?\Z)"
)
#: Older releases end an entry before this key.
_NEWER_KEYS_START = " ReservationName="
_PAIR = re.compile(r" (\w+)=(\S*)")
_COLUMN_OF_NEWER_KEY = {
    "ReservationName": "Reservation",
    "Tres": "ReqTRES",  # it is the request, even if the job got more
    "Account": "Account",
    "QOS": "QOS",
    "Cluster": "Cluster",
    "SubmitTime": "Submit",
    "EligibleTime": "Eligible",
    "ExitCode": "ExitCode",
}
_MAX_LINES_PER_ENTRY = 100
_AMBIGUOUS = "the entry has a key twice, so it may be two entries, or a job's name may contain that key"


def read_jobcomp(lines: Iterator[Line]) -> Iterator[Row | BadRow]:
    """Yield each entry as the row that sacct would print for it."""
    resize_times: dict[str, str] = {}
    for number, text in _entries(lines):
        try:
            values = _values_of(text)
        except ValueError as error:
            yield BadRow(number, text, f"{error}. If slurmdbd has the job, use sacct instead. {DUMP_AGAIN}")
            continue
        # In accounting, each size of a job is a row whose submit time is the end of the size before it.
        if resize_time := resize_times.pop(values["JobIDRaw"], None):
            if values["State"] == RESIZING:  # Slurm writes the end of such a size as its start too
                values["Start"] = resize_time
            values["Submit"] = values["Start"]
        if values["State"] == RESIZING:
            resize_times[values["JobIDRaw"]] = values["End"]
        yield Row(number, text, tuple(values), list(values.values()))


def _entries(lines: Iterator[Line]) -> Iterator[Line]:
    """Join the lines of each entry."""
    first_number = 0
    entry: list[str] = []
    for number, text in lines:
        if entry and (len(entry) >= _MAX_LINES_PER_ENTRY or _is_complete(entry, next_line=text)):
            yield first_number, "\n".join(entry).rstrip()
            entry = []
        if entry or text.strip():
            first_number = first_number if entry else number
            entry.append(text)
    if entry:
        yield first_number, "\n".join(entry).rstrip()


def _is_complete(entry: list[str], next_line: str) -> bool:
    """Return whether the next line cannot be part of this entry's name or directory."""
    text = "\n".join(entry)
    if not _OWNER.match(text):
        return ENTRY_START.match(next_line) is not None
    if " JobState=" not in text:
        return False
    return ENTRY_START.match(next_line) is not None or " DerivedExitCode=" in entry[-1]


def _values_of(text: str) -> dict[str, str]:
    """Return an entry's values by sacct's column names. Raises ValueError."""
    owner = _OWNER.match(text)
    if owner is None:
        raise ValueError("the line is not a jobcomp entry, which starts with JobId=, UserId=, GroupId= and Name=")
    runs = list(_RUN.finditer(text, owner.end()))
    if len(runs) > 1 or ENTRY_START.search(text, owner.end()):
        raise ValueError(_AMBIGUOUS)
    if not runs:
        raise ValueError("the entry is incomplete: it lacks some keys from JobState= to ProcCnt=")
    run = runs[0]
    values = owner.groupdict() | run.groupdict()
    values["JobName"] = text[owner.end() : run.start()]
    values["WorkDir"], separator, newer_text = text[run.end() :].partition(_NEWER_KEYS_START)
    if separator:
        values |= _newer_values(separator + newer_text)
    if values["State"] not in ENDED:  # a requeued job is already pending again when its entry is written
        values["State"] = "REQUEUED"
    return values


def _newer_values(text: str) -> dict[str, str]:
    """Return the values that follow `WorkDir`. Raises ValueError."""
    pairs = _PAIR.findall(text)
    by_key = dict(pairs)
    if len(by_key) < len(pairs):
        raise ValueError(_AMBIGUOUS)
    if not by_key.get("ExitCode"):
        raise ValueError("the entry is incomplete: it ends before ExitCode=")
    values = {column: by_key.get(key, "") for key, column in _COLUMN_OF_NEWER_KEY.items()}
    for column in ("Cluster", "Eligible", "Submit", "Account", "QOS"):
        if values[column] == "unknown":
            values[column] = ""
    if "ArrayTaskId" in by_key:
        values["JobID"] = f"{by_key.get('ArrayJobId')}_{by_key['ArrayTaskId']}"
    elif "HetJobOffset" in by_key:
        values["JobID"] = f"{by_key.get('HetJobId')}+{by_key['HetJobOffset']}"
    return values
