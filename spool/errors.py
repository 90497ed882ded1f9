"""Errors that a user sees as one line and an exit code."""

import errno
import os
from typing import NoReturn

_SQUASHED = (
    "On NFS with root_squash, root has no rights. "
    "Run the command as the service account, as in: runuser -u jobspool -- COMMAND"
)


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
        cause = f"{error.filename}: {error.strerror}" if error.filename else error.strerror
        return f"{cause}. {_SQUASHED}" if error.errno == errno.EACCES and os.geteuid() == 0 else cause
    return str(error) if isinstance(error, JobspoolError) else f"{type(error).__name__}: {error}"


def fail(error: JobspoolError) -> NoReturn:
    """For a reader's `on_problem`, where nothing may be passed over."""
    raise error
