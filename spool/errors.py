"""Errors that a user sees as one line and an exit code."""

from typing import NoReturn


class JobspoolError(Exception):
    """The work could not be done."""

    exit_code = 1


class UsageError(JobspoolError):
    """An option or the config is wrong."""

    exit_code = 2


class DamageError(JobspoolError):
    """A sealed file is not what its manifest says."""


class BusyError(JobspoolError):
    """Another process holds the lock for this work."""


def explain(error: BaseException) -> str:
    """One line about an error, naming the file if the system did."""
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return str(error) if isinstance(error, JobspoolError) else f"{type(error).__name__}: {error}"


def fail(error: JobspoolError) -> NoReturn:
    """For a reader's `on_problem`, where nothing may be passed over."""
    raise error
