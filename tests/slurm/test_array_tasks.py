import pytest
from hypothesis import given
from hypothesis import strategies as st

from slurm.array_tasks import ArrayTasks

RANGES = st.builds(range, st.integers(0, 60), st.integers(0, 90), st.integers(1, 7))


@given(st.lists(RANGES, max_size=4))
def test_folding_and_reading_keep_the_indexes(ranges):
    indexes = sorted({index for some in ranges for index in some})
    tasks = ArrayTasks.parse(str(ArrayTasks.of(indexes)))
    assert (list(tasks), len(tasks)) == (indexes, len(indexes))
    assert [index for index in range(100) if index in tasks] == indexes


@pytest.mark.parametrize(
    ("indexes", "text"),
    [
        ([10, 5], "5,10"),
        ([0], "0"),
        ([1, 3, 4, 5, 9], "1,3-5,9"),
        ([5, 10, 15], "5,10,15"),
        (range(1, 50, 3), "1-49:3"),
    ],
)
def test_indexes_are_folded_as_people_write_them(indexes, text):
    assert str(ArrayTasks.of(indexes)) == text


def test_a_list_can_have_a_limit_and_millions_of_tasks():
    tasks = ArrayTasks.parse("0-3999998:2,4000000%50")
    assert (len(tasks), tasks.limit, 3999998 in tasks, 3999999 in tasks) == (2000001, 50, True, False)


@pytest.mark.parametrize("text", [None, "", "1-5,7...", "5-1", "1-9:0", "1-5,3", "0-9999999", "1-2%x", "0xFF", "1,,2"])
def test_an_invalid_list_has_no_tasks(text):
    assert not ArrayTasks.parse(text)
