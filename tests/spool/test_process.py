import os
import time
from pathlib import Path

import pytest

from spool.background import BackgroundCall
from spool.control import stop_requested, stop_when
from spool.process import run_program
from tests.support import wait_for


def test_input_output_and_exit_code():
    data = b"x" * (1 << 20)
    assert run_program(["sh", "-c", "cat; echo oops >&2; exit 3"], 60, stdin=data) == (3, data, b"oops\n")


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().split()[2] != "Z"
    except FileNotFoundError:
        return False


def test_a_program_that_is_interrupted_is_killed_with_its_children(tmp_path):
    pid_file = tmp_path / "pid"
    script = f"sleep 100 & echo $! > {pid_file}.new; mv {pid_file}.new {pid_file}; wait"
    with pytest.raises(InterruptedError), stop_when(pid_file.exists):
        run_program(["sh", "-c", script], 60, interruptible=True)
    wait_for(lambda: not is_running(int(pid_file.read_text())), "the child to be killed", 30)


def test_the_deadline_holds_while_a_child_keeps_the_output_open():
    started = time.monotonic()
    with pytest.raises(TimeoutError):
        run_program(["sh", "-c", "sleep 100 &"], 0.2)
    assert time.monotonic() - started < 50


def test_a_request_to_stop_reaches_background_calls_and_ends_with_its_block():
    with stop_when(lambda: True), stop_when(lambda: False):
        assert BackgroundCall(stop_requested).result(60)
    assert not stop_requested()


@pytest.mark.parametrize("stdin", [b"", b"input"])
def test_a_python_without_memfd_create_can_run_programs(monkeypatch, stdin):
    monkeypatch.delattr("os.memfd_create", raising=False)  # conda-forge's builds lack it
    assert run_program(["cat"], 30, stdin=stdin).stdout == stdin


@pytest.mark.parametrize("shares", [True, False])
def test_a_program_that_shares_our_signals_stays_in_our_process_group(shares):
    group = run_program(["cut", "-d ", "-f5", "/proc/self/stat"], 60, shares_our_signals=shares).stdout
    assert (int(group) == os.getpgrp()) == shares
