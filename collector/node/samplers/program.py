"""Running a vendor's program for a sampler, with a time limit and without a shell."""

import os
import shlex
import shutil
from collections.abc import Mapping
from typing import NamedTuple

from collector.units import Seconds
from spool.process import run_program
from spool.text import decode_text


class SensorOutput(NamedTuple):
    #: It may contain readings even if the exit code is not zero.
    stdout: str
    #: The error message to use if it contains none.
    error_if_no_readings: str


class SensorProgram:
    """The program that a sampler's keys `command` and `deadline` describe. Raises ValueError if they are invalid."""

    def __init__(self, options: Mapping[str, str], default_command: str) -> None:
        try:
            self._command = shlex.split(options["command"])
        except ValueError as error:
            raise ValueError(f"Invalid command {options['command']!r}: {error}") from None
        try:
            self._timeout_seconds = Seconds.parse(options["deadline"])
        except ValueError as error:
            raise ValueError(f"Key deadline: {error}") from None
        if not self._command:
            raise ValueError(f"The key command is empty. Use a program such as {default_command}")
        if self._timeout_seconds <= 0:
            raise ValueError(f"Invalid deadline {options['deadline']!r}. Use more than 0s")
        self._default_command = default_command

    @property
    def default_is_missing(self) -> bool:
        """Whether the command is the default one, and is not installed.

        That is not an error, because one config serves nodes with and without the hardware. A missing command that the
        site has configured is an error.
        """
        return self._command == [self._default_command] and not shutil.which(self._default_command)

    def run(self, *arguments: str) -> SensorOutput:
        """Run the program. Raises OSError if it cannot be started or times out."""
        name, timeout = self._command[0], self._timeout_seconds
        try:
            result = run_program([*self._command, *arguments], timeout, environ=os.environ | {"LC_ALL": "C"})
        except TimeoutError:
            raise TimeoutError(f"{name} did not finish within {timeout:g} s (the sampler's deadline key)") from None
        except OSError as error:
            raise OSError(f"{name} could not be run: {error.strerror}") from None
        stdout, stderr = decode_text(result.stdout), decode_text(result.stderr)
        excerpt = " ".join((stderr or stdout).split())[:300]
        return SensorOutput(
            stdout, f"{name} printed no readings and ended with exit code {result.exit_code}: {excerpt}"
        )
