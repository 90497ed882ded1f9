"""Events in the classic text format."""

import re
from collections.abc import Callable

from collector.lifecycle.condor.ad import MY_TYPES, Ad

_HEADER = re.compile(r"(\d{3}) \((-?\d{1,12})\.(-?\d{1,12})\.(-?\d{1,12})\) (\S+[ T]\d\d:\d\d:\d\d\S*) ?(.*)")
_ENDING = re.compile(r"\(\d\) (?:Normal termination \(return value (-?\d+)\)|Abnormal termination \(signal (\d+)\))")
_FIGURE = re.compile(r"^[ \t]*(Usr .*?|[0-9.]+)  -  (.*)$", re.MULTILINE)
_FIGURES = {
    "Run Remote Usage": "RunRemoteUsage",
    "Run Local Usage": "RunLocalUsage",
    "Total Remote Usage": "TotalRemoteUsage",
    "Total Local Usage": "TotalLocalUsage",
    "Run Bytes Sent By Job": "SentBytes",
    "Run Bytes Received By Job": "ReceivedBytes",
    "Total Bytes Sent By Job": "TotalSentBytes",
    "Total Bytes Received By Job": "TotalReceivedBytes",
    "MemoryUsage of job (MB)": "MemoryUsage",
    "ResidentSetSize of job (KB)": "ResidentSetSize",
}
_DAG_NODE = re.compile(r"^[ \t]*(DAG Node: (.*))$", re.MULTILINE)
_EVICTION_REASON = re.compile(r"^\t(?![(\t ]|[0-9.]+  -  |Partitionable Resources)(.+)$", re.MULTILINE)
_HOLD_CODES = re.compile(r"^[ \t]*Code (-?\d+) Subcode (-?\d+)", re.MULTILINE)


def _submit(ad: Ad, title: str, body: str) -> None:
    ad["SubmitHost"] = title.partition(": ")[2]
    if node := _DAG_NODE.search(body):
        ad["LogNotes"] = node[1]


def _execute(ad: Ad, title: str, body: str) -> None:
    ad["ExecuteHost"] = title.partition(": ")[2]
    if body.startswith("\tSlotName: "):
        ad["SlotName"] = body[11:].partition("\n")[0]


def _figures(ad: Ad, title: str, body: str) -> None:
    for value, label in _FIGURE.findall(body.partition("\tPartitionable")[0]):
        if key := _FIGURES.get(label):
            ad[key] = value if value[0] == "U" else float(value) if "Bytes" in key else int(value)


def _image_size(ad: Ad, title: str, body: str) -> None:
    ad["Size"] = int(title.rpartition(" ")[2])
    _figures(ad, title, body)


def _ending(ad: Ad, title: str, body: str) -> None:
    if ending := _ENDING.search(body):
        ad["TerminatedNormally"] = ending[1] is not None
        ad["ReturnValue" if ending[1] else "TerminatedBySignal"] = int(ending[1] or ending[2])
    _figures(ad, title, body)


def _evicted(ad: Ad, title: str, body: str) -> None:
    _ending(ad, title, body)
    if reason := _EVICTION_REASON.search(body):
        ad["Reason"] = reason[1]


def _script(ad: Ad, title: str, body: str) -> None:
    _ending(ad, title, body)
    if node := _DAG_NODE.search(body):
        ad["DAGNodeName"] = node[2]


def _first_line(key: str) -> Callable[[Ad, str, str], None]:
    def read(ad: Ad, title: str, body: str) -> None:
        if (line := body.partition("\n")[0].strip()) not in ("", "Reason unspecified"):
            ad[key] = line

    return read


def _held(ad: Ad, title: str, body: str) -> None:
    _first_line("HoldReason")(ad, title, body)
    if codes := _HOLD_CODES.search(body):
        ad["HoldReasonCode"], ad["HoldReasonSubCode"] = int(codes[1]), int(codes[2])


def _generic(ad: Ad, title: str, body: str) -> None:
    ad["Info"] = title


_BODIES = {
    0: _submit,
    1: _execute,
    4: _evicted,
    5: _ending,
    6: _image_size,
    7: _first_line("Message"),
    8: _generic,
    9: _first_line("Reason"),
    12: _held,
    13: _first_line("Reason"),
    16: _script,
    34: _first_line("SkipEventLogNotes"),
    35: _submit,
}


def parse_classic(text: str) -> Ad:
    """Raises ValueError."""
    header = _HEADER.match(text)
    if header is None:
        raise ValueError(f"{text[:40]!r} starts no event")
    if not text.endswith("\n..."):
        raise ValueError("the event is cut short: it has no closing ...")
    number = int(header[1])
    ad = {"MyType": MY_TYPES.get(number, "FutureEvent"), "EventTypeNumber": number, "EventTime": header[5]}
    ad["Cluster"], ad["Proc"], ad["Subproc"] = int(header[2]), int(header[3]), int(header[4])
    if read := _BODIES.get(number):
        read(ad, header[6], text[header.end() + 1 : -4])
    return ad
