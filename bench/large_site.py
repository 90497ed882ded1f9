"""A generated site with 10,000 nodes and a year of jobs."""

import itertools
import random
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from collector.archive.digest_writer import update_digests
from collector.archive.reader import Archive
from collector.config.site import Site
from collector.nodes.hour_changes import NODE_CHANGES
from collector.polling.job_cache import PRODUCER
from collector.queue.from_slurm import summarise_slurm
from collector.service.summaries import prepare_pages, refresh_tables, summarise
from slurm.queue import QueuedJob, count_pending_reasons
from spool.batch import deliver
from spool.hints import FileNameHint, hinted_name
from spool.merge.importing import import_records
from spool.records.heartbeat import Heartbeat, SourceResult
from spool.records.lifecycle import Lifecycle, LifecycleEvent, Step
from spool.records.nodes import NodeGroup, Nodes
from spool.records.record import Record, make_record
from spool.records.sonar import (
    ClusterAttributes,
    ClusterNodes,
    ClusterPartition,
    SampleAttributes,
    SampleJob,
    SampleProcess,
    SampleSystem,
)
from spool.records.times import DAY, HOUR, hour_of, moment, rfc3339
from spool.report import Report

CLUSTER = "bench"
NODES, ENDED_JOBS, RUNNING_JOBS, PENDING_JOBS, DAYS = 10_000, 487_000, 10_000, 3000, 365
USERS, ACCOUNTS = 2000, 100
_CPUS, _JOB_MEMORY_KB = 64, 64 << 20
_OUTAGES_PER_DAY = 20
#: Slurm is polled every 15 minutes in this many days, and every 6 hours before them.
_DAYS_OF_FREQUENT_POLLS = 35
_SAMPLES_PER_NODE = 3
_ENDINGS = [("succeeded", "COMPLETED")] * 17 + [("failed", "FAILED")] * 2 + [("cancelled", "CANCELLED")]
_CONFIG = f'root = "."\ncluster = "{CLUSTER}"\nnode = "head"\n[slurm]\nenabled = false\n'


class _Outage(NamedTuple):
    node: int
    start: int
    end: int


def _node_name(number: int) -> str:
    return f"c{number:04}"


def _host_ranges_without(numbers: Iterable[int]) -> list[str]:
    gaps = itertools.pairwise([-1, *sorted(numbers), NODES])
    return ["c[" + ",".join(f"{low + 1:04}-{high - 1:04}" for low, high in gaps if high - low > 1) + "]"]


def _node_group(names: list[str], states: list[str]) -> NodeGroup:
    return NodeGroup(names, states, cpus=_CPUS, threads_per_core=1, memory_kb=256 << 20)


def _outage_group(outage: _Outage) -> NodeGroup:
    states, reason = (["IDLE", "DRAIN"], "Bad DIMM") if outage.node % 3 else (["DOWN"], "Not responding")
    group = _node_group([_node_name(outage.node)], states)
    group.reason, group.reason_user, group.reason_time = reason, "root", moment(outage.start)
    return group


def _user_name(job_id: int) -> str:
    """Return a job's owner. Those with low numbers have most of the jobs."""
    return f"user{int(USERS * random.Random(job_id).random() ** 2)}"


def _lifecycle(job_id: int, submit: int, start: int | None = None, end: int | None = None) -> Record:
    rng, user = random.Random(-job_id), _user_name(job_id)
    cpus = rng.choice((1, 4, 16, 32, _CPUS))
    outcome, state = rng.choice(_ENDINGS) if end else ("running", "RUNNING") if start else ("pending", "PENDING")
    times = {"SUBMITTED": submit} | ({"RUNNING": start} if start else {}) | ({state: end} if end else {})
    lifecycle = Lifecycle(
        moment(end or start or submit),
        CLUSTER,
        id=str(job_id),
        revision=len(times),
        source="slurm",
        name=f"run{rng.randrange(5000)}",
        job_id=str(job_id),
        attempt=1,
        user=user,
        account=f"account{int(user.removeprefix('user')) % ACCOUNTS}",
        site="cpu",
        outcome=outcome,
        state=state,
        submit_time=moment(submit),
        time_limit_minutes=7 * 24 * 60,
        requested_resources=f"cpu={cpus},mem={_JOB_MEMORY_KB}K",
        events=[LifecycleEvent(moment(seconds), name) for name, seconds in times.items()],
    )
    if start:
        lifecycle.start_time, lifecycle.queue_seconds = moment(start), start - submit
        lifecycle.hosts, lifecycle.allocated_resources = [_node_name(job_id % NODES)], lifecycle.requested_resources
    if start and end:
        lifecycle.end_time, lifecycle.run_seconds = moment(end), end - start
        step = Step("batch", "batch", state, moment(start), moment(end), hosts=lifecycle.hosts, tasks=1)
        step.user_cpu_seconds, step.system_cpu_seconds = int(rng.random() * cpus * (end - start)), 0
        step.max_rss_kb = rng.randrange(_JOB_MEMORY_KB)
        lifecycle.steps = [step]
        lifecycle.user_cpu_seconds, lifecycle.system_cpu_seconds = step.user_cpu_seconds, 0
    return make_record(lifecycle)


