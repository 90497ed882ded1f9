"""NFSv4 ACLs, in the format of RFC 7530, section 6.2.1.

A server need not return the entries that it was given: Linux translates them to a POSIX ACL and back. So an ACL is
compared by the rights that it gives.
"""

import io
import os
import struct
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from collector.self_service.acl.base import Public, Readers

ATTRIBUTE = "system.nfs4_acl"

_ALLOW, _DENY = 0, 1
_INHERITED_BY_FILES, _INHERITED_BY_DIRECTORIES, _INHERIT_ONLY, _IS_GROUP = 0x1, 0x2, 0x8, 0x40
_READ, _SEARCH = 0x1, 0x20
#: Reading the attributes, the named attributes and the ACL, and "synchronize". Servers give these to everyone.
_HARMLESS = 0x80 | 0x8 | 0x20000 | 0x100000
_ALL = 0x1F01FF
_OWNER, _GROUP, _EVERYONE = "OWNER@", "GROUP@", "EVERYONE@"

_COUNT = struct.Struct(">I")
#: An entry's type, flags and rights, and the length of the principal that follows.
_ENTRY_HEAD = struct.Struct(">IIII")


class Entry(NamedTuple):
    type: int
    flags: int
    rights: int
    principal: str


#: Inheritable entries that mean the same as mode 644.
_FOR_NEW_FILES = [
    Entry(_ALLOW, _INHERITED_BY_FILES | _INHERIT_ONLY, rights, principal)
    for principal, rights in ((_OWNER, _ALL), (_GROUP, _READ | _HARMLESS), (_EVERYONE, _READ | _HARMLESS))
]


class Nfs4Acls:
    """Users are named as NAME@DOMAIN if there is a domain, and otherwise by uid."""

    name = "NFSv4"

    def __init__(self, domain: str | None) -> None:
        self._domain = domain

    def matches(self, directory: Path, readers: Readers) -> bool:
        entries = decode(os.getxattr(directory, ATTRIBUTE))
        own = [entry for entry in entries if not entry.flags & _INHERIT_ONLY]
        inheritable = _inheritable(entries)
        if inheritable and _rights_of_others(inheritable) != _rights_of_others(_FOR_NEW_FILES):
            return False
        # An ACL without entries leaves the decision to the mode, on some servers.
        return bool(own) and _rights_of_others(own) == _rights_of_others(self._entries(readers))

    def write(self, directory: Path, readers: Readers) -> None:
        entries = self._entries(readers)
        # A Linux server keeps the old inheritable entries, unless it is given others.
        if _inheritable(decode(os.getxattr(directory, ATTRIBUTE))):
            entries += _FOR_NEW_FILES
        os.setxattr(directory, ATTRIBUTE, encode(entries))

    def _entries(self, readers: Readers) -> list[Entry]:
        if isinstance(readers, Public):
            principals = [_GROUP, _EVERYONE]
        elif self._domain:
            principals = sorted(f"{reader.name}@{self._domain}" for reader in readers)
        else:
            principals = sorted({str(reader.uid) for reader in readers})
        rights = _SEARCH if readers is Public.SEARCH else _READ | _SEARCH
        allowed = [Entry(_ALLOW, 0, rights | _HARMLESS, principal) for principal in principals]
        return [Entry(_ALLOW, 0, _ALL, _OWNER), *allowed]


def _inheritable(entries: Sequence[Entry]) -> list[Entry]:
    return [entry for entry in entries if entry.flags & (_INHERITED_BY_FILES | _INHERITED_BY_DIRECTORIES)]


def _rights_of_others(entries: Sequence[Entry]) -> dict[str, int]:
    """Return the rights of each principal other than the owner, without the harmless ones."""
    allowed: defaultdict[str, int] = defaultdict(int)
    denied: defaultdict[str, int] = defaultdict(int)
    for entry in entries:
        if entry.principal == _OWNER:
            continue
        principal = _comparable_principal(entry)
        if entry.type == _DENY:
            denied[principal] |= entry.rights
        elif entry.type == _ALLOW:
            allowed[principal] |= entry.rights & ~(_HARMLESS | denied[principal] | denied[_EVERYONE])
    return {principal: rights for principal, rights in allowed.items() if rights}


def _comparable_principal(entry: Entry) -> str:
    """Return a text that tells a group from a user of the same name or number, and ignores the domain's case."""
    if entry.principal in (_GROUP, _EVERYONE):
        return entry.principal
    kind = "group" if entry.flags & _IS_GROUP else "user"
    name, _, domain = entry.principal.partition("@")
    return f"{kind}:{name}@{domain.lower()}"


def encode(entries: Sequence[Entry]) -> bytes:
    parts = [_COUNT.pack(len(entries))]
    for entry in entries:
        principal = os.fsencode(entry.principal)
        padding = bytes(-len(principal) % 4)
        parts += [_ENTRY_HEAD.pack(entry.type, entry.flags, entry.rights, len(principal)), principal, padding]
    return b"".join(parts)


def decode(data: bytes) -> list[Entry]:
    """Return the entries of an ACL, or none if it is incomplete."""
    stream = io.BytesIO(data)
    entries = []
    try:
        (count,) = _COUNT.unpack(stream.read(_COUNT.size))
        for _ in range(count):
            entry_type, flags, rights, length = _ENTRY_HEAD.unpack(stream.read(_ENTRY_HEAD.size))
            entries.append(Entry(entry_type, flags, rights, os.fsdecode(stream.read(length))))
            stream.read(-length % 4)
    except struct.error:
        return []
    return entries
