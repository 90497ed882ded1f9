"""Warnings about running jobs whose GPUs or CPUs are measured to be idle.

The query tables give the candidates, and each job's own series then confirms that it is still idle.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from collector.config.notify import Idle, IdleOfPartition
from collector.formatting import amount, counted, duration
from collector.jobs.job import Job
from collector.jobs.listing import list_jobs
from collector.jobs.selection import JobFilter
from collector.jobs.series import series_of
from collector.jobs.stats import JobStats
from collector.notify.addresses import address_of_user
from collector.notify.context import Context, is_covered
from collector.notify.ledger import WEEK
from collector.notify.message import Kind, Message, key_of
from collector.render.sections import bullet_lines
from spool.query import Query
from spool.records.times import HOUR, hour_of

_CHECK = "idle"
_CHECK_INTERVAL_SECONDS = 900
#: A job that works in short bursts stays a candidate. Analysing it in each pass would leave no time for other users.
_USER_INTERVAL_SECONDS = HOUR
#: The part of a pass that this rule may use, so that the mail that users have asked for gets the rest.
_MAX_SECONDS_OF_PASS = 10
#: The newest readings may be this old. Of a job with no newer ones, it is not known that it is still idle.
_MAX_READING_AGE_SECONDS = 1800
_MAX_ANALYSED_JOBS = 5
_MAX_BINS = 2000


class _Limit(NamedTuple):
    """When one job counts as idle."""

    is_gpu: bool
    seconds: float
    share: float


class _Candidate(NamedTuple):
    row: JobStats
    limit: _Limit
    key: str


class _IdleTime(NamedTuple):
    seconds: float
    #: The mean number of busy CPUs or GPUs in that time.
    load: float


def idle_messages(context: Context) -> Iterator[Message]:
    rule = context.config.idle
    limits = _time_limits(rule)
    if not limits or not context.may_list_jobs(_CHECK, _CHECK_INTERVAL_SECONDS):
        return
    by_user: dict[str, list[_Candidate]] = defaultdict(list)
    for seconds in limits:
        for candidate in _candidates(context, seconds):
            by_user[candidate.row.user or ""].append(candidate)
    is_time_up = context.time_limit(_MAX_SECONDS_OF_PASS)
    for user, candidates in by_user.items():
        address = address_of_user(context.config, user)
        if address is None or context.ledger.count_sent(Kind.IDLE, rule.pause, user=user):
            continue
        if is_time_up():
            context.ledger.repeat_check(_CHECK)
            context.report.has_backlog = True
            return
        if context.scheduled and not context.ledger.claim_turn(f"{_CHECK} {user}", _USER_INTERVAL_SECONDS):
            continue
        if message := _warning(context, user, address, candidates):
            yield message


def _time_limits(rule: Idle) -> set[float]:
    limits = {rule.gpu_after, rule.cpu_after}
    for own in rule.partitions.values():
        limits |= {own.gpu_after, own.cpu_after}
    return {seconds for seconds in limits if seconds}


def _limit_of(rule: Idle, row: JobStats) -> _Limit:
    """A job that has GPUs is judged only by them, because it may need no CPU time to keep them busy."""
    own = rule.partitions.get(row.partition or "", IdleOfPartition())
    is_gpu = bool(row.allocated_gpus or row.gpus)
    seconds = (own.gpu_after or rule.gpu_after) if is_gpu else (own.cpu_after or rule.cpu_after)
    return _Limit(is_gpu, seconds or math.inf, (own.below_percent or rule.below_percent) / 100)


def _candidates(context: Context, limit_seconds: float) -> Iterator[_Candidate]:
    """Yield the jobs with this limit that were idle on average in the last whole hours that are enough to reach it."""
    start = max(hour_of(context.now - limit_seconds - _MAX_READING_AGE_SECONDS / 2), 0) * HOUR
    rows = list_jobs(
        context.archive, Query(clusters=context.clusters, start=start), JobFilter({"outcome": ["running"]})
    )
    for row in rows:
        limit = _limit_of(context.config.idle, row)
        if limit.seconds == limit_seconds and is_covered(context.config.idle, row) and _looks_idle(row, limit):
            key = key_of("idle", row.job_id, row.attempt, row.submit_time)
            if context.ledger.is_due(key, WEEK):
                yield _Candidate(row, limit, key)


def _looks_idle(row: JobStats, limit: _Limit) -> bool:
    if limit.is_gpu:
        used, wasted, held = row.used_gpu_hours, row.wasted_gpu_hours, row.allocated_gpus
    else:
        used, wasted, held = row.used_core_hours, row.wasted_core_hours, row.cores
    if used is None or wasted is None or not held or row.state == "SUSPENDED":
        return False
    measured_hours = used + wasted
    return measured_hours / held * HOUR >= limit.seconds and used < limit.share * measured_hours


def _idle_time(job: Job, limit: _Limit, now: float) -> _IdleTime | None:
    """Return the measured time since a job was last busy or suspended, if that reaches the limit."""
    held = job.stats.allocated_gpus if limit.is_gpu else job.stats.usable_cores
    if not held or job.stats.outcome != "running":
        return None
    series = series_of(job.calculator, _MAX_BINS)
    lines = series.lines["gpus" if limit.is_gpu else "cores"].values()
    running_since = _running_since(job)
    loads: list[float] = []
    for middle, values in reversed(list(zip(series.bins.middles(), zip(*lines, strict=True), strict=False))):
        load = sum(filter(None, values))
        is_stale = not loads and middle + series.bins.width / 2 < now - _MAX_READING_AGE_SECONDS
        if load >= limit.share * held or middle < running_since or is_stale:
            break
        if None not in values:  # a node without a reading may be busy
            loads.append(load)
    seconds = len(loads) * series.bins.width
    return _IdleTime(seconds, sum(loads) / len(loads)) if seconds >= limit.seconds else None


def _running_since(job: Job) -> float:
    """Return when a job was last resumed: zero if it was never suspended, and infinity if it still is."""
    since = 0.0
    for event in job.events:
        if event.event == "SUSPENDED":
            since = math.inf
        elif event.event == "RUNNING" and since:
            since = event.time.timestamp()
    return math.inf if job.stats.state == "SUSPENDED" else since


def _warning(context: Context, user: str, address: str, candidates: list[_Candidate]) -> Message | None:
    """Return one warning for all of a user's idle jobs. Only the largest are analysed and named."""
    candidates.sort(key=lambda one: (-(one.row.wasted_gpu_hours or 0), -(one.row.wasted_core_hours or 0)))
    confirmed: list[tuple[_Candidate, _IdleTime]] = []
    for candidate in candidates[:_MAX_ANALYSED_JOBS]:
        jobs = context.jobs_of_owner(user, candidate.row.full_id, math.inf, candidate.row.attempt)
        if jobs and (idle := _idle_time(jobs[0], candidate.limit, context.now)):
            confirmed.append((candidate, idle))
    if not confirmed:
        return None
    others = candidates[_MAX_ANALYSED_JOBS:]
    sentences = [_sentence(candidate, idle) for candidate, idle in confirmed]
    if others:
        sentences.append(f"{counted(len(others), 'other job')} of yours also used almost nothing in the last hours.")
    first, idle = confirmed[0]
    summary = f"Job {first.row.full_id} has left its {_resource(first)}s idle for {duration(idle.seconds)}"
    if len(confirmed) > 1:
        summary = f"{len(confirmed)} of your running jobs are idle" if not others else "Many of your jobs are idle"
    listed = "\n".join(bullet_lines(sentences, context.terminal))
    text = context.templates.fill("idle", user=user, summary=summary, list=listed, job=first.row.full_id)
    keys = [candidate.key for candidate, _ in confirmed] + [candidate.key for candidate in others]
    return Message(Kind.IDLE, address, text.subject, text.body, keys, user)


def _resource(candidate: _Candidate) -> str:
    return "GPU" if candidate.limit.is_gpu else "CPU"


def _sentence(candidate: _Candidate, idle: _IdleTime) -> str:
    row = candidate.row
    held = row.allocated_gpus if candidate.limit.is_gpu else row.usable_cores
    name = f" ({row.name})" if row.name else ""
    return (
        f"Job {row.full_id}{name} has been measured idle for {duration(idle.seconds)}. "
        f"{_resource(candidate)}s in use: {amount(idle.load)} of {held:g}."
    )
