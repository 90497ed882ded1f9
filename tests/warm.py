"""Running the command in a fork of a process that has already imported it.

The tests run the command thousands of times, and most of each run is Python's start. A test that sets up a process
in any special way gets a new one.
"""

import functools
import importlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import traceback
from pathlib import Path

_STREAMS = ("stdin", "stdout", "stderr")


def _environment():
    return {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}


_FIRST_ENVIRONMENT = _environment()


def can_run(options):
    """Whether a run with these options of `subprocess.run` would be the same in a fork."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    return options.keys() <= {"input", "cwd"} and is_main_thread and _environment() == _FIRST_ENVIRONMENT


@functools.cache
def _server():
    return subprocess.Popen(
        [sys.executable, "-m", "tests.warm"],
        cwd=Path(__file__).parents[1],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


def run(arguments, timeout, input=b"", cwd=".", variables=None):
    """Run the command, with `variables` added to its environment."""
    with tempfile.TemporaryDirectory(prefix="jobspool-") as directory:
        Path(directory, "stdin").write_bytes(input)
        request = {"arguments": arguments, "directory": directory, "cwd": os.path.abspath(cwd), "timeout": timeout}
        request["variables"] = variables or {}
        print(json.dumps(request), file=_server().stdin, flush=True)
        code = int(_server().stdout.readline())
        output, errors = (Path(directory, name).read_bytes() for name in _STREAMS[1:])
    return subprocess.CompletedProcess(arguments, code, output, errors)


def _be_the_command(request):
    from collector.cli.start import main

    for number, name in enumerate(_STREAMS):
        os.dup2(os.open(Path(request["directory"], name), os.O_RDWR | os.O_CREAT), number)
    os.chdir(request["cwd"])
    os.environ.update(request["variables"])
    signal.alarm(request["timeout"])
    sys.argv = ["jobspool", *request["arguments"]]
    try:
        main()
    except SystemExit as exit_request:
        os._exit(exit_request.code or 0)
    except BaseException:
        traceback.print_exc()
    os._exit(1)


def _serve():
    from collector.cli.main import COMMANDS

    for name in COMMANDS:
        importlib.import_module(f"collector.cli.{name}_cmd")
    for line in os.fdopen(os.dup(0)):
        if not (child := os.fork()):
            _be_the_command(json.loads(line))
        os.write(1, b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))


if __name__ == "__main__":
    _serve()
