"""Computing each job's usage in one pass over the samples and heartbeats, in the order in which they are read."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from datetime import datetime

from collector.config.schema import Config
from collector.jobs.runs import SAMPLES, JobAttempt
from collector.jobs.timeline import SampleTimeline
from collector.jobs.usage import NodeUsage, Usage
from spool.records.heartbeat import Heartbeat
from spool.records.hosts import HostSet, same_host
from spool.records.sonar import SampleAttributes, SampleJob
from spool.records.times import DAY, HOUR

MODELS: tuple[type[SampleAttributes | Heartbeat], ...] = (SampleAttributes, Heartbeat)
#: How far a node's clock may be from the scheduler's, and how long a job's processes may outlast it.
SKEW_SECONDS = 120

OnSample = Callable[[SampleTimeline, SampleAttributes], None]


class Scan:
    """Assigns samples to attempts. `only` restricts it to some job IDs, and `keep_points` keeps data for plots."""

    def __init__(
        self, config: Config, runs: Iterable[JobAttempt], only: Collection[int] | None = None, keep_points: bool = False
    ) -> None:
        self._config, self._only, self._keep_points = config, only, keep_points
        #: The usage of each given attempt, followed by that of each job that appears only in samples.
        self.usages = [Usage(run) for run in runs]
        #: By cluster and name.
        self.nodes: dict[tuple[str, str], SampleTimeline] = {}
        self._names: dict[str, HostSet] = defaultdict(HostSet)
        #: The longest name under which each node has sent records.
        self._longest_names: dict[SampleTimeline, str] = {}
        self._by_id: dict[tuple[str, str], list[Usage]] = defaultdict(list)
        for usage in self.usages:
            if usage.run.source == "slurm":
                self._by_id[usage.run.cluster, usage.run.job_id].append(usage)
        #: By node and job ID: the usage that new samples are added to, and until when it is the right one.
        self._open: dict[SampleTimeline, dict[int, tuple[NodeUsage, float]]] = {}
        self._replaced: set[Usage] = set()
        #: The nodes that have a record in this hour.
        self._active: set[SampleTimeline] = set()
        self._hour = -1
        self._reported_intervals: dict[SampleTimeline, float] = {}

    def node(self, cluster: str, name: str) -> SampleTimeline | None:
        """Return the node with this name, or with a matching one."""
        known_name = self._names[cluster].find(name)
        return None if known_name is None else self.nodes[cluster, known_name]

    def feed(self, records: Iterable[SampleAttributes | Heartbeat], on_sample: OnSample | None = None) -> None:
        sender, cluster, node = ("", ""), "", SampleTimeline("", 0)
        for sample in records:
            if sender != (sample.cluster, sample.node):
                sender, cluster = (sample.cluster, sample.node), self._config.full_cluster_name(sample.cluster)
                node = self._sender(cluster, sample.node)
            if isinstance(sample, Heartbeat):
                self._heartbeat(node, sample)
                continue
            time = sample.time.timestamp()
            if time // HOUR != self._hour:
                self._next_hour(time)
            if time > node.last:  # an earlier or equal time means that two programs sample this node
                self._sample(cluster, node, time, sample)
                if on_sample:
                    on_sample(node, sample)
        self._next_hour(0)
        for node in self._open:
            node.update_stretches(final=True)

    def _sender(self, cluster: str, name: str) -> SampleTimeline:
        """Return the node that sends records under this name. `c1` can stand for `c1.a` or `c1.b`, but not for both."""
        node = self.node(cluster, name)
        if node and same_host(name, self._longest_names[node]):
            self._longest_names[node] = max(name, self._longest_names[node], key=len)
            return node
        node = SampleTimeline(name, self._config.agent.interval)
        self.nodes[cluster, name] = node
        self._names[cluster].add(name)
        self._longest_names[node] = name
        self._open[node] = {}
        return node

    def _heartbeat(self, node: SampleTimeline, beat: Heartbeat) -> None:
        if beat.time.timestamp() // HOUR != self._hour:
            self._next_hour(beat.time.timestamp())
        self._active.add(node)
        for source in beat.sources if beat.role == "agent" else ():
            if source.name == "sample" and (interval := source.plausible_interval_seconds):
                node.reported_interval = self._reported_intervals[node] = max(
                    interval, self._reported_intervals.get(node, 1)
                )

    def _sample(self, cluster: str, node: SampleTimeline, time: float, sample: SampleAttributes) -> None:
        self._active.add(node)
        tracks = self._open[node]
        if system := sample.system:
            node.has_gpus = node.has_gpus or bool(system.gpus)
            if system.boot != node.boot:
                node.boot = system.boot
                with suppress(ValueError):  # the reported boot time varies when the clock is adjusted
                    if datetime.fromisoformat(system.boot).timestamp() > node.last:
                        for ended, _ in tracks.values():
                            ended.processes = ended.gone = []
        node.add(time)
        jobs: dict[int, list[SampleJob]] = defaultdict(list)
        for job in sample.jobs:  # a job has one entry for each of its users
            if job.job and not job.epoch and (self._only is None or job.job in self._only):
                jobs[job.job].append(job)
        for number, entries in jobs.items():
            processes = entries[0].processes if len(entries) == 1 else [p for job in entries for p in job.processes]
            track, until = tracks.get(number, (None, 0))
            if track is None or time >= until:
                usage, until = self._usage(cluster, number, time, entries)
                if usage is None or (track := usage.track(node, time, processes)) is None:
                    continue
                if number in tracks and tracks[number][0] is not track:
                    tracks[number][0].processes = []
                    self._replaced.add(tracks[number][0].usage)
                tracks[number] = track, until
            track.add(time, processes)

    def _usage(self, cluster: str, number: int, time: float, entries: list[SampleJob]) -> tuple[Usage | None, float]:
        """Return the attempt that ran at `time`, and until when that answer stays valid.

        A process that was left behind belongs to no attempt. A reused ID is a new job.
        """
        usages = self._by_id[cluster, str(number)]
        started = [usage for usage in usages if usage.run.start is not None]
        until = min((start for usage in started if (start := usage.run.start or 0) > time), default=math.inf)
        begun = [usage for usage in started if (usage.run.start or 0) <= time]
        for usage in begun[-1:] + [usage for usage in started if usage.run.start == until < time + SKEW_SECONDS]:
            if time < (end := (usage.run.end or math.inf) + SKEW_SECONDS):
                return usage, min(until, end)
        for usage in usages:
            run = usage.run
            # A job that was pending at the last poll may have started since.
            waited = run.start is None and run.end is None and run.begin - SKEW_SECONDS < time
            if waited and (run.source != SAMPLES or time - usage.last < DAY):
                return usage, min(until, time + HOUR)
        if any((run := usage.run).begin - DAY < time < (run.end or 0) + DAY for usage in started):
            return None, 0
        user = min((job.user for job in entries), key=lambda name: name == "root") or None
        usage = Usage(JobAttempt(cluster, str(number), str(number), SAMPLES, user=user, begin=time // HOUR * HOUR))
        usages.append(usage)
        self.usages.append(usage)
        return usage, min(until, time + HOUR)

    def _next_hour(self, time: float) -> None:
        """Sum up the hour that has ended. Only its active nodes are visited, to avoid a cost of nodes times hours."""
        for node in self._active:
            node.update_stretches()
        for usage in self._replaced.union(
            track.usage for node in self._active for track, _ in self._open[node].values()
        ):
            usage.fold(self._keep_points)
        for node in self._active:
            tracks = self._open[node]
            for number, (track, _) in list(tracks.items()):
                if track.last < node.last - HOUR or node not in track.usage.tracks:
                    track.processes = track.gone = []
                    del tracks[number]
        self._hour, self._reported_intervals, self._replaced = int(time // HOUR), {}, set()
        self._active = set()
