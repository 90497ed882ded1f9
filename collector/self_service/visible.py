"""Finding the self-service directories that the caller can read. This runs as an ordinary user.

The root cannot be listed, so each name is computed or read from the caller's own directory.
"""

import os
import pwd
from pathlib import Path

from collector.self_service.owners import (
    ACCOUNT_DIRECTORY,
    ACCOUNTS_FILE,
    Everyone,
    UserOwner,
    directory_name,
)
from spool.records.users import spellings
from spool.text import decode_text, path_text


def visible_directories(root: Path) -> list[Path]:
    """Return the caller's own directory and then those of the accounts that they can read, or only `everyone`."""
    everyone = root / directory_name(Everyone())
    if _can_read(everyone):
        return [everyone]
    own = own_directories(root)
    account_names = dict.fromkeys(name for directory in own for name in _account_names(directory))
    return own + [root / name for name in account_names if _can_read(root / name)]


def own_directories(root: Path) -> list[Path]:
    """Return the caller's own directory, if they can read it.

    A user whose name has capital letters can have a second one, because slurmdbd stores names in lower case.
    """
    return list(filter(_can_read, _own_paths(root)))


def has_closed_directory(root: Path) -> bool:
    """Return whether the caller has a directory that they cannot read."""
    return any(os.path.lexists(path) and not _can_read(path) for path in _own_paths(root))


def _own_paths(root: Path) -> list[Path]:
    uid = os.geteuid()
    try:
        name = path_text(pwd.getpwuid(uid).pw_name)
    except KeyError:
        return []
    return [root / directory_name(UserOwner(spelling, uid)) for spelling in spellings(name)]


def _account_names(own_directory: Path) -> list[str]:
    try:
        lines = decode_text((own_directory / ACCOUNTS_FILE).read_bytes()).splitlines()
    except (FileNotFoundError, PermissionError):
        return []
    return list(filter(ACCOUNT_DIRECTORY.fullmatch, lines))


def _can_read(directory: Path) -> bool:
    """Return whether the directory can be opened. Any error other than a refusal is raised."""
    try:
        os.close(os.open(directory, os.O_RDONLY | os.O_DIRECTORY))
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return False
    return True
