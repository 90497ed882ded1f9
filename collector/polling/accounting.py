"""The accounting queries of one poll. They are few, and each is small enough to use the database's indexes."""

import logging
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from collector.polling.backoff import Backoff
from collector.polling.changes import JobsByKey, by_key
from collector.polling.job_cache import JobCache
from collector.polling.repeated_hour import with_archived_times
from slurm.backend import MAX_IDS_PER_QUERY, Answer, Backend
from slurm.errors import NoAccountingError, QueryTooLargeError, SlurmError, SlurmTimeoutError
from slurm.states import RESIZING
from spool.records.event import PolledJob
from spool.records.times import DAY, HOUR
from spool.report import Report

log = logging.getLogger(__name__)
T = TypeVar("T")

MAX_WINDOW_CALLS = 8
MAX_ID_CALLS = 10
FIRST_WIDTH_SECONDS = 6 * HOUR
#: A window can grow during a quiet period and then reach a busy one, so its width needs a limit.
MAX_WIDTH_SECONDS = 7 * DAY
#: Timeouts never make a window narrower than this, because their cause may have nothing to do with the width.
_MIN_WIDTH_SECONDS = 60
#: A window with fewer than _FEW_ROWS makes the next one wider. One with more than MANY_ROWS makes it narrower.
_FEW_ROWS = 10_000
MANY_ROWS = 50_000
#: A job is no longer queried by id once a query for it alone has failed this many times.
_MAX_FAILURES_PER_JOB = 3
#: Failures are remembered for at most this many jobs.
_MAX_FAILING_JOBS = 100


class AccountingWindow(NamedTuple):
    """A time range, and the jobs and steps that accounting returned for it."""

    start: int
    end: int
    jobs: JobsByKey


class IdQueryResult(NamedTuple):
    jobs: JobsByKey
    #: The ids that were queried, whether or not accounting had them. The other ids must wait for a later poll.
    queried_ids: list[int]


def rows_of(answer: Answer[T], report: Report) -> list[T]:
    """Return an answer's rows, and add its problems and its note to the report."""
    for problem in answer.problems:
        report.add_error(problem)
    if answer.note and answer.note != report.note:
        log.warning("%s", answer.note)
        report.note = answer.note
    return answer.rows


def _rows_since(rows: list[PolledJob], submit_times: Mapping[int, int]) -> list[PolledJob]:
    """Return the rows of these job ids from these submit times on, and the earlier rows of a run that was resized."""
    earliest = dict(submit_times)
    resized = [row for row in rows if row.state == RESIZING and not row.step and row.job_id in earliest]
    for row in sorted(resized, key=lambda row: row.submit, reverse=True):
        # The end of one size is the submit time of the next.
        if row.submit < earliest[row.job_id] <= (row.end or 0):
            earliest[row.job_id] = row.submit
    return [row for row in rows if row.submit >= earliest.get(row.job_id, math.inf)]


