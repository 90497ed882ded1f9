"""One poll's queries to accounting: a bounded number, each of a size that slurmdbd can answer from its indexes."""

import logging
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from collector.polling.backoff import Backoff
from collector.polling.changes import Jobs, by_key
from slurm.backend import MOST_IDS, Answer, Backend
from slurm.errors import NoAccountingError, QueryTooLargeError, SlurmError, SlurmTimeoutError
from spool.records.event import PolledJob
from spool.records.times import DAY, HOUR
from spool.report import Report

log = logging.getLogger(__name__)
T = TypeVar("T")

MOST_WINDOW_CALLS, MOST_ID_CALLS = 8, 10
FIRST_WIDTH_SECONDS = 6 * HOUR
#: A window can grow over a quiet time and then meet a busy one, so it must not grow without limit.
MOST_WIDTH_SECONDS = 7 * DAY
_MOST_LONE_FAILURES, _MOST_FAILING_JOBS = 3, 100
#: Timeouts alone make it no narrower than this, since they may have nothing to do with the width.
_LEAST_WIDTH_SECONDS = 60
#: A window with fewer rows makes the next one wider, and one with more makes it narrower.
_FEW_ROWS, _MANY_ROWS = 10_000, 50_000


class Window(NamedTuple):
    start: int
    end: int
    jobs: Jobs


def rows_of(answer: Answer[T], report: Report) -> list[T]:
    """Put an answer's problems and its note into the report."""
    for problem in answer.problems:
        report.add_error(problem)
    if answer.note and answer.note != report.note:
        log.warning("%s", answer.note)
        report.note = answer.note
    return answer.rows


@dataclass
class Accounting:
    """After a failure it makes no more calls. None is no answer, which is not the same as no rows."""

    backend: Backend
    report: Report
    backoff: Backoff
    clock: Callable[[], float]
    #: Of the next window. It adapts to the answers.
    width_seconds: float
    most_width_seconds: float
    #: Of the next query by id. That adapts too.
    ids_a_call: int
    #: How often each job's query has failed when it was asked for alone.
    lone_failures: dict[int, int]
    window_calls: float = MOST_WINDOW_CALLS
    id_calls: float = MOST_ID_CALLS
    has_failed: bool = False
    is_disabled: bool = False

    def lift_limits(self) -> None:
        """For a backfill, which runs to its end."""
        self.window_calls = self.id_calls = math.inf
        self.lone_failures.clear()

    def fail(self, error: SlurmError) -> None:
        self.has_failed = True
        if isinstance(error, NoAccountingError):
            self.is_disabled = True
            self.report.note = str(error)
        else:
            self.report.add_error(error)
        if isinstance(error, SlurmTimeoutError):
            self.backoff.note_timeout(self.clock())

    def recent(self, earliest: float, now: float) -> Window | None:
        """The jobs that run or have ended, from `earliest` if the window may be that wide."""
        end = math.ceil(now)
        while self._may_ask_window():
            start = int(max(earliest, end - self._width()))
            if (jobs := self._window(self.backend.accounted, start, end)) is not None:
                return Window(start, end, jobs)
        if not self.has_failed:
            self.fail(
                QueryTooLargeError("slurmdbd refused every window as too large. The next poll tries smaller ones")
            )
        return None

    def ended(self, earliest: float, latest: float) -> Window | None:
        """The jobs that ended in the first window of that time."""
        start = int(earliest)
        while self._may_ask_window():
            end = min(math.ceil(latest), start + self._width())
            if (jobs := self._window(self.backend.ended, start, end)) is not None:
                if len(jobs) > _MANY_ROWS:
                    self.width_seconds = (end - start) / 2
                elif len(jobs) < _FEW_ROWS:
                    self.width_seconds = min(max(self.width_seconds, 2 * (end - start)), self.most_width_seconds)
                # A job that ran past the window would have only some of its CPU time.
                return Window(start, end, {key: job for key, job in jobs.items() if job.step or (job.end or 0) <= end})
        return None

    def _may_ask_window(self) -> bool:
        return not self.has_failed and self.window_calls > 0

    def _width(self) -> int:
        return max(int(min(self.width_seconds, self.most_width_seconds)), 1)

    def _window(self, ask: Callable[[int, int], Answer[PolledJob]], start: int, end: int) -> Jobs | None:
        self.window_calls -= 1
        try:
            return by_key(rows_of(ask(start, end), self.report))
        except QueryTooLargeError as error:
            self.width_seconds = self.most_width_seconds = (end - start) / 2
            if self.width_seconds < 1:
                self.fail(error)
        except SlurmError as error:
            if isinstance(error, SlurmTimeoutError):
                self.width_seconds = max((end - start) / 2, _LEAST_WIDTH_SECONDS)
            self.fail(error)
        return None

    def by_id(self, submit_times: Mapping[int, int], most_calls: float = math.inf) -> tuple[Jobs, list[int]]:
        """The rows of as many of these jobs as the calls allow, in the order given, and the ids that were asked.

        An id that has wrapped also names jobs from long ago, so each comes with its earliest submit time.
        A job that has been given up counts as asked, so that it cannot hold up the others.
        """
        ids = [job_id for job_id in submit_times if not self.has_given_up(job_id)]
        rows: list[PolledJob] = []
        count = 0
        while count < len(ids) and min(self.id_calls, most_calls) > 0 and not self.has_failed:
            self.id_calls -= 1
            most_calls -= 1
            some = set(ids[count : count + self.ids_a_call])
            try:
                found = rows_of(self.backend.accounted_by_id(some), self.report)
            except (QueryTooLargeError, SlurmTimeoutError) as error:
                self.ids_a_call = max(len(some) // 4, 1)
                if len(some) == 1:
                    self._note_lone_failure(ids[count])
                    if self.has_given_up(ids[count]):
                        del ids[count]
                if isinstance(error, SlurmTimeoutError):
                    self.fail(error)
            except SlurmError as error:
                self.fail(error)
            else:
                rows += [job for job in found if job.job_id in some and job.submit >= submit_times[job.job_id]]
                count += len(some)
                self.ids_a_call = min(max(self.ids_a_call, 2 * len(some)), MOST_IDS)
        return by_key(rows), [*filter(self.has_given_up, submit_times), *ids[:count]]

    def has_given_up(self, job_id: int) -> bool:
        return self.lone_failures.get(job_id, 0) >= _MOST_LONE_FAILURES

    def _note_lone_failure(self, job_id: int) -> None:
        self.lone_failures[job_id] = self.lone_failures.get(job_id, 0) + 1
        if len(self.lone_failures) > _MOST_FAILING_JOBS:
            del self.lone_failures[next(iter(self.lone_failures))]
        if self.has_given_up(job_id):
            self.report.add_error(f"job {job_id} is too large for slurmdbd, so its early steps may be missing")
