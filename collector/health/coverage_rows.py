"""The rows of `coverage`, for each node or for each group of nodes with the same result."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from operator import attrgetter
from typing import NamedTuple

from slurm import hostlist
from spool.records.times import HOUR, moment


@dataclass(frozen=True)
class CoverageRow:
    """One hour of one node's samples, or of one Slurm command's polls."""

    cluster: str
    hour: datetime
    #: `sample`, or the command that polls Slurm.
    source: str
    node: str | None
    expected: int
    received: int
    missing: int
    late: int
    rejected: int
    reason: str | None


class HourResult(NamedTuple):
    expected: int
    missing: int
    late: int
    rejected: int
    reason: str | None


class SubjectResults(NamedTuple):
    """The results of one node's samples, or of one Slurm command's polls."""

    cluster: str
    source: str
    node: str | None
    #: By hour. A result lasts until the next one, and None means that nothing is expected.
    changes: dict[int, HourResult | None]


#: For each source and result: the positions of its subjects in their sorted list.
_Groups = dict[tuple[str, HourResult], set[int]]


def rows_of(results: Iterable[SubjectResults], *, only_gaps: bool, grouped: bool) -> Iterator[CoverageRow]:
    """Yield the rows by cluster, hour, source and node.

    If `grouped`, there is one row for all nodes that had the same result in an hour. Its counts are still per node.
    """
    ordered = sorted(results, key=lambda found: (found.cluster, found.source, len(found.node or ""), found.node or ""))
    for _, of_cluster in itertools.groupby(ordered, attrgetter("cluster")):
        yield from _cluster_rows(list(of_cluster), only_gaps, grouped)


def _cluster_rows(subjects: list[SubjectResults], only_gaps: bool, grouped: bool) -> Iterator[CoverageRow]:
    @functools.lru_cache(maxsize=256)
    def names(positions: frozenset[int]) -> str | None:
        return ",".join(hostlist.fold(filter(None, (subjects[position].node for position in positions)))) or None

    for hours, groups in _unchanged_periods(subjects):
        shown = [
            (result, positions)
            for (_, result), positions in groups.items()
            if not only_gaps or result.missing or result.late or result.rejected
        ]
        if grouped:
            entries = [(min(positions), names(frozenset(positions)), result) for result, positions in shown]
        else:
            entries = [(index, subjects[index].node, result) for result, positions in shown for index in positions]
        entries.sort()
        for hour in hours if entries else ():
            time = moment(hour * HOUR)
            for position, node, result in entries:
                yield CoverageRow(
                    cluster=subjects[position].cluster,
                    hour=time,
                    source=subjects[position].source,
                    node=node,
                    expected=result.expected,
                    received=result.expected - result.missing,
                    missing=result.missing,
                    late=result.late,
                    rejected=result.rejected,
                    reason=result.reason,
                )


def _unchanged_periods(subjects: list[SubjectResults]) -> Iterator[tuple[range, _Groups]]:
    """Yield each range of hours in which no result changes, with its groups. Those are changed for the next range."""
    changed_by_hour: dict[int, list[int]] = defaultdict(list)
    for position, subject in enumerate(subjects):
        for hour in subject.changes:
            changed_by_hour[hour].append(position)
    groups: _Groups = defaultdict(set)
    current: dict[int, tuple[str, HourResult]] = {}
    for hour, next_hour in itertools.pairwise(sorted(changed_by_hour)):
        for position in changed_by_hour[hour]:
            if key := current.pop(position, None):
                groups[key].remove(position)
                if not groups[key]:
                    del groups[key]
            if result := subjects[position].changes[hour]:
                current[position] = key = subjects[position].source, result
                groups[key].add(position)
        yield range(hour, next_hour), groups
