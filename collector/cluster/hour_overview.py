"""What the report needs from one hour, besides its jobs and the times of its samples."""

from collections import Counter
from collections.abc import Iterator

from msgspec import Struct

from collector.archive.digests import DigestKind, DigestReader
from collector.archive.reader import Archive
from collector.cluster.hour_load import HourLoad, NodeLoad, hour_load, node_loads
from collector.health.node_states import is_down, node_groups
from collector.summaries.hours import HourSummaries
from collector.summaries.revisions import INPUT_KINDS
from spool.reader import HourRecords
from spool.records.queue import Queue, Work
from spool.records.sonar import ClusterAttributes

STATES = ("allocated", "mixed", "idle", "drained", "down", "other")
_MAX_QUEUED_JOBS = 10**12

#: A time, and an amount for each name.
Reading = tuple[float, dict[str, float]]


class HourOverview(Struct):
    load: HourLoad
    #: The number of nodes in each state.
    states: list[Reading]
    #: The pending jobs by partition, and the running jobs under an empty name.
    waiting: list[Reading]
    running: list[Reading]
    has_faults: bool


def _hour_overview(reader: DigestReader, cluster: str, hour: int) -> HourOverview:
    archive, records = reader.archive, reader.records(cluster, hour)
    waiting, running = [], []
    for queue in archive.decoded_of_all_nodes(records, Queue):
        sites = queue.exactJobsPerSite.get("Available", {})
        waiting.append((queue.time.timestamp(), {name: _job_count(work) for name, work in sites.items()}))
        running.append((queue.time.timestamp(), {"": _job_count(queue.workByStatus.get("Running", Work()))}))
    return HourOverview(
        load=hour_load(reader.shared(_node_loads, cluster, hour), reader.shared(_node_loads, cluster, hour + 1)),
        states=list(_state_counts(archive, records)),
        waiting=waiting,
        running=running,
        has_faults="hardware" in records.kinds(),
    )


OVERVIEW = DigestKind(
    name="overview",
    format=1,
    model=HourOverview,
    record_kinds=INPUT_KINDS | {"usage", "cluster", "queue", "hardware"},
    compute=_hour_overview,
    margin_hours=1,
)


def _node_loads(reader: DigestReader, cluster: str, hour: int) -> list[NodeLoad]:
    summaries = HourSummaries(reader.archive, reader.records(cluster, hour), reader.records(cluster, hour - 1))
    return node_loads(filter(None, map(summaries.current, summaries.nodes())))


def _state(states: list[str]) -> str:
    if is_down(states):
        return "down"
    if any(state.startswith(("DRAIN", "MAINT", "FAIL")) for state in states):
        return "drained"
    return next((state.lower() for state in states if state.lower() in STATES), "other")


def _state_counts(archive: Archive, records: HourRecords) -> Iterator[Reading]:
    last_groups, counts = None, Counter[str]()
    for record in archive.decoded_of_all_nodes(records, ClusterAttributes):
        if record.nodes != last_groups:
            last_groups, counts = record.nodes, Counter[str]()
            for group in node_groups(record, archive.config.limits.host_names):
                counts[_state(group.states)] += group.size
        yield record.time.timestamp(), dict(counts)


def _job_count(work: Work) -> float:
    """Return the number of jobs, or zero if it is implausible. Such a count would flatten the plot, or overflow."""
    jobs = work.sum_jobs or 0
    return jobs if 0 <= jobs <= _MAX_QUEUED_JOBS else 0
