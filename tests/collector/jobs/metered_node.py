"""A generated node whose power is known for every second, with the records of its jobs and its overlapping meters."""

import itertools
import random
from dataclasses import dataclass, field

from collector.node.samplers.rapl import Rapl
from tests.collector.jobs.generated_records import GIB, attempt, own_record, process, sample, slurm_nodes
from tests.collector.jobs.known_cluster import Line
from tests.support import T0, iso

CPUS, GPUS, HOURS = 32, 4, 12
_STEP = 10
_SYSTEM_CPUS, _SYSTEM_KB = 0.5, 4 * GIB
_IDLE_GPU_WATTS = 50
_RAPL_RANGE_UJ = 262_143_328_850
#: Each zone's name, and its part of the power of the packages and of the memory.
_ZONES = {
    "0": ("package-0", 0.6, 0),
    "0:0": ("core", 0.4, 0),
    "0:1": ("dram", 0, 1),
    "1": ("package-1", 0.4, 0),
    "2": ("psys", 1.2, 1),
}


@dataclass
class Job:
    job_id: int
    start: int
    end: int
    cpus: int
    busy_cpus: float
    memory_kb: int
    #: The indexes of its GPUs, and of those on which it has a process.
    gpus: list[int] = field(default_factory=list)
    busy_gpus: list[int] = field(default_factory=list)
    #: Its true share.
    joules: float = 0


