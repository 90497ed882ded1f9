"""How long an attempt was pending for each reason. This module does no I/O."""

from collections import defaultdict
from typing import NamedTuple

from msgspec import Struct

from collector.jobs.explain.pending_reasons import NO_REASON, NOT_ELIGIBLE, code_of, meaning_of
from collector.jobs.runs import JobAttempt
from slurm.states import PHASE_WAITING, phase


class Wait(Struct):
    #: Slurm's reason code.
    reason: str
    seconds: float
    #: Whether the attempt is still pending for this reason.
    ongoing: bool = False


class _Change(NamedTuple):
    time: float
    reason: str


def waits_of(run: JobAttempt, start: float | None, now: float) -> list[Wait]:
    """Return the time under each reason, in the order of their first occurrence. They add up to the whole wait."""
    if run.submit is None or run.source != "slurm":
        return []
    is_pending = start is None and run.outcome == "pending"
    end = max(start or run.end or (now if is_pending else run.latest), run.submit)
    changes = _changes(run, run.submit)
    ends = [*(change.time for change in changes[1:]), end]
    seconds: dict[str, float] = defaultdict(float)
    for change, until in zip(changes, ends, strict=True):
        seconds[change.reason] += min(until, end) - min(change.time, end)
    current = next(change.reason for change in reversed(changes) if change.time <= end) if is_pending else None
    waits = [Wait(reason, round(total, 3), reason == current) for reason, total in seconds.items()]
    return [wait for wait in waits if wait.seconds or wait.ongoing]


def _changes(run: JobAttempt, submit: float) -> list[_Change]:
    """Return when each reason began. Polls give that to within their interval, and Slurm's eligible time is exact."""
    lifecycle = run.lifecycle
    seen = [
        _Change(max(event.time.timestamp(), submit), code_of(event.detail))
        for event in (lifecycle.events if lifecycle else ())
        if event.event != "SUBMITTED" and phase(event.event) == PHASE_WAITING
    ]
    changes = sorted([_Change(submit, NO_REASON), *seen], key=lambda change: change.time)
    eligible = lifecycle.eligible_time.timestamp() if lifecycle and lifecycle.eligible_time else submit
    if eligible <= submit:
        return changes
    before = [change for change in changes if change.time < eligible]
    after = changes[len(before) :]
    if all(meaning_of(change.reason).is_eligible for change in before):
        # A first reason is dated at the submission, but the poll that saw it came after the job had become eligible.
        return [_Change(submit, NOT_ELIGIBLE), _Change(eligible, before[-1].reason), *after]
    if meaning_of(before[-1].reason).is_eligible or (run.outcome == "pending" and not after):
        return changes
    return [*before, _Change(eligible, after[0].reason if after else NO_REASON), *after]
