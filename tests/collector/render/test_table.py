"""The layout of tables."""

import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from collector.render import hardware_tables, job_tables, tables
from collector.render.columns import Column, Hide, select_columns
from collector.render.table import table_lines
from collector.render.terminal import PLAIN, Terminal, display_width
from spool.errors import UsageError

COLUMNS = (Column("NAME", "name"), Column("NOTE", "note", rank=2), Column("COUNT", "count", rank=1))
ROWS = [{"name": "first", "note": "a note", "count": 1}, {"name": "second", "note": None, "count": 200}]
ALL_TABLES = {
    f"{module.__name__}.{name}": value
    for module in (tables, job_tables, hardware_tables)
    for name, value in vars(module).items()
    if isinstance(value, tuple) and isinstance(value[0], Column)
} | {"totals": job_tables.total_columns("user")}


def lines(rows, columns=COLUMNS, width=None):
    return list(table_lines(rows, columns, Terminal(width=width)))


def test_text_is_aligned_left_and_numbers_right():
    assert lines(ROWS) == ["NAME    NOTE    COUNT", "first   a note      1", "second  -         200"]


def test_the_least_important_column_is_dropped_first():
    assert lines(ROWS, width=21)[0].split() == ["NAME", "NOTE", "COUNT"]
    assert lines(ROWS, width=20)[0].split() == ["NAME", "COUNT"]
    assert lines(ROWS, width=10)[0].split() == ["NAME"]


@given(st.lists(st.tuples(st.text(max_size=150), st.text(max_size=150), st.integers(0, 10**12)), min_size=1))
def test_no_text_makes_a_line_too_wide_or_controls_the_terminal(values):
    rows = [{"name": name, "note": note, "count": count} for name, note, count in values]
    for line in lines(rows, width=80):
        assert display_width(line) <= 80
        assert not any(character < " " or "\x7f" <= character <= "\x9f" for character in line)


def test_text_that_is_too_wide_continues_in_its_column():
    words = [f"word{number}" for number in range(40)]
    _, *body = lines([{"name": " ".join(words)}], COLUMNS[:1], width=30)
    assert " ".join(body).split() == words


def test_a_pipe_gets_whole_lines_and_one_long_cell_widens_no_other_row():
    rows = [{"name": name, "count": 1} for name in ("a", "x" * 999)]
    assert lines(rows, COLUMNS[::2])[1:] == ["a         1", "x" * 999 + "      1"]


def test_a_pipe_gets_its_first_lines_before_the_rows_end():
    endless = ({"name": "n", "note": "", "count": count} for count in itertools.count())
    assert len(list(itertools.islice(table_lines(endless, COLUMNS, PLAIN), 5000))) == 5000


def test_a_column_that_says_nothing_is_hidden_unless_it_is_asked_for():
    columns = [Column("NAME", "name"), Column("GPUS", "gpus", hide=Hide.IF_UNKNOWN)]
    assert lines([{"name": "a"}], columns)[0] == "NAME"
    assert lines([{"name": "a"}], select_columns(["gpus"], columns, ())) == ["GPUS", "-"]


def test_an_unknown_column_gets_a_suggestion():
    with pytest.raises(UsageError, match=r"Invalid column 'cuont'\. Did you mean count"):
        select_columns(["cuont"], COLUMNS, ())


@pytest.mark.parametrize("name", ALL_TABLES)
def test_headers_have_one_style_and_differ(name):
    headers = [column.header for column in ALL_TABLES[name]]
    assert len(set(headers)) == len(headers)
    assert all(header.isidentifier() and header.isupper() for header in headers)
