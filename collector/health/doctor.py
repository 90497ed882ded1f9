"""The checks of `doctor`, which tests an installation and gives advice for each problem."""

import functools
import os
import shlex
import shutil
import stat
import tempfile
import time
from collections.abc import Iterator

from collector.config.site import Site
from collector.health.doctor_secrets import check_secrets
from collector.health.doctor_slurm import check_slurm
from collector.health.finding import Finding
from collector.health.nodes import NodeProblem, host_list
from collector.health.status import FAILED, OK, WARNING, Status, StatusRow
from collector.lifecycle.clock import clock_of
from collector.node.plan import make_plans
from collector.times import MAX_CLOCK_OFFSET_SECONDS
from spool.archive import tree
from spool.background import BackgroundCall
from spool.errors import JobspoolError, explain
from spool.store import Directory

__all__ = ["Finding", "run_checks"]

_DIRECTORY_TIMEOUT_SECONDS = 10
_MIN_FREE_BYTES = 1 << 30
_MIN_FREE_SHARE = 0.05
_MAX_REJECTIONS_SHOWN = 3

#: By the `item` of a row of `status`.
_STATUS_ADVICE = {
    "archive": "Run `jobspool verify`.",
    "collector": "Start jobspool-collect.timer or jobspool-serve.service.",
    "rejected": "Run `jobspool rejected`. Fix the input and use --retry, or delete it with --drop.",
    "hooks": "Check those nodes for high load or a full outbox. Slurm's own job records are not affected.",
    "spool": "Run `jobspool status` for details of the spool.",
}
_DEFAULT_STATUS_ADVICE = "Read the collector's log with journalctl."
_NODE_ADVICE: dict[str, str] = {
    NodeProblem.DOWN: "If this is not expected, run `sinfo -R` for the reason.",
    NodeProblem.SILENT: "On those nodes, run `systemctl status jobspool-agent`, and check that the spool is mounted.",
    NodeProblem.NO_SAMPLES: "Start jobspool-agent on those nodes. If it runs, set `node` in its config to NodeName.",
    NodeProblem.CLOCK_WRONG: "Set up time synchronisation (NTP) on those nodes.",
}
_DEFAULT_NODE_ADVICE = "On those nodes, run `journalctl -u jobspool-agent`."


def run_checks(site: Site) -> list[Finding]:
    """Check the config, the directories, Slurm and the collector's status, in that order.

    If a directory hangs, the checks of Slurm and of the status are skipped, because they read from the directories.
    """
    findings = [_check_config(site), *check_secrets(site)]
    store = site.store
    any_directory_hangs = False
    for directory in (store.outbox, store.spool, store.archive, store.rejected, store.state):
        call = BackgroundCall(functools.partial(_check_directory, directory))
        try:
            findings += call.result(_DIRECTORY_TIMEOUT_SECONDS)
        except TimeoutError:
            any_directory_hangs = True
            advice = "Check its mount and the file server."
            findings.append(Finding(directory.role, FAILED, f"Access to {directory.path} hangs", advice))
        except OSError as error:
            advice = "Run doctor as the service account. `jobspool setup` shows the correct owners and modes."
            findings.append(Finding(directory.role, FAILED, explain(error), advice))
        except JobspoolError as error:
            advice = "Mount the file system. For a new directory, `jobspool setup` shows the correct owner and mode."
            findings.append(Finding(directory.role, FAILED, explain(error), advice))
    if any_directory_hangs:
        return findings
    status = Status(site, time.time())
    findings += check_slurm(site, status)
    findings += _check_status(status)
    findings += _check_nodes(status)
    findings += _check_cluster_names(site)
    return findings


def _check_config(site: Site) -> Finding:
    try:
        make_plans(site.config)
        clock_of(site, None)
        file = site.config_path or "No config file"
        return Finding("config", OK, f"{file}; cluster {site.cluster}, node {site.node}")
    except JobspoolError as error:
        return Finding("config", FAILED, str(error), "Fix this in the config file.")


