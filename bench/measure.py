"""Measuring a whole process, and printing a figure beside its target."""

import os
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import astuple, dataclass
from pathlib import Path

import psutil

JOBSPOOL = (sys.executable, "-m", "collector")

# A forked child starts with its parent's peak memory, so the measured command is the child of a small one.
_WRAPPER = """
import os, sys
pid = os.posix_spawnp(sys.argv[2], sys.argv[2:], os.environ)
_, status, usage = os.wait4(pid, 0)
os.write(int(sys.argv[1]), f"{usage.ru_utime + usage.ru_stime} {usage.ru_maxrss}".encode())
sys.exit(os.waitstatus_to_exitcode(status))
"""


@dataclass(frozen=True)
class Cost:
    cpu_seconds: float
    wall_seconds: float
    peak_mib: float


def measure(command: Sequence[str | Path]) -> Cost:
    reading, writing = os.pipe()
    started = time.perf_counter()
    wrapped = [sys.executable, "-S", "-c", _WRAPPER, str(writing), *map(str, command)]
    done = subprocess.run(wrapped, pass_fds=[writing], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, check=False)
    wall = time.perf_counter() - started
    os.close(writing)
    with open(reading) as pipe:
        cpu, peak_kb = pipe.read().split()
    if done.returncode:
        raise SystemExit(f"{command} failed: {done.stderr.decode()}")
    return Cost(float(cpu), wall, int(peak_kb) / 1024)


def best(command: Sequence[str | Path], runs: int = 3) -> Cost:
    """The least times, and the most memory."""
    cpu, wall, peak = zip(*(astuple(measure(command)) for _ in range(runs)), strict=True)
    return Cost(min(cpu), min(wall), max(peak))


def peak_mib_with_children(command: Sequence[str | Path]) -> float:
    """Return the most memory that a process and its workers had together."""
    process, peak = psutil.Popen(list(map(str, command)), stderr=subprocess.DEVNULL), 0
    while process.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, sum(p.memory_info().rss for p in (process, *process.children(recursive=True))))
        time.sleep(0.02)
    return peak / 2**20


def jobspool(directory: Path, command: str, *arguments: str | Path, config: str = "") -> list[str | Path]:
    """The command line for a root at `directory`, with no Slurm."""
    path = directory / "bench.toml"
    path.write_text(f'cluster = "bench"\n[slurm]\nenabled = false\n{config}')
    return [*JOBSPOOL, command, "--root", directory, "--config", path, *arguments]


def skipping(root: Path, *tasks: str) -> list[str | Path]:
    """Return a prefix for `collect` that makes it skip some tasks, by holding their locks."""
    (root / "state").mkdir(parents=True, exist_ok=True)
    return [word for task in tasks for word in ("flock", root / f"state/{task}.lock")]


def merge_command(root: Path) -> list[str | Path]:
    """Return the command line of a `collect` that does not summarise."""
    return [*skipping(root, "usage", "tables", "digests"), *jobspool(root, "collect")]


def show(what: str, value: float, unit: str, least: float | None = None, most: float | None = None) -> None:
    target = f"at least {least:g}" if least is not None else f"at most {most:g}" if most is not None else ""
    missed = (least is not None and value < least) or (most is not None and value > most)
    print(f"  {what:<58}{value:>10.2f} {unit:<12}{target}{'  MISSED' if missed else ''}".rstrip(), flush=True)
