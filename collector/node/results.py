"""Converting the samplers' results to records, and summarising them for the next heartbeat."""

import logging
from collections.abc import Iterable, Iterator

from collector.node.plan import SamplerPlan
from collector.node.record_samplers import NodeContext, SamplerOutput
from collector.node.runner import SampleResult
from spool.records.heartbeat import SourceResult
from spool.records.metrics import Metrics
from spool.records.record import Record, make_error, make_record
from spool.report import Report

log = logging.getLogger(__name__)

_MAX_PROBLEMS_PER_SAMPLER = 5


class SamplerStats:
    """Counts each sampler's records, missed samples and problems since the last heartbeat."""

    def __init__(self, node: NodeContext) -> None:
        self._node = node
        self._summaries: dict[str, SourceResult] = {}
        #: The problems of each sampler's latest sample.
        self._current_problems: dict[str, list[str]] = {}

    def _summary(self, sampler: str) -> SourceResult:
        return self._summaries.setdefault(sampler, SourceResult(sampler, ok=True, records=0))

    def count_missed(self, sampler: str) -> None:
        summary = self._summary(sampler)
        summary.ok = False
        summary.missed = (summary.missed or 0) + 1

    def to_records(self, results: Iterable[SampleResult]) -> Iterator[Record]:
        """Count the results and yield their records.

        A new failure gives one `error` record. While the same failure continues, only the heartbeats report it.
        """
        node = self._node
        for result in results:
            summary, output = self._summary(result.sampler), result.output
            problems = _problems_of(result)
            for problem in problems:
                summary.ok = False
                summary.problems = list(dict.fromkeys([*summary.problems, problem]))[:_MAX_PROBLEMS_PER_SAMPLER]
                if problem not in self._current_problems.get(result.sampler, []):
                    log.warning("%s", problem)
                    if result.error:
                        yield make_error(node.cluster, node.name, result.sample_time, problem)
            self._current_problems[result.sampler] = problems
            if isinstance(output, Metrics):
                output.jobs = node.jobs.ids()
            if isinstance(output, Report):  # the sampler has written its records itself
                summary.records = (summary.records or 0) + output.records
            elif result.records:
                summary.records = (summary.records or 0) + len(result.records)
                yield from map(make_record, result.records)
            elif result.error:
                self.count_missed(result.sampler)
            elif output is None:
                summary.note = "This machine has no data for this sampler"

    def finish_period(self, plans: Iterable[SamplerPlan]) -> list[SourceResult]:
        """Return the summaries for a heartbeat, and reset the counts.

        Every configured sampler gets a summary, even if it has not run.
        """
        for plan in plans:
            summary = self._summary(plan.name)
            summary.interval_seconds = float(plan.interval_seconds)
            summary.problems = summary.problems or self._current_problems.get(plan.name, [])
            summary.ok = summary.ok and not summary.problems
        summaries = list(self._summaries.values())
        self._summaries = {}
        return summaries


def _problems_of(result: SampleResult) -> list[str]:
    problems = [result.error] if result.error else []
    if isinstance(result.output, SamplerOutput | Report):
        problems += result.output.problems
    return problems
