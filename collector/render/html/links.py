"""Links between pages. The web view turns them into URLs, and a page in a file leaves them out."""

import glob
import re
import time
from typing import NamedTuple

from collector.jobs.lookup import is_job_id
from collector.jobs.stats import JobStats
from collector.lifecycle.job_ids import folded_tasks, parent_of
from collector.render.job_tables import folded_nodes
from spool.records.times import DAY, HOUR

#: The names of the web view's pages.
OVERVIEW, JOBS, JOB, COMPARE, NODES, NODE, USAGE = "overview", "jobs", "job", "compare", "nodes", "node", "usage"
#: A list of jobs has this many days by default. A link from something older must say when it was.
DEFAULT_DAYS = 7
_MAX_HOSTS_LENGTH = 2000

#: A number is a time, in seconds since the epoch.
Value = str | float | list[str] | None


class Link(NamedTuple):
    page: str
    parameters: dict[str, Value] = {}


def exactly(name: str) -> str:
    """Return the filter for this name. A filter is split at commas, so any character takes the place of one."""
    return re.sub(r"^\s|\s$", r"[\g<0>]", glob.escape(name)).replace(",", "?")


def since(seconds: float | None) -> float | None:
    """Return the `from` of a list that must include this time, or None if the default range does."""
    is_old = seconds is not None and seconds < time.time() - (DEFAULT_DAYS - 1) * DAY
    return seconds - DEFAULT_DAYS * DAY if seconds and is_old else None


def _time_of(job: JobStats) -> float | None:
    known = job.start_time or job.submit_time or job.end_time
    return known.timestamp() if known else None


def link_within(job: JobStats, job_id: str, attempt: int | None = None) -> Link:
    """Return the link to a job, a part or an attempt that belongs to the same submission, even if IDs were reused."""
    parameters = {"job_id": job_id, "cluster": job.cluster, "attempt": str(attempt) if attempt else None}
    return Link(JOB, {**parameters, "at": _time_of(job)})


def job_link(job: JobStats) -> Link | None:
    """Return the link to an attempt, or to the array of some tasks that have not started."""
    if folded_tasks(job.full_id):
        return link_within(job, parent_of(job.full_id))
    return link_within(job, job.full_id, job.attempt) if is_job_id(job.full_id) else None


def comparison_link(job: JobStats, *other_ids: str) -> Link:
    """`at` and `attempt` apply to the first job."""
    parameters = link_within(job, job.full_id, job.attempt).parameters
    del parameters["job_id"]
    return Link(COMPARE, {"id": [job.full_id, *other_ids], **parameters})


def user_link(job: JobStats) -> Link | None:
    return _list_link(JOBS, job, "user", job.user)


def account_link(job: JobStats) -> Link | None:
    return _list_link(USAGE, job, "account", job.account)


def _list_link(page: str, job: JobStats, field: str, name: str | None) -> Link | None:
    return Link(page, {field: exactly(name), "cluster": job.cluster, "from": since(_time_of(job))}) if name else None


def node_link(cluster: str | None, node: str, start: float | None = None, end: float | None = None) -> Link:
    return Link(NODE, {"name": node, "cluster": cluster, "from": start, "to": end})


def node_link_of(job: JobStats, node: str) -> Link:
    """Return the link to a node at the time of a job, with an hour before and after."""
    start = job.start_time.timestamp() - HOUR if job.start_time else None
    return node_link(job.cluster, node, start, job.end_time.timestamp() + HOUR if job.end_time else None)


def nodes_link(cluster: str, hosts: str | None) -> Link | None:
    """Return the link to the present states of the nodes in a host list, unless that is too long for a URL."""
    return Link(NODES, {"node": hosts, "cluster": cluster}) if hosts and len(hosts) <= _MAX_HOSTS_LENGTH else None


def _link_to_nodes_of(job: JobStats) -> Link | None:
    if len(job.nodes) == 1:
        return node_link_of(job, job.nodes[0])
    return nodes_link(job.cluster, folded_nodes(job.nodes))


_LINKS_OF_JOB = {"full_id": job_link, "user": user_link, "account": account_link, "nodes": _link_to_nodes_of}


def cell_link(row: object, field: str | None) -> Link | None:
    """Return where a field of a table's row leads."""
    return _LINKS_OF_JOB[field](row) if isinstance(row, JobStats) and field in _LINKS_OF_JOB else None
