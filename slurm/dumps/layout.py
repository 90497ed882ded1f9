"""Splitting a row of sacct into its values. sacct does not quote, so a value can contain the delimiter."""

import csv
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass

from slurm.dumps.columns import FREE_TEXT, LINE_END, LISTS, PATTERNS

#: The time that splitting takes grows with the square of this.
_MAX_EXTRA_DELIMITERS = 100
#: As in `CANCELLED by 5`.
_MAX_WORDS = 3
#: A line with this many delimiters is more likely a damaged row than part of a name.
_MIN_DELIMITERS_OF_ROW = 3


class SplitError(ValueError):
    """A row cannot be split safely."""


@dataclass(frozen=True)
class Layout:
    """The columns and the delimiter of a table."""

    columns: tuple[str, ...]
    delimiter: str

    def split(self, text: str) -> list[str]:
        """Return a value for each column. Raises SplitError."""
        if '"' in text and (values := self._quoted_values(text)):
            return values
        pieces = text.split(self.delimiter)
        if len(pieces) == len(self.columns):
            if pieces[-1] and self.columns[-1] == LINE_END:
                raise SplitError(f"the row does not end with {self.delimiter!r}, as the others do")
            return pieces
        ways = self._ways_to_join(pieces)
        if len(ways) == 1:
            return ways[0]
        cause = f"the row has {len(pieces)} fields instead of {len(self.columns)}"
        if ways:
            cause += f", and more than one column could contain the delimiter {self.delimiter!r}"
        raise SplitError(cause)

    def valid_values(self, text: str) -> list[str] | None:
        """Return the values, or None unless the text is one row in which each value looks right for its column."""
        with suppress(SplitError):
            values = self.split(text)
            if all(map(_fits, self.columns, values)):
                return values
        return None

    def starts_like_row(self, text: str) -> bool:
        """Return whether a line can be the start of a row. Otherwise it can only be the rest of a job's name."""
        delimiters = text.count(self.delimiter)
        if delimiters >= min(_MIN_DELIMITERS_OF_ROW, len(self.columns) - 1):
            return True
        whole_values = text.split(self.delimiter)[:-1]
        return delimiters > 0 and all(map(_fits, self.columns, whole_values))

    def reaches_free_text(self, text: str) -> bool:
        """Return whether a line has enough fields to be the first of a row with several lines."""
        return not FREE_TEXT.isdisjoint(self.columns[: text.count(self.delimiter) + 1])

    def ends_in_free_text(self, text: str) -> bool:
        """Return whether a line with too few fields ends in a column that can contain a newline."""
        index = text.count(self.delimiter)
        return index < len(self.columns) and self.columns[index] in FREE_TEXT

    def _quoted_values(self, text: str) -> list[str] | None:
        """Return the values of a row that a spreadsheet has quoted, or None if it is not such a row.

        Raises SplitError if a quoted value continues in the next line.
        """
        if len(self.delimiter) == 1 and (text.startswith('"') or f'{self.delimiter}"' in text):
            if text.count('"') % 2:
                raise SplitError("a quotation mark is not closed")
            with suppress(csv.Error, ValueError):
                (values,) = csv.reader([text], delimiter=self.delimiter, strict=True)
                if len(values) == len(self.columns):
                    return values
        return None

    def _ways_to_join(self, pieces: list[str]) -> list[list[str]]:
        """Return up to two ways to join neighbouring pieces so that each column gets a value that fits it."""
        if not 0 < len(pieces) - len(self.columns) <= _MAX_EXTRA_DELIMITERS:
            return []
        possible_ends = self._possible_ends(pieces)
        if not possible_ends:
            return []
        # For each number of pieces, the ways in which the columns so far can use exactly that many.
        ways: dict[int, list[list[str]]] = {0: [[]]}
        for column, ends in zip(self.columns, possible_ends, strict=True):
            max_pieces = self._max_pieces(column)
            longer_ways: dict[int, list[list[str]]] = defaultdict(list)
            for start, earlier_values in ways.items():
                for end in ends.intersection(range(start + 1, start + max_pieces + 1)):
                    if len(longer_ways.get(end, ())) >= 2:
                        continue
                    value = self.delimiter.join(pieces[start:end])
                    if _fits(column, value):
                        longer_ways[end] += [[*values, value] for values in earlier_values]
            ways = longer_ways
        return ways.get(len(pieces), [])[:2]

    def _possible_ends(self, pieces: list[str]) -> list[set[int]] | None:
        """Return for each column after how many pieces its value may end, or None if the pieces cannot be a row.

        This narrows the search for a way to join them. It works backwards from the last column.
        To be quick, it looks at one piece at a time, so it leaves some ends that are impossible.
        """
        possible_ends = []
        ends = {len(pieces)}
        for index, column in reversed(list(enumerate(self.columns))):
            possible_ends.append(ends)
            ends = self._possible_starts(column, pieces, ends, earliest=index)  # each earlier column needs a piece
            if not ends:
                return None
        return possible_ends[::-1]

    def _possible_starts(self, column: str, pieces: list[str], ends: set[int], earliest: int) -> set[int]:
        """Return at which pieces a column's value may start, if it has one of the given ends."""
        max_pieces = self._max_pieces(column)
        if max_pieces == 1:
            return {end - 1 for end in ends if end > earliest and _fits(column, pieces[end - 1])}
        starts: set[int] = set()
        for start in reversed(range(max(min(ends) - max_pieces, earliest), max(ends))):
            reaches_end = start + 1 in ends or start + 1 in starts
            if reaches_end and (column in FREE_TEXT or "\n" not in pieces[start]):
                starts.add(start)
        return starts

    def _max_pieces(self, column: str) -> int:
        """Return into how many pieces the delimiter can cut one value of a column."""
        if column in FREE_TEXT or (column in LISTS and self.delimiter == ","):
            return _MAX_EXTRA_DELIMITERS + 1
        return _MAX_WORDS if column in PATTERNS and self.delimiter == " " else 1


def _fits(column: str, value: str) -> bool:
    if pattern := PATTERNS.get(column):
        return pattern.fullmatch(value) is not None
    return column in FREE_TEXT or "\n" not in value
