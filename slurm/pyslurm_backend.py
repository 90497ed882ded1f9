"""The backend that asks pyslurm, in a child with a deadline.

The commands answer in its place when it fails, and fill in what it cannot know: true exit codes, the earlier runs
of a requeued job, and jobs cancelled while held.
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
from slurm.pyslurm_rows import Raw, from_controller, from_database
from slurm.run import RunCommand
from slurm.states import ENDED, PHASE_ENDED, RUNNING_CODE, phase
from spool.records.event import PolledJob
from spool.records.times import DAY

T = TypeVar("T")
_CHILD = (sys.executable, "-P", str(Path(__file__).with_name("pyslurm_child.py")))
_UNSEEN_CODES = ("CA", "RQ", "NF", "PR", "RS")
#: pyslurm cannot select by state, so for a window the database also reads the jobs that ended after it.
_OLDEST_WINDOW_SECONDS = 3 * DAY
#: After these, asking the database the same in another way would only add to its load.
_FINAL_ERRORS = (SlurmTimeoutError, QueryTooLargeError)


def _key(job: PolledJob) -> tuple[int, int, str]:
    return job.job_id, job.submit, job.step


def _lacks_code(job: PolledJob) -> bool:
    return phase(job.state) == PHASE_ENDED and job.start is not None and job.exit_code is None


def _nodes(raw: Raw) -> Iterable[NodeRow]:
    states = tuple(raw["state"].upper().split("+"))
    return (NodeRow(raw["name"], partition, states) for partition in raw["partitions"] or [None])


class Pyslurm:
    def __init__(self, run: RunCommand, commands: Commands) -> None:
        self._run = run
        self._commands = commands

    def _ask(
        self, question: list[str], convert: Callable[[Raw], Iterable[T]], instead: Callable[[], Answer[T]]
    ) -> Answer[T]:
        try:
            output = self._run([*_CHILD, *question])
            return Answer([row for line in output.splitlines() for row in convert(json.loads(line))])
        except (SlurmError, LookupError, TypeError, ValueError, AttributeError) as error:
            cause = str(error).removeprefix(f"{Path(sys.executable).name} ")
            if convert is from_database and isinstance(error, SlurmError):
                known = accounting_error(error)
                if isinstance(known, _FINAL_ERRORS):
                    raise type(known)(f"pyslurm {cause}") from None
            try:
                answer = instead()
            except NoAccountingError:
                raise
            except SlurmError as second:
                raise type(second)(f"pyslurm {cause}; and {second}") from None
            answer.note = f"the commands answered, as pyslurm did not: {cause}"
            return answer

    def _complete(self, answer: Answer[PolledJob], ask: Callable[[], Answer[PolledJob]], add_rows: bool) -> None:
        try:
            more = ask()
        except SlurmError as error:
            if add_rows and isinstance(error, _FINAL_ERRORS):
                raise
            answer.note = f"pyslurm's gaps were not filled: {error}"
            return
        ours = {_key(job): job for job in answer.rows}
        for job in more.rows:
            if _key(job) not in ours and add_rows:
                answer.rows.append(job)
            elif (known := ours.get(_key(job))) and _lacks_code(known) and known.state == job.state:
                known.exit_code, known.signal = job.exit_code, job.signal

    def queue(self) -> Answer[PolledJob]:
        answer = self._ask(["queue"], lambda raw: [from_controller(raw)], self._commands.queue)
        if answer.note is None and any(map(_lacks_code, answer.rows)):
            self._complete(answer, self._commands.queue, add_rows=False)
        return answer

    def accounted(self, start: int, end: int) -> Answer[PolledJob]:
        return self._window(start, end, lambda: self._commands.accounted(start, end))

    def _window(self, start: int, end: int, instead: Callable[[], Answer[PolledJob]]) -> Answer[PolledJob]:
        answer = self._ask(["window", str(start), str(end)], from_database, instead)
        if answer.note is None:
            doubtful = {job.job_id for job in answer.rows if _lacks_code(job)}
            states = {job.state for job in answer.rows if job.job_id in doubtful and not job.step}
            codes = sorted({*_UNSEEN_CODES, *(ENDED.get(state, RUNNING_CODE) for state in states)})
            self._complete(answer, lambda: self._commands.accounted(start, end, codes), add_rows=True)
        return answer

    def ended(self, start: int, end: int) -> Answer[PolledJob]:
        if end < time.time() - _OLDEST_WINDOW_SECONDS:
            return self._commands.ended(start, end)
        return self._window(start, end, lambda: self._commands.ended(start, end))

    def accounted_by_id(self, job_ids: Collection[int]) -> Answer[PolledJob]:
        def by_commands() -> Answer[PolledJob]:
            return self._commands.accounted_by_id(job_ids)

        answer = self._ask(["ids", ",".join(map(str, sorted(job_ids)))], from_database, by_commands)
        if answer.note is None:
            self._complete(answer, by_commands, add_rows=True)
        return answer

    def nodes(self) -> Answer[NodeRow]:
        return self._ask(["nodes"], _nodes, self._commands.nodes)
