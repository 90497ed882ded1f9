"""Outages: the times in which a node could take no new jobs, and their sums."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import datetime
from typing import Any

from msgspec import UNSET, Struct, UnsetType, structs

from collector.archive.reader import Archive
from collector.nodes.intervals import NodeInterval, StateHistory, state_history
from collector.nodes.status import OUTAGE_STATES, NodeState
from spool.query import Query
from spool.records.times import DAY, moment

#: The factor by which the search for the start and end of long outages widens.
_WIDENING = 8
#: A node that does not respond for less than this, and that Slurm does not set down, has no outage.
_MIN_SILENT_SECONDS = 15 * 60


class Outage(Struct, gc=False):
    """A time in which one node was out of service for one reason."""

    cluster: str
    node: str
    #: The most severe state that it had.
    state: NodeState
    reason: str | None
    set_by: str | None
    start_time: datetime
    #: None if it still lasted at the last poll.
    end_time: datetime | None
    seconds: int
    #: False if it borders on a time without polls. Then it may have begun earlier, or ended later.
    start_known: bool
    end_known: bool

    @property
    def start(self) -> float:
        return self.start_time.timestamp()

    @property
    def end(self) -> float:
        """The time up to which it is known to have lasted."""
        return self.start + self.seconds


class OutageTotal(Struct, kw_only=True):
    """The outages of one node or of one reason, within a range of time."""

    cluster: str
    #: Only the one of these two that the outages are grouped by is set.
    node: str | UnsetType = UNSET
    reason: str | UnsetType | None = UNSET
    #: Outages of a node that follow each other without a break count as one.
    outages: int
    seconds: int
    nodes: list[str]
    #: With the longest first.
    reasons: list[str]


#: The fields of a total, by the field that the outages are grouped by.
TOTAL_FIELDS = {field: ("cluster", field, "outages", "seconds", "nodes", "reasons") for field in ("node", "reason")}


def outages_in(history: StateHistory, query: Query) -> list[Outage]:
    """Return the outages that overlap the query's range, by start. They end where the history's polls do."""
    outages = (
        structs.replace(outage, node=node)
        for group in history.nodes_by_history()
        for outage in _node_outages(history, group[0])
        for node in group
    )
    in_range = (outage for outage in outages if outage.start < query.end and query.start < outage.end)
    return sorted(in_range, key=lambda outage: (outage.start_time, outage.node))


def whole_outages(archive: Archive, history: StateHistory, query: Query) -> list[Outage]:
    """Return the same outages with their real start and end, for which more than the history may have to be read."""
    margin = DAY
    searched = query
    while True:
        outages = outages_in(history, query)
        start, end = searched.start, searched.end
        first_poll = history.first_poll
        if first_poll < start and any(outage.start == first_poll and not outage.start_known for outage in outages):
            start = max(query.start - margin, 0)
        if history.last_poll > end and any(outage.end_time is None for outage in outages):
            end = query.end + margin
        if (start, end) == (searched.start, searched.end):
            return outages
        searched = replace(query, start=start, end=end)
        history = state_history(archive, history.cluster, searched)
        margin *= _WIDENING


def _node_outages(history: StateHistory, node: str) -> Iterator[Outage]:
    intervals = list(history.intervals(node))
    known = [interval for interval in intervals if interval.status.state != NodeState.UNKNOWN]
    known_starts, known_ends = {interval.start for interval in known}, {interval.end for interval in known}
    for parts in _group_by_outage(intervals):
        start, end = parts[0].start, parts[-1].end
        explained = next((part.status for part in parts if part.status.reason), parts[0].status)
        yield Outage(
            cluster=history.cluster,
            node=node,
            state=max((part.status.state for part in parts), key=OUTAGE_STATES.index),
            reason=explained.reason,
            set_by=explained.set_by,
            start_time=moment(start),
            end_time=None if end >= history.last_poll and end not in known_starts else moment(end),
            seconds=math.ceil(end - start),
            start_known=start in known_ends or start == parts[0].status.reason_time,
            end_known=end in known_starts,
        )


def _group_by_outage(intervals: list[NodeInterval]) -> list[list[NodeInterval]]:
    """Return the intervals of each outage. One without a reason belongs to the outage that it touches."""
    groups: list[list[NodeInterval]] = []
    cause: object = None
    for interval in intervals:
        status = interval.status
        is_brief_silence = (
            status.state == NodeState.NOT_RESPONDING and interval.end - interval.start < _MIN_SILENT_SECONDS
        )
        if status.state not in OUTAGE_STATES or is_brief_silence:
            continue
        # Maintenance has no reason in Slurm, but it is a cause of its own.
        new_cause = (status.reason, status.set_by) if status.reason else status.state == NodeState.MAINTENANCE
        if not groups or groups[-1][-1].end < interval.start or (cause and new_cause and new_cause != cause):
            groups.append([])
            cause = None
        groups[-1].append(interval)
        cause = cause or new_cause
    return groups


def outage_totals(outages: Iterable[Outage], field: str, query: Query) -> list[OutageTotal]:
    """Add up the time within the query's range by `node` or by `reason`, with the longest first."""
    groups: dict[tuple[str, Any], list[Outage]] = defaultdict(list)
    for outage in outages:
        groups[outage.cluster, getattr(outage, field)].append(outage)
    totals = []
    for (cluster, group), members in groups.items():
        seconds_by_reason: Counter[str | None] = Counter()
        for outage in members:
            seconds_by_reason[outage.reason] += round(min(outage.end, query.end) - max(outage.start, query.start))
        ends = {(outage.node, outage.end) for outage in members}
        totals.append(
            OutageTotal(
                cluster=cluster,
                **{field: group},
                outages=sum((outage.node, outage.start) not in ends for outage in members),
                seconds=seconds_by_reason.total(),
                nodes=sorted({outage.node for outage in members}),
                reasons=[reason for reason, _ in seconds_by_reason.most_common() if reason],
            )
        )
    return sorted(totals, key=lambda total: -total.seconds)
