"""The attempts of one Slurm job id, from its polled changes and its hook records. Pure."""

import bisect
import itertools
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from msgspec.structs import replace

from collector.lifecycle.episodes import Episode, episodes_of
from collector.lifecycle.timeline import seconds_between
from slurm import hostlist
from slurm.states import LOST, PHASE_ENDED, PHASE_RUNNING, PHASE_WAITING, phase
from spool.records.base import LARGEST_UINT
from spool.records.event import Event, PolledJob
from spool.records.hook import Hook
from spool.records.identity import digest
from spool.records.lifecycle import Lifecycle, LifecycleEvent, Step
from spool.records.times import moment

_OUTCOMES = {
    "COMPLETED": "succeeded",
    "CANCELLED": "cancelled",
    "PREEMPTED": "cancelled",
    "REVOKED": "revoked",
    "TIMEOUT": "timeout",
    "DEADLINE": "timeout",
    "REQUEUED": "requeued",
    "RESIZING": "running",
    LOST: "unknown",
}
_BY_PHASE = {PHASE_WAITING: "pending", PHASE_RUNNING: "running", PHASE_ENDED: "failed"}
#: Ends after which Slurm may requeue the job, and how soon the next run is then submitted.
_MAY_REQUEUE, _REQUEUE_SECONDS = ("NODE_FAIL", "PREEMPTED", "BOOT_FAIL"), 3600
_HOLDS = ("JobHeld", "job requeued in held state", "launch failed requeued held", "JobHoldMaxRequeue")
_SKEW_SECONDS = 300
_TOP_BIT = 128
#: Fields that a lifecycle takes as they were polled, and those that it can take from a hook.
_POLLED = ("name", "user", "account", "qos", "requested_resources", "allocated_resources", "time_limit_minutes")
_PARTS = ("array_job_id", "array_task_id", "het_job_id", "het_job_offset")

Change = tuple[datetime, PolledJob]


def _when(seconds: int | None) -> datetime | None:
    return moment(seconds) if seconds else None


@dataclass
class _Run:
    changes: list[Change]
    steps: dict[str, PolledJob] = field(default_factory=dict)
    episode: Episode | None = None
    number: int = 1
    followed: bool = False

    @property
    def job(self) -> PolledJob:
        """The last that is known, but with the first row's beginning, and the first end that was seen."""
        jobs = [job for _, job in self.changes]
        first = [job for job in jobs if job.submit == jobs[0].submit][-1]
        # Requeuing a job that has ended moves its end in accounting.
        ends = [job.end for job in jobs if job.end and job.submit == jobs[-1].submit]
        end = (
            None
            if jobs[-1].state == "RESIZING"
            else min(ends)
            if ends and jobs[-1].state == "REQUEUED"
            else jobs[-1].end
        )
        return replace(jobs[-1], submit=first.submit, eligible=first.eligible, start=first.start, end=end)

    @property
    def restarts(self) -> int | None:
        """While a requeued run is cleaned up, the controller already shows the next one's count."""
        sure = (job.restarts for _, job in self.changes if job.state not in ("COMPLETING", "REQUEUED", *_MAY_REQUEUE))
        return min((count for count in sure if count is not None), default=None)


def _runs(events: Iterable[Event]) -> list[_Run]:
    changes: dict[int, list[Change]] = defaultdict(list)
    steps = []
    polled = [(event, event.job) for event in events if event.job]
    for event, job in sorted(polled, key=lambda p: (phase(p[1].state), p[0].seen or p[0].time, p[0].raw or "")):
        if job.step:
            steps.append(job)
        else:
            changes[job.submit].append((event.time, job))
    runs: list[_Run] = []
    for _, found in sorted(changes.items()):
        if runs and runs[-1].job.state == "RESIZING":  # accounting starts a new row, but the job goes on
            runs[-1].changes += found
        else:
            runs.append(_Run(found))
    started = sorted((run.job.start, index) for index, run in enumerate(runs) if run.job.start)
    for step in steps:  # a step's submit time is its start
        if begun := bisect.bisect_right(started, (step.start or step.submit, len(runs))):
            runs[started[begun - 1][1]].steps[step.step] = step
    for before, run in itertools.pairwise(runs):
        soon = run.job.submit - (before.job.end or 0) < _REQUEUE_SECONDS and before.job.state in _MAY_REQUEUE
        before.followed = _OUTCOMES.get(before.job.state) == "requeued" or soon or bool(run.restarts)
    earlier = 0
    for run in runs:
        run.number = min(max(run.restarts or 0, earlier) + 1, LARGEST_UINT)
        earlier = run.number if run.followed else 0
    return runs


