"""Putting together an attempt's advice, explanation and suggested request, wherever its facts come from."""

from collections.abc import Callable
from dataclasses import dataclass

from collector.config.schema import Config
from collector.jobs.advice.advise import advise
from collector.jobs.advice.request import suggest_request
from collector.jobs.capacity import UNKNOWN_CAPACITY, CapacityOf
from collector.jobs.circumstances import Circumstances
from collector.jobs.efficiency import EfficiencyCalculator
from collector.jobs.explain.explanation import EndCauses, Findings, explain
from collector.jobs.job import Job
from collector.jobs.lookup import AttemptsOf
from collector.jobs.runs import JobAttempt
from collector.jobs.similar_runs import ListRows, similar_runs
from collector.jobs.stats import JobStats
from spool.query import Query


def brief_job(calculator: EfficiencyCalculator, attempts: list[JobAttempt]) -> Job:
    """Return one of the many parts of a job. It has its figures and advice, but no explanation."""
    stats = calculator.stats()
    return Job(stats, calculator, advise(calculator, stats, []), [], [], attempts)


@dataclass
class Analyst:
    """Has the ways to look up what lies outside an attempt."""

    config: Config
    capacity_of: CapacityOf
    circumstances_of: Callable[[EfficiencyCalculator, JobStats], Circumstances]
    end_causes_of: EndCauses
    attempts_of: AttemptsOf
    list_rows: ListRows

    def job(self, calculator: EfficiencyCalculator, attempts: list[JobAttempt]) -> Job:
        """Analyse one of a job's attempts."""
        stats = calculator.stats()
        circumstances = self.circumstances_of(calculator, stats)
        is_compared = stats.outcome in ("succeeded", "timeout") or calculator.run.out_of_memory
        similar = similar_runs(self.config, stats, self.list_rows) if is_compared else []
        advice = advise(calculator, stats, circumstances.own_faults, similar)
        same_cluster = Query(clusters=self.config.all_cluster_names(stats.cluster))
        explanation = explain(
            Findings(calculator, stats, attempts, advice, circumstances, similar),
            self.end_causes_of,
            other_jobs=lambda job_id: self.attempts_of(job_id, same_cluster),
        )
        capacity = UNKNOWN_CAPACITY
        if stats.nodes:
            capacity = self.capacity_of(stats.cluster, stats.nodes[0], calculator.span.end)
        suggestion = suggest_request(calculator, stats, advice, similar, capacity.memory_kb)
        return Job(
            stats, calculator, advice, circumstances.missing, circumstances.faults, attempts, explanation, suggestion
        )
