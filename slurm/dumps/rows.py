"""What the readers of all dump formats produce."""

from typing import NamedTuple

from slurm.dumps.columns import XDMOD_COLUMNS

SACCT, XDMOD, JOBCOMP = "sacct", "xdmod", "jobcomp"
#: The formats, from the one that says most about a job to the one that says least.
FORMATS = (SACCT, XDMOD, JOBCOMP)

_COLUMNS = ",".join((*XDMOD_COLUMNS[:-1], "UserCPU", "SystemCPU", "MaxRSS", "JobName"))
#: How to make a dump that can always be read. Its delimiter is unlikely in a job name.
DUMP_AGAIN = f"Make the dump with: sacct -a -D -P --noconvert --delimiter='|~|' -S START -E END -o {_COLUMNS}"

#: A line's number, and its text without the line end.
Line = tuple[int, str]


class DumpError(ValueError):
    """A file is a dump, but none of it can be read."""


class Row(NamedTuple):
    """The values of one job or step."""

    line: int
    text: str
    #: sacct's name for each value.
    columns: tuple[str, ...]
    values: list[str]


class BadRow(NamedTuple):
    """Some lines that cannot be read safely."""

    line: int
    text: str
    reason: str
