"""What exit codes and signals mean."""

from typing import NamedTuple

#: A shell exits with this plus the signal's number if a signal killed its last command.
SHELL_SIGNAL_BASE = 128


class Signal(NamedTuple):
    name: str
    meaning: str
    usual_cause: str


#: By their numbers on Linux for x86, Arm and POWER. The machine that reads the archive may number them differently.
SIGNALS = {
    1: Signal("SIGHUP", "a hangup", "The terminal or the SSH connection that it depended on was closed."),
    2: Signal("SIGINT", "an interrupt", "That usually comes from Ctrl-C."),
    3: Signal("SIGQUIT", "a request to quit", ""),
    4: Signal(
        "SIGILL", "an illegal instruction", "Usually the program was compiled for a newer CPU than the node has."
    ),
    5: Signal("SIGTRAP", "a breakpoint trap", ""),
    6: Signal("SIGABRT", "an abort", "The program stopped itself, usually after a failed assertion or an exception."),
    7: Signal(
        "SIGBUS",
        "a bus error",
        "Usually /dev/shm was full, or the program or a file that it had mapped was changed while it ran.",
    ),
    8: Signal("SIGFPE", "an arithmetic error", "That is usually a division by zero."),
    9: Signal("SIGKILL", "a forced kill", "The records do not show who sent it."),
    10: Signal("SIGUSR1", "a user-defined signal", "A program that does not handle it is killed. Check --signal."),
    11: Signal(
        "SIGSEGV",
        "a segmentation fault",
        "The program used invalid memory. That is usually a bug in it, or a stack that is too small (ulimit -s).",
    ),
    12: Signal("SIGUSR2", "a user-defined signal", "A program that does not handle it is killed. Check --signal."),
    13: Signal("SIGPIPE", "a broken pipe", "It wrote to a pipe or a socket whose reader had ended."),
    14: Signal("SIGALRM", "an expired timer", ""),
    15: Signal("SIGTERM", "a request to terminate", "The records do not show who sent it."),
    24: Signal("SIGXCPU", "the CPU time limit", "It exceeded the limit that ulimit -t sets."),
    25: Signal("SIGXFSZ", "the file size limit", "It exceeded the limit that ulimit -f sets."),
    31: Signal("SIGSYS", "a forbidden system call", ""),
}
#: The exit codes that shells use, each with its meaning and its usual cause.
SHELL_CODES = {
    126: ("command not executable", "Check the file's permissions (chmod +x), and that it is not a directory."),
    127: ("command not found", "Check the command's spelling, the PATH, and that its module is loaded."),
}


def signal_of(exit_code: int | None, signal: int | None) -> int | None:
    """Return the signal that killed a process, or that a shell's exit code stands for."""
    if signal:
        return signal
    number = (exit_code or 0) - SHELL_SIGNAL_BASE
    return number if number in SIGNALS else None


def describe_exit(exit_code: int | None, signal: int | None) -> str:
    """Describe an exit, as in `exit code 139 (SIGSEGV, a segmentation fault)`."""
    if not signal and exit_code is None:
        return "an unknown exit code"
    text = f"signal {signal}" if signal else f"exit code {exit_code}"
    if known := SIGNALS.get(signal_of(exit_code, signal) or 0):
        return f"{text} ({known.name}, {known.meaning})"
    if not signal and exit_code in SHELL_CODES:
        return f"{text} ({SHELL_CODES[exit_code][0]})"
    return text
