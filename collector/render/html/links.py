"""Links between pages. The web view turns them into URLs, and a page in a file leaves them out."""

import glob
import time
from collections.abc import Collection
from typing import NamedTuple

from collector.jobs.lookup import is_job_id
from collector.jobs.stats import JobStats
from collector.lifecycle.job_ids import folded_tasks, parent_of
from collector.render.job_tables import folded_nodes
from spool.records.times import DAY, HOUR, rfc3339

#: The names of the web view's pages.
OVERVIEW, JOBS, JOB, COMPARE, NODES, NODE, USAGE = "overview", "jobs", "job", "compare", "nodes", "node", "usage"
#: The ID of a job that is older than this may have been reused, so a link to it also has its time.
_MAX_AGE_SECONDS = 7 * DAY
_MAX_HOSTS_LENGTH = 2000


class Link(NamedTuple):
    page: str
    parameters: dict[str, str | list[str] | None] = {}


def exactly(name: str) -> str:
    """Return the filter that matches only this name."""
    return glob.escape(name)


def job_link(job: JobStats) -> Link | None:
    """Return the link to an attempt, or to the array of some tasks that have not started."""
    job_id = parent_of(job.full_id) if folded_tasks(job.full_id) else job.full_id
    if not is_job_id(job_id):
        return None
    link = Link(JOB, {"job_id": job_id, "cluster": job.cluster})
    if job.attempt and (job.attempt > 1 or job.outcome == "requeued"):
        link.parameters["attempt"] = str(job.attempt)
    if job.end_time and job.outcome != "requeued" and job.end_time.timestamp() < time.time() - _MAX_AGE_SECONDS:
        link.parameters["to"] = rfc3339(job.end_time.timestamp() + 1)
    return link


def node_link(cluster: str | None, node: str, start: float | None = None, end: float | None = None) -> Link:
    start_text, end_text = (None if time is None else rfc3339(time) for time in (start, end))
    return Link(NODE, {"name": node, "cluster": cluster, "from": start_text, "to": end_text})


def node_link_of(job: JobStats, node: str) -> Link:
    """Return the link to a node at the time of a job, with an hour before and after."""
    start = job.start_time.timestamp() - HOUR if job.start_time else None
    return node_link(job.cluster, node, start, job.end_time.timestamp() + HOUR if job.end_time else None)


def nodes_link(cluster: str, nodes: Collection[str]) -> Link | None:
    """Return the link to the present states of some nodes, unless their names are too long for a URL."""
    hosts = folded_nodes(nodes) or ""
    return Link(NODES, {"node": hosts, "cluster": cluster}) if len(hosts) <= _MAX_HOSTS_LENGTH else None


def cell_link(row: object, field: str | None) -> Link | None:
    """Return where a field of a table's row leads."""
    if isinstance(row, JobStats):
        if field == "full_id":
            return job_link(row)
        if field == "user" and row.user:
            return Link(JOBS, {"user": exactly(row.user)})
        if field == "account" and row.account:
            return Link(USAGE, {"account": exactly(row.account)})
        if field == "nodes" and len(row.nodes) == 1:
            return node_link_of(row, row.nodes[0])
        if field == "nodes" and row.nodes:
            return nodes_link(row.cluster, row.nodes)
    elif field == "node" and (node := getattr(row, "node", None)):
        return node_link(getattr(row, "cluster", None), node)
    return None
