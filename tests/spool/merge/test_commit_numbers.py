"""The numbers of the commits in one pass only rise."""

import errno

from spool.archive import commit
from spool.archive.journal import Journal
from spool.archive.manifest import part_name
from spool.archive.tree import hour_directory
from spool.merge.merge import merge
from spool.records.times import DAY, HOUR, hour_of
from tests.support import T0, drop, sample


def test_a_commit_follows_one_that_skipped_a_number_and_then_failed(root, store, monkeypatch):
    archive = store.archive.writable()
    hours = [hour_of(T0) + offset for offset in range(3)]
    drop(root, "c1", "a.jsonl", *(sample(seconds=hour * HOUR) for hour in hours))
    restored = hour_directory(archive, "lab", hours[1])
    restored.mkdir(parents=True)
    (restored / part_name("gpu", 2)).touch()
    failures, publish = [OSError(errno.EIO, "Input/output error")], commit._publish_staged

    def publish_or_fail(directory, number):
        if directory == restored and failures:
            raise failures.pop()
        publish(directory, number)

    monkeypatch.setattr(commit, "_publish_staged", publish_or_fail)
    merge(store, "lab", T0 + DAY)
    journal = Journal(archive, "lab")
    assert not failures
    assert [journal.entry(number).hour_number for number in journal.commits()] == hours
