"""The backend that runs sacct, squeue and sinfo.

A job name can contain any character, even a newline. So each call separates its fields with a new random delimiter.
"""

import os
from collections.abc import Callable, Collection, Iterator, Sequence

from slurm.backend import Answer, NodeRow
from slurm.errors import SlurmError, accounting_error
from slurm.rows import SACCT_COLUMNS, SQUEUE_COLUMNS, AddError, Row, from_sacct, from_squeue
from slurm.run import RunCommand
from slurm.states import ENDED, RUNNING_CODE
from spool.records.event import PolledJob
from spool.text import decode_text

_SINFO_COLUMNS = ("NodeList", "PartitionName", "StateComplete")


def _random_delimiter() -> str:
    """Return a new delimiter. It starts with `~`, so that `-O` cannot read it as a column width."""
    return "~" + os.urandom(6).hex()


def split_rows(command: str, output: bytes, delimiter: str, columns: Sequence[str]) -> Iterator[Row]:
    """Split a command's output into rows. Raises SlurmError.

    Every field ends with the delimiter, and a newline follows the last field of each row.
    """
    row_end = delimiter.encode() + b"\n"
    column_count = len(columns)
    if output and not output.endswith(row_end):
        raise SlurmError(f"The output of {command} is incomplete: it ends in the middle of a row")
    start = 0
    fields: list[str] = []
    while start < len(output):
        # A field that starts with a newline looks like the end of a row, so the fields must be counted.
        end = output.index(row_end, start)
        found = decode_text(output[start:end]).split(delimiter)
        if fields:
            found[0] = "\n" + found[0]
        fields += found
        start = end + len(row_end)
        if len(fields) == column_count:
            yield dict(zip(columns, fields, strict=True))
            fields = []
        elif len(fields) > column_count or start == len(output):
            raise SlurmError(f"Invalid output from {command}: a row has {len(fields)} fields, expected {column_count}")


class Commands:
    """A `Backend` that runs Slurm's commands."""

    def __init__(self, run: RunCommand, make_delimiter: Callable[[], str] = _random_delimiter) -> None:
        self._run = run
        self._make_delimiter = make_delimiter

    def formatted(self, command: Sequence[str], columns: Sequence[str]) -> Iterator[Row]:
        """Run squeue or sinfo with these `-O` columns, and return the unparsed rows."""
        delimiter = self._make_delimiter()
        output = self._run([*command, "-O", ",".join(f"{column}:{delimiter}" for column in columns)])
        return split_rows(command[0], output, delimiter, columns)

    def queue(self) -> Answer[PolledJob]:
        rows = self.formatted(["squeue", "-ah", "--local", "-t", "all", "--noconvert"], SQUEUE_COLUMNS)
        return _parse_jobs("squeue", rows, from_squeue)

    def accounted(
        self, start: int, end: int, state_codes: Sequence[str] = (*ENDED.values(), RUNNING_CODE)
    ) -> Answer[PolledJob]:
        return self._sacct("-s", ",".join(state_codes), "-S", f"uts{max(start, 1)}", "-E", f"uts{end}")

    def ended(self, start: int, end: int) -> Answer[PolledJob]:
        return self.accounted(start, end, list(ENDED.values()))

    def accounted_by_id(self, job_ids: Collection[int]) -> Answer[PolledJob]:
        return self._sacct("-j", ",".join(map(str, sorted(job_ids))))

    def _sacct(self, *selection: str) -> Answer[PolledJob]:
        delimiter = self._make_delimiter()
        command = ["sacct", "-aDnp", "--local", "--noconvert", f"--delimiter={delimiter}", *selection]
        try:
            output = self._run([*command, "-o", ",".join(SACCT_COLUMNS)])
        except SlurmError as error:
            raise accounting_error(error) from None
        return _parse_jobs("sacct", split_rows("sacct", output, delimiter, SACCT_COLUMNS), from_sacct)

    def nodes(self) -> Answer[NodeRow]:
        rows = self.formatted(["sinfo", "-haN", "--local"], _SINFO_COLUMNS)
        return Answer([_parse_node(row) for row in rows])


def _parse_node(row: Row) -> NodeRow:
    return NodeRow(row["NodeList"], row["PartitionName"] or None, tuple(row["StateComplete"].upper().split("+")))


def _parse_jobs(command: str, rows: Iterator[Row], convert: Callable[[Row, AddError], PolledJob]) -> Answer[PolledJob]:
    """Convert rows to jobs. An invalid row is skipped and listed in the answer's problems."""
    answer: Answer[PolledJob] = Answer()

    def add_error(problem: str) -> None:
        answer.problems.append(f"{command}: {problem}")

    for row in rows:
        try:
            answer.rows.append(convert(row, add_error))
        except ValueError as error:
            add_error(f"skipped job {row['JobID']!r}: {error}")
    return answer
