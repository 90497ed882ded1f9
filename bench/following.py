"""Following 1,000 logs: memory with a million finished attempts, beside a tenth of them; and an idle pass."""

import os
import subprocess
from pathlib import Path

from bench.generate import START
from bench.measure import Cost, jobspool, measure, show, skipping

_LOGS = 1000
_ATTEMPTS = int(os.environ.get("BENCH_ATTEMPTS", 1_000_000))

# Counts the followed logs that a pass opens.
_WATCHED = """
import atexit, sys
opened = []
sys.addaudithook(lambda event, arguments: event == "open" and "jobstate.log" in str(arguments[0]) and opened.append(1))
atexit.register(lambda: print(len(opened)))
from collector.cli.main import main
main()
"""


def _write_log(path: Path, number: int, nodes: int) -> None:
    """Its DAG starts ten minutes after the one before, and one node is still running."""
    start, lines = START + 600 * number, []
    for node in range(nodes + 1):
        job = f"{number * (nodes + 1) + node + 1}.0"
        steps = [("SUBMIT", job), ("EXECUTE", job), ("JOB_TERMINATED", job), ("JOB_SUCCESS", "0")]
        for offset, (event, value) in enumerate(steps if node < nodes else steps[:2]):
            lines.append(f"{start + node + offset} node{node} {event} {value} site - {node + 1}\n")
    path.parent.mkdir(parents=True)
    path.write_text(f"{start} INTERNAL *** DAGMAN_STARTED {number}.0 ***\n{''.join(lines)}")


def _follow(directory: Path, attempts: int) -> tuple[Cost, Cost, int]:
    for number in range(_LOGS):
        _write_log(directory / f"dags/{number}/jobstate.log", number, attempts // _LOGS)
    command = jobspool(directory, "collect", "--flush", config='[follow]\nlogs = ["dags/*/jobstate.log"]\n')
    prefix = skipping(directory, "tables", "digests")
    first = measure([*prefix, *command])
    measure([*prefix, *command])
    watched = subprocess.run([*prefix, command[0], "-c", _WATCHED, *command[3:]], capture_output=True, check=True)
    return first, measure([*prefix, *command]), int(watched.stdout)


def run(directory: Path) -> None:
    tenth, _, _ = _follow(directory / "tenth", _ATTEMPTS // 10)
    first, idle, opened = _follow(directory / "all", _ATTEMPTS)
    show("attempts", _ATTEMPTS, "")
    show("the first pass: follow, seal and derive", _ATTEMPTS / first.cpu_seconds, "a CPU s")
    show("its peak memory", first.peak_mib, "MiB")
    show("its peak memory, against a tenth of the attempts", first.peak_mib / tenth.peak_mib, "times", most=1.5)
    show("a pass over unchanged logs", idle.cpu_seconds * 1000, "CPU ms")
    show("its peak memory", idle.peak_mib, "MiB")
    show("logs that it opens", opened, "", most=0)
