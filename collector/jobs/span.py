"""When an attempt ran, and for which part of that time readings are expected."""

from collections.abc import Callable, Collection
from typing import NamedTuple

from collector.archive.gaps import transit_seconds
from collector.archive.reader import Archive
from collector.jobs.resources import Resources
from collector.jobs.runs import HeldPeriod, JobAttempt
from collector.jobs.usage import NodeUsage
from spool.records.times import HOUR


class AnalysisWindow(NamedTuple):
    """The latest times for which records (`now`) and samples can exist."""

    now: float
    sampled_until: float


def window_of(archive: Archive, last_record_time: float) -> AnalysisWindow:
    return AnalysisWindow(
        last_record_time, archive.now - transit_seconds(archive.config, archive.config.agent.interval)
    )


class HeldAmount(NamedTuple):
    start: float
    end: float
    amount: float


def held_between(amounts: list[HeldAmount], start: float, end: float) -> float:
    """Return the sum of the amounts, each times the seconds for which it was held in a range of time."""
    return sum(held.amount * max(min(held.end, end) - max(held.start, start), 0) for held in amounts)


class RunSpan:
    """The times of an attempt. What its scheduler does not say comes from its readings on the nodes."""

    def __init__(self, run: JobAttempt, on_nodes: Collection[NodeUsage], window: AnalysisWindow) -> None:
        self.window = window
        first_seen = min((usage.first for usage in on_nodes), default=None)
        last_seen = max((usage.last for usage in on_nodes), default=0)
        #: Whether the start comes from the samples, because the scheduler has given none.
        self.times_from_samples = run.start is None
        self.start = first_seen if run.start is None else run.start
        started_since_last_poll = run.outcome == "pending" and run.start is None and first_seen is not None
        is_running = run.outcome == "running" or started_since_last_poll
        is_overdue = run.start and run.limit_seconds and run.start + run.limit_seconds + HOUR < window.now
        has_left_its_nodes = on_nodes and all(usage.timeline.last > last_seen + HOUR for usage in on_nodes)
        #: Whether the attempt must have ended, although there is no record of its end.
        self.end_is_missing = bool(is_running and last_seen < window.now - HOUR and (is_overdue or has_left_its_nodes))
        self.outcome = "unknown" if self.end_is_missing else "running" if is_running else run.outcome
        self.end = run.end or max(window.now if self.outcome == "running" else run.latest, last_seen)
        #: The part of the run for which samples are expected.
        self.since = self.start or 0
        self.until = max(min(self.end, max(window.sampled_until, last_seen)), self.since)

        whole_run = HeldPeriod(self.start or self.end, self.end, run.hosts, run.allocated, run.suspended_seconds)
        self.periods = run.periods or (whole_run,)
        elapsed_seconds = max(self.end - (self.start or self.end), 1)
        #: The share of the time in which a Slurm job was not suspended.
        self.running_share = max(1 - run.suspended_seconds / elapsed_seconds, 0)
        self._suspensions_are_by_period = bool(run.periods) and run.source != "slurm"
        #: The sum of the periods' run times. Those of a DAG node's processes overlap, and count once in `run_seconds`.
        self.period_seconds = self.held_seconds(lambda _: 1)
        self.run_seconds = min(self.period_seconds, self._seconds_in_any_period())

    def _seconds_in_any_period(self) -> float:
        seconds = counted_until = 0.0
        for period in sorted(self.periods, key=lambda period: period.start):
            end = period.end or self.end
            seconds += max(end - max(period.start, counted_until), 0)
            counted_until = max(counted_until, end)
        return seconds

    def share_of_periods(self, seconds: float | None) -> float:
        """Return the share of the run that some periods' total run time is. None stands for all of them."""
        return min(seconds / self.period_seconds, 1) if seconds is not None and self.period_seconds else 1

    def held_amounts(self, amount_of: Callable[[Resources], float | None]) -> list[HeldAmount]:
        """Return how much of a resource was held in each period. Time in which the job was suspended lowers that."""
        amounts = []
        for period in self.periods:
            end = period.end or self.end
            running_share = self.running_share
            if self._suspensions_are_by_period:
                running_share = max(1 - period.suspended_seconds / max(end - period.start, 1), 0)
            amounts.append(HeldAmount(period.start, end, (amount_of(period.resources) or 0) * running_share))
        return amounts

    def held_seconds(self, amount_of: Callable[[Resources], float | None]) -> float:
        """Return the amount of a resource times the seconds for which it was held."""
        return sum(held.amount * max(held.end - held.start, 0) for held in self.held_amounts(amount_of))

    def held_hours(self, amount_of: Callable[[Resources], float | None]) -> float:
        return self.held_seconds(amount_of) / HOUR

    def mean_held(self, amount_of: Callable[[Resources], float | None]) -> float | None:
        """Return the mean amount of a resource over the run. None if it is unknown for any part of the run."""
        amounts = [amount_of(period.resources) for period in self.periods]
        if None in amounts:
            return None
        if len(amounts) == 1 or not self.run_seconds:
            return amounts[-1]
        return self.held_seconds(amount_of) / self.run_seconds
