"""When a cluster's nodes were sampled and Slurm was polled, and what went wrong. Consecutive periods can be joined."""

import math
from enum import StrEnum

from msgspec import Struct

from collector.health.streaks import IntervalReport, Streak, extend_reports, extend_streaks


class GapReason(StrEnum):
    """Why samples or polls are missing. Scripts can match these texts in the `reason` field of `coverage`."""

    NODE_DOWN = "Slurm had the node down"
    REBOOTED = "it rebooted"
    OUTBOX_FULL = "its outbox overflowed"
    CLOCK_WRONG = "its clock is off"
    REJECTED = "samples were rejected"
    PRUNED = "its samples were pruned"
    SAMPLER_SLOW = "its sampler was too slow"
    POLL_FAILED = "it failed"
    AGENT_SILENT = "its agent was silent"
    NO_AGENT = "no agent has reported"
    COLLECTOR_STOPPED = "the collector did not run"


class Trouble(Struct, array_like=True, gc=False):
    """A problem that heartbeats report."""

    start: float
    end: float
    #: A `GapReason`, or the error message of a sampler or a poll.
    reason: str
    #: By how much the node's clock was wrong.
    clock_offset_seconds: float = 0
    #: Whether it began at the heartbeat before this period. Until that is known, `start` is the reporting heartbeat.
    began_earlier: bool = False


class Boot(Struct, array_like=True, gc=False):
    time: float
    #: The hour of the first sample that shows it.
    seen_in_hour: int


class History(Struct, array_like=True):
    """The samples of one node, or the polls of one Slurm command."""

    streaks: list[Streak] = []
    reports: list[IntervalReport] = []
    #: The time of the first record that shows that the node or the poll exists.
    first_known: float = math.inf
    last_heartbeat: float | None = None
    boots: list[Boot] = []
    troubles: list[Trouble] = []
    #: The number of late samples, by hour.
    late: dict[int, int] = {}

    def add_trouble(self, trouble: Trouble) -> None:
        """Add a problem. If it continues the previous one, join the two."""
        if self.troubles and (previous := self.troubles[-1]).reason == trouble.reason:
            is_inside = previous.start - previous.clock_offset_seconds <= trouble.start - trouble.clock_offset_seconds
            if is_inside and trouble.start <= previous.end <= trouble.end:
                previous.end = trouble.end
                return
        self.troubles.append(trouble)

    def extend(self, later: "History") -> None:
        """Add the history of a later period."""
        extend_streaks(self.streaks, later.streaks, is_reported=bool(later.reports))
        extend_reports(self.reports, later.reports)
        self.first_known = min(self.first_known, later.first_known)
        for boot in later.boots:
            if not self.boots or self.boots[-1].time != boot.time:
                self.boots.append(boot)
        for trouble in later.troubles:
            if trouble.began_earlier and self.last_heartbeat is not None:
                trouble.start, trouble.began_earlier = self.last_heartbeat, False
            self.add_trouble(trouble)
        self.last_heartbeat = later.last_heartbeat or self.last_heartbeat
        self.late |= later.late

    def of_heartbeats(self) -> "History":
        return History(reports=self.reports, last_heartbeat=self.last_heartbeat, troubles=self.troubles)


class NodeList(Struct, array_like=True):
    """What a `cluster` record says, unless the one before it in its hour said the same."""

    time: float
    #: The nodes that no earlier record of the period has.
    new_nodes: list[str]
    down: list[str]


class ClusterHistory(Struct):
    """The histories of one period, under one name of a cluster."""

    nodes: dict[str, History] = {}
    #: By the command that polls Slurm.
    polls: dict[str, History] = {}
    node_lists: list[NodeList] = []
    #: The hours whose samples were pruned, and that have no summary of them.
    lost_hours: list[int] = []

    def extend(self, later: "ClusterHistory") -> None:
        """Add the histories of a later period, which must not be used afterwards."""
        for histories, later_histories in ((self.nodes, later.nodes), (self.polls, later.polls)):
            for name, history in later_histories.items():
                if name in histories:
                    histories[name].extend(history)
                else:
                    histories[name] = history
        listed = {name for node_list in self.node_lists for name in node_list.new_nodes} if later.node_lists else set()
        for node_list in later.node_lists:
            node_list.new_nodes = [name for name in node_list.new_nodes if name not in listed]
            self.node_lists.append(node_list)
        self.lost_hours += later.lost_hours

    def of_heartbeats(self) -> "ClusterHistory":
        """Return only the intervals and the problems that the heartbeats report."""
        nodes = {name: node.of_heartbeats() for name, node in self.nodes.items() if node.last_heartbeat is not None}
        return ClusterHistory(nodes, {command: poll.of_heartbeats() for command, poll in self.polls.items()})
