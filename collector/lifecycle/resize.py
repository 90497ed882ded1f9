"""Computing the sizes and the total usage of a Slurm job that was resized while it ran. No I/O.

At each resize, accounting ends the job's row as RESIZING and starts a new row, whose submit time is the time of the
resize. Each row has its own allocation, and each step's usage counts in only one row. slurmctld keeps one row, and
changes its allocation.
"""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from slurm import hostlist
from slurm.states import RESIZING
from spool.records.event import PolledJob
from spool.records.lifecycle import Lifecycle, Period
from spool.records.times import moment


class JobChange(NamedTuple):
    """A job's row, and the time from which it was true."""

    time: datetime
    job: PolledJob


def last_rows(changes: Sequence[JobChange]) -> list[PolledJob]:
    """Return the last state of each of a run's rows. The changes are in order."""
    return list({change.job.submit: change.job for change in changes}.values())


def fill_sizes(attempt: Lifecycle, changes: Sequence[JobChange]) -> None:
    """If the run was resized, set its attempt's periods, and make its hosts and usage those of the whole run."""
    if len(changes) == 1 and changes[0].job.state != RESIZING:
        return
    rows = last_rows(changes)
    if rows[0].state == RESIZING:
        attempt.periods = _periods_from_accounting(rows)
        _fill_usage(attempt, rows)
    else:
        attempt.periods = _periods_from_queue(changes, attempt)
    if attempt.periods:
        attempt.periods[-1].end_time = attempt.periods[-1].end_time or attempt.end_time
        attempt.hosts = _all_hosts(attempt.periods)


def _period(start_time: datetime, job: PolledJob) -> Period:
    return Period(start_time, hosts=hostlist.ranges(job.nodes or ""), allocated_resources=job.allocated_resources)


def _periods_from_accounting(rows: list[PolledJob]) -> list[Period]:
    periods = []
    for row in rows:
        # In some releases, a later row repeats the start of the whole run.
        period = _period(moment(max(row.start or 0, row.submit)), row)
        if row.state == RESIZING and row.end:
            period.end_time = moment(row.end)
        if row.end and row.suspended_seconds is not None:
            period.suspended_seconds = float(row.suspended_seconds)
        periods.append(period)
    return periods


def _periods_from_queue(changes: Sequence[JobChange], attempt: Lifecycle) -> list[Period]:
    """Return the sizes that squeue showed, if there are several. A size begins at the poll that first saw it.

    Only running and suspended jobs count. While a job is cleaned up, squeue shows only the nodes that are still busy.
    """
    running = [change for change in changes if change.job.state in ("RUNNING", "SUSPENDED") and change.job.nodes]
    if not running or attempt.start_time is None or changes[-1].job.accounted:
        return []
    periods = [_period(attempt.start_time, running[0].job)]
    for change in running[1:]:
        period = _period(max(change.time, periods[-1].start_time), change.job)
        if period.hosts != periods[-1].hosts:
            periods[-1].end_time = period.start_time
            periods.append(period)
    return periods if len(periods) > 1 else []


def _fill_usage(attempt: Lifecycle, rows: list[PolledJob]) -> None:
    """Add up the usage of the rows. Slurm 22.05 and 24.11 lose the usage of a step that runs during a resize."""
    attempt.user_cpu_seconds = _total([row.user_cpu_seconds for row in rows])
    attempt.system_cpu_seconds = _total([row.system_cpu_seconds for row in rows])
    has_cpu_time = attempt.user_cpu_seconds or attempt.system_cpu_seconds
    if attempt.end_time is None or not has_cpu_time:
        attempt.user_cpu_seconds = attempt.system_cpu_seconds = None
    if attempt.end_time is not None:
        attempt.consumed_energy_joules = _total([row.consumed_energy_joules for row in rows])


def _total(parts: list[int | None]) -> int | None:
    """Return the sum, or None if a part is unknown."""
    return None if None in parts else sum(part or 0 for part in parts)


def _all_hosts(periods: list[Period]) -> list[str]:
    """Return the hosts of all periods as ranges, each host once."""
    ranges = list(dict.fromkeys(host_range for period in periods for host_range in period.hosts))
    with suppress(ValueError):
        return hostlist.fold(hostlist.expand(",".join(ranges), hostlist.MAX_NAMES))
    return ranges
