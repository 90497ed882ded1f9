"""The share of each column of the report in which each node was sampled."""

import re
from collections.abc import Iterable

from collector.archive.gaps import Stretch, gaps_between
from collector.health.evidence import Evidence, SamplingHistory
from collector.health.streaks import Schedule
from collector.jobs.series import TimeBins
from spool.records.hosts import HostSet


def sampled_shares(
    evidence: Evidence, other_nodes: Iterable[str], bins: TimeBins, sampled_until: float, default_interval: float
) -> dict[str, list[float]]:
    """Return a line for each node that was sampled, that Slurm listed, or that is one of `other_nodes`."""
    end = min(bins.end, sampled_until)
    lines = {}
    for name, history in evidence.nodes.items():
        stretches = [s for s in _stretches(history, default_interval) if bins.start <= s.last and s.first <= bins.end]
        if not stretches:
            continue
        line = lines[name] = [1.0] * bins.count
        for gap in gaps_between([stretch for stretch in stretches if stretch.first <= end], bins.start, end):
            for index, seconds in bins.overlaps(*uncovered) if (uncovered := gap.uncovered()) else ():
                line[index] = max(line[index] - seconds / bins.width, 0)
    sampled = HostSet(lines)
    lines |= {name: [0.0] * bins.count for name in {*evidence.listed, *other_nodes} if name not in sampled}
    return {name: lines[name] for name in sorted(lines, key=_natural_order)}


def _stretches(history: SamplingHistory, default_interval: float) -> list[Stretch]:
    # Without heartbeats, the usual step of each hour is its interval.
    reports = history.reports or [(streak.last, streak.step) for streak in history.streaks if streak.step]
    return Schedule(reports, history.streaks, default_interval).stretches()


def _natural_order(name: str) -> str:
    return re.sub("[0-9]+", lambda digits: digits[0].zfill(12), name)
