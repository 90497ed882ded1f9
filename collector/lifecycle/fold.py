"""Computing the attempts of one subject from its facts. The terms are defined in `subjects.py`."""

from collections import defaultdict

from collector.lifecycle.clock import Clock
from collector.lifecycle.condor.ad import NO_PROCESS
from collector.lifecycle.condor.fold import dag_file_of, fold_condor_job, workflow_of
from collector.lifecycle.condor.jobs import CondorJob, group_into_jobs
from collector.lifecycle.fold_jobstate import condor_cluster_of, fold_jobstate
from collector.lifecycle.fold_slurm import fold_slurm_job
from collector.lifecycle.join import find_attempt_of, join
from collector.lifecycle.subjects import FactStore, Subject, SubjectKind
from spool.records.event import Event
from spool.records.hook import Hook
from spool.records.lifecycle import Lifecycle


def fold_subject(subject: Subject, store: FactStore, clock: Clock) -> list[Lifecycle]:
    """Return the attempts of one subject."""
    match subject.kind:
        case SubjectKind.SLURM_JOB:
            return _fold_slurm_subject(subject, store)
        case SubjectKind.CONDOR_JOB:
            jobs = group_into_jobs(_events_of(subject, store), clock)
            return [fold_condor_job(job) for job in _not_in_jobstate(subject, jobs, store) if not _node_of(job)]
        case SubjectKind.NODE:
            return _fold_node(subject, store, clock)
        case SubjectKind.WORKFLOW:
            return []


def _fold_slurm_subject(subject: Subject, store: FactStore) -> list[Lifecycle]:
    facts = store.facts_of(subject)
    if not facts:
        return []
    events = [fact for fact in facts if isinstance(fact, Event)]
    hooks = [fact for fact in facts if isinstance(fact, Hook)]
    return fold_slurm_job(events, hooks, facts[0].cluster)


def _fold_node(node: Subject, store: FactStore, clock: Clock) -> list[Lifecycle]:
    attempts = _jobstate_attempts(node, store)
    jobs_by_attempt_id: dict[str, list[CondorJob]] = defaultdict(list)
    unmatched_jobs = []
    # Sorting by length first puts job 9.0 before job 10.0.
    for subject in sorted(store.jobs_of(node), key=lambda subject: (len(subject.key), subject.key)):
        for job in group_into_jobs(_events_of(subject, store), clock):
            if attempt := find_attempt_of(job, attempts):
                jobs_by_attempt_id[attempt.id].append(job)
            elif _node_of(job) == node:
                unmatched_jobs += _not_in_jobstate(subject, [job], store, ignored_node=node)
    for attempt in attempts:
        if attempt.id in jobs_by_attempt_id:
            join(attempt, jobs_by_attempt_id[attempt.id])
    return attempts + _fold_without_jobstate(unmatched_jobs, earlier_attempts=len(attempts))


def _fold_without_jobstate(jobs: list[CondorJob], earlier_attempts: int) -> list[Lifecycle]:
    """Fold those jobs of a node that only event logs describe.

    Each process gets a record. The processes of one submission share an attempt number.
    """
    # Two DAGs in one directory may each have a node of this name.
    has_several_dags = len({dag_file for job in jobs if (dag_file := dag_file_of(job))}) > 1
    numbers_by_dag: dict[str | None, dict[str | None, int]] = defaultdict(dict)
    attempts = []
    for job in sorted(jobs, key=lambda job: job.events[0].time):
        dag_file = dag_file_of(job) if has_several_dags else None
        submission = job.attempt_ids[0] if NO_PROCESS in job.job_id else condor_cluster_of(job.job_id)
        numbers = numbers_by_dag[dag_file]
        if submission not in numbers:
            numbers[submission] = earlier_attempts + len(numbers) + 1
        attempt = fold_condor_job(job, numbers[submission])
        attempt.workflow = dag_file or attempt.workflow
        attempts.append(attempt)
    return attempts


def _events_of(subject: Subject | None, store: FactStore) -> list[Event]:
    if subject is None:
        return []
    return [fact for fact in store.facts_of(subject) if isinstance(fact, Event)]


def _jobstate_attempts(node: Subject, store: FactStore) -> list[Lifecycle]:
    """Return a node's attempts according to `jobstate.log` alone."""
    node_events = _events_of(node, store)
    return fold_jobstate(node_events + _events_of(node.parent, store)) if node_events else []


def _node_of(job: CondorJob) -> Subject | None:
    """Return the DAG node that the job's own event log names."""
    if job.node_name and job.own_log_record:
        return Subject.node(job.node_name, workflow_of(job))
    return None


def _not_in_jobstate(
    subject: Subject, jobs: list[CondorJob], store: FactStore, ignored_node: Subject | None = None
) -> list[CondorJob]:
    """Return those of a subject's jobs that belong to no attempt in any node's `jobstate.log`."""
    if not jobs:
        return []
    attempts = []
    for node in store.nodes_of(subject):
        if node != ignored_node:
            attempts += _jobstate_attempts(node, store)
    return [job for job in jobs if find_attempt_of(job, attempts) is None]
