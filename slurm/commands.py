"""The backend that runs sacct, squeue and sinfo.

A job name can contain any character, even a newline. So each call separates its fields with a new random delimiter.
"""

import re
import secrets
import time
from collections.abc import Callable, Collection, Iterator, Sequence

from slurm.backend import Answer, NodeRow
from slurm.errors import SilentFailureError, SlurmError, accounting_error
from slurm.local_times import most_likely_times, possible_times, set_times
from slurm.node_rows import SINFO_COLUMNS, from_sinfo
from slurm.rows import (
    SACCT_COLUMNS,
    SQUEUE_COLUMNS,
    AddError,
    Row,
    from_sacct,
    from_squeue,
    has_local_times,
    sacct_detail_columns,
    squeue_detail_columns,
)
from slurm.run import RunCommand
from slurm.states import ENDED, RUNNING_CODE
from spool.records.event import PolledJob
from spool.text import decode_text

#: The columns that sacct got in 23.02 and in 24.05. A release that lacks one also lacks those after it.
_NEW_SACCT_COLUMNS = ("FailedNode", "StdOut")
_INVALID_COLUMN = re.compile(r'Invalid field requested: "?(\w+)')


def _random_delimiter() -> str:
    """Return a new delimiter. It starts with `~`, so that `-O` cannot read it as a column width.

    It is short, because delimiters are most of the output.
    """
    return "~" + secrets.token_urlsafe(6)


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
    """A `Backend` that runs Slurm's commands. Of a job's details, it asks only for the fields in `details`."""

    _sacct_columns: Sequence[str] = SACCT_COLUMNS

    def __init__(
        self,
        run: RunCommand,
        make_delimiter: Callable[[], str] = _random_delimiter,
        details: Collection[str] = (),
        clock: Callable[[], float] = time.time,
    ) -> None:
        self.details = details
        self._run = run
        self._make_delimiter = make_delimiter
        self._clock = clock
        self._sacct_detail_columns = sacct_detail_columns(details)

    def formatted(self, command: Sequence[str], columns: Sequence[str]) -> Iterator[Row]:
        """Run squeue or sinfo with these `-O` columns, and return the unparsed rows."""
        delimiter = self._make_delimiter()
        output = self._run([*command, "-O", ",".join(f"{column}:{delimiter}" for column in columns)])
        return split_rows(command[0], output, delimiter, columns)

    def queue(self) -> Answer[PolledJob]:
        return self._squeue()

    def _squeue(self, *selection: str) -> Answer[PolledJob]:
        columns = [*SQUEUE_COLUMNS, *squeue_detail_columns(self.details)]
        rows = self.formatted(["squeue", "-ah", "--local", "-t", "all", "--noconvert", *selection], columns)
        return _parse_jobs("squeue", rows, from_squeue, self._clock())

    def accounted(
        self, start: int, end: int, state_codes: Sequence[str] = (*ENDED.values(), RUNNING_CODE)
    ) -> Answer[PolledJob]:
        return self._sacct("-s", ",".join(state_codes), "-S", f"uts{max(start, 1)}", "-E", f"uts{end}")

    def ended(self, start: int, end: int) -> Answer[PolledJob]:
        return self.accounted(start, end, list(ENDED.values()))

    def accounted_by_id(self, job_ids: Collection[int]) -> Answer[PolledJob]:
        return self._sacct("-j", ",".join(map(str, sorted(job_ids))))

    def _sacct(self, *selection: str, users: Collection[str] = ()) -> Answer[PolledJob]:
        """Query accounting for the jobs of some users, or else of all.

        If sacct rejects a detail's column, which it does before any query, ask without it.
        """
        delimiter = self._make_delimiter()
        whose = ["-Dnp", f"--user={','.join(users)}"] if users else ["-aDnp"]
        command = ["sacct", *whose, "--local", "--noconvert", f"--delimiter={delimiter}", *selection]
        while True:
            columns = [*self._sacct_columns, *self._sacct_detail_columns]
            try:
                output = self._run([*command, "-o", ",".join(columns)])
            except SlurmError as error:
                rejected = _rejected_columns(error)
                if rejected.isdisjoint(self._sacct_detail_columns):
                    raise accounting_error(error) from None
                self._sacct_detail_columns = [name for name in self._sacct_detail_columns if name not in rejected]
            else:
                rows = split_rows("sacct", output, delimiter, columns)
                return _parse_jobs("sacct", rows, self._from_sacct, self._clock())

    def _from_sacct(self, row: Row, add_error: AddError) -> PolledJob:
        return from_sacct(row, add_error)

    def nodes(self) -> Answer[NodeRow]:
        answer: Answer[NodeRow] = Answer()
        for row in self.formatted(["sinfo", "-haN", "--local"], SINFO_COLUMNS):
            answer.rows.append(from_sinfo(row, lambda problem: answer.problems.append(f"sinfo: {problem}")))
        return answer


def _rejected_columns(error: SlurmError) -> set[str]:
    """Return the columns that may have made sacct fail, because its release does not have them."""
    if match := _INVALID_COLUMN.search(str(error)):
        column = match[1]
        if column in _NEW_SACCT_COLUMNS:
            return set(_NEW_SACCT_COLUMNS[_NEW_SACCT_COLUMNS.index(column) :])
        return {column}
    if isinstance(error, SilentFailureError):  # a wrapper may hide sacct's message
        return set(_NEW_SACCT_COLUMNS)
    return set()


def _parse_jobs(
    command: str, rows: Iterator[Row], convert: Callable[[Row, AddError], PolledJob], now: float
) -> Answer[PolledJob]:
    """Convert rows to jobs. An invalid row is skipped and listed in the answer's problems."""
    answer: Answer[PolledJob] = Answer()
    last_job: PolledJob | None = None

    def add_error(problem: str) -> None:
        answer.problems.append(f"{command}: {problem}")

    for row in rows:
        try:
            job = convert(row, add_error)
        except ValueError as error:
            add_error(f"skipped job {row['JobID']!r}: {error}")
            continue
        answer.rows.append(job)
        if not job.step:
            last_job = job
        if has_local_times(row) and len(choices := possible_times(job)) > 1:
            # sacct prints a job's steps right after it.
            parent = last_job if job.step and last_job and last_job.job_id == job.job_id else None
            set_times(job, most_likely_times(job, choices, now, parent))
            answer.ambiguous_rows.append(job)
    return answer
