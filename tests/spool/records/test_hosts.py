import pytest
from hypothesis import given
from hypothesis import strategies as st

from spool.records.hosts import HostSet, canonical_names, same_host

names = st.lists(st.sampled_from(["c1", "c10", "a", "b"]), min_size=1, max_size=3).map(".".join)


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("c1", "c1", True),
        ("c1", "c1.a", True),
        ("c1.a", "c1.a.example", True),
        ("c1.a", "c1.b", False),
        ("c1", "c10", False),
        ("10.0.0.1", "10.0.0.2", False),
        ("", "c1", False),
    ],
)
def test_a_name_matches_itself_with_a_domain(first, second, expected):
    assert same_host(first, second) == same_host(second, first) == expected


@given(st.sets(names), names)
def test_a_set_follows_the_same_rule(members, name):
    expected = sorted(member for member in members if same_host(member, name))
    assert sorted(HostSet(members).matches(name)) == expected
    assert (name in HostSet(members)) == bool(expected)


@given(st.sets(names))
def test_only_names_of_one_host_get_the_same_canonical_name(members):
    canonical = canonical_names(members)
    for first in members:
        assert canonical[canonical[first]] == canonical[first]
        assert all(same_host(first, second) for second in members if canonical[first] == canonical[second])


def test_a_short_name_is_canonical_unless_it_could_be_two_hosts():
    assert canonical_names(["c1", "c1.a"]) == {"c1": "c1", "c1.a": "c1"}
    assert canonical_names(["c1", "c1.a", "c1.b"]) == {"c1": "c1", "c1.a": "c1.a", "c1.b": "c1.b"}
