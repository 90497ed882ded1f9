"""Timeouts for work on a file system that may hang, such as an NFS mount whose server is down.

The work itself has no timeout. We stop waiting for it only if a separate `statvfs` call times out.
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

_TIMEOUT_SECONDS = 10
_PROBE_INTERVAL_SECONDS = 1


class HungMountError(JobspoolError):
    """A directory's file system does not respond."""

    def __init__(self, directory: Directory, seconds: float) -> None:
        super().__init__(f"{directory.path} did not respond for {seconds:g} s: its mount hangs. Check the file server")
        self.role = directory.role


class _Probe(NamedTuple):
    """A trivial request to a file system, and its start on the monotonic clock."""

    call: BackgroundCall[None]
    started: float


#: A probe that hangs is kept, so that threads do not pile up and later callers need not wait again.
_probes: dict[Path, _Probe] = {}


def _contact_server(path: Path) -> None:
    with suppress(OSError):  # an error is also a response
        os.statvfs(path)  # unlike stat, it is never answered from a cache


def _pending_probe(directory: Directory) -> _Probe | None:
    probe = _probes.get(directory.path)
    return probe if probe and not probe.call.done else None


def check_mount(directory: Directory, timeout_seconds: float = _TIMEOUT_SECONDS) -> None:
    """Raise HungMountError if the directory's file system does not respond in time."""
    probe = _pending_probe(directory)
    if probe is None:
        probe = _Probe(BackgroundCall(lambda: _contact_server(directory.path)), time.monotonic())
        _probes[directory.path] = probe
    if not probe.call.wait(probe.started + timeout_seconds - time.monotonic()):
        raise HungMountError(directory, timeout_seconds)


def run_unless_hung(directories: Sequence[Directory], work: Callable[[], T]) -> T:
    """Return the result of `work`. If one of the directories hangs, raise HungMountError and abandon its thread."""
    for directory in filter(_pending_probe, directories):
        check_mount(directory)
    call = BackgroundCall(work)
    while not call.wait(_PROBE_INTERVAL_SECONDS):
        for directory in directories:
            check_mount(directory)
    return call.result(None)
