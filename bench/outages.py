"""`nodes` for 10,000 nodes, with its cache and without, and the caching of an hour in which many nodes change."""

import random
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from bench.generate import INTERVAL, START
from bench.large_site import CLUSTER, DAYS, NODES, LargeSite
from bench.measure import best, jobspool, measure, show
from collector.archive.digest_writer import update_digests
from collector.archive.reader import Archive
from collector.config.site import Site
from collector.nodes.hour_changes import NODE_CHANGES
from slurm import hostlist
from spool.records.record import Record, make_record
from spool.records.sonar import ClusterAttributes, ClusterNodes
from spool.records.times import DAY, HOUR, moment
from spool.report import Report

_BUSY_STATES = ("IDLE", "MIXED", "ALLOCATED")


def _busy_polls() -> Iterator[Record]:
    """Yield an hour of polls. Half of the nodes draw a new state in each, so a third of them change."""
    rng = random.Random(1)
    states = {f"c{number:04}": "IDLE" for number in range(NODES)}
    for seconds in range(START, START + HOUR, INTERVAL):
        states.update((name, rng.choice(_BUSY_STATES)) for name in rng.sample(list(states), NODES // 2))
        groups = [
            ClusterNodes(hostlist.fold(name for name in states if states[name] == state), [state])
            for state in _BUSY_STATES
        ]
        yield make_record(ClusterAttributes(moment(seconds), CLUSTER, True, [], groups))


def _import(root: Path, records: Iterable[Record]) -> None:
    root.mkdir()
    with (root / "input.jsonl").open("wb") as file:
        file.writelines(record.line + b"\n" for record in records)
    measure(jobspool(root, "import", root / "input.jsonl"))


def _cache(root: Path) -> float:
    """Cache the nodes' changes, and return the CPU time that this takes."""
    archive = Archive.of(Site.find(root, root / "bench.toml", None))
    started = time.process_time()
    update_digests(archive, [NODE_CHANGES], lambda cluster, hour: False, Report())
    return time.process_time() - started


def run(directory: Path) -> None:
    hour, year, now = directory / "hour", directory / "year", int(time.time())
    _import(hour, _busy_polls())
    show("caching an hour of 60 busy polls", _cache(hour), "CPU s")
    _import(year, LargeSite(year, now).node_records(list(range(now - DAYS * DAY, now, 6 * HOUR))))
    whole_year = jobspool(year, "nodes", "--from", f"{DAYS}d")
    uncached = measure(whole_year).cpu_seconds
    _cache(year)
    cached = best(whole_year).cpu_seconds
    show("nodes for a year", cached, "CPU s")
    show("against the same without the cache", cached / uncached, "times")
    show("nodes for the last day of it", best(jobspool(year, "nodes", "--from", "1d")).cpu_seconds, "CPU s")
