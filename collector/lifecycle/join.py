"""One attempt from a DAG's `jobstate.log` and its event logs together. Pure."""

from collections import Counter, defaultdict, deque

from msgspec.structs import replace

from collector.lifecycle.condor.fold import fill_course, fill_facts, happenings, workflow_of
from collector.lifecycle.condor.runs import Run
from collector.lifecycle.timeline import MOVES
from spool.records.lifecycle import Lifecycle, LifecycleEvent

#: DAGMan's lines have the events' own times, and monitord's may be a little off.
_NEAR_SECONDS = 120
_VERDICT_ENDS = ("_SUCCESS", "_FAILURE", "_STARTED", "SKIP", "SKIPPED")


def _gap(attempt: Lifecycle, run: Run) -> float | None:
    """How far apart in time the two tell of the same job id, if they do."""
    first = run.told[0].time
    times = [happening.time for happening in attempt.events if happening.job_id == run.job_id]
    if not times or run.node not in (None, attempt.name):
        return None
    return max((min(times) - run.told[-1].time).total_seconds(), (first - max(times)).total_seconds(), 0)


def owner_of(run: Run, attempts: list[Lifecycle]) -> Lifecycle | None:
    """In one directory the id and the node's name are proof enough, even if the log's zone is set wrong."""
    gaps = [(gap, index) for index, attempt in enumerate(attempts) if (gap := _gap(attempt, run)) is not None]
    if not gaps:
        return None
    gap, index = min(gaps)
    return attempts[index] if gap <= _NEAR_SECONDS or workflow_of(run) == attempts[index].workflow else None


def _moves(events: list[LifecycleEvent]) -> int:
    return sum(happening.event in MOVES for happening in events)


def join(attempt: Lifecycle, runs: list[Run]) -> None:
    theirs = happenings(runs)
    fill_facts(attempt, runs)
    if _moves(theirs) >= _moves(attempt.events):
        course = fill_course(attempt, runs)
        # A verdict of DAGMan's stands, and so does its having ended, until the event log has an end too.
        stands = (attempt.state or "").endswith(_VERDICT_ENDS) or (
            attempt.state == "DAGMAN_FINISHED" and not attempt.end_time
        )
        if not stands and course[0] != "unknown":
            attempt.outcome, attempt.state = course
    attempt.events = _merged(attempt.events, theirs)
    attempt.time = max(attempt.time, *(happening.time for happening in attempt.events))
    attempt.revision += len(theirs)
    attempt.supersedes = sorted({*attempt.supersedes, *(old for run in runs for old in run.ids)})


def _merged(ours: list[LifecycleEvent], theirs: list[LifecycleEvent]) -> list[LifecycleEvent]:
    """Our events with their details, and those that only the event log has put in by time."""
    details: dict[tuple[str, str | None], deque[str | None]] = defaultdict(deque)
    for happening in theirs:
        details[happening.event, happening.job_id].append(happening.detail)
    merged = []
    for happening in ours:
        waiting = details[happening.event, happening.job_id]
        merged.append(replace(happening, detail=waiting.popleft() or happening.detail) if waiting else happening)
    known = Counter((happening.event, happening.job_id) for happening in ours)
    for happening in theirs:
        known[key := (happening.event, happening.job_id)] -= 1
        if known[key] < 0:
            at = len(merged)
            while at and merged[at - 1].time > happening.time:
                at -= 1
            merged.insert(at, happening)
    return merged
