"""POSIX ACLs, as on local file systems, Lustre and NFSv3. The format is in Linux's `posix_acl_xattr.h`."""

import errno
import os
import struct
from pathlib import Path

from collector.self_service.acl.base import Public, Readers

_ACCESS = "system.posix_acl_access"
_DEFAULT = "system.posix_acl_default"

_HEADER = struct.pack("<I", 2)
#: A tag, the permissions and a uid.
_ENTRY = struct.Struct("<HHI")
_OWNER, _USER, _GROUP, _MASK, _OTHER = 0x01, 0x02, 0x04, 0x10, 0x20
_NO_ID = 0xFFFFFFFF
_ALL, _READ_AND_SEARCH = 0o7, 0o5

_Entry = tuple[int, int, int]


class PosixAcls:
    name = "POSIX"

    def matches(self, directory: Path, readers: Readers) -> bool:
        try:
            if _read(directory, _DEFAULT):
                return False
            entries = _read(directory, _ACCESS)
        except OSError as error:
            if error.errno != errno.ENOTSUP or not isinstance(readers, Public):
                raise
            entries = []  # the mode is enough for a public directory
        return (entries or _entries_of_mode(directory.stat().st_mode)) == _entries(readers)

    def write(self, directory: Path, readers: Readers) -> None:
        try:
            os.setxattr(directory, _ACCESS, _HEADER + b"".join(_ENTRY.pack(*entry) for entry in _entries(readers)))
        except OSError as error:
            if error.errno != errno.ENOTSUP or not isinstance(readers, Public):
                raise
            directory.chmod(readers.value)
            return
        if _read(directory, _DEFAULT):
            os.removexattr(directory, _DEFAULT)


def _entries(readers: Readers) -> list[_Entry]:
    """Return the ACL for these readers, in the order that the kernel requires."""
    if isinstance(readers, Public):
        return _entries_of_mode(readers.value)
    if not readers:
        return _entries_of_mode(0o700)
    return [
        (_OWNER, _ALL, _NO_ID),
        *((_USER, _READ_AND_SEARCH, uid) for uid in sorted({reader.uid for reader in readers})),
        (_GROUP, 0, _NO_ID),
        (_MASK, _READ_AND_SEARCH, _NO_ID),
        (_OTHER, 0, _NO_ID),
    ]


def _entries_of_mode(mode: int) -> list[_Entry]:
    """Return the ACL that means the same as a mode. The kernel stores such an ACL as the mode alone."""
    return [(_OWNER, mode >> 6 & 7, _NO_ID), (_GROUP, mode >> 3 & 7, _NO_ID), (_OTHER, mode & 7, _NO_ID)]


def _read(directory: Path, attribute: str) -> list[_Entry]:
    """Return the sorted entries of an ACL, or none if the directory has no such ACL."""
    try:
        data = os.getxattr(directory, attribute)
    except OSError as error:
        if error.errno != errno.ENODATA:
            raise
        return []
    return sorted(_ENTRY.iter_unpack(data[len(_HEADER) :]))
