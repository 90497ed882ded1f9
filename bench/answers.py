"""`job` from a day of 500 nodes beside `zstd -dc | grep`, and unsummarised `jobs` beside a `json.loads` loop."""

import shutil
import sys
from pathlib import Path

from bench.generate import START, Node
from bench.measure import Cost, best, jobspool, measure, show
from spool.records.sonar import SampleJob, SampleProcess
from spool.records.times import HOUR

_JOB, _NODES = 77_777_777, 500
_LOOP = """
import json, sys
for path in sys.argv[1:]:
    with open(path, "rb") as file:
        for line in file:
            json.loads(line)
"""


def _fill(directories: dict[int, Path], plain: Path) -> None:
    """An archive for each number of hours. The job runs on four nodes for an hour, across an hour's end."""
    nodes = [Node(number, 1) for number in range(_NODES)]
    for hour in range(max(directories)):
        with (path := plain / f"{hour}.jsonl").open("wb") as file:
            for number, node in enumerate(nodes):
                for offset in range(hour * HOUR, (hour + 1) * HOUR, 60):
                    runs = number < 4 and HOUR // 2 <= offset < 3 * HOUR // 2
                    process = SampleProcess(10**6, cmd="a.out", pid=5, cpu_time=offset - HOUR // 2)
                    file.write(node.sample(START + offset, [SampleJob(_JOB, "ann", 0, [process])] * runs))
        for hours, directory in directories.items():
            if hour < hours:
                measure(jobspool(directory, "import", path))


def _job(directory: Path) -> Cost:
    return best(jobspool(directory, "job", str(_JOB)), 7)


def run(directory: Path) -> None:
    day, tenth, plain = directory / "day", directory / "tenth", directory / "plain"
    for path in (day, tenth, plain):
        path.mkdir()
    _fill({24: day, 2: tenth}, plain)
    megabytes = sum(path.stat().st_size for path in plain.iterdir()) / 1e6
    ours, small = _job(day), _job(tenth)
    grep = best(["sh", "-c", f"zstd -dc {day}/archive/*/*/*/*/*/sample.*.zst | grep -F '\"job\":{_JOB},' | wc -l"])
    show("samples", megabytes, "MB")
    show("job", ours.wall_seconds, "s")
    show("job, against zstd -dc | grep", ours.wall_seconds / grep.wall_seconds, "times", most=0.1)
    show("job, against the same from 2 of the 24 hours", ours.wall_seconds / small.wall_seconds, "times", most=1.5)
    listing, loop = best(jobspool(day, "jobs"), 1), best([sys.executable, "-c", _LOOP, *plain.iterdir()], 1)
    show("jobs before the samples are summarised", megabytes / listing.cpu_seconds, "MB/CPU s")
    show("jobs, against a json.loads loop", loop.cpu_seconds / listing.cpu_seconds, "times")
    show("jobs, peak memory", listing.peak_mib, "MiB", most=200)
    shutil.rmtree(day / "state")
    show("job with no index", measure(jobspool(day, "job", str(_JOB))).wall_seconds, "s")
