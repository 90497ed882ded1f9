"""Building the job index."""

from spool.index import update_index
from spool.merge.merge import merge
from tests.support import T0, drop, progress_bars, sample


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


def test_a_rebuild_reports_progress_for_all_commits(store, root):
    archive_hours(store, root, [0, 1, 2])
    update_index(store)
    (root / "state/jobs.db").write_bytes(b"damaged" * 1000)
    assert progress_of_update(store) == [("Indexing the jobs of lab", 3, 3)]
