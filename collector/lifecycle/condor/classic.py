"""Parsing an event in HTCondor's classic text format.

An event has a header line that ends in a title, then a body, then a line of three dots. Each `_read_` function copies
attributes from the title and the body into the ad.
"""

import re
from collections.abc import Callable

from collector.lifecycle.condor.ad import MY_TYPES, Ad, not_an_event

_HEADER = re.compile(r"(\d{3}) \((-?\d{1,12})\.(-?\d{1,12})\.(-?\d{1,12})\) (\S+[ T]\d\d:\d\d:\d\d\S*) ?(.*)")
_TERMINATION = re.compile(
    r"\(\d\) (?:Normal termination \(return value (-?\d+)\)|Abnormal termination \(signal (\d+)\))"
)
_USAGE_LINE = re.compile(r"^[ \t]*(Usr .*?|[0-9.]+)  -  (.*)$", re.MULTILINE)
_USAGE_ATTRIBUTES = {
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
_END_MARK = "\n..."
_HOLD_CODES = re.compile(r"^[ \t]*Code (-?\d+) Subcode (-?\d+)", re.MULTILINE)


def _read_submit(ad: Ad, title: str, body: str) -> None:
    ad["SubmitHost"] = title.partition(": ")[2]
    if node := _DAG_NODE.search(body):
        ad["LogNotes"] = node[1]


def _read_execute(ad: Ad, title: str, body: str) -> None:
    ad["ExecuteHost"] = title.partition(": ")[2]
    if body.startswith("\tSlotName: "):
        ad["SlotName"] = body.removeprefix("\tSlotName: ").partition("\n")[0]


def _read_usage(ad: Ad, title: str, body: str) -> None:
    for value, label in _USAGE_LINE.findall(body.partition("\tPartitionable")[0]):
        key = _USAGE_ATTRIBUTES.get(label.rstrip())
        if key is None:
            continue
        if value.startswith("Usr"):
            ad[key] = value
        elif "Bytes" in key:
            ad[key] = float(value)
        else:
            ad[key] = int(value)


def _read_image_size(ad: Ad, title: str, body: str) -> None:
    ad["Size"] = int(title.rpartition(" ")[2])
    _read_usage(ad, title, body)


def _read_termination(ad: Ad, title: str, body: str) -> None:
    if termination := _TERMINATION.search(body):
        exit_code, signal = termination.groups()
        ad["TerminatedNormally"] = exit_code is not None
        if exit_code is not None:
            ad["ReturnValue"] = int(exit_code)
        else:
            ad["TerminatedBySignal"] = int(signal)
    _read_usage(ad, title, body)


def _read_evicted(ad: Ad, title: str, body: str) -> None:
    _read_termination(ad, title, body)
    if reason := _EVICTION_REASON.search(body):
        ad["Reason"] = reason[1].removeprefix("Reason: ")


def _read_script(ad: Ad, title: str, body: str) -> None:
    _read_termination(ad, title, body)
    if node := _DAG_NODE.search(body):
        ad["DAGNodeName"] = node[2]


def _first_line_reader(key: str) -> Callable[[Ad, str, str], None]:
    """Return a function that stores the first line of the body as the attribute `key`."""

    def read(ad: Ad, title: str, body: str) -> None:
        if (line := body.partition("\n")[0].strip()) not in ("", "Reason unspecified", "(null)"):
            ad[key] = line

    return read


def _read_held(ad: Ad, title: str, body: str) -> None:
    _first_line_reader("HoldReason")(ad, title, body)
    if codes := _HOLD_CODES.search(body):
        ad["HoldReasonCode"], ad["HoldReasonSubCode"] = int(codes[1]), int(codes[2])


def _read_shadow_exception(ad: Ad, title: str, body: str) -> None:
    _first_line_reader("Message")(ad, title, body)
    _read_usage(ad, title, body.partition("\n")[2])


def _read_generic(ad: Ad, title: str, body: str) -> None:
    ad["Info"] = title


#: By event type number. Of the other types, only the header is read.
_BODY_READERS = {
    0: _read_submit,
    1: _read_execute,
    4: _read_evicted,
    5: _read_termination,
    6: _read_image_size,
    7: _read_shadow_exception,
    8: _read_generic,
    9: _first_line_reader("Reason"),
    12: _read_held,
    13: _first_line_reader("Reason"),
    14: _read_execute,
    16: _read_script,
    34: _first_line_reader("SkipEventLogNotes"),
    35: _read_submit,
}


def parse_classic(text: str) -> Ad:
    """Return the attributes of one event. Raises ValueError."""
    header = _HEADER.match(text)
    if header is None:
        raise not_an_event(text)
    if not text.endswith(_END_MARK):
        raise ValueError("incomplete event: the closing line '...' is missing")
    type_text, cluster, process, subprocess, stamp, title = header.groups()
    number = int(type_text)
    ad = {"MyType": MY_TYPES.get(number, "FutureEvent"), "EventTypeNumber": number, "EventTime": stamp}
    ad["Cluster"], ad["Proc"], ad["Subproc"] = int(cluster), int(process), int(subprocess)
    if read := _BODY_READERS.get(number):
        read(ad, title.rstrip(), text[header.end() + 1 : -len(_END_MARK)])
    return ad
