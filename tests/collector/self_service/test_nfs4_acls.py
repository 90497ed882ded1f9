"""Judging NFSv4 ACLs. A real server is in tests/vm/test_self_service.py."""

from pathlib import Path

import pytest

from collector.self_service.acl.base import NOBODY
from collector.self_service.acl.nfs4 import Entry, Nfs4Acls, decode, encode
from collector.self_service.owners import UserOwner

ANN = frozenset({UserOwner("ann", 1000)})
#: From Linux 6.12's server. nfs4_getfacl shows A::OWNER@:rwaDxtTcCy A::ann@localdomain:rxtcy A::GROUP@:tcy and
#: A::EVERYONE@:tcy.
RECORDED = bytes.fromhex(
    "00000004"
    "0000000000000000001601e7000000064f574e4552400000"
    "0000000000000000001200a10000000f616e6e406c6f63616c646f6d61696e00"
    "0000000000000000001200800000000647524f5550400000"
    "0000000000000000001200800000000945564552594f4e4540000000"
)
OWNER, ANN_READS, *HARMLESS = decode(RECORDED)
ALLOW, DENY, AUDIT = 0, 1, 2
READ, WRITE, SEARCH, WRITE_ACL = 0x1, 0x2, 0x20, 0x40000
FOR_FILES_ONLY, GROUP = 0x9, 0x40


def matches(monkeypatch, data, readers=ANN):
    with monkeypatch.context() as patch:
        patch.setattr("os.getxattr", lambda *_: data)
        return Nfs4Acls("LocalDomain").matches(Path(), readers)


def test_a_servers_acl_is_read_and_written_exactly(monkeypatch):
    assert ANN_READS.principal == "ann@localdomain" and encode(decode(RECORDED)) == RECORDED
    assert matches(monkeypatch, RECORDED) and not matches(monkeypatch, RECORDED, NOBODY)


@pytest.mark.parametrize(
    ("entry", "is_right"),
    [
        (Entry(ALLOW, 0, SEARCH, "EVERYONE@"), False),
        (Entry(ALLOW, GROUP, READ, "GROUP@"), False),
        (Entry(ALLOW, 0, SEARCH, "bob@localdomain"), False),
        (Entry(ALLOW, 0, SEARCH, "ann@elsewhere"), False),
        (Entry(ALLOW, GROUP, SEARCH, "ann@localdomain"), False),
        (Entry(ALLOW, 0, WRITE, "ann@localdomain"), False),
        (Entry(ALLOW, 0, WRITE_ACL, "EVERYONE@"), False),
        (Entry(ALLOW, FOR_FILES_ONLY, WRITE, "ann@localdomain"), False),
        (Entry(DENY, FOR_FILES_ONLY, READ, "EVERYONE@"), False),
        (Entry(DENY, 0, READ, "EVERYONE@"), False),
        (Entry(DENY, 0, WRITE, "ann@localdomain"), True),
        (Entry(AUDIT, 0, READ, "EVERYONE@"), True),
    ],
)
def test_a_further_entry_is_wrong_if_it_changes_anyones_rights(monkeypatch, entry, is_right):
    assert matches(monkeypatch, encode([OWNER, entry, ANN_READS, *HARMLESS])) == is_right


@pytest.mark.parametrize("data", [b"", bytes(4), RECORDED[:30]])
def test_an_empty_or_incomplete_acl_does_not_count_as_closed(monkeypatch, data):
    assert not matches(monkeypatch, data, NOBODY)
