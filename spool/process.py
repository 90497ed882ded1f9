"""Running another program with a deadline. There is no shell, and no terminal."""

import io
import os
import selectors
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from spool.control import stop_requested

_CHECK_INTERVAL_SECONDS = 0.5
_READ_BYTES = 1 << 16


class ProgramResult(NamedTuple):
    exit_code: int
    stdout: bytes
    stderr: bytes


def run_program(
    command: Sequence[str],
    timeout_seconds: float,
    *,
    environ: Mapping[str, str] | None = None,
    stdin: bytes = b"",
    interruptible: bool = False,
    shares_our_signals: bool = False,
) -> ProgramResult:
    """Run a program to its end. If that is not reached, kill its whole process group.

    Raises TimeoutError at the deadline, and another OSError if the program cannot be started. If it is `interruptible`,
    a request to stop raises InterruptedError. A program that ends within half a second is never interrupted.

    With `shares_our_signals` it stays in our process group, so that a hangup or Ctrl-C that ends us ends it too.
    Then only the program itself is killed at the deadline.
    """
    child = _start(command, environ, stdin, new_group=not shares_our_signals)
    started = time.monotonic()

    def seconds_until_next_check() -> float:
        elapsed = time.monotonic() - started
        if interruptible and elapsed >= _CHECK_INTERVAL_SECONDS and stop_requested():
            raise InterruptedError
        if elapsed >= timeout_seconds:
            raise TimeoutError
        return min(timeout_seconds - elapsed, _CHECK_INTERVAL_SECONDS)

    try:
        return _wait_for(child, seconds_until_next_check)
    except BaseException:
        _kill(child, whole_group=not shares_our_signals)
        raise


def _start(
    command: Sequence[str], environ: Mapping[str, str] | None, stdin: bytes, new_group: bool
) -> subprocess.Popen[bytes]:
    """Start the program. Its input is a temporary file, so writing that cannot block."""
    with tempfile.TemporaryFile() if stdin else open(os.devnull, "rb") as input_file:
        if stdin:
            input_file.write(stdin)
            input_file.seek(0)
        pipe = subprocess.PIPE
        return subprocess.Popen(
            command, env=environ, stdin=input_file, stdout=pipe, stderr=pipe, start_new_session=new_group
        )


def _wait_for(child: subprocess.Popen[bytes], seconds_until_next_check: Callable[[], float]) -> ProgramResult:
    """Collect the output. `Popen.communicate` would hold it twice, and copy all of it at each check."""
    assert child.stdout and child.stderr
    stdout, stderr = io.BytesIO(), io.BytesIO()
    with child.stdout, child.stderr, selectors.PollSelector() as pipes:
        pipes.register(child.stdout, selectors.EVENT_READ, stdout)
        pipes.register(child.stderr, selectors.EVENT_READ, stderr)
        while pipes.get_map():
            for pipe, _ in pipes.select(seconds_until_next_check()):
                if chunk := os.read(pipe.fd, _READ_BYTES):
                    pipe.data.write(chunk)
                else:
                    pipes.unregister(pipe.fd)
    while child.poll() is None:
        with suppress(subprocess.TimeoutExpired):
            child.wait(seconds_until_next_check())
    return ProgramResult(child.returncode, stdout.getvalue(), stderr.getvalue())


def _kill(child: subprocess.Popen[bytes], whole_group: bool) -> None:
    with suppress(OSError):  # it has ended already, or runs as another user through sudo
        if whole_group:
            os.killpg(child.pid, signal.SIGKILL)
        else:
            child.kill()
    with suppress(subprocess.TimeoutExpired):  # a child that is stuck in the kernel must not block us too
        child.wait(1)
