"""The backend that asks sacct, squeue and sinfo.

Names can hold any separator and any line end, so fields are cut at a random word drawn for each call.
"""

import os
from collections.abc import Callable, Collection, Iterator, Sequence

from slurm.backend import Answer, NodeRow
from slurm.errors import SlurmError, accounting_error
from slurm.rows import SACCT_COLUMNS, SQUEUE_COLUMNS, Complain, Row, from_sacct, from_squeue
from slurm.run import RunCommand
from slurm.states import ENDED, RUNNING_CODE
from spool.records.event import PolledJob
from spool.text import decode_text

_SINFO_COLUMNS = ("NodeList", "PartitionName", "StateComplete")


def _draw_mark() -> str:
    """It starts with a character that cannot be read as part of a column's width."""
    return "~" + os.urandom(6).hex()


def split_rows(command: str, output: bytes, mark: str, columns: Sequence[str]) -> Iterator[Row]:
    """Every field ends with the mark, and every row with the mark and a line end. Raises SlurmError."""
    marker, width = mark.encode(), len(columns)
    if output and not output.endswith(marker + b"\n"):
        raise SlurmError(f"{command}'s output ends inside a row")
    start = 0
    fields: list[str] = []
    while start < len(output):
        # A name that starts with a line end looks like the end of a row, so the fields are counted.
        end = output.index(marker + b"\n", start)
        found = decode_text(output[start:end]).split(mark)
        if fields:
            found[0] = "\n" + found[0]
        fields += found
        start = end + len(marker) + 1
        if len(fields) == width:
            yield dict(zip(columns, fields, strict=True))
            fields = []
        elif len(fields) > width or start == len(output):
            raise SlurmError(f"{command} printed a row of {len(fields)} fields, expected {width}")


class Commands:
    def __init__(self, run: RunCommand, draw_mark: Callable[[], str] = _draw_mark) -> None:
        self._run = run
        self._draw_mark = draw_mark

    def formatted(self, command: Sequence[str], columns: Sequence[str]) -> Iterator[Row]:
        mark = self._draw_mark()
        output = self._run([*command, "-O", ",".join(f"{column}:{mark}" for column in columns)])
        return split_rows(command[0], output, mark, columns)

    def queue_rows(self) -> Iterator[Row]:
        """Return the unparsed row of every job that slurmctld knows."""
        return self.formatted(["squeue", "-ah", "--local", "-t", "all", "--noconvert"], SQUEUE_COLUMNS)

    def queue(self) -> Answer[PolledJob]:
        return _jobs("squeue", self.queue_rows(), from_squeue)

    def accounted(
        self, start: int, end: int, codes: Sequence[str] = (*ENDED.values(), RUNNING_CODE)
    ) -> Answer[PolledJob]:
        return self._sacct("-s", ",".join(codes), "-S", f"uts{max(start, 1)}", "-E", f"uts{end}")

    def ended(self, start: int, end: int) -> Answer[PolledJob]:
        return self.accounted(start, end, list(ENDED.values()))

    def accounted_by_id(self, job_ids: Collection[int]) -> Answer[PolledJob]:
        return self._sacct("-j", ",".join(map(str, sorted(job_ids))))

    def _sacct(self, *selection: str) -> Answer[PolledJob]:
        mark = self._draw_mark()
        command = ["sacct", "-aDnp", "--local", "--noconvert", f"--delimiter={mark}", *selection]
        try:
            output = self._run([*command, "-o", ",".join(SACCT_COLUMNS)])
        except SlurmError as error:
            raise accounting_error(error) from None
        return _jobs("sacct", split_rows("sacct", output, mark, SACCT_COLUMNS), from_sacct)

    def nodes(self) -> Answer[NodeRow]:
        rows = self.formatted(["sinfo", "-haN", "--local"], _SINFO_COLUMNS)
        return Answer([_node(row) for row in rows])


def _node(row: Row) -> NodeRow:
    return NodeRow(row["NodeList"], row["PartitionName"] or None, tuple(row["StateComplete"].upper().split("+")))


def _jobs(command: str, rows: Iterator[Row], convert: Callable[[Row, Complain], PolledJob]) -> Answer[PolledJob]:
    answer: Answer[PolledJob] = Answer()

    def complain(problem: str) -> None:
        answer.problems.append(f"{command}: {problem}")

    for row in rows:
        try:
            answer.rows.append(convert(row, complain))
        except ValueError as error:
            complain(f"the row of job {row['JobID']!r} was not understood: {error}")
    return answer
