"""Computing the usage of one cluster's attempts in one pass over its summaries. This module does no I/O."""

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator

from collector.config.schema import Config
from collector.jobs.attempt_usage import MARGIN_SECONDS, AttemptUsage
from collector.jobs.energy.node_shares import NodeShares
from collector.jobs.figures import SAMPLES
from collector.jobs.hosts import host_names
from collector.jobs.runs import JobAttempt, order_of
from collector.jobs.series_parts import S, SeriesPart, with_a_bin_for_each_reading
from collector.jobs.timeline import SampleTimeline, short_name
from collector.jobs.usage import host_set
from spool.records.times import DAY, HOUR
from spool.records.usage import JobUsage, Usage

#: How far a node's clock may be from the scheduler's, and how long a job's processes may outlast it.
SKEW_SECONDS = 120
#: What a sampler or Slurm writes for a user whose name it could not look up.
_UNNAMED_USER = re.compile(r"(?:_user_)?(?P<uid>[0-9]{1,10})")


class ShortNames(set[str]):
    """Nodes' names without their domains."""

    def has(self, node: str) -> bool:
        return short_name(node) in self


class Scan:
    """Assigns the summaries' bins to attempts, one hour after the other.

    `only` restricts it to some job IDs, and `keep_points` keeps data for plots.
    """

    def __init__(
        self,
        config: Config,
        cluster: str,
        runs: Iterable[JobAttempt] = (),
        only: Collection[str] | None = None,
        keep_points: bool = False,
    ) -> None:
        self._cluster, self._only, self._keep_points = cluster, only, keep_points
        self._default_interval = float(config.agent.interval)
        self._energy_config = config.energy
        self._usages: list[AttemptUsage] = []
        self.by_id: dict[str, list[AttemptUsage]] = defaultdict(list)
        #: For the job IDs whose usage is continued, the first hour that it does not include yet.
        self._next_hours: dict[str, int] = {}
        #: The attempts whose nodes will be watched, each with the time from which they are.
        self._waiting: list[tuple[float, AttemptUsage]] = []
        self._is_waiting_sorted = False
        self._watching: set[AttemptUsage] = set()
        #: The attempts that need each node's summary in this hour, by its short name.
        self.watchers_by_node: dict[str, list[AttemptUsage]] = {}
        self._hour = -1
        #: The attempts that have the current summary, each with its timeline of that node.
        self._timelines: dict[AttemptUsage, SampleTimeline] = {}
        for run in runs:
            self.add(AttemptUsage(run))

    def add(self, usage: AttemptUsage, next_hour: int | None = None) -> None:
        """Add an attempt. With `next_hour`, the usage of its job ID includes all earlier hours already."""
        run = usage.run
        self._usages.append(usage)
        if run.source not in ("slurm", SAMPLES):
            return
        self.by_id[run.job_id].append(usage)
        if next_hour is not None:
            self._next_hours[run.job_id] = next_hour
        if run.start is not None or usage.timelines.by_short_name:
            since = max((run.start or 0) - MARGIN_SECONDS, (next_hour or 0) * HOUR)
            self._waiting.append((since, usage))
            self._is_waiting_sorted = False

    def begin_hour(self, hour: int) -> None:
        """Find the attempts whose nodes matter in an hour. Hours must come in order."""
        self._hour = hour
        if not self._is_waiting_sorted:
            self._waiting.sort(key=lambda pair: pair[0], reverse=True)
            self._is_waiting_sorted = True
        while self._waiting and self._waiting[-1][0] < (hour + 1) * HOUR:
            self._watching.add(self._waiting.pop()[1])
        self._watching = {usage for usage in self._watching if usage.watched_until() > hour * HOUR}
        self.watchers_by_node = defaultdict(list)
        for usage in self._watching:
            for name in {*map(short_name, host_names(usage.run.hosts)), *usage.timelines.by_short_name}:
                self.watchers_by_node[name].append(usage)

    def watched_nodes(self, wanted: Callable[[JobAttempt], bool]) -> ShortNames:
        """Return the nodes that matter to some attempts in this hour. Others do only if their summaries name one."""
        watchers = self.watchers_by_node.items()
        return ShortNames(name for name, usages in watchers if any(wanted(usage.run) for usage in usages))

    def read_hour(self, summaries: Iterable[Usage]) -> None:
        """Add the summaries of the hour that was begun."""
        changed: set[AttemptUsage] = set()
        for summary in summaries:
            self._timelines = {}
            for usage in self.watchers_by_node.get(short_name(summary.node), ()):
                if usage.timelines.find(summary.node) or summary.node in host_set(usage.run.hosts):
                    self._timeline(usage, summary)
            for job in summary.jobs:
                job_id = str(job.job_id)
                if (self._only is None or job_id in self._only) and self._hour >= self._next_hours.get(job_id, 0):
                    self._add_job(job_id, job, summary)
            for usage, timeline in self._timelines.items():
                usage.note_neighbours(timeline, summary)
            if summary.energy and self._timelines:
                self._add_energy(summary)
            changed.update(self._timelines)
        for usage in changed:
            usage.end_hour(self._hour)
        self._watching |= changed

    def finish(self) -> Iterator[AttemptUsage]:
        """Yield each attempt's usage, in the order in which they began. To save memory, the scan forgets them."""
        self.by_id, self._waiting, self._watching, self.watchers_by_node = defaultdict(list), [], set(), {}
        self._usages.sort(key=lambda usage: order_of(usage.run))
        self._usages.reverse()
        while self._usages:
            usage = self._usages.pop()
            # Slurm can leave a cgroup behind, so one alone is no evidence of a job.
            if usage.run.source != SAMPLES or usage.processes.by_node:
                usage.finish(self._energy_config)
                yield usage

    def _timeline(self, usage: AttemptUsage, summary: Usage) -> SampleTimeline:
        """Return an attempt's timeline of the summary's node, with the summary's times in it."""
        timeline = self._timelines.get(usage)
        if timeline is None:
            timeline = self._timelines[usage] = usage.timelines.of_sender(summary.node, self._default_interval)
            timeline.add_summary(summary, self._default_interval)
        return timeline

    def _add_job(self, job_id: str, job: JobUsage, summary: Usage) -> None:
        def parts_of(all_series: list[S]) -> Iterator[tuple[AttemptUsage, SeriesPart[S]]]:
            for usage, part in itertools.chain.from_iterable(self._parts(job_id, series) for series in all_series):
                if not _is_other_user(job.user, usage.run) or summary.node in host_set(usage.run.hosts):
                    yield usage, part

        for usage, of_cgroup in parts_of(job.cgroups):
            usage.add_cgroup(self._timeline(usage, summary), of_cgroup, self._keep_points)
        for usage, part in parts_of(job.processes):
            if usage.run.source == SAMPLES and usage.run.user in (None, "root"):
                usage.run.user = job.user or usage.run.user
            usage.add_processes(self._timeline(usage, summary), part, summary, self._keep_points)

    def _add_energy(self, summary: Usage) -> None:
        if shares := NodeShares.of(summary, self._energy_config.node_meters):
            for usage, timeline in self._timelines.items():
                usage.add_energy(timeline, shares, self._hour)

    def _parts(self, job_id: str, series: S) -> Iterator[tuple[AttemptUsage, SeriesPart[S]]]:
        """Yield the parts of a series that belong to attempts."""
        hour_start = self._hour * HOUR
        usage, until = self._attempt_at(job_id, hour_start + series.ends[0])
        if usage and hour_start + series.ends[-1] < until:
            yield usage, SeriesPart(series, hour_start, 0, len(series.ends))
            return
        divided = with_a_bin_for_each_reading(series)
        rest = SeriesPart(divided, hour_start, 0, len(divided.ends))
        while rest.low < rest.high:
            usage, until = self._attempt_at(job_id, rest.first_time)
            part = rest.before(until)
            if usage:
                yield usage, part
            rest = SeriesPart(divided, hour_start, part.high, rest.high)

    def _attempt_at(self, job_id: str, time: float) -> tuple[AttemptUsage | None, float]:
        """Return the attempt that ran at `time`, and until when that answer stays valid.

        A process that was left behind belongs to no attempt. A reused ID is a new job.
        """
        usages = self.by_id[job_id]
        started = [usage for usage in usages if usage.run.start is not None]
        until = _next_start(started, time)
        begun = [usage for usage in started if (usage.run.start or 0) <= time]
        for usage in begun[-1:] + [usage for usage in started if usage.run.start == until < time + SKEW_SECONDS]:
            if time < (end := (usage.run.end or math.inf) + SKEW_SECONDS):
                is_early = usage.run.start == until
                return usage, min(end, _next_start(started, until) if is_early else until)
        for usage in usages:
            run = usage.run
            # A job that was pending at the last poll may have started since.
            waited = run.start is None and run.end is None and run.begin - SKEW_SECONDS < time
            if waited and (run.source != SAMPLES or time - max(usage.last_seen(), run.begin) < DAY):
                return usage, until
        if any((run := usage.run).begin - DAY < time < (run.end or 0) + DAY for usage in started):
            return None, 0
        usage = AttemptUsage(JobAttempt(self._cluster, job_id, job_id, SAMPLES, begin=time // HOUR * HOUR))
        self.add(usage)
        return usage, until


def _is_other_user(sampled_user: str | None, run: JobAttempt) -> bool:
    """Return whether samples with an attempt's job ID are known to be of another user.

    Each job has a slurmstepd of root's. slurmdbd stores names in lower case.
    """
    if sampled_user is None or run.user is None or sampled_user in (run.user, "root"):
        return False
    if unnamed := _UNNAMED_USER.fullmatch(sampled_user):
        return run.uid is not None and run.uid != int(unnamed["uid"])
    if _UNNAMED_USER.fullmatch(run.user) or (run.source == SAMPLES and run.user == "root"):
        return False
    return sampled_user.lower() != run.user.lower()


def _next_start(usages: list[AttemptUsage], time: float) -> float:
    return min((start for usage in usages if (start := usage.run.start or 0) > time), default=math.inf)
