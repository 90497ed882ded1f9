"""One attempt's usage on each node, according to the samples. It is summed up one hour at a time."""

import functools
import math
from operator import itemgetter
from typing import NamedTuple

from collector.archive.gaps import GAP_INTERVALS
from collector.jobs.cpu import UnreapedCpuTime, could_be_new, used_between
from collector.jobs.runs import JobAttempt, host_names
from collector.jobs.timeline import SampleTimeline
from spool.records.hosts import HostSet
from spool.records.sonar import SampleProcess
from spool.records.times import HOUR

_MAX_POINTS = 400
#: A limit on CPU load. A record may hold any finite number, whose sums and products could overflow.
MAX_CORES = 1e9
#: A node's interval may not be known yet, so a step of up to this many seconds is never treated as a gap.
_LONGEST_INTERVAL = 450


class Point(NamedTuple):
    """The usage during the `seconds` that end at `time`."""

    time: float
    seconds: float
    cores: float
    memory_kb: int
    gpus: float


@functools.lru_cache(maxsize=1024)
def _host_set(hosts: str) -> HostSet:
    return HostSet(host_names(hosts))


class NodeUsage:
    """The usage of one attempt on one node."""

    __slots__ = (
        *("cards", "cpu_seconds", "first", "first_cpu_seconds", "first_cores", "folded", "hour_samples", "gpu_seconds"),
        *("last", "node", "unreaped", "peak_memory_kb", "points", "processes", "samples", "usage", "watched_seconds"),
        *("unreliable_gaps", "gone"),
    )

    def __init__(self, usage: "Usage", node: SampleTimeline, time: float, processes: list[SampleProcess]) -> None:
        self.usage, self.node, self.first, self.last = usage, node, time, time
        #: The CPU time that was used before the first sample, and the CPU load in that sample.
        self.first_cpu_seconds = sum(p.cpu_time for p in processes)
        self.first_cores = min(sum(p.cpu_util for p in processes) / 100, MAX_CORES)
        self.processes: list[SampleProcess] = []
        self.unreaped: UnreapedCpuTime | None = None
        self.gone: list[SampleProcess] = []
        #: The total length of the gaps in which CPU time may have been missed, and the CPU seconds counted in them.
        self.unreliable_gaps = 0.0, 0
        self.cpu_seconds = self.peak_memory_kb = self.samples = 0
        self.gpu_seconds = self.watched_seconds = 0.0
        #: Whether each GPU that it had a process on was ever busy.
        self.cards: dict[str | int, bool] = {}
        #: This hour's samples: the time, the CPU seconds so far, the memory and the busy GPUs.
        self.hour_samples: list[tuple[float, int, int, float]] = []
        self.folded: tuple[float, int] | None = None
        self.points: list[Point] = []

    def add(self, time: float, processes: list[SampleProcess]) -> None:
        """Add a sample. This is the hot path of `jobs`, and is fastest in the usual case of unchanged processes."""
        used = memory = 0
        on_gpus, same = False, len(processes) == len(self.processes) and not self.unreaped
        for new, old in zip(processes, self.processes if same else processes, strict=True):
            gain = new.cpu_time - old.cpu_time
            if gain < 0 or new.pid != old.pid or new.ppid != old.ppid or new.rolledup != old.rolledup:
                same = False
            used += gain
            memory += new.resident_memory
            if new.gpus:
                on_gpus = True
        if not same:
            used = self._changed(time - self.last, processes)
        self.cpu_seconds += used
        self.processes, self.last = processes, time
        self.hour_samples.append((time, self.cpu_seconds, memory, self._busy_gpus(processes) if on_gpus else 0.0))

    def _changed(self, step: float, processes: list[SampleProcess]) -> int:
        """Return the CPU seconds since the last sample, when processes have started or ended.

        A process that one scan missed is recognised again. If one ended during a gap, its last CPU time is lost.
        """
        now = {(p.pid, p.ppid, p.cmd): p for p in processes}
        back = [p for p in self.gone if (new := now.get((p.pid, p.ppid, p.cmd))) and not could_be_new([new], step)]
        self.gone = [p for p in self.processes if p.pid and not p.rolledup and (p.pid, p.ppid, p.cmd) not in now]
        used, self.unreaped = used_between([*self.processes, *back], processes, self.unreaped or {}, step)
        stayed = {p.pid for p in processes}.intersection(p.pid for p in self.processes)
        if step > max(2 * self.node.interval, _LONGEST_INTERVAL) and (not stayed or self.gone):
            self.unreliable_gaps = self.unreliable_gaps[0] + step, self.unreliable_gaps[1] + used
        return used

    def _busy_gpus(self, processes: list[SampleProcess]) -> float:
        loads: dict[str | int, float] = {}
        for process in processes:
            for use in process.gpus:
                loads[use.uuid or use.index] = loads.get(use.uuid or use.index, 0) + use.gpu_util
        for card, load in loads.items():
            self.cards[card] = load >= 1 or self.cards.get(card, False)
        return sum(min(load, 100) for load in loads.values()) / 100

    def fold(self, keep_points: bool) -> None:
        interval, start, hour_samples = self.node.interval, self.usage.run.start, self.hour_samples
        self.samples += len(hour_samples)
        self.peak_memory_kb = max(self.peak_memory_kb, *map(itemgetter(2), hour_samples))
        before, used = self.folded or (hour_samples[0][0] - interval if start is None else start, 0)
        for time, cpu_seconds, memory, gpus in hour_samples if keep_points or self.node.has_gpus or self.cards else ():
            step = max(time - before, 0)
            seconds = step if step < GAP_INTERVALS * interval else interval
            self.gpu_seconds += gpus * seconds
            self.watched_seconds += seconds
            if keep_points:
                unknown = time == self.first and (start is None or step != seconds or step < 1)
                cores = self.first_cores if unknown else (cpu_seconds - used) / max(step, 1)
                self.points.append(Point(time, seconds, cores, memory, gpus))
            before, used = time, cpu_seconds
        if len(self.points) > _MAX_POINTS:
            self.points = _thinned(self.points)
        self.folded, self.hour_samples = (self.last, self.cpu_seconds), []


