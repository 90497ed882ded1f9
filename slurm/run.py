"""Running one of Slurm's commands, with a deadline and an environment that cannot filter its answer."""

import io
import os
import selectors
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from slurm.errors import SlurmError, SlurmTimeoutError

Run = Callable[[Sequence[str]], bytes]

_FILTERS = ("SACCT_", "SQUEUE_", "SINFO_", "SLURM_CLUSTERS")
_CHECK_SECONDS = 0.5
_READ_BYTES = 1 << 16


def runner(environ: Mapping[str, str], timeout_seconds: float, stopping: Callable[[], bool] = lambda: False) -> Run:
    scrubbed = {name: value for name, value in environ.items() if not name.startswith(_FILTERS)}
    scrubbed |= {"SLURM_TIME_FORMAT": "%s", "SLURM_BITSTR_LEN": "0"}

    def run(command: Sequence[str]) -> bytes:
        name = os.path.basename(command[0])
        try:
            child = subprocess.Popen(
                command,
                env=scrubbed,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                start_new_session=True,
            )
        except OSError as error:
            raise SlurmError(f"{name} could not be run: {error.strerror}") from None
        started = time.monotonic()

        def patience() -> float:
            """How long to wait before the next look. A quick call may finish though the collector is stopping."""
            waited = time.monotonic() - started
            if waited >= _CHECK_SECONDS and stopping():
                raise SlurmError(f"{name} was interrupted: the collector is stopping")
            if waited >= timeout_seconds:
                raise SlurmTimeoutError(f"{name} did not answer within {timeout_seconds:g} s (slurm.timeout)")
            return min(timeout_seconds - waited, _CHECK_SECONDS)

        try:
            output, errors = _read(child, patience)
        except BaseException:
            _end(child)
            raise
        if child.returncode:
            said = "; ".join(dict.fromkeys(errors.decode(errors="replace").strip().splitlines()))[:500]
            raise SlurmError(f"{name} failed with exit code {child.returncode}: {said}")
        return output

    return run


def _read(child: subprocess.Popen[bytes], patience: Callable[[], float]) -> tuple[bytes, bytes]:
    """`communicate` would hold the output twice, and copy all of it at each timeout."""
    assert child.stdout and child.stderr
    output, errors = io.BytesIO(), io.BytesIO()
    with child.stdout, child.stderr, selectors.PollSelector() as pipes:
        pipes.register(child.stdout, selectors.EVENT_READ, output)
        pipes.register(child.stderr, selectors.EVENT_READ, errors)
        while pipes.get_map():
            for pipe, _ in pipes.select(patience()):
                if not pipe.data.write(os.read(pipe.fd, _READ_BYTES)):
                    pipes.unregister(pipe.fd)
    while child.poll() is None:
        with suppress(subprocess.TimeoutExpired):
            child.wait(patience())
    return output.getvalue(), errors.getvalue()


def _end(child: subprocess.Popen[bytes]) -> None:
    with suppress(ProcessLookupError):
        os.killpg(child.pid, signal.SIGKILL)
    with suppress(subprocess.TimeoutExpired):  # a child stuck in the kernel must not hold us too
        child.wait(1)