@dataclass
class Accounting:
    """Queries accounting within the limits of one poll. After a failure, it makes no more calls.

    A method returns None if it got no answer, which is not the same as an answer without rows.
    """

    backend: Backend
    cache: JobCache
    report: Report
    backoff: Backoff
    clock: Callable[[], float]
    #: The width of the next window. It adapts to the answers.
    width_seconds: float
    max_width_seconds: float
    #: The number of ids in the next query by id. It also adapts.
    ids_per_call: int
    #: For each job id, how often a query for that job alone has failed.
    single_job_failures: dict[int, int]
    window_calls_left: float = MAX_WINDOW_CALLS
    id_calls_left: float = MAX_ID_CALLS
    has_failed: bool = False
    #: Whether the cluster has no accounting.
    is_disabled: bool = False

    def remove_limits(self) -> None:
        """Allow any number of calls, and retry the jobs that have failed. A backfill needs this to run to its end."""
        self.window_calls_left = self.id_calls_left = math.inf
        self.single_job_failures.clear()

    def fail(self, error: SlurmError) -> None:
        """Report the error, and make no more calls in this poll. After a timeout, also start a pause."""
        self.has_failed = True
        if isinstance(error, NoAccountingError):
            self.is_disabled = True
            self.report.note = str(error)
        else:
            self.report.add_error(error)
        if isinstance(error, SlurmTimeoutError):
            self.backoff.note_timeout(self.clock())

    def recent(self, earliest: float, now: float) -> AccountingWindow | None:
        """Return the running and ended jobs of a window that ends now. It starts at `earliest` if its width allows."""
        end = math.ceil(now)
        while self._may_query_window():
            start = int(max(earliest, end - self._width()))
            jobs = self._query_window(self.backend.accounted, start, end)
            if jobs is not None:
                return AccountingWindow(start, end, jobs)
        if not self.has_failed:
            message = "slurmdbd refused every time range as too large. The next poll will try shorter ranges"
            self.fail(QueryTooLargeError(message))
        return None

    def ended(self, earliest: float, latest: float) -> AccountingWindow | None:
        """Return the jobs that ended in a window that starts at `earliest`. It ends at `latest` if its width allows."""
        start = int(earliest)
        while self._may_query_window():
            end = min(math.ceil(latest), start + self._width())
            jobs = self._query_window(self.backend.ended, start, end)
            if jobs is not None:
                if len(jobs) > MANY_ROWS:
                    self.width_seconds = (end - start) / 2
                elif len(jobs) < _FEW_ROWS:
                    self.width_seconds = min(max(self.width_seconds, 2 * (end - start)), self.max_width_seconds)
                # Skip a job that ended after the window, because its row has only part of its CPU time.
                jobs = {key: job for key, job in jobs.items() if job.step or (job.end or 0) <= end}
                return AccountingWindow(start, end, jobs)
        return None

    def _rows_of(self, answer: Answer[PolledJob]) -> list[PolledJob]:
        return rows_of(with_archived_times(answer, self.cache), self.report)

    def _may_query_window(self) -> bool:
        return not self.has_failed and self.window_calls_left > 0

    def _width(self) -> int:
        return max(int(min(self.width_seconds, self.max_width_seconds)), 1)

    def _query_window(self, query: Callable[[int, int], Answer[PolledJob]], start: int, end: int) -> JobsByKey | None:
        """Make one call. If it is refused as too large or times out, halve the width of the next window."""
        self.window_calls_left -= 1
        try:
            return by_key(self._rows_of(query(start, end)))
        except QueryTooLargeError as error:
            self.width_seconds = self.max_width_seconds = (end - start) / 2
            if self.width_seconds < 1:
                self.fail(error)
        except SlurmError as error:
            if isinstance(error, SlurmTimeoutError):
                self.width_seconds = max((end - start) / 2, _MIN_WIDTH_SECONDS)
            self.fail(error)
        return None

    def by_id(self, submit_times: Mapping[int, int], max_calls: float = math.inf) -> IdQueryResult:
        """Query as many of these jobs as the remaining calls allow, in the order given.

        `submit_times` has the earliest submit time of each id. Older rows are ignored: job ids wrap around, so those
        rows belong to other jobs. A job that has been given up counts as queried, so that it cannot delay the others.
        """
        ids = [job_id for job_id in submit_times if not self.has_given_up(job_id)]
        rows: list[PolledJob] = []
        done = 0
        while done < len(ids) and min(self.id_calls_left, max_calls) > 0 and not self.has_failed:
            self.id_calls_left -= 1
            max_calls -= 1
            batch = set(ids[done : done + self.ids_per_call])
            try:
                found = self._rows_of(self.backend.accounted_by_id(batch))
            except (QueryTooLargeError, SlurmTimeoutError) as error:
                self.ids_per_call = max(len(batch) // 4, 1)
                if len(batch) == 1:
                    self._note_single_job_failure(ids[done])
                    if self.has_given_up(ids[done]):
                        del ids[done]
                if isinstance(error, SlurmTimeoutError):
                    self.fail(error)
            except SlurmError as error:
                self.fail(error)
            else:
                rows += _rows_since(found, {job_id: submit_times[job_id] for job_id in batch})
                done += len(batch)
                self.ids_per_call = min(max(self.ids_per_call, 2 * len(batch)), MAX_IDS_PER_QUERY)
        return IdQueryResult(by_key(rows), queried_ids=[*filter(self.has_given_up, submit_times), *ids[:done]])

    def has_given_up(self, job_id: int) -> bool:
        """Return whether queries for this job have failed so often that it is no longer queried by id."""
        return self.single_job_failures.get(job_id, 0) >= _MAX_FAILURES_PER_JOB

    def _note_single_job_failure(self, job_id: int) -> None:
        failures = self.single_job_failures
        failures[job_id] = failures.get(job_id, 0) + 1
        if len(failures) > _MAX_FAILING_JOBS:
            oldest_id = next(iter(failures))
            del failures[oldest_id]
        if self.has_given_up(job_id):
            self.report.add_error(
                f"The accounting query for job {job_id} timed out or was too large {_MAX_FAILURES_PER_JOB} times, "
                "and will not be repeated. The job's early steps and their CPU time may be missing"
            )
