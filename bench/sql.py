"""`sql` on the samples of 500 nodes, beside DuckDB reading the same records from uncompressed files."""

import sys
from pathlib import Path

from bench.generate import START, Node
from bench.measure import best, jobspool, measure, show
from spool.records.times import HOUR, rfc3339

_NODES, _HOURS = 500, 4
_QUERY = "SELECT avg(cpu_util) FROM sample_jobs_processes"
_PEER = """
import duckdb, sys
jobs = "SELECT unnest(data.attributes.jobs) AS job FROM read_json($files)"
processes = f"SELECT unnest(job.processes) AS process FROM ({jobs})"
print(duckdb.execute(f"SELECT avg(process.cpu_util) FROM ({processes})", {"files": sys.argv[1:]}).fetchall())
"""


def run(directory: Path) -> None:
    nodes = [Node(number, 1) for number in range(_NODES)]
    paths = [directory / f"{hour}.jsonl" for hour in range(_HOURS)]
    for hour, path in enumerate(paths):
        with path.open("wb") as file:
            file.writelines(line for node in nodes for line in node.hour(hour))
    measure(jobspool(directory, "import", *paths))
    for what, options, peer_paths in (
        ("four hours of one node", ("--node", nodes[0].name), None),
        ("one hour", ("--to", rfc3339(START + HOUR)), paths[:1]),
        ("four hours", (), paths),
    ):
        ours = best(jobspool(directory, "sql", _QUERY, *options))
        show(what, ours.wall_seconds, "s")
        show("its peak memory", ours.peak_mib, "MiB")
        if peer_paths:
            peer = best([sys.executable, "-c", _PEER, *peer_paths])
            show("time, against DuckDB alone", ours.wall_seconds / peer.wall_seconds, "times")