def _distance(run: _Run, episode: Episode) -> float | None:
    """How badly the episode's time fits the run, if it can be the run's at all."""
    job, time = run.job, episode.first.time.timestamp()
    ended = job.end is not None
    if (ended and not job.start) or (None not in (job.uid, episode.first.uid) and job.uid != episode.first.uid):
        return None
    if None not in (run.restarts, episode.restarts) and run.restarts != episode.restarts:
        return None
    if (
        not (job.start or job.submit) - _SKEW_SECONDS
        <= time
        <= (job.end or time) + _SKEW_SECONDS * (1 if episode.start else 12)
    ):
        return None
    return abs(time - ((job.start if episode.start else job.end) or (job.start or job.submit) - _SKEW_SECONDS))


def fold_job(events: Iterable[Event], hooks: Iterable[Hook], cluster: str) -> list[Lifecycle]:
    runs, episodes = _runs(events), episodes_of(hooks)
    pairs = [
        (d, r, e)
        for r, run in enumerate(runs)
        for e, one in enumerate(episodes)
        if (d := _distance(run, one)) is not None
    ]
    alone = dict(enumerate(episodes))
    for _, r, e in sorted(pairs):
        if runs[r].episode is None and e in alone:
            runs[r].episode = alone.pop(e)
    attempts = [_polled(run, cluster) for run in runs]
    for index, episode in alone.items():
        attempt = Lifecycle(episode.first.time, cluster, source="slurm", job_id=episode.first.job_id)
        attempt.attempt = min((episode.first.restart_count or 0) + 1, LARGEST_UINT)
        _add_hooks(attempt, episode, any((later.restarts or 0) >= attempt.attempt for later in episodes[index + 1 :]))
        attempt.id, attempt.supersedes = episode.ids[0], sorted(episode.ids[1:])
        attempts.append(attempt)
    own = {attempt.id for attempt in attempts}
    for attempt in attempts:
        attempt.supersedes = [old for old in attempt.supersedes if old not in own]
    return attempts


def _id(job_id: int, submit: int) -> str:
    return digest(f"slurm {job_id} {submit}".encode()).hex()


def _polled(run: _Run, cluster: str) -> Lifecycle:
    job = run.job
    attempt = Lifecycle(run.changes[-1][0], cluster, source="slurm", job_id=str(job.job_id), attempt=run.number)
    attempt.id = _id(job.job_id, job.submit)
    attempt.revision = len(run.changes) + len(run.steps)
    for name in _POLLED + _PARTS:
        setattr(attempt, name, getattr(job, name))
    attempt.site, attempt.hosts, attempt.cancelled_by = (
        job.partition,
        hostlist.ranges(job.nodes or ""),
        job.cancelled_by,
    )
    attempt.state, attempt.outcome = job.state, _OUTCOMES.get(job.state) or _BY_PHASE[phase(job.state)]
    if run.followed:
        attempt.outcome = "requeued"
    attempt.submit_time, attempt.eligible_time = _when(job.submit), _when(job.eligible)
    attempt.start_time, attempt.end_time = _when(job.start), _when(job.end)
    batch = run.steps.get("batch")
    attempt.signal = job.signal or (batch.signal if batch else None)
    if not attempt.signal and (job.exit_code or job.state == "COMPLETED"):  # Slurm shows 0 for a job that it ended
        attempt.exit_code = job.exit_code
    attempt.user_cpu_seconds, attempt.system_cpu_seconds = job.user_cpu_seconds, job.system_cpu_seconds
    attempt.steps = [_step(step) for step in sorted(run.steps.values(), key=lambda s: (s.submit, len(s.step), s.step))]
    attempt.events = _happenings(run)
    _fill_waits(attempt, run)
    if run.episode:
        _add_hooks(attempt, run.episode, run.followed)
        attempt.supersedes = run.episode.ids
    later_rows = {polled.submit for _, polled in run.changes} - {job.submit}
    attempt.supersedes = sorted([*attempt.supersedes, *(_id(job.job_id, submit) for submit in later_rows)])
    _fill_durations(attempt)
    return attempt


def _step(job: PolledJob) -> Step:
    return Step(
        job.step,
        job.name,
        job.state,
        _when(job.start),
        _when(job.end),
        None if job.signal else job.exit_code,
        job.signal,
        hostlist.ranges(job.nodes or ""),
        job.user_cpu_seconds,
        job.system_cpu_seconds,
        job.max_rss_kb,
        job.ave_rss_kb,
        job.tasks,
    )


