"""An event as HTCondor's own reader gives it: a mapping of attributes, whatever the log's format."""

import re
from typing import Any

Ad = dict[str, Any]

#: By type number: the name in `jobstate.log`, and `MyType` less `Event` where that does not follow from it.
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
#: The process number of the jobs that DAGMan invents for nodes that run none.
NO_PROCESS = "2147483647"

_USAGE = re.compile(r"Usr (\d{1,9}) (\d{1,9}):(\d\d):(\d\d), Sys (\d{1,9}) (\d{1,9}):(\d\d):(\d\d)")
_ADDRESS = re.compile(r"<(\[[^\]]*\]|[^:?>]*)(?::([0-9]+))?(?:\?([^>]*))?>")
_NODE = re.compile(r"DAG Node: (.+)")


def event_name(ad: Ad) -> str:
    number = ad["EventTypeNumber"]
    return EVENT_NAMES.get(number) or f"EVENT_{number}"


def job_id(ad: Ad) -> str | None:
    """None for an event about a whole cluster, or about no job."""
    cluster, process, part = ad.get("Cluster", -1), ad.get("Proc", -1), ad.get("Subproc", 0)
    if cluster < 0 or process < 0:
        return None
    return f"{cluster}.{process}.{part}" if str(process) == NO_PROCESS else f"{cluster}.{process}"


def node_name(ad: Ad) -> str | None:
    match = _NODE.match(str(ad.get("LogNotes") or ad.get("SkipEventLogNotes") or ""))
    return match[1].strip() if match else text(ad, "DAGNodeName")


def text(ad: Ad, key: str) -> str | None:
    value = ad.get(key)
    return value if isinstance(value, str) and value else None


def amount(ad: Ad, key: str) -> int | None:
    value = ad.get(key)
    return int(value) if isinstance(value, int | float) and 0 <= value < 2**53 else None


def usage(value: object) -> tuple[tuple[int, int], tuple[int, int]] | None:
    """User and system time, each as days and the remaining seconds."""
    match = _USAGE.fullmatch(value) if isinstance(value, str) else None
    if match is None:
        return None
    n = list(map(int, match.groups()))
    return (n[0], n[1] * 3600 + n[2] * 60 + n[3]), (n[4], n[5] * 3600 + n[6] * 60 + n[7])


def address(value: str) -> tuple[str, str | None, str | None]:
    """The host, the port and the host's name in `<10.0.0.1:9618?alias=node1>`."""
    match = _ADDRESS.fullmatch(value)
    if match is None:
        return value, None, None
    alias = re.search(r"(?:^|&)alias=([^&]+)", match[3] or "")
    return match[1], match[2], alias[1] if alias else None
