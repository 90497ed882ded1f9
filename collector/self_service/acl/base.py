"""What POSIX and NFSv4 ACLs have in common."""

from enum import Enum
from pathlib import Path
from typing import Protocol

from collector.self_service.owners import UserOwner


class Public(Enum):
    """What all users may do with a directory. The value is the directory's mode."""

    READ = 0o755
    #: Reach an entry whose name they know, but not list the names.
    SEARCH = 0o711


#: Who may read a directory, besides its owner. Nobody else may write to it.
Readers = frozenset[UserOwner] | Public

NOBODY: Readers = frozenset()


class Acls(Protocol):
    """One kind of ACL. Both methods raise OSError if the file system does not support it."""

    name: str

    def matches(self, directory: Path, readers: Readers) -> bool:
        """Return whether the directory gives access to exactly these readers, and leaves new files to their mode."""

    def write(self, directory: Path, readers: Readers) -> None:
        """Replace the directory's whole ACL, including what it has inherited."""
