"""One pass over the collector's tasks."""

import time
from collections import defaultdict
from contextlib import nullcontext

from collector.config.site import Site
from collector.service.results import log_failure, write_heartbeat
from collector.service.tasks import Stage, Task, tasks_of
from collector.service.work import TaskRunner
from spool.background import BackgroundCall
from spool.control import stop_when, waiting_for_locks
from spool.records.heartbeat import SourceResult

#: How long the merge waits for the sources, so that it can take their records too.
_SOURCE_WAIT_SECONDS = 5
#: After this long, exchanges are asked to stop. The next pass continues them.
_EXCHANGE_SECONDS = 30

_Started = list[tuple[Task, BackgroundCall[list[SourceResult]]]]


def collect(site: Site, flush: bool, since: float | None, timezone: str | None) -> list[SourceResult]:
    """Run every task once. With `flush`, seal everything, and wait for another collector's poll, scans and merge."""
    stages: dict[Stage, list[Task]] = defaultdict(list)
    for task in tasks_of(TaskRunner(site, flush=flush, log_timezone=timezone, backfill_from=since)):
        stages[task.stage].append(task)
    with waiting_for_locks() if flush else nullcontext():
        results = _collect_and_merge(stages) + _run(stages[Stage.SUMMARISE])
        write_heartbeat(site, results)
        if flush:  # for the lifecycles, the heartbeat, and the records of a slow source
            results += _new_failures(_run(stages[Stage.MERGE] + stages[Stage.SUMMARISE]), results)
        last_results = _exchange(stages[Stage.EXCHANGE], flush)
        if flush and site.config.inboxes:  # for the records that they have brought
            last_results += _new_failures(_run(stages[Stage.SUMMARISE]), results)
        last_results += _run(stages[Stage.MONITOR])
        if last_results:
            write_heartbeat(site, last_results)
    return results + last_results


def _collect_and_merge(stages: dict[Stage, list[Task]]) -> list[SourceResult]:
    """Run the sources in the background, so that one that hangs delays neither the others nor the merge."""
    started_at = time.monotonic()
    polls = _start(stages[Stage.POLL])
    scans = _start(stages[Stage.FOLLOW])
    results = _run(stages[Stage.SHIP])
    for _, call in polls + scans:
        call.wait(started_at + _SOURCE_WAIT_SECONDS - time.monotonic())
    merge_results = _run(stages[Stage.MERGE])
    results += _wait_for(polls, timeouts_start_at=None)
    results += _wait_for(scans, timeouts_start_at=started_at)
    return results + merge_results + _run(stages[Stage.AFTER_MERGE])


def _exchange(tasks: list[Task], flush: bool) -> list[SourceResult]:
    if flush:
        return _wait_for(_start(tasks), timeouts_start_at=None)
    stop_at = time.monotonic() + _EXCHANGE_SECONDS
    with stop_when(lambda: time.monotonic() > stop_at):
        return _wait_for(_start(tasks), timeouts_start_at=stop_at)


def _new_failures(results: list[SourceResult], earlier_results: list[SourceResult]) -> list[SourceResult]:
    """Return the results that have rejected input, or problems that are not reported yet."""
    reported = [(result.name, result.problems) for result in earlier_results]
    return [
        result
        for result in results
        if result.rejected or (not result.ok and (result.name, result.problems) not in reported)
    ]


def _run(tasks: list[Task]) -> list[SourceResult]:
    return [result for task in tasks for result in task.run()]


def _start(tasks: list[Task]) -> _Started:
    return [(task, BackgroundCall(task.run)) for task in tasks]


def _wait_for(started: _Started, timeouts_start_at: float | None) -> list[SourceResult]:
    """Return the results of tasks in the background. With None, wait without a limit."""
    results = []
    for task, call in started:
        if timeouts_start_at is None or call.wait(timeouts_start_at + task.timeout_seconds - time.monotonic()):
            results += call.result(None)
        else:
            key = "follow.timeout" if task.stage is Stage.FOLLOW else "its timeout"
            results.append(log_failure(task.name, f"not finished within {key}. Check for a hung mount"))
    return results
