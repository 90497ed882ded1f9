"""Which records must be folded together, and the fold of each such subject.

| Subject | Its facts | Its attempts |
|---|---|---|
| `node NAME WORKFLOW` | A DAG node's jobstate lines. With no name, the workflow's own | The node's, with its jobs' |
| `job ID` | A Condor job's events, from all logs | Those that no node claims |
| `slurm ID` | A Slurm job's changes and hook records | The job's |
"""

import os
from collections import defaultdict
from collections.abc import Iterable
from typing import Protocol

from collector.lifecycle.clock import Clock
from collector.lifecycle.condor.ad import NO_PROCESS
from collector.lifecycle.condor.fold import dag_of, fold_run, workflow_of
from collector.lifecycle.condor.runs import Run, runs_of
from collector.lifecycle.fold_jobstate import cluster_of, fold_node
from collector.lifecycle.fold_slurm import fold_job
from collector.lifecycle.join import join, owner_of
from spool.records.event import Event
from spool.records.hook import Hook
from spool.records.lifecycle import Lifecycle

Fact = Event | Hook


class Facts(Protocol):
    def of(self, subject: str) -> list[Fact]: ...

    def jobs_of(self, node: str) -> Iterable[str]: ...

    def nodes_of(self, job: str) -> Iterable[str]: ...


def subject_of(fact: Fact) -> str | None:
    if isinstance(fact, Hook) or fact.source == "slurm":
        return f"slurm {fact.job_id}" if fact.job_id else None
    if fact.source == "jobstate":
        return f"node {fact.name or ''} {fact.workflow}"
    if fact.source != "condor" or not fact.job_id:
        return None
    return f"job {fact.job_id} {fact.workflow}" if NO_PROCESS in fact.job_id else f"job {fact.job_id}"


def link_of(fact: Fact, subject: str) -> tuple[str, str] | None:
    """The node and the job that this fact ties together."""
    if isinstance(fact, Hook) or not fact.name or not fact.job_id:
        return None
    if fact.source == "jobstate" and NO_PROCESS not in fact.job_id:
        return subject, f"job {fact.job_id}"
    if fact.source == "condor" and fact.workflow:
        return f"node {fact.name} {os.path.dirname(fact.workflow)}", subject
    return None


def parent_of(subject: str) -> str | None:
    """The subject whose facts bear on this one while it is open."""
    kind, name, *workflow = subject.split(" ", 2)
    return f"node  {workflow[0]}" if kind == "node" and name else None


def _events(facts: Facts, subject: str | None) -> list[Event]:
    return [fact for fact in facts.of(subject) if isinstance(fact, Event)] if subject else []


def _jobstate_attempts(facts: Facts, node: str) -> list[Lifecycle]:
    own = _events(facts, node)
    return fold_node(own + _events(facts, parent_of(node))) if own else []


def _node_of(run: Run) -> str | None:
    return f"node {run.node} {workflow_of(run)}" if run.node and run.own_log else None


def fold(subject: str, facts: Facts, clock: Clock) -> list[Lifecycle]:
    """The attempts of one subject."""
    if subject.startswith("slurm "):
        found = facts.of(subject)
        hooks = [fact for fact in found if isinstance(fact, Hook)]
        return fold_job([fact for fact in found if isinstance(fact, Event)], hooks, found[0].cluster) if found else []
    if subject.startswith("job "):
        return [
            fold_run(run)
            for run in _unclaimed(subject, runs_of(_events(facts, subject), clock), facts)
            if not _node_of(run)
        ]
    return _fold_node(subject, facts, clock) if parent_of(subject) else []


def _unclaimed(job: str, runs: list[Run], facts: Facts, but: str | None = None) -> list[Run]:
    attempts = (
        [a for node in facts.nodes_of(job) if node != but for a in _jobstate_attempts(facts, node)] if runs else []
    )
    return [run for run in runs if owner_of(run, attempts) is None]


def _fold_node(node: str, facts: Facts, clock: Clock) -> list[Lifecycle]:
    attempts = _jobstate_attempts(facts, node)
    joined: dict[str, list[Run]] = defaultdict(list)
    alone = []
    for job in sorted(facts.jobs_of(node), key=lambda job: (len(job), job)):
        for run in runs_of(_events(facts, job), clock):
            if owner := owner_of(run, attempts):
                joined[owner.id].append(run)
            elif _node_of(run) == node:
                alone += _unclaimed(job, [run], facts, but=node)
    for attempt in attempts:
        if attempt.id in joined:
            join(attempt, joined[attempt.id])
    # With no jobstate.log, each process is a record, and each submission of the node an attempt.
    dags = {dag for run in alone if (dag := dag_of(run))}
    numbers: dict[str | None, dict[object, int]] = defaultdict(dict)
    earlier = len(attempts)
    for run in sorted(alone, key=lambda run: run.told[0].time):
        submission = run.ids[0] if NO_PROCESS in run.job_id else cluster_of(run.job_id)
        dag = dag_of(run) if len(dags) > 1 else None  # two DAGs in one directory may each have a node of this name
        attempts.append(fold_run(run, numbers[dag].setdefault(submission, earlier + len(numbers[dag]) + 1)))
        attempts[-1].workflow = dag or attempts[-1].workflow
    return attempts


class InMemory:
    """The facts of some files."""

    def __init__(self, facts: Iterable[Fact]) -> None:
        self.subjects: dict[str, list[Fact]] = defaultdict(list)
        self._jobs: dict[str, set[str]] = defaultdict(set)
        self._nodes: dict[str, set[str]] = defaultdict(set)
        for fact in facts:
            if subject := subject_of(fact):
                self.subjects[subject].append(fact)
                if link := link_of(fact, subject):
                    self._jobs[link[0]].add(link[1])
                    self._nodes[link[1]].add(link[0])
                    self.subjects.setdefault(link[0], [])

    def of(self, subject: str) -> list[Fact]:
        return self.subjects.get(subject, [])

    def jobs_of(self, node: str) -> Iterable[str]:
        return self._jobs.get(node, ())

    def nodes_of(self, job: str) -> Iterable[str]:
        return self._nodes.get(job, ())
