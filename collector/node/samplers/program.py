"""Running a vendor's program for a sampler, with a deadline and no shell."""

import os
import shlex
import shutil
from collections.abc import Mapping

from collector.units import Seconds
from spool.process import run_program
from spool.text import decode_text


class Program:
    """Made from a sampler's keys `command` and `deadline`. Raises ValueError."""

    def __init__(self, options: Mapping[str, str], usual: str) -> None:
        try:
            self._words, self._seconds = shlex.split(options["command"]), Seconds.parse(options["deadline"])
        except ValueError as error:
            raise ValueError(f"command or deadline: {error}") from None
        if not self._words or self._seconds <= 0:
            raise ValueError("command must name a program, and deadline must be above zero")
        self._usual = usual

    @property
    def absent(self) -> bool:
        """One config serves nodes with the hardware and without. But a command that a site chose has to exist."""
        return self._words == [self._usual] and not shutil.which(self._usual)

    def run(self, *arguments: str) -> tuple[str, str]:
        """Its output, which may be good whatever its exit code, and words for when it is not. Raises OSError."""
        name = self._words[0]
        try:
            result = run_program([*self._words, *arguments], self._seconds, environ=os.environ | {"LC_ALL": "C"})
        except TimeoutError:
            raise TimeoutError(f"{name} did not answer within {self._seconds:g} s (deadline)") from None
        except OSError as error:
            raise OSError(f"{name} could not be run: {error.strerror}") from None
        output, errors = decode_text(result.stdout), decode_text(result.stderr)
        said = " ".join((errors or output).split())[:300]
        return output, f"{name} gave no readings, with exit code {result.exit_code}: {said}"
