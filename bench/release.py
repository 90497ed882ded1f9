"""Running release 0.1, from the git history, as a peer."""

import compileall
import subprocess
import sys
from pathlib import Path

from bench.measure import JOBSPOOL

_COMMIT = "d12d70db943eb6dc58ffcfb47290846f26c0a3e9"
_REPOSITORY = Path(__file__).parents[1]
_RUN = """
import sys, time
sys.path.insert(0, sys.argv.pop(1))
if start := float(sys.argv.pop(1)):
    real_time, offset = time.time, start - time.time()
    time.time = lambda: real_time() + offset
from collector.cli.main import main
main()
"""


def unpack_release(directory: Path) -> Path:
    """Put the release's code in a new subdirectory, and return that."""
    (code := directory / "release-0.1").mkdir()
    files = subprocess.run(["git", "-C", _REPOSITORY, "archive", _COMMIT], capture_output=True, check=True).stdout
    subprocess.run(["tar", "-x", "-C", code], input=files, check=True)
    compileall.compile_dir(code, quiet=2)
    return code


def run_with(command: list[str | Path], code: Path = _REPOSITORY, clock: float = 0) -> list[str | Path]:
    """Return a command line of `bench.measure.jobspool` for other code, or with a clock that starts at another time."""
    return [sys.executable, "-P", "-c", _RUN, code, str(clock), *command[len(JOBSPOOL) :]]
