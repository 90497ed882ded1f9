"""Building the job index."""

import pytest

from spool.errors import fail
from spool.index import mentions, update_index
from spool.merge.merge import merge
from spool.query import Query
from spool.reader import read
from tests.support import T0, drop, envelope, line_of, progress_bars, sample


def archive_hours(store, root, hours):
    drop(root, "c1", "a.jsonl", *(sample(seconds=T0 + hour * 3600) for hour in hours))
    merge(store, "lab", T0 + 24 * 3600, flush=True)


def progress_of_update(store):
    """Update the index, and return the description, the total and the amount done of each progress bar."""
    with progress_bars() as bars:
        update_index(store)
    return bars


def test_progress_counts_the_commits_that_are_not_yet_indexed(store, root):
    archive_hours(store, root, [0, 1, 2])
    assert progress_of_update(store) == [("Indexing the jobs of lab", 3, 3)]
    assert progress_of_update(store) == []
    archive_hours(store, root, [3])
    assert progress_of_update(store) == [("Indexing the jobs of lab", 1, 1)]


@pytest.mark.parametrize("stage", ["spooled", "sealed", "indexed"])
def test_cgroup_and_gpu_records_mention_their_jobs_except_job_0(store, root, stage):
    jobs = [{"job_id": 0}, {"job_id": 7, "memory_kb": 70}]
    cgroups = envelope("cgroup", node="c1", jobs=jobs)
    gpus = envelope("gpu", node="g1", devices=[{"index": 0}, {"index": 1, "jobs": jobs}])
    drop(root, "p", "a.jsonl", line_of(cgroups), line_of(gpus))
    if stage != "spooled":
        merge(store, "lab", T0 + 24 * 3600, flush=True)
    if stage == "indexed":
        update_index(store)
    for job, expected in {"7": {("cgroup", "c1"), ("gpu", "g1")}, "0": set(), "70": set()}.items():
        query = Query(frozenset({"cgroup", "gpu"}), job=job)
        assert {(mention.kind, mention.node) for mention in mentions(store, query, "lab", fail)} == expected
        assert {(record.kind, record.node) for record in read(store, query)} == expected


def test_a_rebuild_reports_progress_for_all_commits(store, root):
    archive_hours(store, root, [0, 1, 2])
    update_index(store)
    (root / "state/jobs.db").write_bytes(b"damaged" * 1000)
    assert progress_of_update(store) == [("Indexing the jobs of lab", 3, 3)]
