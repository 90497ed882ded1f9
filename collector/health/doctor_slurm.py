"""The doctor's checks of Slurm: that it responds and shows all jobs, and that the hooks and agents see those jobs."""

import os
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from collector.archive.gaps import transit_seconds
from collector.archive.latest import latest_by_node
from collector.config.site import Site
from collector.health.finding import Finding
from collector.health.status import FAILED, OK, WARNING, Status
from collector.polling.backends import backend_of
from slurm import hostlist
from slurm.backend import Answer
from slurm.controller import HOOK_KEYS, accounting_is_private, hidden_by, operator_advice, running_config
from slurm.errors import NoAccountingError, SlurmError
from slurm.run import RunCommand, runner
from spool.query import Query
from spool.records.event import PolledJob
from spool.records.hook import Hook
from spool.records.hosts import canonical_names
from spool.records.sonar import SampleAttributes
from spool.records.times import HOUR
from spool.records.users import user_name

_MAX_TIMEOUT_SECONDS = 20
#: Hook records are expected for the jobs that started within this time.
_HOOK_WINDOW_SECONDS = 2 * HOUR
#: They are not expected yet for jobs newer than this, because a timer may still have to ship them.
_HOOK_TRANSIT_SECONDS = 150
#: The hooks that show that a job was seen, by where they run.
_HOOKS_BY_LOCATION = {"node": ("prolog", "epilog"), "controller": ("prolog_slurmctld",)}


def check_slurm(site: Site, status: Status) -> Iterator[Finding]:
    """Yield the findings of all checks that need Slurm."""
    if not site.has_slurm:
        cause = "slurm.enabled is false" if site.config.slurm.enabled is False else "it was not found"
        yield Finding("slurm", OK, f"Slurm is not polled, because {cause}")
        return
    timeout = min(site.config.slurm.timeout, _MAX_TIMEOUT_SECONDS)
    backend = backend_of(site, timeout)
    now = int(status.now)

    jobs: list[PolledJob] = []
    try:
        queue = backend.queue()
    except SlurmError as error:
        advice = "Check that slurmctld and munge are running. Missed jobs are read from accounting later."
        yield Finding("slurm", FAILED, str(error), advice)
    else:
        jobs = queue.rows
        yield _answer_finding("slurm", queue)

    slurmdbd_responds = False
    try:
        accounted = backend.accounted(now - 60, now)
    except NoAccountingError:
        advice = "Set up slurmdbd, or poll at an interval well below MinJobAge."
        yield Finding("accounting", WARNING, "Disabled, so job steps and their usage are missing", advice)
    except SlurmError as error:
        advice = "Check that slurmdbd and its database are running. No data is lost in the meantime."
        yield Finding("accounting", FAILED, str(error), advice)
    else:
        slurmdbd_responds = True
        yield _answer_finding("accounting", accounted)

    with suppress(SlurmError):  # a controller that does not respond is reported above
        run = runner(site.environ, timeout)
        slurm_config = running_config(run)
        yield _check_private_data(slurm_config, run, ask_slurmdbd=slurmdbd_responds)
        yield from check_hooks(site, status, slurm_config, jobs)
    yield check_attribution(site, status, jobs)


def _answer_finding(check: str, answer: Answer[Any]) -> Finding:
    """Return the finding for a successful query. Its note means that the commands were used instead of pyslurm."""
    if answer.note:
        advice = 'Build pyslurm for this Slurm version, or set slurm.backend = "commands".'
        return Finding(check, WARNING, answer.note, advice)
    return Finding(check, OK, "Responding")


def _check_private_data(slurm_config: dict[str, str], run: RunCommand, ask_slurmdbd: bool) -> Finding:
    """Check that PrivateData hides nothing. In slurm.conf it affects squeue and sinfo, and in slurmdbd.conf sacct."""
    user = user_name(os.geteuid())
    try:
        hidden = {"slurm.conf": hidden_by(slurm_config, run)}
        if ask_slurmdbd and accounting_is_private(run):
            hidden["slurmdbd.conf"] = {"jobs"}
    except SlurmError as error:
        advice = "If slurm.conf or slurmdbd.conf sets PrivateData, this account must be a Slurm operator."
        return Finding("PrivateData", WARNING, f"Not checked: {error}", advice)
    causes = [f"{file} hides other users' {' and '.join(sorted(data))}" for file, data in hidden.items() if data]
    if causes:
        return Finding("PrivateData", FAILED, f"{', and '.join(causes)} from {user}", operator_advice(user))
    return Finding("PrivateData", OK, f"Nothing is hidden from {user}")


