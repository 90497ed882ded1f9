"""The backend that asks pyslurm, in a child with a deadline.

The commands answer in its place when it fails, and fill in what it cannot know: true exit codes, the earlier runs
of a requeued job, and jobs cancelled while held.
"""

import json
import sys
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import TypeVar

from slurm.backend import Answer, NodeRow
from slurm.commands import Commands
from slurm.errors import NoAccountingError, SlurmError
from slurm.pyslurm_rows import Raw, from_controller, from_database
from slurm.run import Run
from slurm.states import PHASE_ENDED, phase
from spool.records.event import PolledJob

T = TypeVar("T")
_CHILD = (sys.executable, "-P", str(Path(__file__).with_name("pyslurm_child.py")))
_UNSEEN_CODES = ("CA", "RQ", "NF", "PR", "RS")
_MOST_IDS = 5000


def _key(job: PolledJob) -> tuple[int, int, str]:
    return job.job_id, job.submit, job.step


def _lacks_code(job: PolledJob) -> bool:
    return phase(job.state) == PHASE_ENDED and job.start is not None and job.exit_code is None


def _nodes(raw: Raw) -> Iterable[NodeRow]:
    states = tuple(raw["state"].upper().split("+"))
    return (NodeRow(raw["name"], partition, states) for partition in raw["partitions"] or [None])


class Pyslurm:
    def __init__(self, run: Run, commands: Commands) -> None:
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
            try:
                answer = instead()
            except NoAccountingError:
                raise
            except SlurmError as second:
                raise SlurmError(f"pyslurm {cause}; and {second}") from None
            answer.note = f"the commands answered, as pyslurm did not: {cause}"
            return answer

    def _complete(self, answer: Answer[PolledJob], ask: Callable[[], Answer[PolledJob]], add_rows: bool) -> None:
        try:
            more = ask()
        except SlurmError as error:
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
        answer = self._ask(
            ["window", str(start), str(end)], from_database, lambda: self._commands.accounted(start, end)
        )
        if answer.note is None:
            if doubtful := sorted({job.job_id for job in answer.rows if _lacks_code(job)})[-_MOST_IDS:]:
                self._complete(answer, lambda: self._commands.accounted_by_id(doubtful), add_rows=False)
            self._complete(answer, lambda: self._commands.accounted(start, end, _UNSEEN_CODES), add_rows=True)
        return answer

    def accounted_by_id(self, job_ids: Collection[int]) -> Answer[PolledJob]:
        def by_commands() -> Answer[PolledJob]:
            return self._commands.accounted_by_id(job_ids)

        answer = self._ask(["ids", ",".join(map(str, sorted(job_ids)))], from_database, by_commands)
        if answer.note is None:
            self._complete(answer, by_commands, add_rows=True)
        return answer

    def nodes(self) -> Answer[NodeRow]:
        return self._ask(["nodes"], _nodes, self._commands.nodes)