class MeteredNode:
    """`meter` is the best that it has: `rapl`, `total` or `supplies`. Times are seconds since T0."""

    def __init__(self, seed, meter, sysfs, job_minutes=(60, 240)):
        self._rng = rng = random.Random(seed)
        self._meter, self._sysfs, self._job_minutes = meter, sysfs, job_minutes
        self._has_prolog = rng.random() < 0.5
        self._offset = _STEP * rng.randrange(6)
        self._ipmi_interval = rng.choice([60, 300])
        self._ipmi_offset = _STEP * rng.randrange(6)
        self.end = HOURS * 3600
        #: The node is off, then its agent is stopped, and then some samples are lost while the counters count on.
        self._down, self._stopped, self._lost = (
            range(first := 60 * rng.randrange(hour * 60, hour * 60 + 90), first + 60 * minutes)
            for hour, minutes in ((3, rng.choice([20, 80])), (7, 25), (10, 4))
        )
        self.jobs = []
        self._add_jobs(600, self._down.start)
        self._add_jobs(self._down.stop + 600, self.end - 900)
        #: In the time that the best meter covers: all energy, and that which is no job's.
        self.joules = self.idle_joules = 0
        self.lines = [Line(0, "slurm", slurm_nodes(0, "c1", cpus=CPUS))]
        self._run()
        self._add_scheduler_records()
        self.lines.sort(key=lambda line: line.arrival)

    def _add_jobs(self, start, end):
        rng = self._rng
        while start < end:
            stop = min(start + 60 * rng.randint(120, 300), end)
            for cpus, gpus in rng.choice(
                [[(CPUS, [0, 1, 2, 3])], [(16, [0, 1]), (8, [2]), (4, [])], [(24, []), (8, [3])]]
            ):
                time = start + _STEP * rng.randrange(30)
                while time < stop - 60:
                    until = min(time + 60 * rng.randint(*self._job_minutes) + _STEP * rng.randrange(6), stop)
                    busy_cpus, memory_kb = cpus * rng.uniform(0.3, 0.98), cpus * rng.randint(1, 4) * GIB
                    busy_gpus = [index for index in gpus if rng.random() < 0.7]
                    self.jobs.append(Job(len(self.jobs) + 1, time, until, cpus, busy_cpus, memory_kb, gpus, busy_gpus))
                    time = until + _STEP * rng.choice([0, 1, 30])
            start = stop

    def _is_due(self, time, interval, offset):
        return (time - offset) % interval == 0 and time not in self._down and time not in self._stopped

    def _run(self):
        sample_times = [
            t for t in range(0, self.end, _STEP) if self._is_due(t, 60, self._offset) and t not in self._lost
        ]
        ipmi_times = [t for t in range(0, self.end, _STEP) if self._is_due(t, self._ipmi_interval, self._ipmi_offset)]
        card_steps, rapl_steps = _steps_covered(sample_times, 60), _steps_covered(sample_times, 600)
        ipmi_steps = set() if self._meter == "rapl" else _steps_covered(ipmi_times, self._ipmi_interval)
        sample_times, ipmi_times = set(sample_times), set(ipmi_times)
        boot, cpu_seconds, package_joules, dram_joules, node_watts = -86400, 0, 1e6, 1e5, []
        rapl = self._new_rapl()
        for time in range(0, self.end, _STEP):
            running = [job for job in self.jobs if job.start < time <= job.end]
            busy_cpus = _SYSTEM_CPUS + sum(job.busy_cpus for job in running)
            memory_kb = _SYSTEM_KB + sum(job.memory_kb for job in running)
            package, dram = 80 + 9 * busy_cpus, 10 + 0.3 * memory_kb / GIB
            cards = [300 if any(i in job.busy_gpus for job in running) else _IDLE_GPU_WATTS for i in range(GPUS)]
            node_watts.append(1.1 * (package + dram) + 90 + sum(cards))
            cpu_seconds += _STEP * busy_cpus
            package_joules += _STEP * package
            dram_joules += _STEP * dram
            if time == self._down.stop:
                boot, cpu_seconds, package_joules, dram_joules = time - 30, 0, 0, 0
            if time in (self._down.stop, self._stopped.stop):
                rapl = self._new_rapl()
            read_cards = cards if time in card_steps else [0] * GPUS
            host = node_watts[-1] - sum(read_cards) if time in ipmi_steps else (package + dram) * (time in rapl_steps)
            self._share_out(running, host, read_cards, dram / (package + dram), busy_cpus, memory_kb)
            if time in sample_times:
                self._add_sample(time, running, boot, cpu_seconds, memory_kb, cards)
                self._add_rapl(time, rapl, package_joules, dram_joules)
            if time in ipmi_times and self._meter != "rapl":
                recent = node_watts[-self._ipmi_interval // _STEP :]
                self._add_ipmi(time, sum(recent) / len(recent))

    def _share_out(self, running, host_watts, cards, memory_part, busy_cpus, memory_kb):
        def joules_of(cpus, kb, gpus):
            share = (1 - memory_part) * cpus / busy_cpus + memory_part * kb / memory_kb
            return _STEP * (host_watts * share + sum(cards[index] for index in gpus))

        self.joules += _STEP * (host_watts + sum(cards))
        if running and running[0].cpus == CPUS:
            running[0].joules += _STEP * (host_watts + sum(cards))
            return
        for job in running:
            job.joules += joules_of(job.busy_cpus, job.memory_kb, job.gpus)
        free_gpus = set(range(GPUS)).difference(*(job.gpus for job in running))
        self.idle_joules += joules_of(_SYSTEM_CPUS, _SYSTEM_KB, free_gpus)

    def _add_sample(self, time, running, boot, cpu_seconds, memory_kb, cards):
        jobs = {}
        for job in running:
            uses = [{"index": index, "uuid": f"GPU-{index}", "gpu_util": 90} for index in job.busy_gpus]
            jobs[job.job_id] = [process(job.job_id, job.busy_cpus * (time - job.start), job.memory_kb, gpus=uses)]
        gpus = [
            {"index": index, "uuid": f"GPU-{index}", "power": watts, "ce_util": 90 * (watts > _IDLE_GPU_WATTS)}
            for index, watts in enumerate(cards)
        ]
        cpus = [(int(cpu_seconds) + number) // CPUS for number in range(CPUS)]
        self.lines.append(
            Line(time, "c1", sample("c1", time, jobs, T0 + boot, cpus=cpus, used_memory=memory_kb, gpus=gpus))
        )

    def _new_rapl(self):
        for zone, (name, _, _) in _ZONES.items():
            (directory := self._zone_directory(zone)).mkdir(parents=True, exist_ok=True)
            (directory / "name").write_text(name)
            (directory / "max_energy_range_uj").write_text(str(_RAPL_RANGE_UJ))
        rapl = Rapl()
        rapl.configure({"root": str(self._sysfs), "exclude": ""})
        return rapl

    def _zone_directory(self, zone):
        return self._sysfs / f"sys/class/powercap/intel-rapl:{zone}"

    def _add_rapl(self, time, rapl, package_joules, dram_joules):
        """The real sampler reads counters that wrap around about every 20 minutes."""
        for zone, (_, of_packages, of_dram) in _ZONES.items():
            microjoules = int(1e6 * (of_packages * package_joules + of_dram * dram_joules)) % _RAPL_RANGE_UJ
            (self._zone_directory(zone) / "energy_uj").write_text(str(microjoules))
        fields = {"sampler": "rapl", "values": rapl.sample(), "units": {"energy": "J"}, "counters": ["energy"]}
        self.lines.append(Line(time, "c1", own_record("metrics", time, node="c1", **fields)))

    def _add_ipmi(self, time, watts):
        values = {"PS1 Input Power": 0.7 * watts, "PS2 Input Power": 0.3 * watts, "PS1 Output Power": 0.6 * watts}
        values |= {"CPU Power": 0.4 * watts} | ({"Avg Power": watts} if self._meter == "total" else {})
        readings = [{"name": name, "value": round(value), "unit": "W"} for name, value in values.items()]
        self.lines.append(Line(time, "c1", own_record("sensor", time, node="c1", source="ipmi", readings=readings)))

    def _add_scheduler_records(self):
        for job in self.jobs:
            more = {"had": f"cpu={job.cpus},mem=128G" + (f",gres/gpu={len(job.gpus)}" if job.gpus else "")}
            if self._has_prolog and job.gpus:
                more["hooks"] = [{"node": "c1", "prolog_time": iso(T0 + job.start), "gpus": job.gpus}]
            self.lines.append(Line(job.start + 60, "slurm", attempt(job.job_id, job.start, None, **more)))
            ended = attempt(job.job_id, job.start, job.end, revision=1, **more)
            self.lines.append(Line(job.end + self._rng.choice([60, 900]), "slurm", ended))


def _steps_covered(times, longest_seconds):
    """Return the ends of the steps that lie between two readings which are close enough."""
    pairs = itertools.pairwise(times)
    return {end for a, b in pairs if b - a <= longest_seconds for end in range(a + _STEP, b + 1, _STEP)}
