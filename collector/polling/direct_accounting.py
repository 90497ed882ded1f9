"""The accounting queries of one question that a user asks without an archive. They have the limits of one poll."""

import math
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from typing import NamedTuple

from collector.polling.accounting import MANY_ROWS, MAX_ID_CALLS, MAX_WIDTH_SECONDS, MAX_WINDOW_CALLS
from collector.polling.changes import JobsByKey, by_key
from slurm.backend import MAX_IDS_PER_QUERY, Answer
from slurm.controller import max_query_seconds
from slurm.errors import QueryTooLargeError, SlurmError
from slurm.run import RunCommand
from slurm.selected_jobs import SelectedJobs
from slurm.states import RESIZING
from spool.records.event import PolledJob
from spool.records.times import DAY

#: A window with the jobs of one user can be wider than the poll's, which has those of all users.
_MAX_WIDTH_FOR_ONE_USER_SECONDS = 90 * DAY
_MAX_GROWTH = 4


class EndedJobs(NamedTuple):
    rows: JobsByKey
    #: The ids of the jobs that may lack steps, because they reach outside the window in which they were found.
    cut_ids: set[int]
    #: The start and the end of the time that was not read, after a failure or the last call.
    unread: tuple[int, int] | None


class DirectAccounting:
    """Makes at most as many calls as a poll, and none after a failure. It keeps nothing on disk."""

    def __init__(
        self, slurm: SelectedJobs, run: RunCommand, window_seconds: float | None, on_problem: Callable[[str], None]
    ) -> None:
        self._slurm, self._run, self._on_problem = slurm, run, on_problem
        self._max_width_seconds = window_seconds or math.inf
        self._width_seconds: float = MAX_WIDTH_SECONDS
        self._window_calls_left, self._id_calls_left = MAX_WINDOW_CALLS, MAX_ID_CALLS
        #: Why no more calls are made.
        self.failure: SlurmError | None = None

    def by_id(self, job_ids: Iterable[str], users: Collection[str] = ()) -> tuple[JobsByKey, list[str]]:
        """Return all runs and steps of these jobs, and the ids that were left out after a failure or the last call."""
        left = list(job_ids)
        found: JobsByKey = {}
        while left and self._id_calls_left and not self.failure:
            self._id_calls_left -= 1
            try:
                found |= self._rows_of(self._slurm.accounted_of_jobs(left[:MAX_IDS_PER_QUERY], users))
            except SlurmError as error:
                self.failure = error
            else:
                del left[:MAX_IDS_PER_QUERY]
        return found, left

    def ended(
        self, users: Collection[str], start: int, end: int, *, latest_first: bool, name: str | None = None
    ) -> EndedJobs:
        """Return the runs of some users that ended in a time range."""
        rows: JobsByKey = {}
        cut_ids: set[int] = set()
        widest_seconds = max(_MAX_WIDTH_FOR_ONE_USER_SECONDS / len(users), MAX_WIDTH_SECONDS)
        while start < end and self._window_calls_left and not self.failure:
            width = int(max(min(self._width_seconds, self._max_width_seconds, widest_seconds, end - start), 1))
            window = (end - width, end) if latest_first else (start, start + width)
            found = self._query_window(users, *window, name)
            if found is not None:
                rows |= found
                cut_ids |= {job.job_id for job in found.values() if _is_cut(job, *window)}
                start, end = (start, end - width) if latest_first else (start + width, end)
        return EndedJobs(rows, cut_ids, unread=(start, end) if start < end else None)

    def _query_window(self, users: Collection[str], start: int, end: int, name: str | None) -> JobsByKey | None:
        """Make one call, and choose the next window's width so that it has about half of MANY_ROWS."""
        self._window_calls_left -= 1
        try:
            found = self._rows_of(self._slurm.ended_of_users(users, start, end, name))
        except QueryTooLargeError:
            self._narrow_after_refusal(end - start)
            return None
        except SlurmError as error:
            self.failure = error
            return None
        ideal_seconds = (end - start) * MANY_ROWS / 2 / max(len(found), 1)
        self._width_seconds = min(ideal_seconds, _MAX_GROWTH * self._width_seconds)
        return found

    def _narrow_after_refusal(self, refused_seconds: int) -> None:
        """Halve the windows. If MaxQueryTimeRange was the cause, use that width: there are too few calls to search."""
        self._max_width_seconds = refused_seconds / 2
        with suppress(SlurmError):
            if 1 < (limit_seconds := max_query_seconds(self._run) or 0) <= refused_seconds:
                self._max_width_seconds = limit_seconds - 1  # slurmdbd refuses the limit itself too
                self._window_calls_left += 1  # that call did not reach the database

    def _rows_of(self, answer: Answer[PolledJob]) -> JobsByKey:
        for problem in answer.problems:
            self._on_problem(problem)
        return by_key(answer.rows)


def _is_cut(job: PolledJob, window_start: int, window_end: int) -> bool:
    """Return whether a job may have steps outside a window. sacct leaves those out, also from the job's CPU time."""
    if job.step or job.start is None:
        return False
    return job.start < window_start or (job.end or 0) > window_end or job.state == RESIZING
