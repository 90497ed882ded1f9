"""Is the set-up right? Each finding says what to do."""

import functools
import os
import shutil
import stat
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass

from collector.config.site import Site
from collector.health.coverage import NEVER
from collector.health.evidence import CLOCK_OFF, CLOCK_SECONDS
from collector.health.nodes import DOWN, SILENT, ranges
from collector.health.status import FAILED, OK, WARNING, Status
from collector.lifecycle.clock import clock_of
from collector.node.plan import make_plans
from spool.archive import tree
from spool.background import BackgroundCall
from spool.errors import JobspoolError, explain
from spool.store import Directory

_DIRECTORY_SECONDS = 10
_LEAST_FREE_BYTES, _LEAST_FREE_SHARE = 1 << 30, 0.05
_NODE_ADVICE = {
    DOWN: "Nothing, if that is known. `sinfo -R` says why.",
    SILENT: "On those nodes, see `systemctl status jobspool-agent`, and that the spool is mounted.",
    NEVER: "Start jobspool-agent there. If it runs, give it Slurm's name for the node, as `node` in its config.",
    CLOCK_OFF: "Set up time synchronisation there.",
}


@dataclass(frozen=True)
class Finding:
    check: str
    state: str
    detail: str
    advice: str | None = None


def check_config(site: Site) -> Iterator[Finding]:
    try:
        make_plans(site.config)
        clock_of(site, None)
        yield Finding("config", OK, f"{site.config_path or 'none'}; cluster {site.cluster}, node {site.node}")
    except JobspoolError as error:
        yield Finding("config", FAILED, str(error), "Mend that in the config.")


def check_directories(site: Site) -> Iterator[Finding]:
    store = site.store
    for directory in (store.outbox, store.spool, store.archive, store.rejected, store.state):
        try:
            yield from BackgroundCall(functools.partial(_directory, directory)).result(_DIRECTORY_SECONDS)
        except TimeoutError:
            yield Finding(directory.role, FAILED, f"{directory.path} hangs", "Mend its mount.")
        except (JobspoolError, OSError) as error:
            advice = "Run doctor as the service account. If you did, `jobspool setup` shows the owners and modes."
            yield Finding(
                directory.role, FAILED, explain(error), advice if isinstance(error, OSError) else "Mount or mark it."
            )


def _directory(directory: Directory) -> list[Finding]:
    path, role = directory.readable(), directory.role
    there = next(parent for parent in (path, *path.parents) if parent.exists())
    with tempfile.TemporaryFile(prefix=".scratch-", dir=there) as probe:
        offset = time.time() - os.fstat(probe.fileno()).st_mtime
    mode, space = there.stat().st_mode, shutil.disk_usage(there)
    wrong = []
    if there == path and mode & stat.S_IRWXO:
        wrong.append(Finding(role, WARNING, f"{path} is open to everyone, and records name users", f"chmod o= {path}"))
    if there == path and role == "outbox" and not mode & stat.S_ISGID:
        wrong.append(
            Finding(role, WARNING, f"{path} is not setgid, so the hooks' files may be unreadable", f"chmod g+s {path}")
        )
    free = f"{space.free / (1 << 30):.1f} GiB free"
    if space.free < _LEAST_FREE_BYTES or space.free < _LEAST_FREE_SHARE * space.total:
        wrong.append(
            Finding("space", WARNING, f"{path} has only {free}", "Free some space, or set [prune] in the config.")
        )
    if abs(offset) > CLOCK_SECONDS:
        detail = f"this clock is {offset:+.0f} s from that of the server of {path}"
        wrong.append(Finding("clocks", WARNING, detail, "Set up time synchronisation on both."))
    return wrong or [Finding(role, OK, f"{path}{'' if there == path else ' will be made when needed'}; {free}")]


def check_status(site: Site, status: Status) -> Iterator[Finding]:
    """What the collector itself has met."""
    advice = {
        "archive": "Run `jobspool verify`.",
        "collector": "Start jobspool-collect.timer or jobspool-serve.service.",
        "rejected": "`jobspool rejected` lists it. Mend it and --retry, or --drop it.",
        "hooks": "Those nodes were overloaded, or their outbox is full. Slurm's own records of the jobs are kept.",
        "spool": "`jobspool status` has the spool's state.",
    }
    rows = [row for row in status.rows + status.read_problem_rows() if row.state != OK and row.item != "nodes"]
    rejects = [row for row in rows if row.item == "rejected"]
    for row in [row for row in rows if row not in rejects] + rejects[1:4]:
        yield Finding(row.item, row.state, row.detail, advice.get(row.item, "See the collector's log, in journalctl."))
    for trouble, names in sorted(status.nodes.troubled.items()):
        cure = _NODE_ADVICE.get(trouble, "See `journalctl -u jobspool-agent` there.")
        yield Finding("clocks" if trouble == CLOCK_OFF else "nodes", WARNING, f"{ranges(names)}: {trouble}", cure)
    if CLOCK_OFF not in status.nodes.troubled:
        yield Finding("clocks", OK, "no node is known to be off")
    others = set(tree.clusters(site.store.archive.path)) - site.config.cluster_spellings(site.reading_cluster)
    if alike := sorted(name for name in others if name.partition(".")[0] == site.reading_cluster.partition(".")[0]):
        detail = f"the archive has {alike[0]} beside {site.reading_cluster}"
        yield Finding(
            "config",
            WARNING,
            detail,
            "If they are one cluster, give all machines and the hook one name, and add an alias.",
        )
