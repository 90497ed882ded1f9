"""The long form: `python -m tests.faults --faults 10000 --sweep`."""

import argparse
import itertools
import time
from collections import Counter

from tests.faults.runs import AT_A_POINT, at_point, at_random


def runs(options):
    if options.point:
        yield at_point(options.point, options.fault)
        return
    count = 0
    for seed in itertools.count(options.seed):
        if count >= options.faults:
            break
        run = at_random(seed)
        count += run.faults.total()
        yield run
    if options.sweep:
        points = range(1, at_point(0, None).points + 1)
        yield from itertools.starmap(at_point, itertools.product(points, AT_A_POINT[:4]))


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.faults")
    parser.add_argument("--faults", type=int, default=10_000, help="go on with new seeds until so many have struck")
    parser.add_argument("--seed", type=int, default=0, help="the first seed")
    parser.add_argument("--sweep", action="store_true", help="also a crash and an error at every point of one story")
    parser.add_argument("--point", type=int, help="only this point of the sweep")
    parser.add_argument("--fault", choices=AT_A_POINT, default=AT_A_POINT[0], help="the fault at that point")
    started, kinds, operations, totals = time.monotonic(), Counter(), Counter(), Counter()
    for run in runs(parser.parse_args()):
        for (fault, operation), count in run.faults.items():
            kinds[fault] += count
            operations[operation] += count
        witness = run.site.witness
        totals.update({"runs": 1, "faults": run.faults.total(), "records sealed": len(witness.sealed)})
        totals.update({"hours pruned": len(witness.pruned), "recorded outbox losses": len(witness.dropped)})
    for counts in (kinds, operations, totals):
        print(*(f"{count:8} {name}" for name, count in counts.most_common()), "", sep="\n")
    print(f"every promise was kept, in {time.monotonic() - started:.0f} s; the last run's digest: {run.digest()[:16]}")


main()