def _thinned(points: list[Point]) -> list[Point]:
    """Return about half as many points, by merging neighbours. No point reaches across a gap."""
    widest, merged = 4 * (points[-1].time - points[0].time) / _MAX_POINTS, points[:1]
    for b in points[1:]:
        a = merged[-1]
        if 0 < (seconds := a.seconds + b.seconds) <= widest and b.time - b.seconds <= a.time + 1:
            cores, gpus = a.cores * a.seconds + b.cores * b.seconds, a.gpus * a.seconds + b.gpus * b.seconds
            merged[-1] = Point(b.time, seconds, cores / seconds, max(a.memory_kb, b.memory_kb), gpus / seconds)
        else:
            merged.append(b)
    return merged


class Usage:
    """The usage of one attempt on all of its nodes."""

    __slots__ = ("last", "on_hosts", "peak_memory_kb", "rounds", "run", "tracks")

    def __init__(self, run: JobAttempt) -> None:
        self.run = run
        self.tracks: dict[SampleTimeline, NodeUsage] = {}
        self.peak_memory_kb = 0
        self.rounds: _Rounds | None = None
        self.last = -math.inf
        #: Whether the samples come from nodes that the scheduler names. Others count only if none does.
        self.on_hosts = False

    def track(self, node: SampleTimeline, time: float, processes: list[SampleProcess]) -> NodeUsage | None:
        if node not in self.tracks:
            if node.name not in _host_set(self.run.hosts):
                if self.on_hosts:
                    return None
            elif not self.on_hosts:
                self.on_hosts, self.tracks, self.peak_memory_kb, self.rounds = True, {}, 0, None
            self.tracks[node] = NodeUsage(self, node, time, processes)
        self.last = max(self.last, time)
        return self.tracks[node]

    def fold(self, keep_points: bool) -> None:
        tracks = [track for track in self.tracks.values() if track.hour_samples]
        if tracks and len(self.tracks) > 1:
            self.rounds = self.rounds or _Rounds()
            self.peak_memory_kb = max(self.peak_memory_kb, self.rounds.largest_sum(tracks))
        elif tracks and tracks[0].last % HOUR > HOUR - tracks[0].node.interval:  # others may join next hour
            self.rounds = _Rounds()
            self.rounds.began, self.rounds.held = (
                tracks[0].last,
                {tracks[0]: (tracks[0].last, tracks[0].hour_samples[-1][2])},
            )
        for track in tracks:
            track.fold(keep_points)
            self.peak_memory_kb, self.last = max(self.peak_memory_kb, track.peak_memory_kb), max(self.last, track.last)


class _Rounds:
    """Finds the peak of the memory summed over several nodes.

    Nodes sample at slightly different times, so samples are grouped into rounds: half an interval in which each node
    samples once. A node that is not in a round counts with its last sample, if that is less than an interval old.
    """

    __slots__ = ("began", "held")

    def __init__(self) -> None:
        self.began = -math.inf
        self.held: dict[NodeUsage, tuple[float, int]] = {}

    def largest_sum(self, tracks: list[NodeUsage]) -> int:
        """Return the largest sum of any round in this hour's samples. A round may continue in the next hour."""
        interval, held, peak = max(track.node.interval for track in tracks), self.held, 0
        events = [(time, track, memory) for track in tracks for time, _, memory, _ in track.hour_samples]

        def total() -> int:
            return sum(memory for time, memory in held.values() if time > self.began - 0.75 * interval)

        for time, track, memory in sorted(events, key=itemgetter(0)):
            if time - self.began >= interval / 2 or (track in held and held[track][0] >= self.began):
                peak, self.began = max(peak, total()), time
            held[track] = time, memory
        return max(peak, total())
