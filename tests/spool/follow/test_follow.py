"""The follower, on job logs and on a Sonar tree."""

import os
import random
import shutil
import time

import pytest

from collector.lifecycle.clock import Clock
from collector.lifecycle.logs import JobLogs
from spool.follow import follower
from spool.follow.format import SETTLE_SECONDS
from spool.follow.guard import open_checking_links
from spool.query import Query
from spool.reader import read
from spool.records.decode import decode
from spool.records.event import Event
from spool.store import Limits, Store
from tests.support import T0, need_root, sample, sealed

LINES = [f"{T0 + n} node{n} SUBMIT {n}.0 - - {n}\n" for n in range(1, 10)]


class FollowedLog:
    def __init__(self, store, directory):
        self.store = store
        self.path = directory / "jobstate.log"

    def append(self, *texts, path=None):
        with (path or self.path).open("a") as file:
            file.write("".join(texts))

    def scan(self, budget=None, later=0):
        return follower.follow(
            self.store, "logs", JobLogs("lab", Clock()), [str(self.path)], time.time() + later, budget=budget
        )

    def lines(self):
        return sorted(decode(s.line, Event).raw + "\n" for s in read(self.store, Query(frozenset({"event"}))))


@pytest.fixture
def log(store, tmp_path):
    return FollowedLog(store, tmp_path)


def rename(log):
    log.path.rename(f"{log.path}.1")


def rename_to_anything(log):
    log.path.rename(log.path.with_name("old"))


def copy_and_truncate(log):
    shutil.copy(log.path, f"{log.path}.000")
    log.path.write_text("")


def swap_for_a_copy(log):
    shutil.copy(log.path, log.path.with_name("copy"))
    log.path.with_name("copy").rename(log.path)


def swap_for_a_link(log):
    log.path.rename(log.path.with_name("target"))
    log.path.symlink_to("target")


def rotate_twice(log):
    log.path.rename(f"{log.path}.2")
    log.append(LINES[8], path=log.path.with_name("jobstate.log.1"))


@pytest.mark.parametrize(
    "change", [rename, rename_to_anything, copy_and_truncate, swap_for_a_copy, swap_for_a_link, rotate_twice]
)
@pytest.mark.parametrize("scan_between", [False, True])
def test_unread_lines_survive_rotation(log, change, scan_between):
    log.append(*LINES[:3])
    log.scan()
    log.append(*LINES[3:5])
    change(log)
    if scan_between:
        log.scan()
    log.append(*LINES[5:8])
    log.scan()
    assert log.lines() == LINES[: 9 if change is rotate_twice else 8]


@pytest.mark.parametrize("rest", [LINES[3:4], LINES[3:6], LINES[3:9]], ids=["shorter", "as long", "longer"])
def test_a_log_rewritten_in_place_is_read_from_the_start(log, rest):
    log.append(*LINES[:3])
    log.scan()
    log.path.write_text("".join(rest))
    log.scan()
    assert log.lines() == LINES[:3] + rest


def test_a_replay_by_monitord_causes_no_duplicates(log):
    log.append(f"{T0} INTERNAL *** MONITORD_STARTED ***\n")
    log.scan()
    log.append(*LINES[:3])
    log.scan()
    log.path.rename(f"{log.path}.000")
    log.append(f"{T0 + 99} INTERNAL *** MONITORD_STARTED ***\n", *LINES[:5])
    log.scan()
    assert [line for line in log.lines() if "MONITORD" not in line] == LINES[:5]


@pytest.mark.parametrize("seed", range(6))
def test_identical_lines_are_all_kept_despite_partial_writes_and_lost_state(log, root, seed, monkeypatch):
    rng = random.Random(seed)
    monkeypatch.setattr(follower, "CHUNK_BYTES", rng.choice([16, 200, 1 << 20]))
    lines = [f"{T0 + rng.choice([0, 1, n * 50])} A EXECUTE 1.0 - - 1\n" for n in range(40)]
    text = "".join(lines)
    while text:
        cut = rng.randint(1, 150)
        log.append(text[:cut])
        text = text[cut:]
        log.scan()
        if rng.random() < 0.3:
            (root / "state/logs.db").write_bytes(rng.choice([b"", b"half a checkpoint" * 99]))
    assert log.lines() == sorted(lines)


