"""The doctor's checks of Slurm: that it answers, shows every job, and that hooks and agents see its jobs."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from collector.archive.gaps import transit_seconds
from collector.archive.latest import latest_by_node
from collector.config.site import Site
from collector.health.doctor import Finding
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

_MOST_SECONDS = 20
#: Hooks are asked for from jobs that started this recently, but have had time to be shipped by a timer.
_HOOK_WINDOW_SECONDS, _HOOK_TRANSIT_SECONDS = 2 * HOUR, 150


def check_slurm(site: Site, status: Status) -> Iterator[Finding]:
    if not site.has_slurm:
        yield Finding("slurm", OK, "this machine has none, so none is polled")
        return
    timeout = min(site.config.slurm.timeout, _MOST_SECONDS)
    backend, now = backend_of(site, timeout), int(status.now)
    questions: dict[str, tuple[Callable[[], Answer[Any]], str]] = {
        "slurm": (backend.queue, "See that slurmctld and munge run. Jobs are caught up from accounting afterwards."),
        "accounting": (
            lambda: backend.accounted(now - 60, now),
            "See that slurmdbd and its database run. Nothing is lost meanwhile.",
        ),
    }
    jobs: list[PolledJob] = []
    answered = set()
    for check, (question, advice) in questions.items():
        try:
            answer = question()
        except NoAccountingError:
            yield Finding(
                check, WARNING, "there is none: no steps, no usage", "Set up slurmdbd, or poll well within MinJobAge."
            )
        except SlurmError as error:
            yield Finding(check, FAILED, str(error), advice)
        else:
            answered.add(check)
            jobs = answer.rows if check == "slurm" else jobs
            cure = 'Build pyslurm for this Slurm, or set slurm.backend = "commands".'
            yield Finding(check, WARNING, answer.note, cure) if answer.note else Finding(check, OK, "it answers")
    with suppress(SlurmError):  # which is reported above
        config = running_config(run := runner(site.environ, timeout))
        yield _private_data(config, run, ask_slurmdbd="accounting" in answered)
        yield from check_hooks(site, status, config, jobs)
    yield check_attribution(site, status, jobs)


def _private_data(config: dict[str, str], run: RunCommand, ask_slurmdbd: bool) -> Finding:
    """slurm.conf's PrivateData governs squeue and sinfo, and slurmdbd.conf's governs sacct."""
    user = user_name(os.geteuid())
    try:
        hidden = {"slurm.conf": hidden_by(config, run)}
        if ask_slurmdbd and accounting_is_private(run):
            hidden["slurmdbd.conf"] = {"jobs"}
    except SlurmError as error:
        cure = "If slurm.conf or slurmdbd.conf has PrivateData, the account must be an operator."
        return Finding("PrivateData", WARNING, f"it could not be checked: {error}", cure)
    if causes := [f"{file} hides other users' {' and '.join(sorted(what))}" for file, what in hidden.items() if what]:
        return Finding("PrivateData", FAILED, f"{', and '.join(causes)} from {user}", operator_advice(user))
    return Finding("PrivateData", OK, f"it hides nothing from {user}")


def check_hooks(site: Site, status: Status, config: dict[str, str], jobs: list[PolledJob]) -> Iterator[Finding]:
    if unset := [key for key in HOOK_KEYS if config.get(key, "(null)") == "(null)"]:
        yield Finding(
            "hooks", WARNING, f"slurm.conf has no {', '.join(unset)}", "Add the lines that `jobspool setup` prints."
        )
    since = status.now - _HOOK_WINDOW_SECONDS
    query = Query(frozenset({"hook"}), frozenset({status.cluster}), start=since - 60)
    hooks = list(status.archive.records(query, Hook))
    started = [job for job in jobs if job.start and since <= job.start <= status.now - _HOOK_TRANSIT_SECONDS]
    if not started:
        yield Finding("hooks", OK, f"{len(hooks)} reported lately; no job is at hand to check them by")
    for whose, kinds in (
        {"nodes'": ("prolog", "epilog"), "controller's": ("prolog_slurmctld",)}.items() if started else ()
    ):
        heard = {hook.job_id for hook in hooks if hook.hook in kinds}
        quiet = [job.job_id for job in started if str(job.job_id) not in heard]
        cure = (
            "See that the hook's outbox exists and is writable there, and that the agent or jobspool-ship.timer runs."
        )
        if quiet:
            yield Finding("hooks", WARNING, f"the {whose} hooks left nothing for {_some(quiet, len(started))}", cure)
        else:
            yield Finding("hooks", OK, f"the {whose} hooks reported for all {len(started)} recent jobs")


def check_attribution(site: Site, status: Status, jobs: list[PolledJob]) -> Finding:
    """Of the jobs that were running when their first node was last sampled."""
    interval = site.config.agent.interval
    latest = latest_by_node(
        status.archive, status.cluster, "sample", status.now - 3 * interval - transit_seconds(site.config, interval)
    )
    first_nodes = {}
    for job in (job for job in jobs if job.state == "RUNNING" and job.nodes and job.start):
        with suppress(ValueError, IndexError):
            first_nodes[job.job_id] = hostlist.expand(hostlist.ranges(job.nodes or "")[0])[0], job.start or 0
    names = canonical_names([*latest, *(node for node, _ in first_nodes.values())])
    times = {names[node]: time for node, (time, _) in latest.items()}
    due = [job for job, (node, start) in first_nodes.items() if times.get(names[node], 0) > start + 2]
    if not due:
        state, cure = (WARNING, "Start jobspool-agent on the nodes.") if first_nodes and not latest else (OK, None)
        return Finding(
            "samples", state, "no running job has been sampled yet" if first_nodes else "no job is running", cure
        )
    query = Query(frozenset({"sample"}), frozenset({status.cluster}), start=min(times.values()))
    samples = status.archive.records(query, SampleAttributes)
    seen = {job.job for sample in samples for job in sample.jobs if not job.epoch}
    if unseen := [job for job in due if job not in seen]:
        cure = "An idle allocation has none. Else see that the agent sees all processes (hidepid), and its filters."
        return Finding("samples", WARNING, f"no process is attributed to {_some(unseen, len(due))}", cure)
    return Finding("samples", OK, f"all {len(due)} running jobs on sampled nodes have processes")


def _some(job_ids: list[int], total: int) -> str:
    return f"{len(job_ids)} of {total} jobs, such as {', '.join(map(str, sorted(job_ids)[:3]))}"
