"""Running a command on a pseudo-terminal."""

import os
import pty
import re
import subprocess
import termios
from contextlib import suppress

_ESCAPE_SEQUENCE = re.compile(r"\x1b\[[0-9;?]*[a-zA-Z]")


def on_terminal(command, columns=80, **environment):
    """Return all that the command writes to its standard output and error, with `\\n` as the line end."""
    inherited = {name: value for name, value in os.environ.items() if "COLOR" not in name}
    reader, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (50, columns))
    with subprocess.Popen(
        command, stdin=terminal, stdout=terminal, stderr=terminal, env=inherited | {"TERM": "xterm"} | environment
    ):
        os.close(terminal)
        output = b""
        with suppress(OSError):  # reading fails once the command has ended
            while chunk := os.read(reader, 1 << 16):
                output += chunk
    os.close(reader)
    return output.decode().replace("\r\n", "\n")


def visible_lines(output):
    """Return the lines without colours, and without what was overwritten."""
    return [line.split("\r")[-1] for line in _ESCAPE_SEQUENCE.sub("", output).split("\n")]
