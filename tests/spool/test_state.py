"""A damaged cache is rebuilt, whichever byte is wrong."""

import random
import shutil
import sqlite3
from contextlib import closing

import pytest

from collector.lifecycle.clock import Clock
from collector.lifecycle.derive import derive
from spool.errors import JobspoolError, fail
from spool.index import mentions, update_index
from spool.merge.merge import merge
from spool.query import Query
from spool.state import with_state
from spool.store import Store
from tests.collector.polling.scripted_slurm import ScriptedSlurm, ended, job
from tests.support import T0


def one_pass(slurm):
    slurm.poll()
    derive(slurm.store, "lab", slurm.now, Clock())
    merge(slurm.store, "lab", slurm.now, flush=True)
    update_index(slurm.store)


@pytest.fixture
def slurm(store):
    slurm = ScriptedSlurm(store)
    slurm.live = slurm.database = [job(number, "RUNNING", start=T0, nodes="c1") for number in range(1, 9)]
    for _ in range(2):
        one_pass(slurm)
    return slurm


def test_an_undecodable_row_causes_a_rebuild_without_duplicates_or_losses(slurm, root):
    for name, statement in {
        "slurm": "UPDATE job SET body = x'c1' WHERE id = 3",
        "lifecycle-lab": "UPDATE fact SET line = x'7b'",
        "jobs": "UPDATE reached SET number = 'x'",
    }.items():
        with closing(sqlite3.connect(root / f"state/{name}.db")) as database, database:
            assert database.execute(statement).rowcount
    slurm.live = slurm.database = [*slurm.live[:-1], job(8, "FAILED", start=T0, end=T0 + 200, nodes="c1")]
    one_pass(slurm)
    assert slurm.events()[8:] == [(8, "FAILED")]
    assert [b'"outcome":"failed"' in line for line in slurm.lines("lifecycle")] == [False] * 8 + [True]


@pytest.mark.parametrize("name", ["slurm", "lifecycle-lab", "jobs"])
def test_no_changed_byte_stops_a_pass(slurm, root, tmp_path, name):
    rng, data = random.Random(name), (root / f"state/{name}.db").read_bytes()
    used = [at for at, byte in enumerate(data) if byte]
    for turn in range(12):
        shutil.copytree(root, copy := tmp_path / str(turn))
        damaged = bytearray(data)
        damaged[rng.choice(used)] = rng.choice([0, 0xC1, 0xFF, rng.randrange(256)])
        (copy / f"state/{name}.db").write_bytes(damaged)
        again = ScriptedSlurm(Store.at(copy))
        again.now, again.live = slurm.now, slurm.live
        again.database = [*slurm.database, ended(99, slurm.now)]
        one_pass(again)
        assert (99, "COMPLETED") in again.events()
        assert mentions(again.store, Query(frozenset({"lifecycle"}), job="99"), "lab", fail)


def test_an_error_with_another_cause_leads_to_only_one_rebuild(store):
    rows_seen = []

    def work(state):
        rows_seen.append(state.execute("SELECT count(*) FROM t").fetchone()[0])
        state.execute("INSERT INTO t VALUES (1)")
        state.commit()
        state.execute("NO SQL")

    for _ in range(3):
        with pytest.raises(JobspoolError, match=r"x\.db: near .* \(SQLite 3"):
            with_state(store, "x", "CREATE TABLE t (n);", work)
    assert rows_seen == [0, 0, 1, 2]
