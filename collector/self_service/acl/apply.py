"""Choosing the kind of ACL for a file system, and setting an ACL so that a failure exposes nothing."""

import errno
import os
from contextlib import suppress
from pathlib import Path

from collector.self_service.acl import nfs4
from collector.self_service.acl.base import NOBODY, Acls, Readers
from collector.self_service.acl.posix import PosixAcls
from spool.errors import JobspoolError


class AclError(JobspoolError):
    """The file system did not take an ACL. The message does not name the directory, as all have the same cause."""


def acls_of(directory: Path, nfs4_domain: str | None) -> Acls:
    """Return the kind of ACL that the directory's file system uses. Raises OSError."""
    try:
        os.getxattr(directory, nfs4.ATTRIBUTE)
    except OSError as error:
        if error.errno not in (errno.ENOTSUP, errno.ENODATA):
            raise
        return PosixAcls()
    return nfs4.Nfs4Acls(nfs4_domain)


def set_readers(acls: Acls, directory: Path, readers: Readers) -> None:
    """Give exactly these readers access, and check the result. On failure, close the directory and raise AclError."""
    try:
        if acls.matches(directory, readers):
            return
        acls.write(directory, readers)
        if acls.matches(directory, readers):
            return
        problem = f"The file system stored a different {acls.name} ACL than it was given"
    except OSError as error:
        if error.errno == errno.ENOTSUP:
            problem = "The file system does not support ACLs"
        else:
            problem = f"The file system refused the {acls.name} ACL ({error.strerror})"
    with suppress(OSError):
        acls.write(directory, NOBODY)
    with suppress(OSError):
        directory.chmod(0o700)
    raise AclError(problem)
