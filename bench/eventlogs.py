"""Parsing each format of Condor's event log, beside htcondor2.JobEventLog."""

import os
import time
from collections.abc import Callable
from pathlib import Path

from bench.measure import show
from collector.lifecycle.clock import Clock
from collector.lifecycle.condor.eventlog import EventLog, parse_event
from collector.lifecycle.syntax import entry_text

_RECORDED = Path(__file__).parents[1] / "tests/data/condor/formats"
_COPIES = 1500


def _ours(path: Path) -> int:
    """Cut, parse every attribute, and work out the time."""
    clock, now, last = Clock(), time.time(), None
    pieces, _ = EventLog().split(path.read_bytes())
    for _, piece in pieces:
        last, _ = clock.read(parse_event(entry_text(piece))["EventTime"], last, now)
    return len(pieces)


def _theirs(path: Path) -> int:
    os.environ["CONDOR_CONFIG"] = "ONLY_ENV"
    import htcondor2

    return sum(1 for _ in htcondor2.JobEventLog(str(path)).events(0))


def _rate(parse: Callable[[Path], int], path: Path) -> float:
    started = time.process_time()
    return parse(path) / (time.process_time() - started)


def run(directory: Path) -> None:
    for name, recorded in {
        "classic": "iso_date",
        "classic with no year": "legacy",
        "XML": "xml",
        "JSON": "json",
    }.items():
        path = directory / recorded
        path.write_bytes((_RECORDED / f"{recorded}.log").read_bytes() * _COPIES)
        assert _ours(path) == _theirs(path)
        rates = [(_rate(_ours, path), _rate(_theirs, path)) for _ in range(3)]
        ours, theirs = map(max, zip(*rates, strict=True))
        show(name, ours, "events/CPU s")
        show(f"{name}, against htcondor2", ours / theirs, "times", least=1)
