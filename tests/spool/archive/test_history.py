"""Noticing that the archive has lost commits."""

import shutil

from spool.archive.history import history_id, note_history
from spool.archive.journal import Journal
from spool.merge.importing import import_records
from spool.store import Store
from tests.support import T0, sample


def test_a_lost_commit_is_noticed_beside_a_stray_copy_of_a_journal(root, tmp_path):
    store = Store.at(root)
    (path := tmp_path / "samples.jsonl").write_bytes(sample("c1", T0) + b"\n" + sample("c1", T0 + 3600))
    import_records(store, "lab", T0 + 7200, [path])
    journal = Journal(store.archive.path, "lab")
    shutil.copytree(journal.directory, journal.directory.with_name("lab~"))
    before = history_id(store)
    note_history(store)
    assert history_id(store) == before
    journal.path(2).unlink()
    assert history_id(store) != before
