"""Running Slurm's commands, in an environment that cannot filter their output."""

import os
from collections.abc import Callable, Mapping, Sequence

from slurm.errors import SilentFailureError, SlurmError, SlurmTimeoutError
from spool.process import run_program
from spool.text import decode_text

#: Runs one command and returns its output. Raises SlurmError.
RunCommand = Callable[[Sequence[str]], bytes]

_FILTER_VARIABLES = ("SACCT_", "SQUEUE_", "SINFO_", "SLURM_CLUSTERS")
_MAX_ERROR_LENGTH = 500


def runner(environ: Mapping[str, str], timeout_seconds: float) -> RunCommand:
    """Return a function that runs Slurm's commands, each with this timeout."""
    unfiltered = {name: value for name, value in environ.items() if not name.startswith(_FILTER_VARIABLES)}
    unfiltered |= {"SLURM_TIME_FORMAT": "%s", "SLURM_BITSTR_LEN": "0"}

    def run(command: Sequence[str]) -> bytes:
        name = os.path.basename(command[0])
        try:
            result = run_program(command, timeout_seconds, environ=unfiltered, interruptible=True)
        except InterruptedError:
            raise SlurmError(f"{name} was interrupted: the collector is stopping") from None
        except TimeoutError:
            raise SlurmTimeoutError(f"{name} did not answer within {timeout_seconds:g} s (slurm.timeout)") from None
        except OSError as error:
            raise SlurmError(f"{name} could not be run: {error.strerror}") from None
        if result.exit_code:
            distinct_lines = dict.fromkeys(decode_text(result.stderr).strip().splitlines())
            message = _shortened("; ".join(distinct_lines))
            was_killed = result.exit_code < 0
            error_class = SlurmError if message or was_killed else SilentFailureError
            raise error_class(f"{name} failed with exit code {result.exit_code}: {message}")
        return result.stdout

    return run


def _shortened(message: str) -> str:
    """Keep the start and the end of a long message. The cause comes last if a wrapper first prints a banner."""
    half = _MAX_ERROR_LENGTH // 2
    return message if len(message) <= _MAX_ERROR_LENGTH else f"{message[:half]} ... {message[-half:]}"