def test_an_unchanged_log_is_not_opened(log, monkeypatch):
    log.append(*LINES)
    log.scan()
    monkeypatch.setattr(follower, "open_checking_links", None)
    assert log.scan().files == 1


def test_a_budget_leaves_the_rest_for_the_next_pass(log, monkeypatch):
    monkeypatch.setattr(follower, "CHUNK_BYTES", 64)
    log.append(*LINES)
    assert log.scan(budget=64).has_backlog and len(log.lines()) < len(LINES)
    while log.scan(budget=64).has_backlog:
        pass
    assert log.lines() == LINES


def test_an_unterminated_last_line_is_read_once_the_log_is_idle(log):
    log.append(LINES[0], LINES[1][:-1])
    log.scan()
    assert log.lines() == LINES[:1]
    log.scan(later=SETTLE_SECONDS + 5)
    assert log.lines() == LINES[:2]
    log.append("\n", LINES[2], LINES[3][:24])
    assert log.scan(later=SETTLE_SECONDS + 5).rejected == 1
    log.append(LINES[3][24:])
    log.scan()
    assert log.lines() == LINES[:4]


def test_an_empty_log_nul_bytes_and_an_invalid_line_do_not_affect_other_lines(log, root):
    log.append("")
    assert log.scan().problems == []
    log.append(LINES[0], "\0\0\0", LINES[1], "what is this\n", LINES[2])
    assert log.scan().rejected == 1
    assert log.lines() == LINES[:3]
    assert '"line":3' in next(root.glob("rejected/*.why")).read_text()


def test_a_fifo_is_reported_and_not_waited_for(log):
    os.mkfifo(log.path)
    assert "a FIFO" in log.scan().problems[0]


@pytest.mark.parametrize(("link", "target", "path"), [("l", "private/log", "l"), ("l", "private", "l/log")])
def test_a_link_to_another_users_file_is_not_followed(tmp_path, link, target, path):
    need_root()
    (tmp_path / "private").mkdir()
    (tmp_path / "private/log").write_text("secret")
    (tmp_path / link).symlink_to(tmp_path / target)
    os.lchown(tmp_path / link, 1234, 1234)
    with pytest.raises(PermissionError, match="link of user 1234"):
        open_checking_links(str(tmp_path / path))
    os.chown(tmp_path / "private/log", 1234, 1234)
    with open_checking_links(str(tmp_path / path)) as file:
        assert file.read() == b"secret"


def test_a_running_sonars_tree_is_followed_and_left_unchanged(jobspool, tmp_path):
    jobspool.configure('[follow]\nsonar = ["tree"]')
    path = tmp_path / "tree/2025/06/15/0+sample-c1.json"
    path.parent.mkdir(parents=True)
    lines = [sample(seconds=T0 + n) for n in range(4)]
    path.write_bytes(lines[0] + b"\n" + lines[1][:50])
    jobspool("collect", "--flush")
    assert sealed(jobspool.root, "sample") == lines[:1]
    written = lines[0] + b"\n" + lines[1] + b"\n" + lines[2][:30] + lines[3] + b"\n"
    with path.open("ab") as file:
        file.write(written[path.stat().st_size :])
    assert "0+sample-c1.json line 3" in jobspool("collect", "--flush", code=3).stderr
    shutil.rmtree(jobspool.root / "state")
    jobspool("collect", "--flush", code=3)
    assert sealed(jobspool.root, "sample") == [lines[0], lines[1], lines[3]]
    assert len(jobspool.rows("rejected")) == 1 and path.read_bytes() == written


def test_two_logs_with_the_same_first_lines_are_not_duplicates(store, tmp_path):
    for number in (1, 2):
        (tmp_path / str(number)).mkdir()
        log = FollowedLog(store, tmp_path / str(number))
        for line in ("9 INTERNAL *** DAGMAN_STARTED ***", "9 A UN_READY - - -", f"9 A SUBMIT {number}.0 s -"):
            log.append(line + "\n")
            log.scan()
    assert len(log.lines()) == 6


def test_a_log_that_cannot_be_identified_is_rejected_in_chunks(root, tmp_path):
    log = FollowedLog(Store.at(root, limits=Limits(record_bytes=1 << 20)), tmp_path)
    log.append(f"{T0} INTERNAL *** MONITORD_STARTED ***\n" * 80_000)
    assert 1 <= log.scan().rejected <= 3
