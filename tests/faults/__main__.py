"""The long run of the fault harness: `python -m tests.faults --faults 10000 --sweep`."""

import argparse
import itertools
import time
from collections import Counter

from tests.faults.runs import CRASHES_AND_ERRORS, POINT_FAULTS, at_point, at_random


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
        yield from itertools.starmap(at_point, itertools.product(points, CRASHES_AND_ERRORS))


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.faults")
    parser.add_argument("--faults", type=int, default=10_000, help="try new seeds until this many faults were injected")
    parser.add_argument("--seed", type=int, default=0, help="the first seed")
    parser.add_argument("--sweep", action="store_true", help="also inject a fault at every point of one scenario")
    parser.add_argument("--point", type=int, help="run only this point of the sweep")
    parser.add_argument("--fault", choices=POINT_FAULTS, default=POINT_FAULTS[0], help="the fault at that point")
    started, kinds, operations, totals = time.monotonic(), Counter(), Counter(), Counter()
    for run in runs(parser.parse_args()):
        for (fault, operation), count in run.faults.items():
            kinds[fault] += count
            operations[operation] += count
        observer = run.site.observer
        totals.update({"runs": 1, "faults": run.faults.total(), "records sealed": len(observer.sealed)})
        totals.update({"hours pruned": len(observer.pruned), "recorded outbox losses": len(observer.dropped)})
    for counts in (kinds, operations, totals):
        print(*(f"{count:8} {name}" for name, count in counts.most_common()), "", sep="\n")
    print(f"all guarantees held, in {time.monotonic() - started:.0f} s; the last run's digest: {run.digest()[:16]}")


main()
