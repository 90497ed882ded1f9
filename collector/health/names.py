"""One name for a node that Slurm and the node itself spell differently."""

from collections import defaultdict
from collections.abc import Iterable


def unify(names: Iterable[str]) -> dict[str, str]:
    """`c1.example` becomes `c1` if both are there, and no other name starts with `c1.`."""
    by_short = defaultdict(set)
    for name in names:
        by_short[name.partition(".")[0]].add(name)
    return {
        name: short if short in same and len(same) == 2 else name for short, same in by_short.items() for name in same
    }
