"""`jobs` and `job` from the summaries and the query tables, beside release 0.1 and beside smaller archives."""

import os
import shutil
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from bench.generate import INTERVAL, START
from bench.measure import best, jobspool, measure, show
from bench.release import run_with, unpack_release
from bench.scheduled import ScheduledNode
from spool.hints import FileNameHint, hinted_name
from spool.records.times import DAY, HOUR, hour_of, rfc3339

_DAY_NODES, _LIVE_NODES = 500, 1000
#: Keeps the last 55 minutes unsealed, at whatever minute the benchmark runs.
LONG_GRACE = '[merge]\ngrace = "3h"\n'


def _write_day(task: tuple[Path, int]) -> None:
    """Write a node's day twice: with every sample, and with every tenth."""
    directory, number = task
    node = ScheduledNode(number)
    with (
        (directory / f"all/{number}.jsonl").open("wb") as every,
        (directory / f"tenth/{number}.jsonl").open("wb") as tenth,
    ):
        for count, seconds in enumerate(range(START + INTERVAL, START + DAY, INTERVAL)):
            sample, lifecycles = node.records(seconds)
            every.writelines([*lifecycles, sample])
            tenth.writelines([*lifecycles, sample] if count % 10 == 0 else lifecycles)


def fill_day(directory: Path, nodes: int = _DAY_NODES) -> tuple[Path, Path, Path]:
    """Return three roots with a day: not summarised, summarised, and summarised with a tenth of the samples."""
    plain = directory / "plain"
    for name in ("all", "tenth"):
        (plain / name).mkdir(parents=True)
        (directory / name).mkdir()
    with ProcessPoolExecutor() as pool:
        list(pool.map(_write_day, [(plain, number) for number in range(nodes)]))
    for name in ("all", "tenth"):
        measure(jobspool(directory / name, "import", plain / name))
    shutil.rmtree(plain)
    shutil.copytree(directory / "all", directory / "unsummarised")
    for name in ("all", "tenth"):
        measure(jobspool(directory / name, "summarise"))
    return directory / "unsummarised", directory / "all", directory / "tenth"


def _size_of(root: Path, kind: str) -> int:
    return sum(path.stat().st_size for path in root.glob(f"archive/**/{kind}.*.zst"))


def compare_day(release: Path, unsummarised: Path, day: Path, tenth: Path) -> None:
    mid_hour = ("--from", rfc3339(START + 1000))
    for what, options in (("jobs --by account", ()), ("the same from the middle of an hour", mid_hour)):
        ours = best(jobspool(day, "jobs", "--by", "account", *options), 7).cpu_seconds
        peer = best(run_with(jobspool(unsummarised, "jobs", "--by", "account", *options), release), 1).cpu_seconds
        show(what, ours, "CPU s")
        show("release 0.1, against that", peer / ours, "times", least=50)
    many, few = (best(jobspool(root, "jobs"), 7).cpu_seconds for root in (day, tenth))
    show("jobs, against a tenth of the samples", many / few, "times", most=1.3)
    show(
        "usage records, against the samples", _size_of(day, "usage") / _size_of(day, "sample"), "of the size", most=0.1
    )
    show("the same with a sample every 10 minutes", _size_of(tenth, "usage") / _size_of(tenth, "sample"), "of the size")


def write_unsealed(task: tuple[Path, int, int]) -> None:
    """Write 55 minutes of a node as its agent does, with one sample in each file."""
    spool, number, now = task
    node = ScheduledNode(number)
    (spool / node.name).mkdir()

    def write(producer: str, kind: str, seconds: int, data: bytes) -> None:
        hint = FileNameHint(hour_of(seconds), hour_of(seconds), frozenset({kind}))
        (spool / producer / hinted_name(hint)).write_bytes(data)

    for seconds in range(now - 55 * INTERVAL, now, INTERVAL):
        sample, lifecycles = node.records(seconds)
        write(node.name, "sample", seconds, sample)
        if lifecycles:
            write("_lifecycle", "lifecycle", seconds - INTERVAL, b"".join(lifecycles))


def compare_unsealed(release: Path, root: Path) -> None:
    (root / "spool/_lifecycle").mkdir(parents=True)
    now = int(time.time())
    with ProcessPoolExecutor() as pool:
        list(pool.map(write_unsealed, [(root / "spool", number, now) for number in range(_LIVE_NODES)], chunksize=20))
    command = jobspool(root, "jobs", "--outcome", "running", config=LONG_GRACE)
    peer = best(run_with(command, release), 2).cpu_seconds
    show("a pass with 55 minutes unsealed", measure(jobspool(root, "collect", config=LONG_GRACE)).cpu_seconds, "CPU s")
    ours = best(command, 7).cpu_seconds
    show("jobs --outcome running", ours, "CPU s")
    show("release 0.1, against that", peer / ours, "times", least=10)


def _fill_hours(root: Path, hours: int) -> str:
    """Fill a root with one node that has a sample in each hour. Return the ID of a job of the last day."""
    root.mkdir()
    node, end = ScheduledNode(1), hour_of(time.time()) * HOUR
    with (root / "input").open("wb") as file:
        for seconds in range(end - hours * HOUR, end, HOUR):
            file.write(node.records(seconds)[0])
        node = ScheduledNode(2)
        for seconds in range(end - 20 * HOUR, end, INTERVAL):
            sample, lifecycles = node.records(seconds)
            file.writelines([*lifecycles, sample])
    measure(jobspool(root, "import", root / "input"))
    measure(jobspool(root, "summarise"))
    return str(10**7 + 2001)


def compare_years(directory: Path) -> None:
    costs = []
    for name, hours in (("one-day", 24), ("three-years", 3 * 365 * 24)):
        job_id = _fill_hours(directory / name, hours)
        os.sync()
        costs.append(best(jobspool(directory / name, "job", job_id), 7).cpu_seconds)
    show("job with three years of hours, against one day", costs[1] / costs[0], "times", most=1.5)


def run(directory: Path) -> None:
    release = unpack_release(directory)
    compare_day(release, *fill_day(directory))
    compare_unsealed(release, directory / "unsealed")
    compare_years(directory)
