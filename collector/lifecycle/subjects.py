"""Subjects: the groups of records that must be folded together.

A *fact* is an event or hook record. To *fold* facts is to compute attempts from them. Each fact belongs to one subject:

| Kind of subject | Its facts | Its attempts |
|---|---|---|
| Workflow | The jobstate lines about the whole workflow | None |
| Node | The jobstate lines of one DAG node | The node's attempts, joined with the events of its jobs |
| HTCondor job | The events of one job id, from all logs | Those that belong to no node |
| Slurm job | The polled changes and hook records of one job id | The job's attempts |
"""

import os
from collections import defaultdict
from collections.abc import Iterable
from enum import StrEnum, auto
from typing import NamedTuple, Protocol

import msgspec

from collector.lifecycle.condor.ad import NO_PROCESS
from spool.records.event import Event
from spool.records.hook import Hook

Fact = Event | Hook


class SubjectKind(StrEnum):
    WORKFLOW = auto()
    NODE = auto()
    CONDOR_JOB = auto()
    SLURM_JOB = auto()


class Subject(msgspec.Struct, frozen=True, gc=False):
    """Identifies one subject. Only this class knows the format of `key`, which is the text that the ledger stores."""

    kind: SubjectKind
    key: str

    @staticmethod
    def from_key(key: str) -> "Subject":
        """Return the subject that was stored with this key. Raises ValueError."""
        prefix, _, rest = key.partition(" ")
        match prefix:
            case "node":
                name, workflow = rest.split(" ", 1)
                return Subject.node(name, workflow)
            case "job":
                return Subject(SubjectKind.CONDOR_JOB, key)
            case "slurm":
                return Subject(SubjectKind.SLURM_JOB, key)
        raise ValueError(f"Invalid subject key {key!r}")

    @staticmethod
    def node(name: str, workflow: str | None) -> "Subject":
        """Return the subject of a DAG node. With an empty name, return the subject of the workflow itself."""
        name_and_workflow = f"{name} {workflow}"
        # Decide from the text, so that even an invalid name gives the same subject as its stored key does.
        kind = SubjectKind.WORKFLOW if name_and_workflow.startswith(" ") else SubjectKind.NODE
        return Subject(kind, f"node {name_and_workflow}")

    @staticmethod
    def condor_job(job_id: str, workflow: str | None) -> "Subject":
        """Return the subject of an HTCondor job. An id that DAGMan invented is unique only within its workflow."""
        key = f"job {job_id} {workflow}" if NO_PROCESS in job_id else f"job {job_id}"
        return Subject(SubjectKind.CONDOR_JOB, key)

    @staticmethod
    def slurm_job(job_id: str) -> "Subject":
        return Subject(SubjectKind.SLURM_JOB, f"slurm {job_id}")

    @property
    def parent(self) -> "Subject | None":
        """The workflow of a node. Its facts affect the node's attempts while those are unfinished."""
        if self.kind != SubjectKind.NODE:
            return None
        _prefix, _name, workflow = self.key.split(" ", 2)
        return Subject.node("", workflow)


class NodeJobLink(NamedTuple):
    """Says that a DAG node has submitted an HTCondor job."""

    node: Subject
    job: Subject


class FactStore(Protocol):
    """Where a fold finds its facts."""

    def facts_of(self, subject: Subject) -> list[Fact]: ...

    def jobs_of(self, node: Subject) -> Iterable[Subject]: ...

    def nodes_of(self, job: Subject) -> Iterable[Subject]: ...


def subject_of(fact: Fact) -> Subject | None:
    """Return the subject that a fact belongs to, or None if the fact is of no use for lifecycles."""
    if isinstance(fact, Hook) or fact.source == "slurm":
        return Subject.slurm_job(fact.job_id) if fact.job_id else None
    if fact.source == "jobstate":
        return Subject.node(fact.name or "", fact.workflow)
    if fact.source == "condor" and fact.job_id:
        return Subject.condor_job(fact.job_id, fact.workflow)
    return None


def link_of(fact: Fact, subject: Subject) -> NodeJobLink | None:
    """Return the link between a node and a job, if the fact names both. `subject` is the fact's own subject."""
    if isinstance(fact, Hook) or not fact.name or not fact.job_id:
        return None
    if fact.source == "jobstate" and NO_PROCESS not in fact.job_id:
        return NodeJobLink(node=subject, job=Subject.condor_job(fact.job_id, fact.workflow))
    if fact.source == "condor" and fact.workflow:
        return NodeJobLink(node=Subject.node(fact.name, os.path.dirname(fact.workflow)), job=subject)
    return None


class InMemoryFacts:
    """A `FactStore` for facts that were read directly from files."""

    def __init__(self, facts: Iterable[Fact]) -> None:
        self._facts: dict[Subject, list[Fact]] = defaultdict(list)
        self._jobs: dict[Subject, set[Subject]] = defaultdict(set)
        self._nodes: dict[Subject, set[Subject]] = defaultdict(set)
        for fact in facts:
            if subject := subject_of(fact):
                self._facts[subject].append(fact)
                if link := link_of(fact, subject):
                    self._jobs[link.node].add(link.job)
                    self._nodes[link.job].add(link.node)
                    self._facts.setdefault(link.node, [])

    def subjects(self) -> Iterable[Subject]:
        return self._facts.keys()

    def facts_of(self, subject: Subject) -> list[Fact]:
        return self._facts.get(subject, [])

    def jobs_of(self, node: Subject) -> Iterable[Subject]:
        return self._jobs.get(node, ())

    def nodes_of(self, job: Subject) -> Iterable[Subject]:
        return self._nodes.get(job, ())
