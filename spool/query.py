"""Which records a reader wants."""

import math
import re
from dataclasses import dataclass
from functools import cached_property

import msgspec

from spool.archive.tree import LAST_HOUR
from spool.hints import Hint
from spool.records.decode import decode
from spool.records.record import Record
from spool.records.sonar import JobsAttributes, SampleAttributes, SlurmJob
from spool.records.times import hour_of


@dataclass(frozen=True)
class Shard:
    """One of `count` shares of some work. They take turns, so that each gets as much of the busy times."""

    index: int = 0
    count: int = 1

    def has(self, turn: int) -> bool:
        return turn % self.count == self.index


@dataclass(frozen=True)
class Query:
    """An empty set means any. Times are seconds since the epoch, from `start` up to but not including `end`."""

    kinds: frozenset[str] = frozenset()
    clusters: frozenset[str] = frozenset()
    nodes: frozenset[str] = frozenset()
    #: As its scheduler writes it: `42`, `42_3`, `42+1`, `3758.0`.
    job: str | None = None
    start: float = 0
    end: float = math.inf

    @cached_property
    def first_hour(self) -> int:
        return hour_of(self.start)

    @cached_property
    def last_hour(self) -> int:
        return LAST_HOUR if math.isinf(self.end) else hour_of(self.end - 1e-6)

    def wants_kind(self, kind: str) -> bool:
        return not self.kinds or kind in self.kinds

    def wants_cluster(self, cluster: str) -> bool:
        return not self.clusters or cluster in self.clusters

    def wants_node(self, node: str) -> bool:
        """A short name also finds the same name with a domain: `c1` finds `c1.example`."""
        return not self.nodes or node in self.nodes or node.partition(".")[0] in self.nodes

    def wants_file(self, hint: Hint) -> bool:
        return hint.may_hold(self.kinds) and hint.first_hour <= self.last_hour and self.first_hour <= hint.last_hour

    def wants(self, record: Record) -> bool:
        return (
            self.start <= record.seconds < self.end
            and self.wants_kind(record.kind)
            and self.wants_cluster(record.cluster)
            and self.wants_node(record.node)
            and self.wants_job(record.kind, record.line)
        )

    def wants_job(self, kind: str, line: bytes) -> bool:
        if self.job is None:
            return True
        return re.split(r"[_+.]", self.job)[0].encode() in line and self.job in _jobs_in(kind, line)


def _slurm_names(job: SlurmJob) -> list[str]:
    names = [str(job.job_id)]
    if job.array_job_id:
        names += [str(job.array_job_id), f"{job.array_job_id}_{job.array_task_id}"]
    if job.het_job_id:
        names += [str(job.het_job_id), f"{job.het_job_id}+{job.het_job_offset}"]
    return names


def _jobs_in(kind: str, line: bytes) -> list[str]:
    if kind == "sample":  # outside batch jobs the number is a process group, which is no job's id
        return [str(job.job) for job in decode(line, SampleAttributes).jobs if not job.epoch]
    if kind == "jobs":
        return [name for job in decode(line, JobsAttributes).slurm_jobs for name in _slurm_names(job)]
    attributes = (msgspec.json.decode(line).get("data") or {}).get("attributes", {})
    names = [str(attributes["job_id"]), str(attributes["job_id"]).partition(".")[0]] if "job_id" in attributes else []
    details = attributes["job"] if isinstance(attributes.get("job"), dict) else attributes
    for whole, mark, part in (("array_job_id", "_", "array_task_id"), ("het_job_id", "+", "het_job_offset")):
        if details.get(whole):
            names += [str(details[whole]), f"{details[whole]}{mark}{details.get(part)}"]
    return names + [str(job) for job in attributes["jobs"]] if kind == "metrics" and "jobs" in attributes else names
