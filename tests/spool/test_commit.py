"""Commits that follow each other under one lock."""

import errno
import os

import pytest

from spool.archive.commit import Commit, writing
from spool.archive.frames import Codec
from spool.archive.journal import Journal
from spool.archive.manifest import FORMAT, PendingCommit
from spool.records.times import HOUR, hour_of
from spool.store import Store
from tests.support import T0, sample


@pytest.fixture
def archive(root):
    with writing(Store.at(root)) as path:
        yield path


def commit(archive, hours, previous=None):
    seconds = T0 + hours * HOUR
    with Commit(archive, "lab", hour_of(seconds), Codec(), previous) as made:
        made.part("sample").add("c1", [(seconds, sample(seconds=seconds))])
        made.finish()
    return made.number


def test_a_staged_file_that_cannot_be_checked_is_named(archive, monkeypatch):
    def stat(path, *arguments, real=os.stat, **options):
        if str(path).endswith(".zst.tmp"):
            raise OSError(errno.EIO, os.strerror(errno.EIO), str(path))
        return real(path, *arguments, **options)

    with monkeypatch.context() as patch, pytest.raises(OSError, match=r"Input/output error.*sample\.000001"):
        patch.setattr(os, "stat", stat)
        commit(archive, 0)
    assert commit(archive, 0) == 1


def test_the_announcement_of_a_second_writer_is_a_conflict_and_is_then_recovered(archive):
    first = commit(archive, 0)
    Journal(archive, "lab").announce(PendingCommit(FORMAT, first + 1, "2025/06/16/20", "dead"))
    with pytest.raises(OSError, match="Another process is writing commit 2"):
        commit(archive, 1, first)
    assert commit(archive, 1) == first + 1
