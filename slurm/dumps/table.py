"""Reading the rows of a table that `sacct -P` or `sacct -p` printed. A row can have several lines."""

import csv
import re
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import takewhile

from slurm.dumps.columns import FREE_TEXT, LINE_END, is_known, standard_name
from slurm.dumps.layout import Layout, SplitError
from slurm.dumps.rows import DUMP_AGAIN, BadRow, DumpError, Line, Row

#: The delimiter between two names. A spreadsheet may have quoted the names.
_DELIMITER_IN_HEADER = re.compile(r'[A-Za-z]"?([^A-Za-z"]{1,40})"?[A-Za-z]')
_MAX_LINES_PER_ROW = 100
#: How many lines with a delimiter may be read ahead in vain. Each row, good or bad, earns one back.
#: So a long stretch of damaged rows is read about twice.
_MAX_LOOKAHEAD_CREDIT = 3 * _MAX_LINES_PER_ROW
_MAY_BE_PART_OF_NAME = "the line before it ends inside a job's name or other text, and this line may be part of that"
_MAY_BE_REST_OF_ROW = "it follows many damaged rows, and may be the rest of one that has several lines"


def header_layout(text: str) -> Layout | None:
    """Return the layout that a header line describes, or None if the line is no header."""
    match = _DELIMITER_IN_HEADER.search(text)
    if match is None:
        return None
    delimiter = match[1]
    names = text.split(delimiter)
    if '"' in text and len(delimiter) == 1:
        with suppress(csv.Error, ValueError):
            (names,) = csv.reader([text], delimiter=delimiter, strict=True)
    columns = [standard_name(name) for name in names]
    if sum(map(is_known, columns)) < 2 or not all(name.isalpha() for name in columns if name):
        return None
    if not columns[-1]:
        columns[-1] = LINE_END
    return Layout(tuple(columns), delimiter)


def checked_layout(layout: Layout, origin: str) -> Layout:
    """Return the layout if it has the columns that identify a job and say when it ran. Raises DumpError."""
    missing = [] if {"JobID", "JobIDRaw"} & set(layout.columns) else ["JobIDRaw"]
    if "Submit" not in layout.columns:
        missing.append("Submit")
    if missing:
        raise DumpError(
            f"{origin} has no {' and no '.join(missing)}. A job is identified by its id and its submit time, "
            f"because Slurm reuses ids. {DUMP_AGAIN}"
        )
    columns = {"Elapsed" if name == "ElapsedRaw" else name for name in layout.columns}
    if len(columns & {"Start", "End", "Elapsed"}) < 2:
        raise DumpError(f"{origin} needs two of Start, End and Elapsed, which say when a job ran. {DUMP_AGAIN}")
    return layout


class TableReader:
    """Yields the rows of a table. A header among them starts a new table, as in dumps that were concatenated."""

    def __init__(self, lines: Iterator[Line], layout: Layout) -> None:
        self._lines = lines
        self._layout = layout
        #: Lines that were read ahead, in order.
        self._ahead: deque[Line] = deque()
        self._lookahead_credit = _MAX_LOOKAHEAD_CREDIT
        #: The last line that may belong to a row which was given up for lack of credit.
        self._last_doubtful_line = 0

    def __iter__(self) -> Iterator[Row | BadRow]:
        header_problem = None
        while line := self._next_line():
            number, text = line
            if self._is_blank(text):
                continue
            if layout := _repeated_header(text):
                try:
                    self._layout, header_problem = checked_layout(layout, f"the header in line {number}"), None
                    continue
                except DumpError as error:
                    header_problem = str(error)
            if header_problem:
                yield BadRow(number, text, header_problem)
                continue
            self._lookahead_credit = min(self._lookahead_credit + 1, _MAX_LOOKAHEAD_CREDIT)
            is_doubtful = number <= self._last_doubtful_line and self._may_be_rest_of_row(text)
            for row in self._rows_from(number, text):
                if is_doubtful and isinstance(row, Row):
                    yield BadRow(row.line, row.text, f"{_MAY_BE_REST_OF_ROW}. {DUMP_AGAIN}")
                else:
                    yield row

    def _rows_from(self, number: int, text: str) -> Iterable[Row | BadRow]:
        """Return the row that starts with a line, or the bad rows that take its place."""
        try:
            values = self._layout.split(text)
        except SplitError as error:
            return self._row_of_several_lines(number, text, str(error))
        return [self._with_rest_of_last_value(number, text, values)]

    def _may_be_rest_of_row(self, text: str) -> bool:
        """Return whether a line may continue a row that was given up. A whole row ends the doubt about later lines."""
        if self._layout.valid_values(text) is None:
            return True
        self._last_doubtful_line = 0
        return self._layout.columns[0] in FREE_TEXT  # its first value may have started in an earlier line

    def _next_line(self) -> Line | None:
        return self._ahead.popleft() if self._ahead else next(self._lines, None)

    def _is_blank(self, text: str) -> bool:
        return not text.strip(f'{self._layout.delimiter} \t"')

    def _with_rest_of_last_value(self, number: int, text: str, values: list[str]) -> Row:
        """Return a row. If its last column is free text, the following lines that are no rows belong to that."""
        layout = self._layout
        if layout.columns[-1] in FREE_TEXT:
            for _ in range(_MAX_LINES_PER_ROW):
                line = self._next_line()
                if line is None:
                    break
                _, more = line
                if layout.starts_like_row(more) or _repeated_header(more):
                    self._ahead.appendleft(line)
                    break
                if not self._is_blank(more):
                    text += f"\n{more}"
                    values[-1] += f"\n{more}"
        return Row(number, text, layout.columns, values)

    def _row_of_several_lines(self, number: int, first: str, cause: str) -> Iterator[Row | BadRow]:
        """Complete a row with the lines that follow. If that fails, those lines are read again."""
        layout = self._layout
        is_in_first_value = layout.columns[0] in FREE_TEXT and layout.delimiter not in first
        text = first
        taken: list[Line] = []
        reached_row = False
        max_lines = _MAX_LINES_PER_ROW if layout.reaches_free_text(first) else 0
        credit = self._lookahead_credit
        while len(taken) < max_lines and credit > 0 and (line := self._next_line()):
            taken.append(line)
            _, more = line
            if layout.delimiter in more:
                credit -= 1
            reached_row = not is_in_first_value and layout.valid_values(more) is not None
            if reached_row:
                break
            text += f"\n{more}"
            can_complete = layout.delimiter in more or '"' in more
            if can_complete and (values := layout.valid_values(text)):
                yield self._with_rest_of_last_value(number, text, values)
                return
        for _, more in list(takewhile(lambda line: layout.delimiter not in line[1], taken)):  # these start no row
            first += f"\n{more}"
            del taken[0]
        self._lookahead_credit = credit
        if credit == 0 and not reached_row:
            self._last_doubtful_line = number + _MAX_LINES_PER_ROW
        yield BadRow(number, first, f"{cause}. {DUMP_AGAIN}")
        if reached_row and len(taken) == 1 and layout.ends_in_free_text(first):
            yield BadRow(*taken.pop(), f"{_MAY_BE_PART_OF_NAME}. {DUMP_AGAIN}")
        self._ahead.extendleft(reversed(taken))


def _repeated_header(text: str) -> Layout | None:
    return header_layout(text) if "JobID" in text or "jobid" in text or "Submit" in text else None
