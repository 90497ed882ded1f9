"""Filling an empty root with the generated cluster, through the real spool and collector."""

import os
from pathlib import Path

from collector.config.site import Site
from collector.demo.agents import node_records
from collector.demo.cluster import CLUSTER, HEAD_NODE, NODES
from collector.demo.polls import poll_records
from collector.demo.scheduler import Schedule, make_schedule
from collector.polling.job_cache import PRODUCER
from collector.service.collect import collect
from spool.batch import deliver
from spool.durable import make_directory, write_file
from spool.errors import JobspoolError, UsageError

CONFIG_NAME = "jobspool.toml"
_CONFIG = f"""\
# `jobspool demo` generated the records in this directory. Nothing in them was measured.
root = "."
cluster = "{CLUSTER}"
node = "{HEAD_NODE}"

[slurm]
enabled = false
"""


def fill_root(root: Path, now: int, seed: int) -> Schedule:
    """Write and archive the cluster's history up to `now`, and return its jobs.

    Raises UsageError if the root is not empty, and JobspoolError if the collector fails.
    """
    nearest = next(path for path in (root, *root.absolute().parents) if os.path.lexists(path))
    if not nearest.is_dir():
        raise UsageError(f"Cannot create the demo in {root}, because {nearest} is not a directory")
    if root.exists() and any(root.iterdir()):
        raise UsageError(
            f"{root} is not empty. The demo needs a new or empty directory, so that it cannot mix with real records"
        )
    make_directory(root, 0o750)
    write_file(root / CONFIG_NAME, _CONFIG.encode(), 0o640)
    # With its own config and an empty environment, the collector finds nothing of this machine.
    site = Site.find(root, root / CONFIG_NAME, cluster=None, environ={})
    schedule = make_schedule(now, seed)
    for node in NODES:
        deliver(site.store.spool, node.name, node_records(node, schedule.attempts, now))
    deliver(site.store.spool, PRODUCER, poll_records(schedule.attempts, now))
    results = collect(site, flush=True, since=None, timezone=None)
    if failed := [result.name for result in results if not result.ok or result.rejected]:
        raise JobspoolError(f"The demo is incomplete, because {', '.join(failed)} failed. Delete {root} and try again")
    return schedule
