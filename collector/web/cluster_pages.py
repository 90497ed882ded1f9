"""The routes for the overview and for the nodes. They need the archive."""

from dataclasses import replace

from flask import Response, request
from markupsafe import Markup

from collector.cluster.node_states import STATES
from collector.cluster.present import Present
from collector.formatting import clock
from collector.nodes.one_node import find_node
from collector.nodes.outages import Outage
from collector.render.html import links
from collector.render.html.links import Link
from collector.render.html.node import node_page
from collector.render.html.node_map import group_tile, node_detail
from collector.render.html.present import outage_sections, overview_page
from collector.web import jobs_pages
from collector.web.parameters import RANGE
from collector.web.ranges import OF_NODE, range_links
from collector.web.visit import Visit
from spool.records.hosts import HostSet
from spool.records.times import moment


def _present(visit: Visit, cluster: str) -> Present:
    return visit.answers.present(visit.archive, cluster, visit.last_times[cluster])


def overview(visit: Visit) -> Response:
    if visit.source.archive is None:
        return jobs_pages.own_jobs(visit)
    archive, zone = visit.archive, visit.site.zone
    present = _present(visit, visit.one_cluster(visit.parameters("cluster")))
    by_day, sources = visit.answers.recent_days(archive, present), visit.answers.sources(archive, present)
    page = overview_page(present, by_day, sources, archive.now, zone)
    return visit.render("report.html", page=replace(page, links=visit.cluster_links(links.OVERVIEW)))


def nodes(visit: Visit) -> Response:
    parameters = visit.parameters("cluster", "node", "state")
    state, wanted = parameters.choice("state", STATES), parameters.nodes()
    cluster, zone = visit.one_cluster(parameters), visit.site.zone
    present = _present(visit, cluster)
    shown = present.nodes.map_of(wanted, state)

    def draw(outages: list[Outage]) -> Markup:
        node_urls = visit.node_urls(cluster, [node.name for node in shown.nodes])
        return visit.render_part(
            "node_map.html",
            groups=[group_tile(cluster, group, state) for group in shown.groups],
            nodes=list(zip(shown.nodes, map(node_detail, shown.nodes), node_urls, strict=True)),
            sections=outage_sections(cluster, outages, zone) if shown.counts else [],
        )

    if wanted:  # many selections would displace the results that take long
        hosts = HostSet(wanted)
        drawn_map = draw([outage for outage in present.outages if outage.node in hosts])
    else:
        key = "nodes", cluster, present.time, state, request.script_root
        drawn_map = visit.answers.recent(key, lambda: draw(present.outages))
    return visit.render(
        "nodes.html",
        title=f"Nodes of {cluster}",
        parameters=parameters,
        clusters=visit.cluster_links(links.NODES),
        last_poll=present.last_poll and clock(moment(present.last_poll), zone, seconds=False),
        jobs_time=clock(moment(present.jobs_time), zone, seconds=False),
        map=shown,
        drawn_map=drawn_map,
        state_link=lambda name: parameters.link(links.NODES, ("cluster", "node"), state=name),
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
