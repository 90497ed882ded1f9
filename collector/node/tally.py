"""Samplers' outcomes as records, and their count for the next heartbeat."""

import logging
from collections.abc import Iterable, Iterator

from collector.node.plan import Plan
from collector.node.slot import Outcome
from collector.node.sources import Node
from spool.records.heartbeat import SourceResult
from spool.records.metrics import Metrics
from spool.records.record import Record, make_error, make_record
from spool.records.sonar import SampleAttributes
from spool.report import Report

log = logging.getLogger(__name__)
_MOST_PROBLEMS = 5


class Tally:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._results: dict[str, SourceResult] = {}
        self._wrong: dict[str, list[str]] = {}

    def _result(self, name: str) -> SourceResult:
        return self._results.setdefault(name, SourceResult(name, ok=True, records=0))

    def missed(self, name: str) -> None:
        result = self._result(name)
        result.ok, result.missed = False, (result.missed or 0) + 1

    def records(self, outcomes: Iterable[Outcome]) -> Iterator[Record]:
        """A failure becomes an error record when it is new. While it lasts, the heartbeats tell of it."""
        node = self._node
        for outcome in outcomes:
            result, attributes = self._result(outcome.name), outcome.attributes
            problems = [outcome.problem] if outcome.problem else []
            if isinstance(attributes, SampleAttributes):
                problems += [error.detail for error in attributes.errors]
            problems += attributes.problems if isinstance(attributes, Report) else []
            for problem in problems:
                result.ok = False
                result.problems = list(dict.fromkeys([*result.problems, problem]))[:_MOST_PROBLEMS]
                if problem not in self._wrong.get(outcome.name, []):
                    log.warning("%s", problem)
                    if outcome.problem:
                        yield make_error(node.cluster, node.name, outcome.mark, problem)
            self._wrong[outcome.name] = problems
            if isinstance(attributes, Metrics):
                attributes.jobs = node.jobs.ids()
            if isinstance(attributes, Report):
                result.records = (result.records or 0) + attributes.records
            elif attributes is not None:
                result.records = (result.records or 0) + 1
                yield make_record(attributes)
            elif outcome.problem:
                self.missed(outcome.name)
            else:
                result.note = "this machine has nothing for it to read"

    def close_period(self, plans: Iterable[Plan]) -> list[SourceResult]:
        for plan in plans:
            result = self._result(plan.name)
            result.interval_seconds = float(plan.interval)
            result.problems = result.problems or self._wrong.get(plan.name, [])
            result.ok = result.ok and not result.problems
        results, self._results = list(self._results.values()), {}
        return results