def _happenings(run: _Run) -> list[LifecycleEvent]:
    """With the submit and the start, also of a job that was first seen when it had ended."""
    job = run.job
    found = [LifecycleEvent(moment(job.submit), "SUBMITTED")]
    for (state, reason), same in itertools.groupby(run.changes, lambda c: (c[1].state, _waiting_reason(c[1]))):
        time, first = next(same)
        if phase(state) > PHASE_WAITING and job.start and all(happening.event != "RUNNING" for happening in found):
            found.append(LifecycleEvent(moment(job.start), "RUNNING"))
            if state == "RUNNING":
                continue
        if state not in ("COMPLETING", "CONFIGURING"):
            found.append(LifecycleEvent(_when(first.end) or time, state, detail=reason))
    return found


def _waiting_reason(job: PolledJob) -> str | None:
    return job.reason if phase(job.state) == PHASE_WAITING else None


def _fill_waits(attempt: Lifecycle, run: _Run) -> None:
    job = run.job
    waits = [(time, polled) for time, polled in run.changes if phase(polled.state) == PHASE_WAITING]
    attempt.pending_reasons = list(dict.fromkeys(polled.reason for _, polled in waits if polled.reason))
    attempt.hold_reasons = [reason for reason in attempt.pending_reasons if reason.startswith(_HOLDS)]
    if waits or job.eligible == job.submit:
        attempt.held_seconds = 0.0
    ends = [*(time for time, _ in waits[1:]), attempt.start_time or attempt.end_time]
    for (since, polled), until in zip(waits, ends, strict=False):
        if polled.reason in attempt.hold_reasons:
            if until and attempt.eligible_time and since < attempt.eligible_time:  # exact, where a poll's time is not
                until = min(until, attempt.eligible_time)
            held = seconds_between(since, until)
            attempt.held_seconds = None if held is None else round((attempt.held_seconds or 0) + held, 3)
    pauses = [
        seconds_between(a.time, b.time) or 0 for a, b in itertools.pairwise(attempt.events) if a.event == "SUSPENDED"
    ]
    if job.start and job.end:
        attempt.suspended_seconds = float(job.suspended_seconds or (0 if job.accounted else round(sum(pauses), 3)))


def _first_value(hooks: list[Hook], name: str) -> Any:
    return next((value for hook in hooks if (value := getattr(hook, name)) is not None), None)


def _add_hooks(attempt: Lifecycle, episode: Episode, followed: bool) -> None:
    """They also tell what the last poll had not seen yet."""
    hooks = episode.hooks
    for name, source in ({name: name for name in ("name", "user", "account", *_PARTS)} | {"site": "partition"}).items():
        if getattr(attempt, name) is None:
            setattr(attempt, name, _first_value(hooks, source))
    attempt.hooks = episode.by_node()
    nodes = _first_value(hooks, "nodes")
    attempt.hosts = attempt.hosts or hostlist.ranges(nodes or "") or [h.node for h in attempt.hooks if not h.controller]
    code, signal = episode.status()
    lost = attempt.state == LOST and episode.end is not None
    if attempt.state is None or lost or (attempt.outcome in ("pending", "running") and not followed):
        attempt.start_time, attempt.end_time = attempt.start_time or episode.start, episode.end
        last_count = max(hook.restart_count or 0 for hook in hooks)
        if followed or (episode.restarts is not None and last_count > episode.restarts):
            attempt.outcome = "requeued"
        elif episode.end is None:
            attempt.outcome = "running"
        else:
            attempt.exit_code, attempt.signal = code, signal
            attempt.outcome = "failed" if code or signal else "unknown"
    elif attempt.state == "FAILED" and code == (attempt.exit_code or 0) + _TOP_BIT:  # which sacct loses
        attempt.exit_code = code
    # One of each kind: a wide job has thousands, and `hooks` has their times.
    firsts = {hook.hook: hook for hook in reversed(hooks)}
    told = [LifecycleEvent(hook.time, (kind or "").upper(), detail=hook.node) for kind, hook in firsts.items()]
    attempt.events = sorted([*attempt.events, *told], key=lambda happening: happening.time)
    attempt.time = max(attempt.time, hooks[-1].time)
    attempt.revision += len(hooks)
    _fill_durations(attempt)


def _fill_durations(attempt: Lifecycle) -> None:
    attempt.queue_seconds = seconds_between(attempt.submit_time, attempt.start_time)
    elapsed = seconds_between(attempt.start_time, attempt.end_time)
    attempt.run_seconds = None if elapsed is None else max(elapsed - (attempt.suspended_seconds or 0), 0)
