#!/usr/bin/python3
"""In the guest: keep the last CPU time and peak memory of each job's cgroup in /run/cgroup-of-job_ID."""

import json
import time
from contextlib import suppress
from pathlib import Path

while True:
    for cgroup in Path("/sys/fs/cgroup/system.slice").glob("*slurmstepd.scope/job_*"):
        with suppress(OSError):
            counters = dict(line.split() for line in (cgroup / "cpu.stat").read_text().splitlines())
            peak_bytes = int((cgroup / "memory.peak").read_text())
            figures = {"cpu_seconds": int(counters["usage_usec"]) / 1e6, "peak_memory_kb": peak_bytes // 1024}
            Path(f"/run/cgroup-of-{cgroup.name}").write_text(json.dumps(figures))
    time.sleep(0.5)
