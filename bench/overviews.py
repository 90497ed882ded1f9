"""`report` and `coverage` over a day of 500 nodes beside release 0.1. BENCH_NODES scales it down."""

import os
import shutil
from pathlib import Path

from bench.measure import best, jobspool, measure, show
from bench.release import run_with, unpack_release
from bench.tables import fill_day

_NODES = min(int(os.environ.get("BENCH_NODES", 500)), 500)


def compare_overviews(release: Path, unsummarised: Path, day: Path) -> None:
    commands = {"report": ("--html", "-"), "coverage": ()}
    for name, options in commands.items():
        ours = best(jobspool(day, name, *options), 7).cpu_seconds
        peer = best(run_with(jobspool(unsummarised, name, *options), release), 1).cpu_seconds
        show(name, ours, "CPU s")
        show("release 0.1, against that", peer / ours, "times", least=20)
    shutil.rmtree(day / "state/digests")
    for name, options in commands.items():
        show(f"{name} without the digests", measure(jobspool(day, name, *options)).cpu_seconds, "CPU s")


def run(directory: Path) -> None:
    unsummarised, day, _ = fill_day(directory, _NODES)
    compare_overviews(unpack_release(directory), unsummarised, day)
