"""Reusing one listing of the spool for many queries."""

import pytest

from spool import unsealed
from spool.hints import FileNameHint, claimed_name, hinted_name
from spool.merge.merge import merge
from spool.query import Query
from spool.reader import read
from spool.records.times import HOUR, hour_of
from spool.unsealed import ListedStore
from tests.support import T0, drop, sample


def drop_sample(root, node, seconds):
    name = hinted_name(FileNameHint(hour_of(seconds), hour_of(seconds), frozenset({"sample"})))
    return drop(root, node, name, sample(node, seconds))


@pytest.fixture
def files(root):
    return [drop_sample(root, node, T0 + seconds) for node in ("c1", "c2") for seconds in (0, 60, HOUR, HOUR + 60)]


def test_later_queries_get_the_same_records_and_list_no_directory_again(store, files, monkeypatch):
    queries = {
        Query(frozenset({"heartbeat"})): 0,
        Query(nodes=frozenset({"c1"}), skip_other_nodes_directories=True): 4,
        Query(nodes=frozenset({"c2"}), skip_other_nodes_directories=True): 4,
        Query(start=T0 + HOUR): 4,
        Query(): 8,
    }
    expected = [list(read(store, query)) for query in queries]
    assert list(map(len, expected)) == list(queries.values())
    listed = ListedStore.of(store)
    list(read(listed, Query(frozenset({"heartbeat"}))))
    monkeypatch.setattr(unsealed, "input_names", lambda producer: pytest.fail(f"{producer.name} was listed again"))
    assert [list(read(listed, query)) for query in queries] == expected


def test_records_that_move_on_after_the_listing_are_still_found(store, root, files):
    drop(root, "other", "a.jsonl", sample("c3"))
    held = root / "spool/_held"
    held.mkdir()
    listed = ListedStore.of(store)
    before = list(read(listed, Query()))
    assert len(before) == 9
    files[0].rename(held / files[0].name)
    (root / "spool/other/a.jsonl").rename(root / "spool/other" / claimed_name("a.jsonl"))
    drop(root, "other", "a.jsonl")  # the producer uses the name again
    assert list(read(listed, Query())) == before
    merge(store, "lab", T0 + 24 * HOUR, flush=True)
    assert not any(file.exists() for file in files)
    assert list(read(listed, Query())) == before
