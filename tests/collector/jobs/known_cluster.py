"""A generated cluster whose use is known for every minute, with gaps, reboots, requeues and shared nodes."""

import random
from typing import NamedTuple

from tests.collector.jobs.generated_records import GIB, attempt, own_record, process, sample
from tests.support import T0

CPUS_PER_NODE = 8


class Attempt(NamedTuple):
    job: int
    number: int
    nodes: list[str]
    #: In minutes since T0.
    start: int
    end: int
    #: The CPU seconds that each of its nodes used in each minute of the run.
    cpu_seconds: list[int]
    gpu_percent: int | None
    #: Whether the scheduler's records have it.
    is_scheduled: bool

    def used_seconds(self, start=0, end=10**6):
        """The CPU seconds between two minutes."""
        return len(self.nodes) * sum(self.cpu_seconds[max(start - self.start, 0) : max(end - self.start, 0)])


class Line(NamedTuple):
    #: When the record reaches the spool, in seconds since T0.
    arrival: int
    producer: str
    text: bytes


class KnownCluster:
    def __init__(self, seed, hours=6):
        self._rng = rng = random.Random(seed)
        self.minutes = 60 * hours
        self.nodes = ["c1", "c2", "c3", "c4"]
        #: Every node is silent then. It is long enough to leave an hour without any sample.
        self.outage = range(first := rng.randrange(100, 120), first + rng.choice([8, 25, 135]))
        self.attempts = []
        #: By node, the minutes at which it booted again.
        self.boots = {node: [] for node in self.nodes}
        for nodes in (["c1"], ["c1"], ["c2", "c3"], ["c4"]):
            self._fill(nodes)

    def _fill(self, nodes):
        rng, minute, requeued = self._rng, 0, None
        while True:
            start = self._outside_outage(minute + rng.randint(4, 20))
            end = self._outside_outage(start + rng.choice([7, 30, 70, 150]))
            if end > self.minutes - 5:
                return
            loads, load = [], 0
            for now in range(start, end):
                is_in_outage = self.outage.start - 2 < now < self.outage.stop + 1
                if now == start or (not is_in_outage and rng.random() < 0.08):
                    load = rng.choice([0, 60, 240, 480])
                loads.append(load)
            job, number = (requeued.job, requeued.number + 1) if requeued else (100 + len(self.attempts), 1)
            gpu_percent = rng.choice([0, 40, 100]) if nodes == ["c4"] else None
            new = Attempt(job, number, nodes, start, end, loads, gpu_percent, bool(requeued) or rng.random() < 0.8)
            self.attempts.append(new)
            requeued, minute = new if new.is_scheduled and rng.random() < 0.3 else None, end
            if requeued and nodes == ["c4"]:
                self.boots["c4"].append(end + 2)

    def _outside_outage(self, minute):
        """Move a minute to after the outage, if it is in or near it."""
        return self.outage.stop + 2 if self.outage.start - 3 <= minute < self.outage.stop + 2 else minute

    def lines(self):
        """Return all records in the order of their arrival. Some samples are hours late."""
        lines = [line for one in self.attempts if one.is_scheduled for line in self._lifecycles(one)]
        for node in self.nodes:
            late = range(first := self._rng.randrange(self.minutes), first + self._rng.choice([0, 3, 50]))
            for minute in range(self.minutes):
                if minute not in self.outage:
                    arrival = 60 * (late.stop + 90 if minute in late else minute)
                    lines += [Line(arrival, node, text) for text in self._readings(node, minute)]
        return sorted(lines)

    def _lifecycles(self, one):
        had = f"cpu={CPUS_PER_NODE * len(one.nodes)},mem=8G" + ("" if one.gpu_percent is None else ",gres/gpu=1")
        start, more = 60 * one.start, {"attempt": one.number, "account": f"account{one.job % 3}"}
        for revision, end in enumerate((None, 60 * one.end)):
            text = attempt(one.job, start, end, ",".join(one.nodes), had, revision=revision, **more)
            yield Line((end or start) + 200, "_lifecycle", text)

    def _readings(self, node, minute):
        jobs, cgroups = {}, []
        for one in self.attempts:
            if node in one.nodes and one.start < minute <= one.end:
                used = one.used_seconds(0, minute) // len(one.nodes)
                memory_kb = GIB + 1000 * (minute - one.start)
                uses = [] if one.gpu_percent is None else [{"uuid": "card", "gpu_util": one.gpu_percent}]
                jobs[one.job] = [process(one.start + 2, used, memory_kb, gpus=uses)]
                cgroups.append({"job_id": one.job, "cpu_seconds": used, "memory_kb": memory_kb, "cgroup_id": one.start})
        boot = T0 + 60 * max((boot for boot in self.boots[node] if boot <= minute), default=-1000)
        yield sample(node, 60 * minute, jobs, boot, **({"gpus": [{"uuid": "card"}]} if node == "c4" else {}))
        if cgroups and node in ("c2", "c3"):
            yield own_record("cgroup", 60 * minute, node=node, jobs=cgroups)
