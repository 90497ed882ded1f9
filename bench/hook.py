"""The hook, beside starting Python with msgspec."""

import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from bench.measure import show

_RUNS = 200


def _seconds(command: Sequence[str | Path], environment: dict[str, str]) -> float:
    started = time.perf_counter()
    subprocess.run(command, env=environment, check=True)
    return time.perf_counter() - started


def run(directory: Path) -> None:
    (directory / "outbox").mkdir()
    environment = {"JOBSPOOL_ROOT": str(directory), "SLURM_SCRIPT_CONTEXT": "epilog_slurmd", "SLURM_JOB_ID": "42"}
    environment |= {"SLURMD_NODENAME": "c1", "SLURM_CLUSTER_NAME": "bench", "SLURM_JOB_EXIT_CODE": "0"}
    commands = [Path(__file__).parents[1] / "conf/jobspool-hook"], [sys.executable, "-c", "import msgspec"]
    runs = [[_seconds(command, environment) for command in commands] for _ in range(_RUNS)]
    hook, python = (statistics.median(times) for times in zip(*runs, strict=True))
    show("records left", len(list((directory / "outbox").glob("*.jsonl"))), "", least=_RUNS)
    show("the hook", hook * 1000, "ms")
    show("Python with msgspec", python * 1000, "ms")
    show("time, against Python", hook / python, "times", most=0.2)
