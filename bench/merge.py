"""The merge of 500 nodes' hour, beside a plain script and `zstd -3`."""

import shutil
import sys
from pathlib import Path

import zstandard

from bench.generate import fill_spool
from bench.measure import measure, merge_command, show

_PLAIN_SCRIPT = """
import glob, json, sys, jsonlines, zstandard
with zstandard.open(sys.argv[1] + "/plain.jsonl.zst", "wt") as out, jsonlines.Writer(out, compact=True) as writer:
    for path in sorted(glob.glob(sys.argv[1] + "/spool/*/*.jsonl")):
        with jsonlines.open(path, loads=json.loads) as reader:
            writer.write_all(reader)
"""


def run(directory: Path) -> None:
    paths = fill_spool(directory, 500)
    megabytes = sum(path.stat().st_size for path in paths) / 1e6
    ours, theirs = [], []
    for _ in range(3):
        root = directory / "root"
        shutil.copytree(directory / "spool", root / "spool")
        theirs.append(measure([sys.executable, "-c", _PLAIN_SCRIPT, directory]).cpu_seconds)
        ours.append(measure(merge_command(root)))
        archive = sum(path.stat().st_size for path in (root / "archive").rglob("*") if path.is_file())
        shutil.rmtree(root)
    # Nodes report once a minute each, so arrival order is by time and then by node.
    arrivals = (line for lines in zip(*(p.read_bytes().splitlines(True) for p in paths), strict=True) for line in lines)
    in_arrival_order = len(zstandard.compress(b"".join(arrivals), 3))
    best = min(cost.cpu_seconds for cost in ours)
    show("input", megabytes, "MB")
    show("jobspool collect, with its start-up", megabytes / best, "MB/CPU s")
    show("jsonlines into zstandard", megabytes / min(theirs), "MB/CPU s")
    show("speed, against the script", min(theirs) / best, "times", least=3)
    show("peak memory", max(cost.peak_mib for cost in ours), "MiB", most=150)
    show("archive, against zstd -3 in arrival order", archive / in_arrival_order, "times", most=0.5)
    show("input, against the archive", megabytes * 1e6 / archive, "times")
