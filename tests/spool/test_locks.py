"""Locks between writers, and what happens if they fail. `tests/vm` tests the locks on real NFS."""

import fcntl
import os
import random

import pytest

from spool import lock
from spool.archive.commit import Commit, writing
from spool.archive.frames import Codec
from spool.archive.verify import Verifier
from spool.errors import BusyError
from spool.merge.importing import import_records
from spool.merge.merge import merge
from spool.query import Query
from tests.spool.merge.test_crashes import in_child
from tests.support import T0, drop, sample, sealed


@pytest.mark.parametrize("take", [fcntl.flock, fcntl.lockf], ids=["release 0.1", "an NFS client"])
def test_both_kinds_of_lock_are_excluded_and_respected(tmp_path, take):
    path = tmp_path / "lock"
    with path.open("w") as other:
        with lock.locked(path, "merge"), pytest.raises(BlockingIOError):
            take(other, fcntl.LOCK_EX | fcntl.LOCK_NB)
        take(other, fcntl.LOCK_EX | fcntl.LOCK_NB)
        with pytest.raises(BusyError), lock.locked(path, "merge"):
            pass


@pytest.mark.parametrize("other_hour", [0, 1])
@pytest.mark.parametrize("overtaken", ["before its first byte", "before its journal entry"])
def test_an_overtaken_commit_fails_and_leaves_the_other_intact(root, store, other_hour, overtaken):
    def add(commit, kind, line):
        commit.part(kind).add("c1", [(T0, line)])

    theirs = sample(seconds=T0 + other_hour * 3600, cmd="theirs")
    with writing(store) as archive, Commit(archive, "lab", T0 // 3600, Codec()) as ours:
        add(ours, "sample", sample(cmd="ours"))
        if overtaken == "before its journal entry":
            add(ours, "sysinfo", sample())
        with Commit(archive, "lab", T0 // 3600 + other_hour, Codec()) as commit:
            add(commit, "sample", theirs)
            commit.finish()
        with pytest.raises(OSError, match="Another process is writing commit 1"):
            ours.finish()
    assert sealed(root) == [theirs] and list(Verifier(archive, Query()).findings()) == []


def test_two_imports_without_locks_lose_and_duplicate_nothing(root, store, monkeypatch):
    merge(store, "lab", T0)
    monkeypatch.setattr(lock, "_try_lock", lambda *_: True)
    lines = [sample(f"c{node}", T0 + hour * 3600) for hour in range(80) for node in range(3)]
    sources = [drop(root / "in", "p", f"{seed}.jsonl", *random.Random(seed).sample(lines, 200)) for seed in (1, 2)]
    now = T0 + 100 * 3600
    children = [in_child(lambda source=source: import_records(store, "lab", now, [source])) for source in sources]
    assert [os.waitpid(child, 0)[1] for child in children] == [0, 0]
    merge(store, "lab", now, flush=True)
    assert sorted(sealed(root)) == sorted({line for source in sources for line in source.read_bytes().splitlines()})
    assert list(Verifier(root / "archive", Query()).findings()) == []


def test_commits_work_without_hard_links(root, store, monkeypatch):
    def reject(*_):
        raise PermissionError(1, "Operation not permitted")

    monkeypatch.setattr(os, "link", reject)
    drop(root, "c1", "a.jsonl", sample())
    assert merge(store, "lab", T0, flush=True).problems == [] and sealed(root) == [sample()]
