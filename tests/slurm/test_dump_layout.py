"""Splitting a row whose values contain the delimiter, compared with trying every possible split."""

import random
from collections import Counter
from contextlib import suppress
from itertools import combinations, pairwise

from slurm.dumps.columns import FREE_TEXT, PATTERNS
from slurm.dumps.layout import Layout, SplitError

_VALUES = {
    "JobID": ["7", "6_[1]", "x"],
    "User": ["ann", "7"],
    "State": ["RUNNING"],
    "JobName": ["a", "a,b", "a\nb,7", "7,RUNNING,"],
    "Comment": ["", "c1,\n"],
    "NodeList": ["c1", "c[1,3],d1", "c1\n"],
    "AllocTRES": ["cpu=4", "cpu=4,mem=8G", ""],
    "Partition": ["normal,long"],
}
_WITHOUT_COMMA = {"JobID", "User", "State"}


def _is_possible(column, value):
    if column in _WITHOUT_COMMA and "," in value:
        return False
    return PATTERNS[column].fullmatch(value) if column in PATTERNS else column in FREE_TEXT or "\n" not in value


def _every_split(columns, pieces):
    for cuts in combinations(range(1, len(pieces)), len(columns) - 1):
        values = [",".join(pieces[start:end]) for start, end in pairwise((0, *cuts, len(pieces)))]
        if all(map(_is_possible, columns, values)):
            yield values


def test_a_row_is_split_if_and_only_if_there_is_one_way_to_do_it():
    rng, seen = random.Random(1), Counter()
    for _ in range(2000):
        columns = tuple(rng.sample(list(_VALUES), rng.randint(2, 5)))
        text = ",".join(rng.choice(_VALUES[column]) for column in columns)
        if text.count(",") < len(columns):
            continue
        ways = list(_every_split(columns, text.split(",")))
        values = None
        with suppress(SplitError):
            values = Layout(columns, ",").split(text)
        assert values == (ways[0] if len(ways) == 1 else None), (columns, text)
        seen[min(len(ways), 2)] += 1
    assert min(seen[0], seen[1], seen[2]) > 100
