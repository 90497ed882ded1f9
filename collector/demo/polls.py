"""The records that the collector's polls of the generated cluster would have written."""

from collections.abc import Iterator, Sequence

from collector.demo.attempt import Attempt
from collector.demo.cluster import CLUSTER, HEAD_NODE, HISTORY_SECONDS, INTERVAL_SECONDS, NODES
from collector.demo.slurm_rows import job_rows, node_row
from collector.polling.changes import JobsByKey, change_time, is_change, key_of
from collector.polling.nodes import node_groups
from collector.polling.records import event_record, jobs_records
from collector.queue.from_slurm import summarise_slurm
from slurm.as_sonar import sonar_cluster
from slurm.backend import NodeRow
from slurm.gres import parse_gres
from slurm.queue import NodeType, Partition, QueuedJob, count_pending_reasons, task_count
from spool.records.event import PolledJob
from spool.records.heartbeat import Heartbeat, SourceResult
from spool.records.nodes import Nodes
from spool.records.queue import Queue
from spool.records.record import Record, make_record
from spool.records.sonar import ClusterAttributes
from spool.records.times import DAY, moment


def poll_records(attempts: Sequence[Attempt], now: int) -> Iterator[Record]:
    """Yield the records of all polls. The last poll is at `now`."""
    known_jobs: JobsByKey = {}
    known_nodes: list[NodeRow] = []
    for time in range(now - HISTORY_SECONDS, now + 1, INTERVAL_SECONDS):
        previous_time = time - INTERVAL_SECONDS
        is_new_day = time // DAY != previous_time // DAY
        current = [attempt for attempt in attempts if attempt.submit <= time and previous_time < attempt.outage_end]
        jobs = list(job_rows([attempt for attempt in current if previous_time < attempt.end], time))
        nodes = [node_row(node, current, time) for node in NODES]

        changed = [job for job in jobs if is_change(known_jobs.get(key_of(job)), job)]
        changes = [(change_time(known_jobs.get(key_of(job)), job) or time, job) for job in changed]
        yield from (event_record(CLUSTER, job, happened, time) for happened, job in changes)
        if is_new_day:
            changes += [(time, job) for job in jobs if job.end is None and job not in changed]
        yield from jobs_records(CLUSTER, changes)
        known_jobs = {key_of(job): job for job in jobs}

        partitions, states = sonar_cluster(nodes)
        node_records = [make_record(ClusterAttributes(moment(time), CLUSTER, True, partitions, states))]
        if is_new_day or nodes != known_nodes:
            node_records.append(make_record(Nodes(moment(time), CLUSTER, node_groups(nodes))))
        yield from node_records
        known_nodes = nodes

        yield make_record(_queue_summary(jobs, nodes, time))
        yield make_record(_heartbeat(changed, len(node_records), time))


def _queue_summary(rows: list[PolledJob], nodes: list[NodeRow], time: int) -> Queue:
    last_rows = {row.job_id: row for row in sorted(rows, key=lambda row: row.submit) if not row.step}
    jobs = [
        QueuedJob(
            job_id=str(row.job_id),
            array_or_job_id=str(row.array_job_id or row.job_id),
            tasks=task_count(row.array_tasks) if row.array_tasks else 1,
            state=row.state,
            started=row.start is not None,
            priority=row.priority or 0,
            partitions=(row.partition or "",),
            reason=row.reason or "",
        )
        for row in last_rows.values()
    ]
    partitions: dict[str, Partition] = {}
    for node in nodes:
        partition = partitions.setdefault(node.partition or "", Partition(settings={}))
        node_type = NodeType(node.cpus or 0, node.memory_kb or 0, parse_gres(node.gres or ""), features=frozenset())
        partition.nodes[node_type].add(node.name)
        if node.states == ("IDLE",):
            partition.idle_nodes += 1
    queue = summarise_slurm(jobs, partitions, moment(time), CLUSTER, band=None)
    queue.finished_seconds = float(INTERVAL_SECONDS)
    queue.pending_by_reason = count_pending_reasons(jobs)
    return queue


def _heartbeat(changed: list[PolledJob], node_record_count: int, time: int) -> Heartbeat:
    accounted_count = sum(job.accounted for job in changed)
    sources = [
        SourceResult("squeue", ok=True, records=len(changed) - accounted_count),
        SourceResult("sacct", ok=True, records=accounted_count, complete_until=moment(time)),
        SourceResult("sinfo", ok=True, records=node_record_count),
        SourceResult("queue", ok=True, records=1),
    ]
    return Heartbeat(moment(time), CLUSTER, HEAD_NODE, "collector", sources)
