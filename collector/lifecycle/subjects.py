"""Which events must be folded together. A subject is the least that can be folded alone: a DAG's node."""

from collections.abc import Callable

from collector.lifecycle.fold_jobstate import fold_node
from spool.records.event import Event
from spool.records.lifecycle import Lifecycle


def subject_of(item: Event | Lifecycle) -> str | None:
    """A workflow's own lines are the subject with no node's name."""
    if item.source == "jobstate":
        return f"node {item.name or ''} {item.workflow}"
    return None


def parent_of(subject: str) -> str | None:
    """The subject whose events bear on this one while it is open."""
    _, name, workflow = subject.split(" ", 2)
    return f"node  {workflow}" if name else None


def fold(subject: str, events_of: Callable[[str], list[Event]]) -> list[Lifecycle]:
    parent = parent_of(subject)
    return fold_node(events_of(subject) + events_of(parent)) if parent else []