def check_hooks(site: Site, status: Status, slurm_config: dict[str, str], jobs: list[PolledJob]) -> Iterator[Finding]:
    """Check that slurm.conf has the hooks, and that recently started jobs have hook records."""
    if unset := [key for key in HOOK_KEYS if slurm_config.get(key, "(null)") == "(null)"]:
        advice = "Add the lines that `jobspool setup` prints."
        yield Finding("hooks", WARNING, f"slurm.conf has no {', '.join(unset)}", advice)
    since = status.now - _HOOK_WINDOW_SECONDS
    query = Query(frozenset({"hook"}), status.cluster_names, start=since - 60)
    hooks = list(status.archive.records(query, Hook))
    started = [job for job in jobs if job.start and since <= job.start <= status.now - _HOOK_TRANSIT_SECONDS]
    if not started:
        yield Finding("hooks", OK, f"No recent job to check; recent hook records: {len(hooks)}")
        return
    for location, kinds in _HOOKS_BY_LOCATION.items():
        reported = {hook.job_id for hook in hooks if hook.hook in kinds}
        if unreported := [job.job_id for job in started if str(job.job_id) not in reported]:
            advice = (
                f"On the {location}, check that the hook's outbox exists and is writable, "
                "and that jobspool-agent or jobspool-ship.timer is running."
            )
            yield Finding(
                "hooks", WARNING, f"No {location} hook record for {_examples(unreported, len(started))}", advice
            )
        else:
            yield Finding("hooks", OK, f"All recent jobs ({len(started)}) have {location} hook records")


class _RunningJob(NamedTuple):
    job_id: int
    first_node: str
    start: int


def check_attribution(site: Site, status: Status, jobs: list[PolledJob]) -> Finding:
    """Check that the samples have processes for each job that was running when its first node was last sampled."""
    interval = site.config.agent.interval
    since = status.now - 3 * interval - transit_seconds(site.config, interval)
    latest_samples = latest_by_node(status.archive, status.cluster, "sample", since)
    running = _running_jobs(jobs)
    if not running:
        return Finding("samples", OK, "No job is running")
    names = canonical_names([*latest_samples, *(job.first_node for job in running)])
    sample_times = {names[node]: time for node, (time, _) in latest_samples.items()}
    expected = [job.job_id for job in running if sample_times.get(names[job.first_node], 0) > job.start + 2]
    if not expected:
        detail = "No running job has been sampled yet"
        if latest_samples:
            return Finding("samples", OK, detail)
        return Finding("samples", WARNING, detail, "Start jobspool-agent on the nodes.")
    query = Query(frozenset({"sample"}), status.cluster_names, start=min(sample_times.values()))
    samples = status.archive.records(query, SampleAttributes)
    sampled = {job.job for sample in samples for job in sample.jobs if not job.epoch}
    if unsampled := [job_id for job_id in expected if job_id not in sampled]:
        advice = (
            "This is normal for an idle allocation. Otherwise check that the agent can see all processes "
            "(hidepid on /proc), and check [processes] in its config."
        )
        return Finding("samples", WARNING, f"No processes found for {_examples(unsampled, len(expected))}", advice)
    return Finding("samples", OK, f"All running jobs on sampled nodes ({len(expected)}) have processes")


def _running_jobs(jobs: list[PolledJob]) -> list[_RunningJob]:
    """Return the running jobs, each once. Skip a job whose node list is invalid."""
    by_id = {}
    for job in jobs:
        if job.state == "RUNNING" and job.nodes and job.start:
            with suppress(ValueError, IndexError):
                first_range = hostlist.ranges(job.nodes)[0]
                by_id[job.job_id] = _RunningJob(job.job_id, hostlist.expand(first_range)[0], job.start)
    return list(by_id.values())


def _examples(job_ids: list[int], total: int) -> str:
    return f"{len(job_ids)} of {total} jobs, such as {', '.join(map(str, sorted(job_ids)[:3]))}"
