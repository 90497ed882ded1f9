"""The backend that queries Slurm through pyslurm, in a child process with a timeout.

If pyslurm fails, Slurm's commands are used instead. They also supply what pyslurm cannot: correct exit codes, the
usage of GPUs, the earlier runs of a requeued job, and jobs that were cancelled while held.
"""

import json
import sys
import time
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import TypeVar

from slurm.backend import Answer, NodeRow
from slurm.commands import Commands
from slurm.errors import NoAccountingError, QueryTooLargeError, SlurmError, SlurmTimeoutError, accounting_error
from slurm.pyslurm_rows import RawValues, from_controller, from_database, from_node
from slurm.run import RunCommand
from slurm.states import ENDED, PHASE_ENDED, RUNNING_CODE, phase
from spool.records.event import PolledJob
from spool.records.times import DAY

T = TypeVar("T")
_CHILD_COMMAND = (sys.executable, "-P", str(Path(__file__).with_name("pyslurm_child.py")))
#: sacct's codes for the states of runs that pyslurm may leave out.
_MISSED_STATE_CODES = ("CA", "RQ", "NF", "PR", "RS")
#: sacct is used for older windows. pyslurm cannot select by state, so the database would also read all later jobs.
_MAX_WINDOW_AGE_SECONDS = 3 * DAY
#: After one of these errors, repeating the query with sacct would only add to the load on the database.
_OVERLOAD_ERRORS = (SlurmTimeoutError, QueryTooLargeError)


def _key(job: PolledJob) -> tuple[int, int, str]:
    return job.job_id, job.submit, job.step


def _lacks_exit_code(job: PolledJob) -> bool:
    return phase(job.state) == PHASE_ENDED and job.start is not None and job.exit_code is None


def _lacks_gpu_usage(job: PolledJob) -> bool:
    return bool(job.step) and phase(job.state) == PHASE_ENDED and "gres/gpu" in (job.allocated_resources or "")


class Pyslurm:
    """A `Backend` that reads the same details as `commands`. An answer that came from the commands has a `note`."""

    def __init__(self, run: RunCommand, commands: Commands) -> None:
        self._run = run
        self._commands = commands

    def _query(
        self, arguments: list[str], convert: Callable[[RawValues], Iterable[T]], fallback: Callable[[], Answer[T]]
    ) -> Answer[T]:
        """Run the child process and convert its rows. If that fails, return the answer of `fallback` with a note."""
        try:
            output = self._run([*_CHILD_COMMAND, ",".join(sorted(self._commands.details)), *arguments])
            return Answer([row for line in output.splitlines() for row in convert(json.loads(line))])
        except (SlurmError, LookupError, TypeError, ValueError, AttributeError) as error:
            cause = str(error).removeprefix(f"{Path(sys.executable).name} ")
            if convert is from_database and isinstance(error, SlurmError):
                classified = accounting_error(error)
                if isinstance(classified, _OVERLOAD_ERRORS):
                    raise type(classified)(f"pyslurm {cause}") from None
            try:
                answer = fallback()
            except NoAccountingError:
                raise
            except SlurmError as fallback_error:
                raise type(fallback_error)(f"pyslurm {cause}; then {fallback_error}") from None
            answer.note = f"Used Slurm's commands because pyslurm did not work: {cause}"
            return answer

    def _supplement(self, answer: Answer[PolledJob], query: Callable[[], Answer[PolledJob]], add_rows: bool) -> None:
        """Fill in exit codes and usage from a query with the commands. With `add_rows`, also add missing rows."""
        try:
            extra = query()
        except SlurmError as error:
            if add_rows and isinstance(error, _OVERLOAD_ERRORS):
                raise
            answer.note = f"Exit codes and runs that pyslurm does not report may be missing: {error}"
            return
        answer.problems += extra.problems
        pyslurm_jobs = {_key(job): job for job in answer.rows}
        for job in extra.rows:
            pyslurm_job = pyslurm_jobs.get(_key(job))
            if pyslurm_job is None:
                if add_rows:
                    answer.rows.append(job)
            elif pyslurm_job.state == job.state:
                pyslurm_job.tres_usage = job.tres_usage or pyslurm_job.tres_usage
                if _lacks_exit_code(pyslurm_job):
                    pyslurm_job.exit_code = job.exit_code
                    pyslurm_job.signal = job.signal

    def queue(self) -> Answer[PolledJob]:
        answer = self._query(["queue"], lambda raw: [from_controller(raw)], self._commands.queue)
        if answer.note is None and any(map(_lacks_exit_code, answer.rows)):
            self._supplement(answer, self._commands.queue, add_rows=False)
        return answer

    def accounted(self, start: int, end: int) -> Answer[PolledJob]:
        return self._query_window(start, end, lambda: self._commands.accounted(start, end))

    def _query_window(self, start: int, end: int, fallback: Callable[[], Answer[PolledJob]]) -> Answer[PolledJob]:
        """Query a time window, and then ask sacct only for the states in which something may be missing."""
        answer = self._query(["window", str(start), str(end)], from_database, fallback)
        if answer.note is None:
            incomplete_ids = {job.job_id for job in answer.rows if _lacks_exit_code(job) or _lacks_gpu_usage(job)}
            states = {job.state for job in answer.rows if job.job_id in incomplete_ids and not job.step}
            state_codes = sorted({*_MISSED_STATE_CODES, *(ENDED.get(state, RUNNING_CODE) for state in states)})
            self._supplement(answer, lambda: self._commands.accounted(start, end, state_codes), add_rows=True)
        return answer

    def ended(self, start: int, end: int) -> Answer[PolledJob]:
        if end < time.time() - _MAX_WINDOW_AGE_SECONDS:
            return self._commands.ended(start, end)
        return self._query_window(start, end, lambda: self._commands.ended(start, end))

    def accounted_by_id(self, job_ids: Collection[int]) -> Answer[PolledJob]:
        def query_sacct() -> Answer[PolledJob]:
            return self._commands.accounted_by_id(job_ids)

        answer = self._query(["ids", ",".join(map(str, sorted(job_ids)))], from_database, query_sacct)
        if answer.note is None:
            self._supplement(answer, query_sacct, add_rows=True)
        return answer

    def nodes(self) -> Answer[NodeRow]:
        return self._query(["nodes"], from_node, self._commands.nodes)
