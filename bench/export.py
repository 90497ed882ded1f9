"""A plain export of 1 GB to a directory, beside `cp -r`, `sync` and `sha256sum`."""

import random
import shutil
from pathlib import Path

from bench.generate import START
from bench.measure import jobspool, measure, show
from spool.archive.commit import Commit, writing
from spool.archive.frames import Codec
from spool.records.record import make_record
from spool.records.sonar import SysinfoAttributes
from spool.records.times import HOUR, hour_of, moment
from spool.store import Store

_HOURS, _NODES, _NODE_BYTES = 84, 500, 24_000
_PEER = 'cp -r "$0/archive" "$0/out" && sync && find "$0/out" -type f -exec sha256sum {} +'


def _fill(directory: Path) -> None:
    """Parts of the size and shape of 500 nodes' hours. Their content does not matter to a plain export."""
    rng, codec = random.Random(1), Codec()
    with writing(Store.at(directory)) as archive:
        for time in range(START, START + _HOURS * HOUR, HOUR):
            with Commit(archive, "bench", hour_of(time), codec) as commit:
                part = commit.part("sysinfo")
                for node in (f"c{number}" for number in range(_NODES)):
                    record = SysinfoAttributes(moment(time), "bench", node, topo_text=rng.randbytes(_NODE_BYTES).hex())
                    part.add_frame(*codec.pack([(time, make_record(record).line)], {node: 1}))
                commit.finish()


def run(directory: Path) -> None:
    _fill(directory)
    times: list[list[float]] = [[], []]
    peer: list[str | Path] = ["sh", "-c", _PEER, directory]
    for _ in range(3):
        for found, command in zip(times, (jobspool(directory, "export", directory / "out"), peer), strict=True):
            measure(["sync"])
            found.append(measure(command).wall_seconds)
            shutil.rmtree(directory / "out")
    ours, theirs = map(min, times)
    show("the archive", sum(path.stat().st_size for path in directory.glob("archive/**/*.zst")) / 1e9, "GB", least=1)
    show("jobspool export", ours, "s")
    show("cp -r, sync and sha256sum", theirs, "s")
    show("time, against those", ours / theirs, "times", most=2)
