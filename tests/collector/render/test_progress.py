"""Long work shows its progress."""

import logging

import pytest

from collector.render import progress
from tests.collector.jobs import generated_records as generated
from tests.testbed.terminal import on_terminal

BAR = "━"


@pytest.mark.parametrize(
    "arguments", [["import", "{input}"], ["verify"], ["export", "{input}.out"], ["lifecycle", "--rebuild"]], ids=str
)
def test_long_work_has_a_bar_on_a_terminal_and_none_in_a_pipe(jobspool, tmp_path, arguments):
    records = tmp_path / "records.jsonl"
    records.write_bytes(b"\n".join(generated.busy_cluster(4, 2)))
    jobspool("import", records)
    arguments = [word.format(input=records) for word in arguments]
    assert BAR in on_terminal(jobspool.argv(*arguments))
    assert "\x1b" not in jobspool(*arguments).stderr


def test_without_a_terminal_progress_is_logged_at_intervals(monkeypatch, caplog):
    now = 0
    monkeypatch.setattr(progress.time, "monotonic", lambda: now)
    with caplog.at_level(logging.INFO), progress.progress_display()("Verifying", 10) as advance:
        for _ in range(7):
            now += 10
            advance(1)
    assert caplog.messages == ["Verifying: 30% done", "Verifying: 60% done"]


def test_the_cursor_is_visible_while_a_bar_is_shown(jobspool):
    generated.take(jobspool, generated.attempt(7, 0, 60))
    before_bar = on_terminal(jobspool.argv("verify")).partition(BAR)[0]
    assert before_bar.rfind("\x1b[?25h") > before_bar.rfind("\x1b[?25l")
