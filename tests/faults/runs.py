"""Running an installation while injecting faults. All randomness comes from the seed."""

import contextvars
import errno
import hashlib
import itertools
import logging
import os
import random
import shutil
import tempfile
import threading
import time
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pytest

from spool.background import BackgroundCall
from spool.records.times import DAY, HOUR
from tests.faults.clock import Clock
from tests.faults.disk import Disk, ProcessKilled
from tests.faults.installation import MOUNTS, NODES, Installation, write_unsynced
from tests.faults.observer import BrokenGuaranteeError, require
from tests.support import T0

#: The faults that are injected at a point, which is the moment just before a change to the disk.
CRASHES_AND_ERRORS = ("power cut", "kill", "ENOSPC", "EIO")
MOUNT_AND_LOCK_FAULTS = ("mount vanishes", "second collector", "target unmounted")
POINT_FAULTS = CRASHES_AND_ERRORS + MOUNT_AND_LOCK_FAULTS
_NEEDS_ROOM = ("create", "mkdir", "write", "commit")


def scratch_directory():
    """Return a temporary directory, in memory if possible. The model decides what is durable, not the real disk."""
    return tempfile.TemporaryDirectory(prefix="jobspool-", dir="/dev/shm" if os.access("/dev/shm", os.W_OK) else None)


def _inline(call, work):
    call._done, call._error = threading.Event(), None
    call._run(work)


class FaultRun:
    def __init__(self, directory, seed, patch):
        self.rng, self.clock = random.Random(seed), Clock(T0 + 5 * HOUR)
        #: By fault and operation.
        self.faults = Counter()
        self.points = 0
        self.history = []
        #: The fault to inject at each point, by the point's number.
        self.plan = {}
        self._armed = self._dead = self._full = self._cut = False
        self._latest = self.clock.now
        self._backup = None
        self.may_have_diverged = False
        (directory / "disk").mkdir()
        self.disk = Disk(directory / "disk", self._point)
        self.disk.install(patch)
        self.clock.install(patch)
        ticks = itertools.count()
        patch.setattr(time, "monotonic", lambda: next(ticks) * 1e-6)
        patch.setattr(os, "urandom", random.Random(seed).randbytes)
        patch.setattr(BackgroundCall, "__init__", _inline)
        patch.setattr(tempfile, "tempdir", str(directory))
        self.site = Installation(directory, self.rng, self.clock)
        self.disk.sync_all()

    def note(self, fault, operation="between steps"):
        self.faults[fault, operation] += 1
        self.history.append(f"  {fault} at {operation} {self.points}")

    def _point(self, operation):
        if self._dead:
            raise ProcessKilled
        if not self._armed:
            return
        self.points += 1
        fault = self.plan.pop(self.points, None)
        if fault == "target unmounted" and not self.site.served_destination():
            fault = None
        if fault:
            self.note(fault, operation)
        if fault in ("power cut", "kill"):
            self._dead, self._cut = True, fault == "power cut"
            raise ProcessKilled
        if fault == "mount vanishes":
            self.disk.unmount(self.site.disk / self.rng.choice(MOUNTS))
        elif fault == "target unmounted":
            self.disk.unmount(self.site.served_destination())
        elif fault == "second collector":
            self.site.observer.scan_archive()  # one may prune what the other has just sealed and sent
            # Like another process, it must not inherit the first collector's wait for locks, or its stop conditions.
            contextvars.Context().run(self.site.collect, self.rng.choice(["head", "standby"]))
            self.site.observer.scan_archive()
        elif fault or (self._full and operation in _NEEDS_ROOM):
            self._full = self._full or (fault == "ENOSPC" and self.rng.random() < 0.5)
            code = errno.EIO if fault == "EIO" else errno.ENOSPC
            raise OSError(code, os.strerror(code))

    def step(self, name, *arguments):
        """FaultRun one process's work, with the planned faults."""
        self.history.append(f"{name} {arguments} at {self.clock():.0f}")
        self._armed, self._latest = True, max(self._latest, self.clock())
        faults = self.faults.total()
        expected_errors = (ProcessKilled, OSError) if name == "hook" else (ProcessKilled,)
        with suppress(*expected_errors):
            getattr(self.site, name)(*arguments)
        cut, self._armed = self._cut, False
        self._dead = self._full = self._cut = False
        self.site.note_shipped_hooks()
        self.disk.mount_all()
        if cut:
            self.cut_power()
        elif name == "collect" or self.faults.total() > faults:
            self.site.observer.check_after_step()

    def cut_power(self, share=None):
        self.disk.cut_power(self.rng, self.rng.choice([0, 0, 0.5, 0.5, 0.9]) if share is None else share)
        self.site.reboot()
        self.site.observer.check_after_step()

    def deliver(self):
        self.site.deliver()
        descriptor = os.open(self.site.disk / "spool", os.O_RDONLY)
        for name in sorted(name for name in os.listdir(descriptor) if name.endswith(".jsonl")):
            with (self.site.disk / "spool" / name).open("rb") as file:
                os.fsync(file.fileno())
        os.fsync(descriptor)
        os.close(descriptor)

    def damage_state(self):
        state = self.site.sites["head"].store.state.path
        files = sorted(path for path in state.rglob("[!.]*") if path.is_file() and path.suffix != ".lock")
        if not files:
            return
        path, how = self.rng.choice(files), self.rng.choice(["directory", "file", "cut", "junk", "page"])
        self.note("state deleted" if how in ("directory", "file") else "state damaged")
        self.history.append(f"  {how} {path.name}")
        if how == "directory":
            shutil.rmtree(state)
            return
        data = path.read_bytes()
        at = self.rng.randrange(len(data) + 1)
        page = at // 4096 * 4096
        path.unlink()
        if how != "file":
            junk = random.Random(at).randbytes(4096)
            write_unsynced(
                path, {"cut": data[:at], "junk": junk, "page": data[:page] + junk + data[page + 4096 :]}[how]
            )

    def back_up_or_restore(self):
        """The first call takes a backup of the archive, and later ones restore it. `state/` is kept."""
        archive = self.site.disk / "archive"
        self.plan = {}
        self.step("collect")
        files = {path: path.read_bytes() for path in sorted(archive.rglob("*")) if path.is_file()}
        if self._backup is None:
            self._backup = files, self.site.observer.snapshot()
            return
        self.note("restore from backup")
        saved, snapshot = self._backup
        for path in (path for path, data in files.items() if saved.get(path) != data):
            path.unlink()
        for path in (path for path in saved if not path.exists()):
            write_unsynced(path, saved[path])
        self.disk.sync_all()
        self.site.observer.roll_back(snapshot)
        self.may_have_diverged = True

    def start_new_destination(self):
        """Follow the documented steps for a target that may have diverged after a restore."""
        if self.may_have_diverged:
            self.plan = {}
            for _ in range(2):  # meanwhile `prune` runs, and must keep what the old destination has not had
                self.step("collect")
                self.clock.now += DAY
            self.history.append("a new destination")
            self.site.start_new_destination()
            self.may_have_diverged = False

    def finish(self):
        """Stop injecting faults, and check the result. A last power cut loses whatever was wrongly assumed durable."""
        self.plan, self.clock.error = {}, 0
        self.clock.now = int(max(self._latest, self.clock.now)) + 2 * HOUR
        self.start_new_destination()
        self.site.drain()
        if self.site.observer.rolled_back:  # the last documented step of a restore
            self.site.rebuild_lifecycles()
            self.site.drain()
        self.site.observer.check_after_step()
        unexplained = self.disk.unexplained()
        require(not unexplained, "a write bypassed the disk model", unexplained)
        self.cut_power(0)
        self.site.drain()
        self.site.check_final_state()

    def digest(self):
        files = {os.path.relpath(path, self.site.disk): data for path, data in self.site.observer.files.items()}
        samples = [item for item in sorted(files.items()) if "/sample." in item[0]]  # the others name the directory
        return hashlib.sha256(repr((self.history, sorted(files), samples)).encode()).hexdigest()