def _check_directory(directory: Directory) -> list[Finding]:
    """Check write access, mode, free space and the file server's clock. For a missing directory, use its parent."""
    path, role = directory.readable(), directory.role
    existing = next(parent for parent in (path, *path.parents) if parent.exists())
    with tempfile.TemporaryFile(prefix=".scratch-", dir=existing) as probe:
        clock_offset_seconds = time.time() - os.fstat(probe.fileno()).st_mtime
    warnings = []
    if existing == path:
        mode = path.stat().st_mode
        if mode & stat.S_IRWXO:
            detail = f"{path} is open to everyone, but records contain user names"
            warnings.append(Finding(role, WARNING, detail, f"chmod o= {shlex.quote(str(path))}"))
        if role == "outbox" and not mode & stat.S_ISGID:
            detail = f"{path} is not setgid, so the hooks' files may be unreadable"
            warnings.append(Finding(role, WARNING, detail, f"chmod g+s {shlex.quote(str(path))}"))
    space = shutil.disk_usage(existing)
    free = f"{space.free / (1 << 30):.1f} GiB free"
    if space.free < max(_MIN_FREE_BYTES, _MIN_FREE_SHARE * space.total):
        advice = "Free some disk space, or set [prune] in the config."
        warnings.append(Finding("space", WARNING, f"{path} has only {free}", advice))
    if abs(clock_offset_seconds) > MAX_CLOCK_OFFSET_SECONDS:
        direction = "ahead of" if clock_offset_seconds > 0 else "behind"
        detail = f"This clock is {abs(clock_offset_seconds):.0f} s {direction} the file server of {path}"
        warnings.append(Finding("clocks", WARNING, detail, "Set up time synchronisation (NTP) on both machines."))
    note = "" if existing == path else " (not created yet)"
    return warnings or [Finding(role, OK, f"{path}{note}; {free}")]


def _check_status(status: Status) -> Iterator[Finding]:
    """Yield the problems that `status` shows, except those of nodes. Of rejected input, yield only a few examples."""
    problems = [row for row in status.rows + status.rows_for_read_errors() if row.state != OK]
    rows = [row for row in problems if row.item not in ("nodes", "rejected") or _is_failed_node_check(row)]
    rejections = [row for row in problems if row.item == "rejected" and row.count is None]
    for row in rows + rejections[:_MAX_REJECTIONS_SHOWN]:
        advice = _STATUS_ADVICE.get(row.item, _DEFAULT_STATUS_ADVICE)
        if row.item == "archive" and status.lacks_archive:
            advice = "This is normal, unless this machine runs the collector."
        yield Finding(row.item, row.state, row.detail, advice)


def _is_failed_node_check(row: StatusRow) -> bool:
    return row.item == "nodes" and row.count is None


def _check_nodes(status: Status) -> Iterator[Finding]:
    for problem, names in sorted(status.nodes.by_problem.items()):
        check = "clocks" if problem == NodeProblem.CLOCK_WRONG else "nodes"
        yield Finding(check, WARNING, f"{host_list(names)}: {problem}", _NODE_ADVICE.get(problem, _DEFAULT_NODE_ADVICE))
    were_checked = not any(map(_is_failed_node_check, status.rows))
    if were_checked and not status.nodes.with_problem(NodeProblem.CLOCK_WRONG):
        yield Finding("clocks", OK, "No node with a wrong clock found")


def _check_cluster_names(site: Site) -> Iterator[Finding]:
    """Warn if the archive seems to hold this cluster under a second name, such as `fox` and `fox.example`."""
    own_name = site.reading_cluster
    other_names = set(tree.clusters(site.store.archive.path)) - site.config.all_cluster_names(own_name)
    similar_names = [name for name in other_names if name.partition(".")[0] == own_name.partition(".")[0]]
    if similar_names:
        detail = f"The archive has similar cluster names: {min(similar_names)} and {own_name}"
        advice = (
            "If they are one cluster, use one name on all machines and in the hook, and add the other to [aliases]."
        )
        yield Finding("config", WARNING, detail, advice)
