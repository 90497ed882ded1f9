"""Reducing polls of Slurm's nodes to what changed between them. This module does no I/O."""

from collections import defaultdict
from collections.abc import Iterable

from msgspec import Struct

from collector.nodes.status import NodeState, NodeStatus

#: Polls that are no further apart never have a gap between them. It allows for a poll every 15 minutes that is late.
MAX_STEP_SECONDS = 17 * 60


class Update(Struct, array_like=True):
    #: None if Slurm no longer has these nodes.
    status: NodeStatus | None
    #: Plain names, separated by commas. They compress well, and are read much faster than host ranges.
    names: str


class PollRun(Struct, array_like=True):
    """Consecutive polls that showed the same."""

    first: float
    last: float
    updates: list[Update]
    #: Whether `updates` lists all nodes, and not only those that changed.
    is_complete: bool


class CurrentStatuses:
    """The status of each node after the polls so far."""

    def __init__(self) -> None:
        self.by_node: dict[str, NodeStatus] = {}
        # With these sets, the nodes that did not change need no work one by one.
        self._with_status: dict[NodeStatus, set[str]] = defaultdict(set)
        self._with_state: dict[NodeState, set[str]] = defaultdict(set)

    def apply(self, run: PollRun) -> list[Update]:
        """Apply a run's updates, and return the part of them that changed something."""
        changes = []
        listed: set[str] = set()
        for update in run.updates:
            names = set(update.names.split(",")) - listed
            listed |= names
            changes.append(self._set(names, update.status))
        if run.is_complete:
            changes.append(self._set(self.by_node.keys() - listed, None))
        return [change for change in changes if change.names]

    def _set(self, names: set[str], status: NodeStatus | None) -> Update:
        if status is None:
            changed = names
        elif status.capacity is None:  # a `cluster` record leaves the reason as it is, unless the state has changed
            changed = names - self._with_state[status.state]
        else:
            changed = names - self._with_status[status]
        for name in changed:
            old = self.by_node.pop(name, None)
            if old:
                self._with_status[old].remove(name)
                self._with_state[old.state].remove(name)
            if status:
                new = status._replace(capacity=old.capacity) if old and status.capacity is None else status
                self.by_node[name] = new
                self._with_status[new].add(name)
                self._with_state[new.state].add(name)
        return Update(status, ",".join(sorted(changed)))


class RunJoiner:
    """Joins runs that come in order. Only the first one of the result lists all nodes."""

    def __init__(self) -> None:
        self.runs: list[PollRun] = []
        self._statuses = CurrentStatuses()

    def add(self, runs: Iterable[PollRun]) -> None:
        for run in runs:
            updates = self._statuses.apply(run)
            if self.runs and not updates and run.first - self.runs[-1].last <= MAX_STEP_SECONDS:
                self.runs[-1].last = run.last
            else:
                self.runs.append(PollRun(run.first, run.last, updates, is_complete=not self.runs))
