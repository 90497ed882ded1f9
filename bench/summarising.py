"""`collect` on an hour of 10,000 nodes, with its summaries and tables, beside `collect` of release 0.1."""

import os
import shutil
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from bench.generate import INTERVAL, START
from bench.measure import jobspool, measure, peak_mib_with_children, show, skipping
from bench.release import run_with, unpack_release
from bench.scheduled import ScheduledNode
from spool.hints import FileNameHint, hinted_name
from spool.records.times import HOUR, hour_of

_NODES = int(os.environ.get("BENCH_NODES", 10_000))
_MINUTES = HOUR // INTERVAL
#: The hour is sealed by then.
_AFTERWARDS = START + HOUR + 900

_Collect = Callable[[Path, float], list[str | Path]]


def _file_name() -> str:
    return hinted_name(FileNameHint(hour_of(START), hour_of(START), frozenset({"sample"})))


def _write_node(task: tuple[Path, int]) -> dict[int, bytes]:
    """Write a node's hour as one file, and as a file for each minute. Return its lifecycles by minute."""
    directory, number = task
    node = ScheduledNode(number)
    minutes = [node.records(START + INTERVAL * minute + INTERVAL - 1) for minute in range(_MINUTES)]
    (directory / "whole" / node.name).mkdir()
    (directory / "whole" / node.name / _file_name()).write_bytes(b"".join(sample for sample, _ in minutes))
    for minute, (sample, _) in enumerate(minutes):
        (directory / str(minute) / node.name).write_bytes(sample)
    return {minute: b"".join(lifecycles) for minute, (_, lifecycles) in enumerate(minutes) if lifecycles}


def fill(directory: Path, nodes: int) -> None:
    for name in ("whole/_lifecycle", *map(str, range(_MINUTES))):
        (directory / name).mkdir(parents=True)
    with ProcessPoolExecutor() as pool:
        of_nodes = list(pool.map(_write_node, [(directory, number) for number in range(nodes)], chunksize=50))
    for minute in range(_MINUTES):
        data = b"".join(lifecycles.get(minute, b"") for lifecycles in of_nodes)
        (directory / str(minute) / "_lifecycle").write_bytes(data)
        (directory / "whole/_lifecycle" / f"{minute}.jsonl").write_bytes(data)


def _new_root(directory: Path) -> Path:
    shutil.rmtree(root := directory / "root", ignore_errors=True)
    root.mkdir()
    return root


def at_once(directory: Path, collect: _Collect) -> list[str | Path]:
    """Return the command for a new root that has the whole hour in its spool."""
    root = _new_root(directory)
    shutil.copytree(directory / "whole", root / "spool", copy_function=os.link)
    return collect(root, _AFTERWARDS)


def minute_by_minute(directory: Path, collect: _Collect) -> float:
    """Return the CPU time of a pass after each minute, and of the passes that seal and summarise the hour."""
    root, seconds = _new_root(directory), 0.0
    for minute in range(_MINUTES):
        for path in (directory / str(minute)).iterdir():
            (producer := root / "spool" / path.name).mkdir(parents=True, exist_ok=True)
            os.link(path, producer / (f"{minute}.jsonl" if path.name == "_lifecycle" else _file_name()))
        seconds += measure(collect(root, START + INTERVAL * (minute + 1))).cpu_seconds
    return seconds + measure(collect(root, _AFTERWARDS)).cpu_seconds


def compare(directory: Path, release: Path) -> None:
    def flags(clock: float) -> list[str]:
        return ["--flush"] if clock == _AFTERWARDS else []  # so that one pass does all the work that is left

    def ours(root: Path, clock: float) -> list[str | Path]:
        return run_with(jobspool(root, "collect", *flags(clock)), clock=clock)

    def peer(root: Path, clock: float) -> list[str | Path]:
        return run_with(jobspool(root, "collect", *flags(clock)), release, clock)

    def without_caches(root: Path, clock: float) -> list[str | Path]:
        return [*skipping(root, "tables", "digests"), *ours(root, clock)]

    our_seconds, peer_seconds = (measure(at_once(directory, collect)).cpu_seconds for collect in (ours, peer))
    show("the hour at once", our_seconds, "CPU s")
    show("against release 0.1", our_seconds / peer_seconds, "times", most=2)
    only_summaries = measure(at_once(directory, without_caches)).cpu_seconds
    show("without the tables and digests, against release 0.1", only_summaries / peer_seconds, "times", most=2)
    show("its peak memory, workers included", peak_mib_with_children(at_once(directory, ours)), "MiB", most=400)
    our_seconds, peer_seconds = (minute_by_minute(directory, collect) for collect in (ours, peer))
    show("minute by minute", our_seconds, "CPU s")
    show("against release 0.1", our_seconds / peer_seconds, "times", most=3)


def run(directory: Path) -> None:
    fill(directory, _NODES)
    compare(directory, unpack_release(directory))
