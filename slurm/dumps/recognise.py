"""Recognising the format of a dump from its first lines."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from slurm.dumps.columns import LINE_END, XDMOD_COLUMNS, unabbreviated
from slurm.dumps.jobcomp import ENTRY_START, read_jobcomp
from slurm.dumps.layout import Layout
from slurm.dumps.rows import DUMP_AGAIN, JOBCOMP, SACCT, XDMOD, BadRow, DumpError, Line, Row
from slurm.dumps.table import TableReader, checked_layout, header_layout
from slurm.states import ENDED

#: A title, sacct's warnings or some damaged rows may come first.
_LINES_TO_EXAMINE = 20
_MAX_EXAMINED_LINE_LENGTH = 8192
_USUAL_DELIMITERS = ("|", "\t", ";", ",")
_POSSIBLE_DELIMITER = re.compile(r"[^\w:.=/\[\]()-]{1,10}")
_JSON_START = re.compile(r'[\s\x00\x1e\[]*\{\s*"')
#: A job's name can look like this too.
_DAMAGED_JSON = re.compile(r'^[\s\x00\x1e]*[{\[]|"meta"\s*:')
_STATE = re.compile(rf"\W(?:{'|'.join(ENDED)}|RUNNING|PENDING)\b")
_TIME = re.compile(r"[0-9]:[0-9]{2}|[0-9]{10}")
_HEADER_UNDERLINE = re.compile(r"-+(?: -+)+ ?")
_JOB_ID_COLUMN = re.compile(r"\bJobID(?:Raw)?\b")


@dataclass(frozen=True)
class DumpFormat:
    name: str
    #: None for a jobcomp file.
    layout: Layout | None = None
    #: The number of the header's line, or 0 if there is none.
    header_line: int = 0

    def rows(self, lines: Iterator[Line]) -> Iterator[Row | BadRow]:
        """Yield the rows of the whole file."""
        if self.layout is None:
            yield from read_jobcomp(lines)
            return
        for _ in range(self.header_line):
            next(lines, None)
        yield from TableReader(lines, self.layout)


def recognise(head: Sequence[str], columns: Sequence[str] = ()) -> DumpFormat | None:
    """Return the format of a file that starts with these lines, or None if it is no dump. Raises DumpError.

    `columns` are those of a table without a header.
    """
    lines = [line[:_MAX_EXAMINED_LINE_LENGTH] for line in head[:_LINES_TO_EXAMINE]]
    text = "".join(lines)
    if _JSON_START.match(text):
        return None
    try:
        return _format_of(lines, tuple(map(unabbreviated, columns)))
    except DumpError:
        if _DAMAGED_JSON.search(text):
            return None
        raise


def _format_of(lines: list[str], given_columns: tuple[str, ...]) -> DumpFormat | None:
    if any(map(_HEADER_UNDERLINE.fullmatch, lines)) and any(map(_JOB_ID_COLUMN.search, lines)):
        raise DumpError(f"this is sacct's output without -P, in which long values are cut off. {DUMP_AGAIN}")
    for number, line in enumerate(lines, 1):
        if ENTRY_START.match(line):
            return DumpFormat(JOBCOMP)
        if layout := header_layout(line):
            if not any(layout.delimiter in row for row in lines[number:]):  # only the header is padded
                layout = Layout(layout.columns, layout.delimiter.strip(" ") or " ")
            return DumpFormat(SACCT, checked_layout(layout, f"the header in line {number}"), header_line=number)
        if given_columns and (layout := _layout_without_header(given_columns, line, lines)):
            return DumpFormat(SACCT, checked_layout(layout, "--columns"))
        if layout := _layout_without_header(XDMOD_COLUMNS, line, lines):
            return DumpFormat(XDMOD, layout)
        if _JOB_ID_COLUMN.search(line) and "Submit" in line:
            raise DumpError(
                f"the header in line {number} is not as sacct prints it. A spreadsheet may have changed it. "
                f"{DUMP_AGAIN}"
            )
    _explain_if_unreadable_dump(lines, given_columns)
    return None


def _layout_without_header(columns: tuple[str, ...], line: str, lines: list[str]) -> Layout | None:
    """Return the layout with these columns in which the line is a valid row, if there is one."""
    for delimiter in dict.fromkeys((*_POSSIBLE_DELIMITER.findall(line)[:3], *_USUAL_DELIMITERS)):
        full_lines = [other for other in lines if other.count(delimiter) >= len(columns) - 1]
        has_line_end = all(other.endswith(delimiter) and other.count(delimiter) >= len(columns) for other in full_lines)
        layout = Layout((*columns, LINE_END) if has_line_end else columns, delimiter)
        if layout.valid_values(line):
            return layout
    return None


def _explain_if_unreadable_dump(lines: list[str], columns: tuple[str, ...]) -> None:
    """Raise DumpError if the lines seem to be about jobs, although they have no known format."""
    for number, line in enumerate(lines, 1):
        if columns and line.strip():
            raise DumpError(
                f"line {number} does not fit the {len(columns)} names in --columns. "
                f"Give the same list as in sacct's -o option. {DUMP_AGAIN}"
            )
        if "JobId=" in line and " UserId=" in line:
            raise DumpError(f"line {number} is a jobcomp entry that another program has changed. Import the original")
        if _STATE.search(line) and _TIME.search(line):
            raise DumpError(
                f"line {number} looks like sacct's output, but there is no header, and it does not have Open XDMoD's "
                f"26 fields with times such as 2026-03-01T07:15:00. Name its columns with --columns. {DUMP_AGAIN}"
            )
