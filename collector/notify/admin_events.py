"""Finding what administrators are told of: outages, suspect nodes, fatal hardware errors and failing sources."""

from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

from collector.archive.reader import Archive
from collector.formatting import clock, counted, percent
from collector.health.sources import SourceStatus, latest_sources
from collector.jobs.listing import list_jobs
from collector.nodes.intervals import state_history
from collector.nodes.outages import Outage, outages_in
from collector.nodes.status import NodeState
from collector.nodes.suspects import SUSPECT_RANGE_SECONDS, find_suspects
from collector.notify.context import Context, matches_any
from collector.notify.ledger import WEEK
from spool.query import Query
from spool.records.times import DAY, HOUR

_REPORTED_STATES = (NodeState.DOWN, NodeState.DRAINED, NodeState.DRAINING)
_SUSPECT_INTERVAL_SECONDS = 6 * HOUR


class AdminEvent(NamedTuple):
    #: One of `notify.admins.events`.
    type: str
    #: A node, or a source.
    name: str
    time: datetime
    #: A few words that follow the name, as in `is down`.
    summary: str
    detail: str
    #: What makes it the same event in a later pass, besides its type and name.
    identity: object = ""
    #: A condition that lasts is reported again after this long.
    repeat_after_seconds: float | None = None


def admin_events(context: Context) -> list[AdminEvent]:
    admins = context.config.admins
    finders = {"outage": _outages, "hardware": _fatal_faults, "suspect": _suspects, "source": _failing_sources}
    events = (event for name, find in finders.items() if name in admins.events for event in find(context))
    return [event for event in events if event.type == "source" or not matches_any(event.name, admins.exclude_nodes)]


def _outages(context: Context) -> Iterator[AdminEvent]:
    cluster = context.site.config.full_cluster_name(context.site.cluster)
    history = state_history(context.archive, cluster, Query(start=context.ledger.since))
    last_of_node: dict[str, Outage] = {}
    for outage in outages_in(history, Query()):
        before, last_of_node[outage.node] = last_of_node.get(outage.node), outage
        # A time without polls divides an outage in two.
        is_continued = before and before.reason == outage.reason and not (before.end_known or outage.start_known)
        is_new = outage.start >= context.ledger.since and not is_continued
        is_excluded = matches_any(outage.reason, context.config.admins.exclude_reasons)
        if is_new and outage.state in _REPORTED_STATES and not is_excluded:
            summary = f"{'was' if outage.end_time else 'is'} {outage.state}"
            detail = f"Reason: {outage.reason or 'none'}" + (f" (set by {outage.set_by})" if outage.set_by else "")
            yield AdminEvent("outage", outage.node, outage.start_time, summary, detail, identity=int(outage.start))


def _fatal_faults(context: Context) -> Iterator[AdminEvent]:
    """A component that keeps failing is reported once for each day."""
    events: dict[object, AdminEvent] = {}
    for fault in context.ledger.fatal_faults():
        identity = f"{fault.component} {fault.kind} {int(fault.time.timestamp() // DAY)}"
        detail = ": ".join(filter(None, (fault.kind, fault.component, fault.message)))
        name = fault.node or context.site.cluster
        event = AdminEvent("hardware", name, fault.time, "had a fatal hardware error", detail, identity)
        events.setdefault((name, identity), event)
    return iter(events.values())


def _suspects(context: Context) -> Iterator[AdminEvent]:
    if not context.may_list_jobs("suspects", _SUSPECT_INTERVAL_SECONDS):
        return
    query = Query(clusters=context.clusters, start=max(context.now - SUSPECT_RANGE_SECONDS, 0))
    for suspect in find_suspects(context.site.cluster, list_jobs(context.archive, query)):
        if suspect.last_failure_time.timestamp() >= context.ledger.since:
            detail = (
                f"{suspect.failed:,} of {counted(suspect.jobs, 'job')} failed, of {counted(suspect.users, 'user')}. "
                f"Elsewhere, {percent(suspect.expected_rate)} of such jobs fail. "
                f"The last were: {' '.join(suspect.last_failed_jobs)}"
            )
            time = suspect.last_failure_time
            yield AdminEvent("suspect", suspect.node, time, "is suspect", detail, repeat_after_seconds=WEEK)


def _failing_sources(context: Context) -> Iterator[AdminEvent]:
    """An overdue source is left out, because after each restart of the collector all of them are overdue."""
    failing = _sources_failing_at(context, context.now)
    then = context.now - context.config.admins.failing_for
    failing_then = _sources_failing_at(context, then) if failing else {}
    for name, source in failing.items():
        success = source.last_success
        has_failed_long = name in failing_then and (success is None or success.timestamp() < then)
        if has_failed_long and not source.is_overdue(context.now):
            last = f"Its last success was at {clock(success, context.site.zone, seconds=False)}. " if success else ""
            detail = f"{last}{source.trouble(context.now)}"
            yield AdminEvent("source", name, source.time, "is failing", detail, repeat_after_seconds=DAY)


def _sources_failing_at(context: Context, time: float) -> dict[str, SourceStatus]:
    """Return the sources whose last run before a time failed."""
    site = context.site
    archive = Archive(context.archive.store, site.cluster, context.archive.report_problem, site.config, time)
    sources = latest_sources(archive, frozenset({site.cluster}))
    return {name: source for name, source in sources.items() if not source.result.ok}