class LargeSite:
    """Its history ends at `now`. Building that takes minutes, so `add_present` then catches up with the clock."""

    def __init__(self, root: Path, now: int) -> None:
        self._root, self._now = root, now
        self._start = (now // DAY - DAYS) * DAY
        rng = random.Random(1)
        starts = sorted(rng.randrange(self._start, now) for _ in range(_OUTAGES_PER_DAY * DAYS))
        self._outages = [_Outage(rng.randrange(NODES), at, at + rng.randrange(HOUR, 7 * DAY)) for at in starts]
        #: The start of each running job. There is one on each node.
        self._running = {1 + ENDED_JOBS + index: now - rng.randrange(HOUR, 2 * DAY) for index in range(RUNNING_JOBS)}
        self._pending = range(1 + ENDED_JOBS + RUNNING_JOBS, 1 + ENDED_JOBS + RUNNING_JOBS + PENDING_JOBS)

    @property
    def site(self) -> Site:
        return Site.find(self._root, self._root / "jobspool.toml", cluster=None, environ={})

    def add_history(self) -> None:
        self._root.mkdir(parents=True)
        (self._root / "jobspool.toml").write_text(_CONFIG)
        frequent_from = (self._now // DAY - _DAYS_OF_FREQUENT_POLLS) * DAY
        polls = [*range(self._start, frequent_from, 6 * HOUR), *range(frequent_from, self._now, 900)]
        path = self._root / "input.jsonl"
        with path.open("wb") as file:
            for records in (self._jobs(), self.node_records(polls)):
                file.writelines(record.line + b"\n" for record in records)
        import_records(self.site.store, CLUSTER, time.time(), [path])
        path.unlink()
        self._summarise()

    def add_present(self) -> None:
        """Put the polls since the history's end into the spool, and each node's latest samples."""
        now, spool = int(time.time()), self.site.store.spool
        deliver(spool, PRODUCER, [*self.node_records([*range(self._now, now, 60), now]), *self._pass_records(now)])
        for job_id, start in self._running.items():
            directory = self._root / "spool" / _node_name(job_id % NODES)
            directory.mkdir(exist_ok=True)
            for seconds in range(now, now - 60 * _SAMPLES_PER_NODE, -60):
                hint = FileNameHint(hour_of(seconds), hour_of(seconds), frozenset({"sample"}))
                (directory / hinted_name(hint)).write_bytes(self._sample(job_id, start, seconds).line + b"\n")
        self._summarise()

    def _summarise(self) -> None:
        """Update what the list pages read. The job index and the other digests would double the time."""
        reports = [
            summarise(self.site),
            refresh_tables(self.site, in_any_case=True),
            update_digests(Archive.of(self.site), [NODE_CHANGES], lambda cluster, hour: False, Report()),
            prepare_pages(self.site, in_any_case=True),
        ]
        if problems := [problem for report in reports for problem in report.problems]:
            raise SystemExit(f"The large site could not be summarised: {problems}")

    def _jobs(self) -> Iterator[Record]:
        rng, first_end = random.Random(2), self._start + DAY
        for index in range(ENDED_JOBS):
            end = first_end + (self._now - first_end) * index // ENDED_JOBS
            start = end - min(60 + int(rng.expovariate(1 / HOUR)), 20 * HOUR)
            yield _lifecycle(1 + index, start - rng.randrange(HOUR), start, end)
        for job_id, start in self._running.items():
            yield _lifecycle(job_id, start - rng.randrange(HOUR), start)
        for job_id in self._pending:
            yield _lifecycle(job_id, self._now - rng.randrange(60, DAY))

    def node_records(self, polls: list[int]) -> Iterator[Record]:
        """Yield a `cluster` record for each poll, and a `nodes` record if the day or an outage is new."""
        partitions, described = [ClusterPartition("cpu", _host_ranges_without([]))], None
        for seconds in polls:
            outages = {outage.node: outage for outage in self._outages if outage.start <= seconds < outage.end}
            groups = [_node_group(_host_ranges_without(outages), ["ALLOCATED"]), *map(_outage_group, outages.values())]
            if described != (seconds // DAY, outages):
                described = seconds // DAY, outages
                yield make_record(Nodes(moment(seconds), CLUSTER, groups))
            states = [ClusterNodes(group.names, group.states) for group in groups]
            yield make_record(ClusterAttributes(moment(seconds), CLUSTER, True, partitions, states))

    def _pass_records(self, now: int) -> Iterator[Record]:
        """Yield the queue's summary and the collector's heartbeat."""
        jobs = [
            QueuedJob(
                job_id=str(job_id),
                array_or_job_id=str(job_id),
                tasks=1,
                state="RUNNING" if job_id in self._running else "PENDING",
                started=job_id in self._running,
                priority=job_id,
                partitions=("cpu",),
                reason="None" if job_id in self._running else "Priority",
            )
            for job_id in (*self._running, *self._pending)
        ]
        queue = summarise_slurm(jobs, {}, moment(now), CLUSTER, band=None)
        queue.pending_by_reason = count_pending_reasons(jobs)
        yield make_record(queue)
        sources = [SourceResult(name, ok=True) for name in ("squeue", "sacct", "sinfo", "queue", "merge")]
        yield make_record(Heartbeat(moment(now), CLUSTER, "head", "collector", sources))

    def _sample(self, job_id: int, start: int, seconds: int) -> Record:
        busy_share = random.Random(job_id).random()
        process = SampleProcess(1 << 20, 2 << 20, "python3", pid=4000, ppid=3996)
        process.cpu_time, process.cpu_util = int(busy_share * (seconds - start)), round(100 * busy_share, 1)
        system = SampleSystem(rfc3339(self._start), [process.cpu_time] + [0] * (_CPUS - 1))
        jobs = [SampleJob(job_id, _user_name(job_id), processes=[process])]
        return make_record(SampleAttributes(moment(seconds), CLUSTER, _node_name(job_id % NODES), system, jobs))
