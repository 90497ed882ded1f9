"""Deadlines for work on a file system that may hang, such as NFS whose server is away.

Slow work is allowed. It is given up only if the file system also fails to answer a trivial question in time.
"""

import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

from spool.errand import Errand
from spool.errors import JobspoolError
from spool.store import Folder

T = TypeVar("T")

PATIENCE_SECONDS = 10
_PROBE_INTERVAL_SECONDS = 1


class HungMountError(JobspoolError):
    """A directory's file system does not answer."""

    def __init__(self, folder: Folder, seconds: float) -> None:
        super().__init__(f"{folder.path} has not answered for {seconds:g} s: its mount hangs. Check the file server")
        self.role = folder.role


class _Probe(NamedTuple):
    errand: Errand[None]
    started: float


#: A probe that hangs is kept, so that threads do not pile up and later callers need not wait again.
_probes: dict[Path, _Probe] = {}


def _ask_server(path: Path) -> None:
    with suppress(OSError):  # an error is an answer too
        os.statvfs(path)  # unlike stat, it is never answered from a cache


def _unanswered_probe(folder: Folder) -> _Probe | None:
    probe = _probes.get(folder.path)
    return probe if probe and not probe.errand.done else None


def check_mount(folder: Folder, patience_seconds: float = PATIENCE_SECONDS) -> None:
    """Raises HungMountError."""
    probe = _unanswered_probe(folder) or _Probe(Errand(lambda: _ask_server(folder.path)), time.monotonic())
    _probes[folder.path] = probe
    if not probe.errand.wait(probe.started + patience_seconds - time.monotonic()):
        raise HungMountError(folder, patience_seconds)


def unless_hung(folders: Sequence[Folder], work: Callable[[], T]) -> T:
    """Do `work`, or raise HungMountError and leave it behind on its thread."""
    for folder in filter(_unanswered_probe, folders):
        check_mount(folder)
    errand = Errand(work)
    while not errand.wait(_PROBE_INTERVAL_SECONDS):
        for folder in folders:
            check_mount(folder)
    return errand.result(None)
