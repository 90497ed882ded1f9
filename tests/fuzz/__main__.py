"""Fuzz the parsers: `python -m tests.fuzz [TARGET...] --seconds N`. It needs the `fuzz` extra.

A target goes on after a fault, and keeps the smallest input for each place that fails. Those that are mended belong
in `findings.py`.
"""

import argparse
import importlib
import os
import random
import re
import subprocess
import sys
import tempfile
import time
import traceback
from pathlib import Path

from tests.fuzz.mutate import stretched, with_odd_value

_MOST_BYTES = 8192


def _targets():
    return importlib.import_module("tests.fuzz.targets").TARGETS


class _Trial:
    def __init__(self, name, directory):
        self.function, self.directory = _targets()[name], directory / name
        self.oracles = importlib.import_module("tests.fuzz.oracles")
        self.seeds = self.function.seeds + list(importlib.import_module("tests.fuzz.findings").of(name).values())
        self.directory.mkdir(parents=True, exist_ok=True)

    def __call__(self, data):
        try:
            with self.oracles.deadline():
                self.function(data)
        except (Exception, self.oracles.TooSlow) as error:
            frames = traceback.extract_tb(error.__traceback__)
            own = [f for f in frames if re.search(r"/(spool|slurm|collector|fuzz)/", f.filename) and f.name != "expire"]
            path = self.directory / f"{type(error).__name__}-{Path(own[-1].filename).stem}-{own[-1].lineno}"
            if not path.exists() or len(data) < path.stat().st_size:
                path.write_bytes(data)
                path.with_suffix(".why").write_text(traceback.format_exc(), errors="backslashreplace")


def _guided(name, seconds, directory):
    import atheris

    def mutate(data, most, seed):
        rng = random.Random(seed)
        return (with_odd_value(data, rng) if rng.random() < 0.5 else atheris.Mutate(data, most))[:most]

    with atheris.instrument_imports(include=["spool", "slurm", "collector"]):
        trial = _Trial(name, directory)
    corpus = directory / "_corpus" / name
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(trial.seeds):
        (corpus / f"seed-{number}").write_bytes(seed[:_MOST_BYTES])
    options = [f"-max_total_time={seconds}", f"-max_len={_MOST_BYTES}", f"-artifact_prefix={trial.directory}/"]
    atheris.Setup([name, *options, "-print_final_stats=1", str(corpus)], trial, custom_mutator=mutate)
    atheris.Fuzz()


def _blind(name, seconds, directory):
    """The seeds, with odd values and then stretched. Not instrumented, since that would slow a fair parser too."""
    trial, rng, end, count = _Trial(name, directory), random.Random(), time.monotonic() + seconds, 0
    while time.monotonic() < end:
        for _ in range(20):
            trial(with_odd_value(with_odd_value(rng.choice(trial.function.seeds), rng), rng))
        trial(stretched(rng.choice(trial.function.seeds), rng))
        count += 21
    print(f"stat::number_of_executed_units: {count}", file=sys.stderr)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help="without any, all of them")
    parser.add_argument("--seconds", type=int, default=30, help="for each target")
    parser.add_argument("--out", type=Path, default=Path("build/fuzz"), help="for the corpus and the faults")
    parser.add_argument("--phase", choices=["guided", "blind"], help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.phase:  # a process for each, since libFuzzer ends the one that it runs in
        return (_guided if options.phase == "guided" else _blind)(*options.targets, options.seconds, options.out)
    if unknown := set(options.targets) - set(_targets()):
        parser.error(f"no target is called {min(unknown)}; there are {', '.join(_targets())}")
    failed = False
    for name in options.targets or _targets():
        for old in options.out.glob(f"{name}/*"):
            old.unlink()
        counts = []
        for phase, share in (("guided", 0.7), ("blind", 0.3)):
            own = [name, f"--phase={phase}", f"--seconds={max(round(options.seconds * share), 1)}"]
            command = [sys.executable, "-m", "tests.fuzz", *own, f"--out={options.out}"]
            with tempfile.TemporaryDirectory() as scratch:
                done = subprocess.run(command, capture_output=True, env=os.environ | {"TMPDIR": scratch})
            if done.returncode:
                failed = True
                print(done.stderr[-2000:].decode(errors="replace"), file=sys.stderr)
            counts.append(sum(map(int, re.findall(rb"number_of_executed_units: (\d+)", done.stderr))))
        faults = sorted(options.out.glob(f"{name}/*.why"))
        print(f"{name}: {sum(counts)} inputs, {len(faults)} faults", *faults, sep="\n  ", flush=True)
        failed |= bool(faults)
    return failed


sys.exit(main())
