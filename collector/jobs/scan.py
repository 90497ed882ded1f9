"""One pass over samples and heartbeats, in the reader's order, that gives each job its usage."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from datetime import datetime

from collector.config.schema import Config
from collector.jobs.runs import SAMPLES, Run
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
    """Only the job ids in `only` are followed, if it is given. `keep_points` keeps what plots need."""

    def __init__(
        self, config: Config, runs: Iterable[Run], only: Collection[int] | None = None, keep_points: bool = False
    ) -> None:
        self._config, self._only, self._keep_points = config, only, keep_points
        #: Those of the runs given, and then those of the jobs that only samples know.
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
        #: Each node's current tracks by job id, with the time until which each stays the right one.
        self._open: dict[SampleTimeline, dict[int, tuple[NodeUsage, float]]] = {}
        self._replaced: set[Usage] = set()
        #: The nodes that have a record in this hour.
        self._active: set[SampleTimeline] = set()
        self._hour = -1
        self._told: dict[SampleTimeline, float] = {}

    def node(self, cluster: str, name: str) -> SampleTimeline | None:
        """Return the node with this name, or with a matching one."""
        known_name = self._names[cluster].find(name)
        return None if known_name is None else self.nodes[cluster, known_name]

    def feed(self, records: Iterable[SampleAttributes | Heartbeat], on_sample: OnSample | None = None) -> None:
        place, cluster, node = ("", ""), "", SampleTimeline("", 0)
        for sample in records:
            if place != (sample.cluster, sample.node):
                place, cluster = (sample.cluster, sample.node), self._config.full_cluster_name(sample.cluster)
                node = self._sender(cluster, sample.node)
            if isinstance(sample, Heartbeat):
                self._heartbeat(node, sample)
                continue
            time = sample.time.timestamp()
            if time // HOUR != self._hour:
                self._next_hour(time)
            if time > node.last:  # else two programs sample this node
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
                node.reported_interval = self._told[node] = max(interval, self._told.get(node, 1))

    def _sample(self, cluster: str, node: SampleTimeline, time: float, sample: SampleAttributes) -> None:
        self._active.add(node)
        tracks = self._open[node]
        if system := sample.system:
            node.has_gpus = node.has_gpus or bool(system.gpus)
            if system.boot != node.boot:
                node.boot = system.boot
                with suppress(ValueError):  # the time of one boot wavers with the clock
                    if datetime.fromisoformat(system.boot).timestamp() > node.last:
                        for ended, _ in tracks.values():
                            ended.processes = ended.gone = []
        node.add(time)
        jobs: dict[int, list[SampleJob]] = defaultdict(list)
        for job in sample.jobs:  # one for each of its users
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
        """The attempt that ran then. A stray process belongs to none, and an id that is reused to a new job."""
        usages = self._by_id[cluster, str(number)]
        started = [usage for usage in usages if usage.run.start is not None]
        until = min((start for usage in started if (start := usage.run.start or 0) > time), default=math.inf)
        begun = [usage for usage in started if (usage.run.start or 0) <= time]
        for usage in begun[-1:] + [usage for usage in started if usage.run.start == until < time + SKEW_SECONDS]:
            if time < (end := (usage.run.end or math.inf) + SKEW_SECONDS):
                return usage, min(until, end)
        for usage in usages:
            run = usage.run
            # One that waited at the last poll may have started since.
            waited = run.start is None and run.end is None and run.begin - SKEW_SECONDS < time
            if waited and (run.source != SAMPLES or time - usage.last < DAY):
                return usage, min(until, time + HOUR)
        if any((run := usage.run).begin - DAY < time < (run.end or 0) + DAY for usage in started):
            return None, 0
        user = min((job.user for job in entries), key=lambda name: name == "root") or None
        usage = Usage(Run(cluster, str(number), str(number), SAMPLES, user=user, begin=time // HOUR * HOUR))
        usages.append(usage)
        self.usages.append(usage)
        return usage, min(until, time + HOUR)

    def _next_hour(self, time: float) -> None:
        """Fold the hour that has ended. Only its nodes are visited, or the cost would be all nodes times all hours."""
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
        self._hour, self._told, self._replaced = int(time // HOUR), {}, set()
        self._active = set()
