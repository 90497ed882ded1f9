"""A fake `/proc`, with a clock that the test advances."""

import os

from collector.config.schema import Processes
from collector.node.jobs import NodeJobs
from collector.node.machine import Machine
from collector.node.record_samplers import NodeContext, ProcessSampler
from tests.support import T0


class FakeMachine:
    def __init__(self, root):
        self.root = root
        self.clock = 0.0
        self.machine = Machine(root, lambda: self.clock, ticks_per_second=100, page_kb=4)
        self.jobs = NodeJobs(None)
        self.sampler = None
        self.write("proc/uptime", "1000.00 0\n")
        self.write("proc/stat", f"cpu  9 9 9 9 9 9 9\ncpu0 100 200 300 9 9 400 500\ncpu2 100 0 0 0 0 0 0\nbtime {T0}\n")
        self.write("proc/meminfo", "MemTotal: 1000 kB\nMemAvailable: 400 kB\n")
        self.write("proc/loadavg", "0.10 0.20 0.30 2/345 999\n")
        self.process(1, "init", ppid=0, uid=0)

    def write(self, name, text):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_bytes(os.fsencode(text))

    def process(self, pid, cmd="a.out", ppid=1, uid=4001, ticks=0, state="S", start=0, flags=0, **files):
        group = -1 if state == "X" else pid
        self.write(
            f"proc/{pid}/stat",
            f"{pid} ({cmd}) {state} {ppid} {group} 1 0 -1 {flags} 0 0 0 0 {ticks} 0 300 0 20 0 1 0 {start}\n",
        )
        defaults = {
            "statm": "900 50 20 1 0 700 0\n",
            "status": f"Name:\tx\nUid:\t{uid}\t0\t0\t0\n",
            "io": "rchar: 1025\nwchar: 2048\nsyscr: 1\nsyscw: 1\n"
            "read_bytes: 0\nwrite_bytes: 0\ncancelled_write_bytes: 1\n",
        }
        for name, text in (defaults | files).items():
            self.write(f"proc/{pid}/{name}", text)

    def sample(self, after=60, **config):
        return self.take(after, **config).records[0]

    def take(self, after=60, **config):
        if self.sampler is None or config:
            self.sampler = ProcessSampler(NodeContext("lab", "c1", self.jobs, self.machine), Processes(**config))
            self.sampler._ready_at = 0
        self.clock += after
        return self.sampler.take(T0)

    def processes(self, **options):
        return {process.pid: process for job in self.sample(**options).jobs for process in job.processes}

    def batch_jobs(self):
        return {p.pid: job.job for job in self.sample().jobs for p in job.processes if not job.epoch}
