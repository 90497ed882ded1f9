"""Restores from backup and missing mounts, by the steps of `docs/backup.md`."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys

import pytest

from tests.collector.export.test_untrusted import fill, site
from tests.support import COMMAND, REPO, T0, need, sample, sealed


def hours(*numbers):
    return [sample(seconds=T0 + number * 3600) for number in numbers]


def follow_guide(jobspool, heading):
    """Run the first commands under that heading, with this test's paths."""
    need("rsync", "flock")
    text = (REPO / "docs/backup.md").read_text().partition(f"## {heading}\n")[2]
    script, directory = re.search(r"(?s)```sh\n(.*?)```", text)[1], jobspool.root.parent
    for path, ours in {"/var/lib/jobspool": jobspool.root, "/backup": directory, "/shared": directory}.items():
        script = script.replace(path, str(ours))
    (directory / "jobspool").mkdir(exist_ok=True)
    environment = os.environ | {"JOBSPOOL_ROOT": str(jobspool.root), "JOBSPOOL_CONFIG": str(jobspool.config)}
    script = f'jobspool() {{ {shlex.join(COMMAND)} "$@"; }}\n{script}'
    subprocess.run(["sh", "-ec", script], env=environment, check=True, stdout=sys.stderr)


def restore_keeping_state(jobspool):
    shutil.rmtree(jobspool.root / "archive")
    shutil.copytree(jobspool.root.parent / "jobspool/archive", jobspool.root / "archive")


def pruned_hours(jobspool):
    return [row["hour"] for row in jobspool.rows("prune", "--older-than", "1d", "--type", "sample")]


@pytest.fixture
def sender(jobspool):
    """Hour 0 is in the backup, and hours 1 and 2 were sent after it."""
    jobspool.configure('[targets.centre]\nto = "out"')
    fill(jobspool, *hours(0))
    jobspool("export")
    follow_guide(jobspool, "Backing up")
    fill(jobspool, *hours(1, 2))
    jobspool("export")
    return jobspool


def test_a_diverged_target_is_reported_and_holds_prune_and_the_guide_loses_nothing_on_either_side(sender, tmp_path):
    centre = site(tmp_path / "centre", "centre")
    centre.configure(f'[inboxes.lab]\npath = "{tmp_path}/out"')
    centre("collect")
    follow_guide(sender, "Restoring the whole archive")
    fill(sender, *hours(3, 4, 5))
    before = sorted((tmp_path / "out").rglob("*"))
    assert "diverged: its commit 2" in sender("collect", code=3).stderr
    assert b"diverged" in sender("status", "--check", code=2).stdout
    assert pruned_hours(sender) == [] and sorted((tmp_path / "out").rglob("*")) == before

    follow_guide(sender, "A target that has diverged")
    sender("collect")  # samples are kept until they are summarised
    centre("collect")
    assert sorted(sealed(sender.root, "sample")) == sorted(sealed(centre.root, "sample")) == hours(*range(6))
    assert len(pruned_hours(sender)) == 6


@pytest.mark.parametrize("new_hours", [(), (3, 4), (3, 4, 5)], ids=["fewer", "as many", "more"])
def test_divergence_is_noticed_with_state_kept_whatever_the_number_of_commits(sender, tmp_path, new_hours):
    restore_keeping_state(sender)
    fill(sender, *hours(*new_hours))
    assert pruned_hours(sender) == []
    assert "diverged" in sender("export", code=1).stderr
    sender.config.write_text(sender.config.read_text().partition("[targets")[0])
    assert "diverged" in sender("export", tmp_path / "out", code=1).stderr


def test_receipts_of_the_first_release_are_accepted_and_still_show_divergence(sender, tmp_path):
    for path in (tmp_path / "out").glob("_journal/lab/000/*.json"):
        path.write_text(json.dumps({k: v for k, v in json.loads(path.read_text()).items() if k != "source_sha256"}))
    shutil.rmtree(sender.root / "state")
    assert "nothing new to send" in sender("export").stderr
    restore_keeping_state(sender)
    fill(sender, *hours(3, 4))
    assert "diverged" in sender("export", code=1).stderr


def test_followed_logs_and_their_lifecycles_come_back_with_state_kept(jobspool, tmp_path):
    jobspool.configure('[follow]\nlogs = ["jobstate.log"]')
    (tmp_path / "jobstate.log").write_text(f"{T0} A SUBMIT 1.0 local - 1\n")
    jobspool("collect", "--flush")
    follow_guide(jobspool, "Backing up")
    with (tmp_path / "jobstate.log").open("a") as log:
        log.write(f"{T0 + 9} A JOB_TERMINATED 1.0 local - 1\n{T0 + 9} A JOB_SUCCESS 0 local - 1\n")
    jobspool("collect", "--flush")
    before = sorted(sealed(jobspool.root, "event")), jobspool.rows("lifecycle")
    restore_keeping_state(jobspool)
    assert "restored from a backup" in jobspool("collect", "--flush").stderr
    assert (sorted(sealed(jobspool.root, "event")), jobspool.rows("lifecycle")) == before
    assert "Rebuilding" not in jobspool("collect", "--flush").stderr


def test_the_guides_repair_restores_a_lost_part(sender):
    next(sender.root.glob("archive/lab/**/sample.000001.*")).unlink()
    follow_guide(sender, "A few damaged files")
    assert sorted(sealed(sender.root)) == hours(0, 1, 2)


@pytest.mark.parametrize("state", ["kept", "lost"])
def test_a_target_whose_mount_is_missing_fails_and_is_not_written_to_or_counted_as_served(sender, tmp_path, state):
    out = tmp_path / "out"
    out.rename(tmp_path / "unmounted")
    out.mkdir()
    if state == "lost":
        shutil.rmtree(sender.root / "state")
    fill(sender, *hours(3), sample(cluster="another"))
    assert "Check that its file system is mounted" in sender("collect", code=3).stderr
    assert "Check that its file system is mounted" in sender("export", "centre", "--shard", "0/2", code=1).stderr
    assert "2025/06/15/18" not in pruned_hours(sender) and list(out.iterdir()) == []
    (tmp_path / "unmounted").rename(out)
    sender("export")
    centre = site(tmp_path / "centre", "centre")
    centre("import", out)
    assert len(sealed(centre.root, "sample")) == 5


def test_a_first_export_does_not_make_a_path_below_a_missing_mount(jobspool, tmp_path):
    jobspool.configure(f'[targets.centre]\nto = "{tmp_path}/mnt/exports/lab"')
    (tmp_path / "mnt").mkdir()
    fill(jobspool, *hours(0))
    assert "Check that its file system is mounted" in jobspool("export", code=1).stderr
    assert "1 old hours are kept" in jobspool("prune", "--older-than", "1d").stderr
    assert list((tmp_path / "mnt").iterdir()) == [] and sealed(jobspool.root) == hours(0)


def test_prune_does_not_trust_the_first_releases_cursor_until_an_export_has_checked_it(sender):
    path = sender.root / "state/export-centre.json"
    path.write_text(json.dumps({"target": json.loads(path.read_text())["target"], "through": {"lab": 3}}))
    assert pruned_hours(sender) == []
    sender("collect")
    assert len(pruned_hours(sender)) == 3
