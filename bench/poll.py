"""A poll of 100,000 jobs, beside splitting the same output into fields in plain Python."""

import os
import shlex
import shutil
import sys
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from bench import stand_in
from bench.busy_cluster import BusyCluster
from bench.measure import JOBSPOOL, Cost, best, measure, show
from slurm.commands import Commands
from slurm.details import ALL_DETAILS
from spool.records.times import DAY

_JOBS = 100_000
_INTERVAL_SECONDS = 60
_MARK = "~01234567"

_POLL = """
import sys
from pathlib import Path
from collector.config.site import Site
from collector.polling.backends import backend_of
from collector.polling.poll import Poll
site = Site.find(Path(sys.argv[1]), Path(sys.argv[2]), None)
reports = Poll(site.store, site.cluster, "head", backend_of(site, 600), clock=lambda: int(sys.argv[3])).run()
sys.exit("; ".join(problem for report in reports.values() for problem in report.problems) or None)
"""
_SPLIT = """
import sys
mark = sys.argv[2]
rows = [row.split(mark) for row in open(sys.argv[1], "rb").read().decode().split(mark + "\\n")]
"""
#: Most of the peer's time goes into keeping its rows, so this shows what splitting alone costs.
_SPLIT_AND_DROP = """
import sys
mark = sys.argv[2]
for row in open(sys.argv[1], encoding="utf-8"):
    row.split(mark)
"""


def _install(directory: Path) -> None:
    (directory / "bench.toml").write_text('cluster = "bench"\n[slurm]\nenabled = true\n')
    for command in stand_in.COMMANDS:
        words = shlex.join([sys.executable, "-IS", stand_in.__file__, str(directory), command])
        (directory / command).write_text(f'#!/bin/sh\nexec {words} "$@"\n')
        (directory / command).chmod(0o755)


def _own_cost(directory: Path, command: Sequence[str | Path]) -> Cost:
    """Less the CPU time of the stand-ins."""
    (log := directory / stand_in.CPU_LOG).write_text("")
    cost = measure(["env", f"PATH={directory}:{os.environ['PATH']}", *command])
    return replace(cost, cpu_seconds=cost.cpu_seconds - sum(map(float, log.read_text().split())))


def _save_output(directory: Path) -> Path:
    """All that a poll reads."""
    with (path := directory / "output").open("w") as output:

        def save(command: Sequence[str]) -> bytes:
            output.writelines(stand_in.answer(str(directory), command[0], list(command[1:])))
            return b""

        commands = Commands(save, lambda: _MARK, ALL_DETAILS)
        commands.nodes()
        commands.queue()
        commands.accounted(0, 0)
    return path


def _poll(directory: Path, which: str, now: int) -> None:
    """Each run starts from a copy of the same root, and the last one's is kept for the next poll."""
    root, trial, costs = directory / "polled", directory / "trial", []
    root.mkdir(exist_ok=True)
    output = _save_output(directory)
    for _ in range(3):
        shutil.rmtree(trial, ignore_errors=True)
        shutil.copytree(root, trial)
        costs.append(_own_cost(directory, [sys.executable, "-c", _POLL, trial, directory / "bench.toml", str(now)]))
    shutil.rmtree(root)
    trial.rename(root)
    ours = min(cost.cpu_seconds for cost in costs)
    peer, bare = (best([sys.executable, "-c", code, output, _MARK]).cpu_seconds for code in (_SPLIT, _SPLIT_AND_DROP))
    show(f"{which} poll: Slurm's output", output.stat().st_size / 1e6, "MB")
    show(f"{which} poll, with its start-up", ours, "CPU s")
    show(f"{which} poll, against splitting", ours / peer, "times", most=10)
    show(f"{which} poll, against splitting that keeps nothing", ours / bare, "times")
    show(f"{which} poll: peak memory", max(cost.peak_mib for cost in costs), "MiB", most=300)


def _collect(directory: Path, which: str) -> None:
    root = directory / "collected"
    (root / "state/queued").unlink(missing_ok=True)  # so that a summary of the queue is due
    cost = _own_cost(directory, [*JOBSPOOL, "collect", "--root", root, "--config", directory / "bench.toml"])
    show(f"{which} collect, with lifecycles and a queue summary", cost.cpu_seconds, "CPU s")
    show(f"{which} collect: peak memory", cost.peak_mib, "MiB")


def run(directory: Path) -> None:
    _install(directory)
    # Both polls are on one day, as the first poll of a day archives every job again.
    now = int(time.time()) - _INTERVAL_SECONDS
    cluster = BusyCluster(_JOBS, min(now, now // DAY * DAY + DAY - _INTERVAL_SECONDS - 1))
    for which in ("first", "steady"):
        cluster.write(directory)
        _poll(directory, which, cluster.now)
        _collect(directory, which)
        cluster.advance(_INTERVAL_SECONDS, _JOBS // 100)
