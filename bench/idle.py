"""An idle `collect` and `status` with a year of hours beside a day, and `--help` beside starting Python."""

import sys
import time
from pathlib import Path

from bench.measure import JOBSPOOL, best, jobspool, measure, show
from spool.records.heartbeat import Heartbeat, SourceResult
from spool.records.record import make_record
from spool.records.sonar import SampleAttributes, SampleJob
from spool.records.times import HOUR, hour_of, moment


def _archive(root: Path, hours: int) -> None:
    """Each hour has a heartbeat of the collector's, and a sample of each of 20 nodes."""
    root.mkdir()
    with (root / "input").open("wb") as file:
        for hour in range(hour_of(time.time()) - hours, hour_of(time.time())):
            when = moment(hour * HOUR + HOUR - 1)
            samples = (SampleAttributes(when, "bench", f"c{n}", jobs=[SampleJob(hour * 20 + n)]) for n in range(20))
            beat = Heartbeat(when, "bench", "head", "collector", [SourceResult("merge", True)])
            file.writelines(make_record(attributes).line + b"\n" for attributes in (beat, *samples))
    measure(jobspool(root, "import", root / "input"))
    measure(jobspool(root, "collect", "--flush"))


def run(directory: Path) -> None:
    day, year = directory / "day", directory / "year"
    _archive(day, 24)
    _archive(year, 365 * 24)
    for command in ("collect", "status"):
        short, long = (best(jobspool(root, command), 7).cpu_seconds for root in (day, year))
        show(f"{command} with a year", long, "CPU s")
        show(f"{command}, against a day", long / short, "times", most=2)
    ours, python = best([*JOBSPOOL, "--help"], 20), best([sys.executable, "-c", "import msgspec"], 20)
    show("--help, against starting Python with msgspec", ours.wall_seconds / python.wall_seconds, "times", most=3)
