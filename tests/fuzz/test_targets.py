"""Each target on its seeds and its findings, with no fuzzer."""

import re

import pytest

from tests.fuzz import findings
from tests.fuzz.oracles import TooSlow, deadline
from tests.fuzz.targets import TARGETS


@pytest.mark.parametrize("target", TARGETS)
def test_the_seeds(target):
    assert TARGETS[target].seeds
    for seed in TARGETS[target].seeds:
        with deadline():
            TARGETS[target](seed)


@pytest.mark.parametrize(("target", "name"), [(target, name) for target in TARGETS for name in findings.of(target)])
def test_a_finding(target, name):
    with deadline():
        TARGETS[target](findings.of(target)[name])


def test_the_deadline_stops_a_regular_expression():
    with pytest.raises(TooSlow), deadline(0.01):
        re.match("(a+)+b", "a" * 28)
