"""The routes for the overview and for the nodes. They need the archive."""

from dataclasses import replace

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
from collector.render.html.present import outage_sections, overview_page
from collector.times import midnight_before
from collector.usage.report import UsageReport
from collector.web import jobs_pages
from collector.web.parameters import RANGE
from collector.web.ranges import OF_NODE, range_links
from collector.web.visit import Visit
from spool.query import Query
from spool.records.times import moment


def _present(visit: Visit, cluster: str) -> Present:
    """The keys of the results have the time of the records, so that all of them are renewed together."""
    last_time = visit.last_times[cluster]
    return visit.recent(("present", cluster, last_time), lambda: present_of(visit.archive, cluster, last_time))


def overview(visit: Visit) -> Response:
    if visit.source.archive is None:
        return jobs_pages.own_jobs(visit)
    archive, zone = visit.archive, visit.site.zone
    present = _present(visit, visit.one_cluster(visit.parameters("cluster")))

    def make_page() -> Page:
        names = archive.config.all_cluster_names(present.cluster)
        days = Query(clusters=names, start=midnight_before(present.time, RECENT_DAYS, zone))
        by_day = UsageReport(visit.source, days, JobFilter(), zone, read_once=True).rows("day")
        page = overview_page(present, by_day, latest_sources(archive, names), archive.now, zone)
        return replace(page, links=visit.cluster_links(links.OVERVIEW))

    return visit.render("report.html", page=visit.recent(("overview", present.cluster, present.time), make_page))


def nodes(visit: Visit) -> Response:
    parameters = visit.parameters("cluster", "node", "state")
    state, wanted = parameters.choice("state", STATES), parameters.nodes()
    cluster, zone = visit.one_cluster(parameters), visit.site.zone
    present = _present(visit, cluster)

    def parts_of(chosen: Present) -> tuple[NodeMap, list[Section]]:
        return node_map(cluster, chosen.nodes, state), outage_sections(chosen, zone) if chosen.nodes else []

    if wanted:  # this is quick, and many selections would displace the results that are not
        shown, sections = parts_of(present.of_nodes(wanted))
    else:
        shown, sections = visit.recent(("nodes", cluster, present.time, state), lambda: parts_of(present))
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
    history = find_node(visit.archive, name, visit.query(parameters))
    times = {"from": history.start, "to": history.end}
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
