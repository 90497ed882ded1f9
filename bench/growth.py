"""What ten times as many steps, nodes of one job, array tasks or cluster names cost."""

import shutil
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from msgspec.structs import replace

from bench.measure import jobspool, measure, show
from collector.polling.poll import Poll
from slurm.backend import Answer, NodeRow
from spool.batch import deliver
from spool.records.event import PolledJob
from spool.records.hook import Hook
from spool.records.record import make_record
from spool.records.sonar import SampleAttributes
from spool.records.times import HOUR, moment
from spool.store import Store

_START = int(time.time()) - HOUR // 2
_RUNNING = PolledJob(7, _START, "RUNNING", accounted=True, user="ann", start=_START, nodes="c1", requested_cpus=1)
_ENDED = replace(_RUNNING, state="COMPLETED", end=_START + 60, exit_code=0, user_cpu_seconds=1)

#: Each piece of work with its CPU time.
Costs = Iterator[tuple[str, float]]


class _Accounting:
    """A Slurm that gives the same rows at every call. `bench/poll.py` measures the parsing."""

    def __init__(self, rows: list[PolledJob]) -> None:
        self._rows = rows

    def queue(self) -> Answer[PolledJob]:
        return Answer([replace(row, accounted=False) for row in self._rows if not row.step])

    def accounted(self, *_: object) -> Answer[PolledJob]:
        return Answer([replace(row) for row in self._rows])

    ended = accounted_by_id = accounted

    def nodes(self) -> Answer[NodeRow]:
        return Answer()


def _poll(root: Path, rows: list[PolledJob]) -> float:
    started = time.process_time()
    Poll(Store.at(root), "bench", "head", _Accounting(rows)).run()
    return time.process_time() - started


def _command(root: Path, *words: str | Path) -> float:
    return measure(jobspool(root, str(words[0]), *words[1:])).cpu_seconds


def _steps(root: Path, count: int) -> Costs:
    steps = [replace(_ENDED, step=str(number)) for number in range(count + 1)]
    yield "first poll", _poll(root, [_RUNNING, *steps[:-1]])
    yield "unchanged poll", _poll(root, [_RUNNING, *steps[:-1]])
    yield "lifecycle and merge", _command(root, "collect", "--flush")
    yield "one more step", _poll(root, [_RUNNING, steps[-1]]) + _command(root, "collect", "--flush")
    yield "job", _command(root, "job", "7")


def _nodes(root: Path, count: int) -> Costs:
    nodes = f"c[1-{count}]"
    hooks = (
        Hook(moment(_START + delay + number % 3), "bench", f"c{number}", kind, "7", 0, nodes=nodes)
        for kind, delay in (("prolog", 0), ("epilog", 60))
        for number in range(1, count + 1)
    )
    deliver(Store.at(root).spool, "hooks", map(make_record, hooks))
    _poll(root, [replace(_ENDED, nodes=nodes)])
    yield "lifecycle and merge", _command(root, "collect", "--flush")
    yield "job", _command(root, "job", "7")


def _tasks(root: Path, count: int) -> Costs:
    tasks = [replace(_ENDED, job_id=7 + number, array_job_id=7, array_task_id=number) for number in range(count)]
    yield "first poll", _poll(root, tasks)
    yield "unchanged poll", _poll(root, tasks)
    yield "lifecycles and merge", _command(root, "collect", "--flush")
    yield "job", _command(root, "job", "7")
    yield "jobs", _command(root, "jobs")


def _clusters(root: Path, count: int) -> Costs:
    samples = (SampleAttributes(moment(_START - 2 * HOUR), f"cluster{number}", "c1") for number in range(count))
    deliver(Store.at(root).spool, "c1", map(make_record, samples))
    yield "merge and caches", _command(root, "collect", "--flush")  # so that no backlog is left to the next pass
    yield "idle collect", _command(root, "collect")
    yield "export", _command(root, "export", root / "export")
    for command in ("status", "cat", "verify", "jobs", "coverage"):
        yield command, _command(root, command)


def _least(work: Callable[[Path, int], Costs], root: Path, size: int, runs: int) -> dict[str, float]:
    least: dict[str, float] = {}
    for _ in range(runs):
        root.mkdir()
        for what, seconds in work(root, size):
            least[what] = min(seconds, least.get(what, sys.float_info.max))
        shutil.rmtree(root)
    return least


def run(directory: Path) -> None:
    for name, work, size, runs in (
        ("steps", _steps, 5000, 3),
        ("nodes of one job", _nodes, 500, 3),
        ("array tasks", _tasks, 2000, 3),
        ("cluster names", _clusters, 300, 1),
    ):
        small, large = (_least(work, directory / "root", count, runs) for count in (size, 10 * size))
        for what, seconds in large.items():
            show(f"{10 * size} {name}: {what}, {seconds:.1f} s", seconds / small[what], "times", most=12)
