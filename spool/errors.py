"""Errors that a user sees as one line and an exit code."""

import errno
import os
from typing import NoReturn

_ROOT_SQUASH_ADVICE = (
    "On NFS with root_squash, root has no access. "
    "Run the command as the service account, as in: runuser -u jobspool -- COMMAND"
)


class JobspoolError(Exception):
    """The work could not be done."""

    exit_code = 1


class UsageError(JobspoolError):
    """An option or the config is wrong."""

    exit_code = 2


class NotFoundError(JobspoolError):
    """The records have no such job or node. `advice` is for the command line."""

    def __init__(self, problem: str, advice: str) -> None:
        super().__init__(f"{problem}. {advice}")
        self.problem = problem


class DamageError(JobspoolError):
    """A file in the archive is damaged: it does not match its manifest."""


class BusyError(JobspoolError):
    """Another process holds the lock for this work."""


def explain(error: BaseException) -> str:
    """Return a one-line description of an error. It includes the file name if the error has one."""
    if isinstance(error, OSError) and error.strerror:
        cause = f"{error.filename}: {error.strerror}" if error.filename else error.strerror
        if error.errno == errno.EACCES and os.geteuid() == 0:
            return f"{cause}. {_ROOT_SQUASH_ADVICE}"
        return cause
    if isinstance(error, JobspoolError):
        return str(error)
    return f"{type(error).__name__}: {error}"


def fail(error: JobspoolError) -> NoReturn:
    """Raise the error. Pass this as a reader's `on_problem` when no record may be skipped."""
    raise error
