"""Whose a self-service directory is, and what it is called."""

import hashlib
import os
import re

from msgspec import Struct


class UserOwner(Struct, frozen=True, tag="user"):
    """A name and a uid together, so that neither a renamed user nor a reused uid finds another's jobs."""

    name: str
    uid: int


class AccountOwner(Struct, frozen=True, tag="account"):
    cluster: str
    name: str


class Everyone(Struct, frozen=True, tag="everyone"):
    """Owns the directory with all jobs, under `access = "everyone"`."""


Owner = UserOwner | AccountOwner | Everyone

#: The file in a coordinator's own directory that names the account directories which they may read, one a line.
ACCOUNTS_FILE = "accounts"
USER_DIRECTORY = re.compile(r"user-(?P<uid>[0-9]{1,10})-[0-9a-f]{32}")
ACCOUNT_DIRECTORY = re.compile(r"account-[0-9a-f]{32}")


def directory_name(owner: Owner) -> str:
    """Return the name of the owner's directory. It has a hash, because a name can be any text."""
    match owner:
        case UserOwner(name, uid):
            return f"user-{uid}-{_hash(name)}"
        case AccountOwner(cluster, name):
            return f"account-{_hash(f'{cluster}/{name}')}"
        case Everyone():
            return "everyone"


def is_directory_name(name: str) -> bool:
    """Return whether some owner's directory could have this name."""
    return bool(USER_DIRECTORY.fullmatch(name) or ACCOUNT_DIRECTORY.fullmatch(name)) or name == "everyone"


def _hash(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:32]
