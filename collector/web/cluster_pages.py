"""The routes for the overview and for the nodes. They need the archive."""

from dataclasses import replace
from datetime import datetime, timedelta

from flask import Response

from collector.cluster.present import RECENT_DAYS, Present, present_of
from collector.formatting import clock
from collector.health.sources import latest_sources
from collector.jobs.selection import JobFilter
from collector.nodes.one_node import find_node
from collector.render.html import links
from collector.render.html.links import Link
from collector.render.html.node import node_page
from collector.render.html.node_map import STATES, NodeMap, node_map
from collector.render.html.page import Page, Section
from collector.render.html.present import outage_section, overview_page
from collector.usage.report import UsageReport
from collector.web import jobs_pages
from collector.web.parameters import RANGE
from collector.web.ranges import OF_NODE, range_links
from collector.web.visit import Visit
from spool.query import Query
from spool.records.hosts import HostSet
from spool.records.times import moment, rfc3339

_UTILISATION_DAYS = 7
_MAX_OUTAGE_ROWS = 25


def _present(visit: Visit, cluster: str) -> Present:
    return visit.recent(("present", cluster), lambda: present_of(visit.archive, cluster, visit.last_times[cluster]))


def overview(visit: Visit) -> Response:
    if visit.source.archive is None:
        return jobs_pages.own_jobs(visit)
    archive, zone = visit.archive, visit.site.zone
    cluster = visit.one_cluster(visit.parameters("cluster"))

    def make_page() -> Page:
        present, names = _present(visit, cluster), archive.config.all_cluster_names(cluster)
        midnight = datetime.fromtimestamp(present.time, zone).replace(hour=0, minute=0, second=0, microsecond=0)
        days = Query(clusters=names, start=max((midnight - timedelta(days=_UTILISATION_DAYS)).timestamp(), 0))
        by_day = UsageReport(visit.source, days, JobFilter(), zone, read_once=True).rows("day")
        page = overview_page(present, by_day, latest_sources(archive, names), archive.now, zone)
        return replace(page, links=visit.cluster_links(links.OVERVIEW))

    return visit.render("report.html", page=visit.recent(("overview", cluster), make_page))


def nodes(visit: Visit) -> Response:
    parameters = visit.parameters("cluster", "node", "state")
    state, wanted = parameters.choice("state", STATES), parameters.nodes()
    cluster, zone = visit.one_cluster(parameters), visit.site.zone
    present = _present(visit, cluster)

    def make_parts() -> tuple[NodeMap, list[Section]]:
        hosts = HostSet(wanted)
        chosen = [node for node in present.nodes if not wanted or node.name in hosts]
        outages = [outage for outage in present.outages if not wanted or outage.node in hosts]
        by_heading = {
            "Out of service": [outage for outage in outages if outage.end_time is None],
            f"Outages that ended in the last {RECENT_DAYS} days": [one for one in outages if one.end_time],
        }
        sections = [
            outage_section(heading, cluster, some, _MAX_OUTAGE_ROWS, zone) for heading, some in by_heading.items()
        ]
        return node_map(cluster, chosen, state), sections if chosen else []

    # A selection is quick, and many of them would displace the results that are not.
    shown, sections = make_parts() if wanted else visit.recent(("nodes", cluster, state), make_parts)
    return visit.render(
        "nodes.html",
        title=f"Nodes of {cluster}",
        parameters=parameters,
        clusters=visit.cluster_links(links.NODES),
        last_poll=present.last_poll and clock(moment(present.last_poll), zone, seconds=False),
        map=shown,
        state_link=lambda name: parameters.link(links.NODES, ("cluster", "node"), state=name),
        sections=sections,
    )


def node(visit: Visit, name: str) -> Response:
    parameters = visit.parameters(*RANGE)
    history = find_node(visit.archive, name, parameters.query())
    times = {"from": rfc3339(history.start), "to": rfc3339(history.end)}
    related = [
        ("All nodes", Link(links.NODES, {"cluster": history.cluster})),
        ("Search its jobs", Link(links.JOBS, {"node": history.node, "cluster": history.cluster, **times})),
    ]
    return visit.render(
        "node.html",
        page=replace(node_page(history, None, visit.site.zone), links=related),
        parameters=parameters,
        ranges=range_links(parameters, links.NODE, ["cluster"], OF_NODE, name=name),
    )
