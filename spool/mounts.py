"""Deadlines for work on a file system that may hang, such as NFS whose server is away.

Slow work is allowed. It is given up only if the file system also fails to answer a trivial question in time.
"""

import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

from spool.background import BackgroundCall
from spool.errors import JobspoolError
from spool.store import Directory

T = TypeVar("T")

PATIENCE_SECONDS = 10
_PROBE_INTERVAL_SECONDS = 1


class HungMountError(JobspoolError):
    """A directory's file system does not answer."""

    def __init__(self, directory: Directory, seconds: float) -> None:
        super().__init__(f"{directory.path} has not answered for {seconds:g} s: its mount hangs. Check the file server")
        self.role = directory.role


class _Probe(NamedTuple):
    call: BackgroundCall[None]
    started: float


#: A probe that hangs is kept, so that threads do not pile up and later callers need not wait again.
_probes: dict[Path, _Probe] = {}


def _ask_server(path: Path) -> None:
    with suppress(OSError):  # an error is an answer too
        os.statvfs(path)  # unlike stat, it is never answered from a cache


def _unanswered_probe(directory: Directory) -> _Probe | None:
    probe = _probes.get(directory.path)
    return probe if probe and not probe.call.done else None


def check_mount(directory: Directory, patience_seconds: float = PATIENCE_SECONDS) -> None:
    """Raises HungMountError."""
    probe = _unanswered_probe(directory) or _Probe(
        BackgroundCall(lambda: _ask_server(directory.path)), time.monotonic()
    )
    _probes[directory.path] = probe
    if not probe.call.wait(probe.started + patience_seconds - time.monotonic()):
        raise HungMountError(directory, patience_seconds)


def run_unless_hung(directories: Sequence[Directory], work: Callable[[], T]) -> T:
    """Do `work`, or raise HungMountError and leave it behind on its thread."""
    for directory in filter(_unanswered_probe, directories):
        check_mount(directory)
    call = BackgroundCall(work)
    while not call.wait(_PROBE_INTERVAL_SECONDS):
        for directory in directories:
            check_mount(directory)
    return call.result(None)
