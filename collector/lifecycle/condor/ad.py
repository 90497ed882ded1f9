"""An event as a ClassAd, or ad: a mapping of attributes, as HTCondor's own reader returns it for every log format."""

import re
from typing import Any, NamedTuple

from spool.records.times import DAY

Ad = dict[str, Any]

#: The event types, in order of their numbers. Each has its name in `jobstate.log`. Where `MyType` is not that name in
#: CamelCase, it follows after a colon, without its suffix `Event`.
_TYPES = """
    SUBMIT EXECUTE EXECUTABLE_ERROR CHECKPOINTED JOB_EVICTED JOB_TERMINATED IMAGE_SIZE:JobImageSize SHADOW_EXCEPTION
    GENERIC JOB_ABORTED JOB_SUSPENDED JOB_UNSUSPENDED JOB_HELD JOB_RELEASED:JobRelease NODE_EXECUTE NODE_TERMINATED
    POST_SCRIPT_TERMINATED GLOBUS_SUBMIT GLOBUS_SUBMIT_FAILED GLOBUS_RESOURCE_UP GLOBUS_RESOURCE_DOWN REMOTE_ERROR
    JOB_DISCONNECTED JOB_RECONNECTED JOB_RECONNECT_FAILED GRID_RESOURCE_UP GRID_RESOURCE_DOWN GRID_SUBMIT
    JOB_AD_INFORMATION JOB_STATUS_UNKNOWN JOB_STATUS_KNOWN JOB_STAGE_IN JOB_STAGE_OUT ATTRIBUTE_UPDATE PRESKIP:PreSkip
    CLUSTER_SUBMIT CLUSTER_REMOVE FACTORY_PAUSED FACTORY_RESUMED NONE FILE_TRANSFER RESERVE_SPACE RELEASE_SPACE
    FILE_COMPLETE FILE_USED FILE_REMOVED DATAFLOW_JOB_SKIPPED COMMON_FILES
"""
EVENT_NAMES = {number: word.partition(":")[0] for number, word in enumerate(_TYPES.split())}
MY_TYPES = {
    number: (word.partition(":")[2] or word.title().replace("_", "")) + "Event"
    for number, word in enumerate(_TYPES.split())
}
#: The process number of the jobs that DAGMan invents for nodes that run no job.
NO_PROCESS = "2147483647"

_USAGE = re.compile(r"Usr (\d{1,9}) (\d{1,9}):(\d\d):(\d\d), Sys (\d{1,9}) (\d{1,9}):(\d\d):(\d\d)")
_ADDRESS = re.compile(r"<(\[[^\]]*\]|[^:?>]*)(?::([0-9]+))?(?:\?([^>]*))?>")
_NODE = re.compile(r"DAG Node: (.+)")
#: What HTCondor writes in place of a host. `MPI_job` stands for all the nodes of a parallel job.
_NOT_HOSTS = ("", "MPI_job", "(null)", "0.0.0.0")


class CpuTime(NamedTuple):
    """A CPU time as HTCondor writes it: whole days, and the remaining seconds."""

    days: int
    seconds: int

    @property
    def total_seconds(self) -> int:
        return self.days * DAY + self.seconds


class CpuUsage(NamedTuple):
    user: CpuTime
    system: CpuTime


class Address(NamedTuple):
    host: str
    port: str | None = None
    #: The host's name, where `host` is an IP address.
    alias: str | None = None


def not_an_event(text: str) -> ValueError:
    """Return the error for text that is in none of the event log formats."""
    return ValueError(f"expected the start of an HTCondor event, but found {text[:40]!r}")


def event_name(ad: Ad) -> str:
    number = ad["EventTypeNumber"]
    return EVENT_NAMES.get(number) or f"EVENT_{number}"


def job_id(ad: Ad) -> str | None:
    """Return the id as `cluster.process`, or None for an event about a whole job cluster or about no job."""
    cluster, process, subprocess = ad.get("Cluster", -1), ad.get("Proc", -1), ad.get("Subproc", 0)
    if cluster < 0 or process < 0:
        return None
    return f"{cluster}.{process}.{subprocess}" if str(process) == NO_PROCESS else f"{cluster}.{process}"


def node_name(ad: Ad) -> str | None:
    """Return the name of the job's DAG node, if the event has it."""
    match = _NODE.match(str(ad.get("LogNotes") or ad.get("SkipEventLogNotes") or ""))
    return match[1].strip() if match else text(ad, "DAGNodeName")


def text(ad: Ad, key: str) -> str | None:
    """Return an attribute if it is text and not empty."""
    value = ad.get(key)
    return value if isinstance(value, str) and value else None


def number(ad: Ad, key: str) -> float | None:
    """Return an attribute if it is a number that is neither negative nor too large for JSON."""
    value = ad.get(key)
    return value if isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < 2**53 else None


def amount(ad: Ad, key: str) -> int | None:
    """Return what `number` returns, as an integer."""
    value = number(ad, key)
    return None if value is None else int(value)


def execute_host(ad: Ad) -> str | None:
    """Return the host on which an execute event says that the job runs."""
    address = parse_address(text(ad, "ExecuteHost") or "")
    if address.alias or address.host not in _NOT_HOSTS:
        return address.alias or address.host
    _, separator, host = (text(ad, "SlotName") or "").rpartition("@")
    return host if separator and host else None


def parse_usage(value: object) -> CpuUsage | None:
    """Parse a value such as `Usr 0 00:01:07, Sys 0 00:00:02`. Return None for any other value."""
    match = _USAGE.fullmatch(value) if isinstance(value, str) else None
    if match is None:
        return None
    return CpuUsage(user=_cpu_time(*match.group(1, 2, 3, 4)), system=_cpu_time(*match.group(5, 6, 7, 8)))


def _cpu_time(days: str, hours: str, minutes: str, seconds: str) -> CpuTime:
    return CpuTime(int(days), int(hours) * 3600 + int(minutes) * 60 + int(seconds))


def parse_address(value: str) -> Address:
    """Parse an address such as `<10.0.0.1:9618?alias=node1>`. Any other text is taken as a host name."""
    match = _ADDRESS.fullmatch(value)
    if match is None:
        return Address(value)
    host, port, parameters = match.groups()
    alias = re.search(r"(?:^|&)alias=([^&]+)", parameters or "")
    return Address(host, port, alias[1] if alias else None)
