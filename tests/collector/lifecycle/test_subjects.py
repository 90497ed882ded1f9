import pytest
from hypothesis import given
from hypothesis import strategies as st

from collector.lifecycle.subjects import Subject

TEXT = st.text(" ab/.", max_size=6)


def test_keys_have_the_format_that_existing_ledgers_store():
    node = Subject.node("A", "/my dag")
    assert (node.key, node.parent.key, node.parent.parent) == ("node A /my dag", "node  /my dag", None)
    assert Subject.condor_job("7.0", "/log").key == "job 7.0"
    assert Subject.condor_job("0.2147483647.1", "/log").key == "job 0.2147483647.1 /log"
    assert Subject.slurm_job("7").key == "slurm 7"


@given(name=TEXT, workflow=st.none() | TEXT)
def test_a_subject_equals_the_one_read_from_its_key(name, workflow):
    for subject in (Subject.node(name, workflow), Subject.condor_job(name, workflow), Subject.slurm_job(name)):
        assert Subject.from_key(subject.key) == subject


@pytest.mark.parametrize("key", ["", "node", "node A", "workflow /dag", "slurp 7"])
def test_a_damaged_key_is_invalid(key):
    with pytest.raises(ValueError):
        Subject.from_key(key)
