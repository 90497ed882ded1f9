"""A seeded cluster that looks like a real one: counters rise, gauges jitter, and jobs come and go.

`python -m bench.generate ROOT --nodes 500` fills ROOT/spool with one hour of samples.
"""

import argparse
import random
from collections.abc import Iterator, Sequence
from pathlib import Path

from spool.records.record import make_record
from spool.records.sonar import (
    SampleAttributes,
    SampleDisk,
    SampleGpu,
    SampleJob,
    SampleProcess,
    SampleProcessGpu,
    SampleSystem,
)
from spool.records.times import DAY, HOUR, moment, rfc3339

START = 1_750_000_000 // HOUR * HOUR
INTERVAL = 60
_COMMANDS = ("python3", "gmx_mpi", "vasp_std", "lmp", "R", "wrf.exe", "orca", "julia", "cp2k.psmp")
_CORES = 64


class Node:
    def __init__(self, number: int, seed: int) -> None:
        self.name = f"c{number // 100}-{number % 100}"
        self._rng = rng = random.Random(f"{seed} {number}")
        self._boot = START - rng.randrange(DAY, 90 * DAY)
        self._cpus = [rng.randrange((START - self._boot) // 2, START - self._boot) for _ in range(_CORES)]
        self._disks = [
            SampleDisk(name, 259, minor, [rng.randrange(10 ** rng.randint(3, 9)) for _ in range(11)] + [0] * 6)
            for minor, name in enumerate(("nvme0n1", "nvme0n1p1", "nvme0n1p2"))
        ]
        cards = 4 if number % 10 == 0 else 0
        self._gpus = [SampleGpu(index, f"GPU-{rng.getrandbits(128):032x}", power_limit=400) for index in range(cards)]
        self._jobs = [self._new_job() for _ in range(rng.randint(1, 4))]

    @property
    def jobs(self) -> list[SampleJob]:
        """The jobs in the last sample."""
        return self._jobs

    def _new_job(self) -> SampleJob:
        rng = self._rng
        pid, command, memory = rng.randrange(1000, 4_000_000), rng.choice(_COMMANDS), rng.randrange(10**5, 10**7)
        processes = [SampleProcess(1500, 3000, "slurm_script", pid=pid, ppid=pid - 4)]
        for rank in range(1, rng.choice((1, 2, 4, 8, 16)) + 1):
            process = SampleProcess(memory + rng.randrange(9999), memory * 2, command, pid=pid + rank, ppid=pid)
            process.num_threads, process.cpu_time = 2, rng.randrange(DAY)
            process.gpus = [SampleProcessGpu(g.index, g.uuid, gpu_memory=memory) for g in self._gpus[rank - 1 : rank]]
            processes.append(process)
        return SampleJob(rng.randrange(10**6, 2 * 10**6), f"user{rng.randrange(400)}", processes=processes)

    def sample(self, seconds: int, more: Sequence[SampleJob] = ()) -> bytes:
        self.replace_some_jobs()
        return self.sample_of_present_jobs(seconds, more)

    def replace_some_jobs(self) -> None:
        self._jobs = [self._new_job() if self._rng.random() < 0.005 else job for job in self._jobs]

    def sample_of_present_jobs(self, seconds: int, more: Sequence[SampleJob] = ()) -> bytes:
        rng = self._rng
        working = [process for job in self._jobs for process in job.processes[1:]]
        for process in working:
            process.cpu_util = round(min(rng.gauss(97, 3), 100), 1)
            process.cpu_avg = round(0.98 * (process.cpu_avg or 97) + 0.02 * process.cpu_util, 1)
            process.cpu_time += round(process.cpu_util * INTERVAL / 100)
            process.resident_memory += rng.choice((0, 0, 4 * rng.randint(-50, 80)))
            process.data_read += rng.choice((0, rng.randrange(5000)))
            process.data_written += rng.choice((0, 0, rng.randrange(900)))
            for use in process.gpus:
                use.gpu_util = rng.randint(70, 100)
        for core in range(_CORES):
            self._cpus[core] += rng.randint(57, 60) if core < len(working) else rng.random() < 0.2
        for disk in self._disks:
            disk.stats[:11] = [value + rng.choice((0, rng.randrange(400))) for value in disk.stats[:11]]
        for gpu in self._gpus:
            gpu.ce_util, gpu.power, gpu.temperature = rng.randint(70, 100), rng.randint(250, 390), rng.randint(60, 72)
        load1, load5, load15 = (round(abs(rng.gauss(len(working), spread)), 2) for spread in (1, 0.4, 0.1))
        system = SampleSystem(rfc3339(self._boot), self._cpus, self._gpus, self._disks)
        system.used_memory = sum(process.resident_memory for process in working) + rng.randrange(4_000_000, 4_100_000)
        system.load1, system.load5, system.load15 = load1, load5, load15
        system.runnable_entities, system.existing_entities = len(working) + 1, 1200 + rng.randrange(9)
        sample = SampleAttributes(moment(seconds), "bench", self.name, system, [*self._jobs, *more])
        return make_record(sample).line + b"\n"

    def hour(self, hour: int = 0) -> Iterator[bytes]:
        return (self.sample(START + hour * HOUR + offset) for offset in range(0, HOUR, INTERVAL))


def fill_spool(root: Path, nodes: int, seed: int = 1) -> list[Path]:
    """One file a node."""
    paths = []
    for node in (Node(number, seed) for number in range(nodes)):
        paths.append(root / "spool" / node.name / "hour.jsonl")
        paths[-1].parent.mkdir(parents=True)
        paths[-1].write_bytes(b"".join(node.hour()))
    return paths


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path)
    parser.add_argument("--nodes", type=int, default=500)
    parser.add_argument("--seed", type=int, default=1)
    fill_spool(**vars(parser.parse_args()))