@contextmanager
def running(seed, options=None):
    with ExitStack() as stack:
        directory = Path(stack.enter_context(scratch_directory()))
        logging.disable()
        stack.callback(logging.disable, logging.NOTSET)
        run = FaultRun(directory, seed, stack.enter_context(pytest.MonkeyPatch.context()))
        try:
            yield run
            run.finish()
        except BrokenGuaranteeError as error:
            error.add_note("\n".join(run.history[-30:]))
            if options:
                error.add_note(f"to repeat: python -m tests.faults {options}")
            raise


def at_random(seed, rounds=14):
    """Inject random faults of every kind, several at a time."""
    with running(seed, f"--seed {seed} --faults 1") as run:
        rng = run.rng

        def step(most_points, chance, *what):
            run.plan = {}
            while rng.random() < chance / (1 + len(run.plan)):
                choices = CRASHES_AND_ERRORS * 2
                if what[0] in ("ship", "collect"):
                    choices += MOUNT_AND_LOCK_FAULTS
                fault = rng.choice(choices)
                run.plan[run.points + rng.randint(1, rng.choice([most_points // 3, most_points]))] = fault
            run.step(*what)

        for _ in range(rounds):
            run.clock.now += rng.choice([60, 900, HOUR, HOUR, 2 * HOUR, 9 * HOUR])
            run.site.log()
            if rng.random() < 0.4:
                run.deliver()
            for node in NODES:
                for _ in range(rng.randint(1, 2)):
                    step(6, 0.2, "sample", node)
                if rng.random() < 0.4:
                    step(3, 0.1, "hook", rng.choice([node, "head"]))
                if rng.random() < (0.9 if node == "c1" else 0.4):
                    step(9, 0.5, "ship", node)
            for _ in range(rng.randint(1, 2)):
                _between_steps(run)
                step(130, 0.95, "collect", "head", rng.random() < 0.3)
            run.site.observer.verify()
    return run


def _between_steps(run):
    draw, rng = run.rng.random(), run.rng
    if draw < 0.15:
        run.note("power cut")
        run.cut_power()
    elif draw < 0.27:
        error = 0 if run.clock.error else rng.choice([-1, 1]) * rng.choice([30, 2 * HOUR, 3 * DAY])
        run.note("clock jumps ahead" if error > run.clock.error else "clock jumps back")
        run.clock.error = error
    elif draw < 0.39:
        run.damage_state()
    elif draw < 0.45:
        run.note("mount vanishes")
        run.disk.unmount(run.site.disk / rng.choice(MOUNTS))
        run.site.ship("c1")
    elif draw < 0.52 and (destination := run.site.served_destination()):
        run.note("target unmounted")
        run.disk.unmount(destination)
    elif 0.52 <= draw < 0.61:
        run.back_up_or_restore()
    elif 0.61 <= draw < 0.65:
        run.start_new_destination()


def at_point(point, fault):
    """Inject one fault into a fixed scenario that fills the outbox, seals, exports and prunes."""
    with running(0, f"--point {point} --fault '{fault}'") as run:
        run.plan = {point: fault}
        run.rng = random.Random(point)  # only for the fault: the installation keeps its own generator
        for _ in range(6):
            run.step("sample", "c2")
        run.step("hook", "c2")
        run.step("ship", "c2")
        run.site.log()
        run.deliver()
        run.clock.now += 2 * HOUR
        run.step("collect")
        run.clock.now += DAY
        run.step("collect")
        run.cut_power(0)
    return run
