"""Ordinary mistakes and changes, none of which may leak or lose a record."""

import os
import shutil
import time

import pytest

from tests.collector.export.test_untrusted import HOURS, fill, site
from tests.support import T0, envelope, iso, line_of, sample, sealed


def job_row(seconds, **fields):
    return line_of(envelope("jobs", seconds, slurm_jobs=[{"job_id": 7, "partition": "gpu"} | fields]))


@pytest.fixture
def centre(tmp_path):
    return site(tmp_path / "centre", "centre")


def test_part_of_an_export_is_not_imported_as_plain_files(jobspool, centre, tmp_path):
    fill(jobspool, *HOURS)
    jobspool("export", tmp_path / "srv/inbox")
    for path in ("srv", "srv/inbox/lab"):
        assert "checked only as a whole" in centre("import", tmp_path / path, code=2).stderr
    shutil.rmtree(tmp_path / "srv/inbox/_journal")
    centre.configure(f'[inboxes.lab]\npath = "{tmp_path}/srv/inbox"\nkeys = {{ "lab.pub" = [] }}')
    assert "only signed exports" in centre("import", tmp_path / "srv/inbox/lab", code=2).stderr
    assert sealed(centre.root) == []


def test_a_typing_mistake_never_exports_without_pseudonyms(jobspool, tmp_path):
    fill(jobspool, *HOURS)
    (tmp_path / "key").write_bytes(os.urandom(32))
    jobspool.configure('[targets.centre]\nto = "out"\npseudonymize = "key"')
    for words in (["./x", "--pseudonymize", ""], ["./out"], ["centr"]):
        jobspool("export", *words, code=2, cwd=tmp_path)
    jobspool.configure('[targets.other]\nto = "x"\npseudonymize = ""')
    jobspool("export", code=2)
    assert not list(tmp_path.glob("*/lab"))


def test_an_invalid_target_stops_no_other_and_a_missing_inbox_is_reported(jobspool, tmp_path):
    fill(jobspool, *HOURS)
    jobspool.configure('[targets.a]\nto = "a"\nsign = "absent"\n[targets.b]\nto = "b"\n[inboxes.c]\npath = "c"')
    assert "Cannot export to target a" in jobspool("export", code=3).stderr
    assert len(list(tmp_path.glob("b/lab/**/*.zst"))) == 3
    assert "c is not a directory" in jobspool("collect", code=3).stderr


@pytest.mark.parametrize("choice", ['types = ["job"]', 'types = ["sample"]\npartitions = ["gpu"]'])
def test_prune_keeps_the_rows_that_a_target_needs(jobspool, choice):
    fill(jobspool, job_row(T0), HOURS[1])
    jobspool.configure(f'[targets.a]\nto = "a"\n{choice}')
    jobspool("prune", "--older-than", "1d")
    assert sealed(jobspool.root, "jobs") == [job_row(T0)]


def test_an_inbox_notices_that_its_export_was_replaced(jobspool, centre, tmp_path):
    fill(jobspool, *HOURS, job_row(T0))
    centre.configure(f'[inboxes.lab]\npath = "{tmp_path}/out"')
    for options in (["--type", "jobs"], []):
        shutil.rmtree(tmp_path / "out", ignore_errors=True)
        jobspool("export", tmp_path / "out", *options)
        centre("collect")
    assert sealed(centre.root, "sample") == HOURS


def test_a_job_that_moved_is_left_out_and_a_fresh_hour_waits_for_its_rows(jobspool, tmp_path):
    fill(jobspool, job_row(T0), job_row(T0 + 7200, partition="secret"), HOURS[2], sample(seconds=time.time() - 3600))
    assert "sent 2 commits with 0 records" in jobspool("export", tmp_path / "out", "--partition", "gpu").stderr


def test_the_sonar_layout_refuses_a_partial_day(jobspool, tmp_path):
    fill(jobspool, *HOURS)
    assert "midnight" in jobspool("export", tmp_path / "out", "--layout", "sonar", "--from", iso(T0), code=2).stderr


@pytest.mark.parametrize(
    ("destination", "message"),
    [("", "is empty"), ("ann@hub.example:/srv/in", "sftp://USER@HOST/PATH"), ("s3,a=b:in", "rclone options")],
)
def test_a_wrong_destination_does_not_become_a_local_directory(jobspool, tmp_path, destination, message):
    fill(jobspool, *HOURS)
    assert message in jobspool("export", destination, code=2, cwd=tmp_path).stderr
    jobspool.configure(f'[targets.a]\nto = "{destination}"')
    assert message in jobspool("export", code=1).stderr
    assert not list(tmp_path.rglob("export.json"))


def test_a_directory_with_a_comma_is_in_the_current_directory(jobspool, tmp_path):
    fill(jobspool, *HOURS)
    (tmp_path / "here").mkdir()
    jobspool("export", "jan,feb", cwd=tmp_path / "here")
    assert (tmp_path / "here/jan,feb/lab").is_dir()


def test_a_range_that_ends_at_time_zero_has_nothing(jobspool, tmp_path):
    fill(jobspool, *HOURS)
    assert "nothing new to send" in jobspool("export", tmp_path / "out", "--to", iso(0)).stderr


def test_a_shard_notices_that_a_new_target_is_not_mounted(jobspool, tmp_path):
    fill(jobspool, *HOURS)
    jobspool.configure(f'[targets.a]\nto = "{tmp_path}/mount/exports/lab"')
    assert "is mounted" in jobspool("export", "a", "--shard", "1/2", code=2).stderr
    assert not (tmp_path / "mount").exists()
