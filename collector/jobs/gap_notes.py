"""Explaining why an attempt's nodes have gaps in their samples."""

from collections import defaultdict
from collections.abc import Collection
from typing import TYPE_CHECKING

from collector.archive.reader import Archive
from collector.formatting import duration
from collector.health.history import GapReason
from collector.jobs.efficiency import EfficiencyCalculator
from collector.jobs.stats import JobStats
from slurm import hostlist
from spool.records.times import HOUR

if TYPE_CHECKING:
    from collector.health.evidence import Evidence

_MAX_REASONS = 3
#: A reason can be a sampler's error message, which can have any length.
_MAX_REASON_LENGTH = 1000
_STANDARD_REASONS = frozenset(GapReason)


class GapExplainer:
    """Reads the evidence once for some attempts of one cluster, when the first of them needs it.

    With `for_owner`, the agents' error messages are left out, because they can name other users' jobs.
    """

    def __init__(self, archive: Archive, calculators: Collection[EfficiencyCalculator], *, for_owner: bool) -> None:
        self._archive, self._calculators, self._for_owner = archive, calculators, for_owner
        self._evidence: Evidence | None = None

    def notes(self, calculator: EfficiencyCalculator, job: JobStats) -> list[str]:
        """Return one note for each reason why samples are missing, with the nodes that it applies to."""
        interval = calculator.sampling_interval(self._archive.config.agent.interval)
        if not job.samples and calculator.span.until - calculator.span.since < interval:
            if calculator.run.end is None:
                return ["The job has just started, and has no sample yet."]
            return [
                f"The job ran for {duration(job.run_seconds)}, less than the sampling interval of {duration(interval)}."
            ]
        notes = []
        for reason, by_node in self._missing_seconds(calculator, interval).items():
            length = duration(max(by_node.values()))
            if len(set(by_node.values())) > 1:
                length = f"up to {length}"
            notes.append(f"No samples from {','.join(hostlist.fold(by_node))} for {length}: {reason}.")
        return notes or ["The job's nodes are unknown."]

    def _missing_seconds(self, calculator: EfficiencyCalculator, interval: float) -> dict[str, dict[str, float]]:
        """Return the time without samples, by reason and node."""
        missing_seconds: dict[str, dict[str, float]] = defaultdict(dict)
        for node in calculator.nodes:
            if node.coverage >= 1:
                continue
            history = self._gathered().history_of(node.name)
            gaps = list(node.node.gaps(node.since, node.until)) if node.node else [(node.since, node.until)]
            reasons = dict.fromkeys(
                self._shown(incident.reason)
                for incident in history.incidents
                if any(incident.overlaps(start - interval, end + interval) for start, end in gaps)
            )
            default_reason = history.default_reason if gaps else "the node's samples have no process of this job"
            reason = "; ".join(list(reasons)[:_MAX_REASONS])[:_MAX_REASON_LENGTH] or default_reason
            missing_seconds[reason][node.name] = (1 - node.coverage) * (node.until - node.since)
        return missing_seconds

    def _shown(self, reason: str) -> str:
        return "its agent reported an error" if self._for_owner and reason not in _STANDARD_REASONS else reason

    def _gathered(self) -> "Evidence":
        from collector.health.evidence import gather_for_nodes

        if self._evidence is None:
            with_gaps = [one for one in self._calculators if any(node.coverage < 1 for node in one.nodes)]
            spans = [one.span for one in with_gaps]
            self._evidence = gather_for_nodes(
                self._archive,
                with_gaps[0].run.cluster,
                {name for one in with_gaps for name in one.timelines},
                start=max(min(span.since for span in spans) - HOUR, 0),
                end=max(span.until for span in spans),
                now=max(span.window.now for span in spans),
            )
        return self._evidence
