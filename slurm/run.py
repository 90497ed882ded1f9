"""Running one of Slurm's commands, with a deadline and an environment that cannot filter its answer."""

import os
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from slurm.errors import SlurmError

Run = Callable[[Sequence[str]], bytes]

_FILTERS = ("SACCT_", "SQUEUE_", "SINFO_", "SLURM_CLUSTERS")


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
        deadline = time.monotonic() + timeout_seconds
        try:
            while True:
                with suppress(subprocess.TimeoutExpired):
                    output, errors = child.communicate(timeout=min(0.5, timeout_seconds))
                    break
                if stopping():
                    raise SlurmError(f"{name} was interrupted: the collector is stopping")
                if time.monotonic() >= deadline:
                    raise SlurmError(f"{name} did not answer within {timeout_seconds:g} s (slurm.timeout)")
        except BaseException:
            _end(child)
            raise
        if child.returncode:
            said = "; ".join(dict.fromkeys(errors.decode(errors="replace").strip().splitlines()))[:500]
            raise SlurmError(f"{name} failed with exit code {child.returncode}: {said}")
        return output

    return run


def _end(child: subprocess.Popen[bytes]) -> None:
    with suppress(ProcessLookupError):
        os.killpg(child.pid, signal.SIGKILL)
    with suppress(subprocess.TimeoutExpired):  # a child stuck in the kernel must not hold us too
        child.communicate(timeout=1)
