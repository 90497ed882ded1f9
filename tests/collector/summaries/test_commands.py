"""Summaries as an administrator sees them: `summarise`, `collect`, `prune` and a killed collector."""

import shutil
import signal
import time

from spool.lock import locked
from tests.collector.jobs.generated_records import attempt, steady, take
from tests.collector.jobs.known_cluster import KnownCluster
from tests.support import T0, iso, parts, sealed, wait_for


def answers(jobspool, cluster):
    job_ids = sorted({one.job for one in cluster.attempts})[::3]
    return [jobspool.rows("jobs"), jobspool.rows("jobs", "--by", "account", "--from", iso(T0 + 5000))] + [
        (jobspool.rows("job", job_id), jobspool("job", job_id).stdout) for job_id in job_ids
    ]


def test_prune_summarises_first_and_the_answers_stay(jobspool):
    cluster = KnownCluster(1)
    take(jobspool, *(line.text for line in cluster.lines()))
    before = answers(jobspool, cluster)
    jobspool("prune", "--older-than", "1d", "--type", "sample,cgroup")
    assert parts(jobspool.root, "usage") and not parts(jobspool.root, "sample")
    assert answers(jobspool, cluster) == before
    shutil.rmtree(jobspool.root / "state")
    assert answers(jobspool, cluster) == before


def test_the_collector_prunes_no_sample_before_it_is_summarised(jobspool):
    take(jobspool, *steady("c1", 7, 0, 7000))
    jobspool.configure('[prune]\nkeep = {sample = "1d"}')
    with locked(jobspool.root / "state/usage.lock", "test"):  # as while another process is summarising
        jobspool("collect")
    assert len(sealed(jobspool.root, "sample")) == 116
    jobspool("collect")
    assert not parts(jobspool.root, "sample")
    assert jobspool.rows("job", 7)[0]["cpu_seconds"] == 6960


def test_shards_and_ranges_together_summarise_each_hour_once(jobspool):
    take(jobspool, *steady("c1", 7, 0, 5 * 3600 - 60), *steady("c2", 8, 0, 5 * 3600 - 60))
    assert "Wrote 2 usage records" in jobspool("summarise", "--from", iso(T0 + 4 * 3600), "--workers", 2).stderr
    shards = [jobspool.start("summarise", "--shard", f"{number}/2", "--workers", 1) for number in (1, 2)]
    assert [shard.wait() for shard in shards] == [0, 0]
    assert len(sealed(jobspool.root, "usage")) == 10
    assert "Wrote 0 usage records" in jobspool("summarise", "--rebuild", "--workers", 1).stderr
    assert jobspool("jobs").stderr == ""
    jobspool("verify")


def test_a_rebuild_replaces_a_summary_that_differs_from_its_samples(jobspool, tmp_path):
    take(jobspool, *steady("c1", 7, 0, 600))
    jobspool("summarise", "--workers", 1)
    (line,) = sealed(jobspool.root, "usage")
    take(jobspool, line.replace(b'"revision":10', b'"revision":11').replace(b"[0,240,300]", b"[0,240,0]"))
    assert jobspool.rows("job", 7)[0]["cpu_seconds"] == 300
    assert "Wrote 1 usage record" in jobspool("summarise", "--rebuild", "--workers", 1).stderr
    assert jobspool.rows("jobs")[0]["cpu_seconds"] == 600


def test_a_collector_that_is_killed_again_and_again_gives_the_same_answers(jobspool):
    cluster = KnownCluster(2, hours=30)
    take(jobspool, *(line.text for line in cluster.lines()))
    before = jobspool.rows("jobs")
    state = jobspool.root / "state"
    for name in ("usage.db", "tables.db", "tables.db-journal", "tables"):
        collector = jobspool.start("collect")
        while collector.poll() is None and not (state / name).exists():
            time.sleep(0.002)
        collector.send_signal(signal.SIGKILL)
        collector.wait()
        assert jobspool.rows("jobs") == before
    jobspool("collect")
    assert jobspool.rows("jobs") == before and jobspool("jobs").stderr == ""
    jobspool("verify")


def test_serve_summarises_and_updates_the_tables(jobspool):
    take(jobspool, attempt(7, 0, 600), *steady("c1", 7, 0, 600))
    assert "query tables" in jobspool("jobs").stderr
    service = jobspool.start("serve")
    wait_for(lambda: not jobspool("jobs").stderr, "the tables")
    service.terminate()
    assert service.wait() == 0 and parts(jobspool.root, "usage")


def test_samples_are_pruned_only_when_a_readable_summary_has_all_of_them(jobspool, tmp_path):
    def samples_after_pruning(code=0):
        jobspool("prune", "--older-than", "1d", "--type", "sample", code=code)
        return jobspool.rows("job", 7, code=None)[0]["samples"]

    lines = list(steady("c1", 7, 0, 3000))
    take(jobspool, *lines[:20])
    take(jobspool, *lines[20:])
    second_part = parts(jobspool.root, "sample")[1]
    hidden = second_part.rename(tmp_path / "hidden")
    assert samples_after_pruning(code=3) == 20 and parts(jobspool.root, "sample")
    assert "have not been summarised yet" in jobspool("prune", "--older-than", "1d", "--type", "sample", code=3).stderr
    hidden.rename(second_part)
    jobspool("collect")
    assert jobspool.rows("jobs")[0]["samples"] == 50

    summary = parts(jobspool.root, "usage")[-1]
    good = summary.read_bytes()
    summary.write_bytes(good[:-4] + b"junk")
    assert samples_after_pruning(code=3) == 50 and len(parts(jobspool.root, "sample")) == 2
    summary.write_bytes(good)

    jobspool("prune", "--older-than", "1d", "--type", "usage")
    assert samples_after_pruning() == 50 and not parts(jobspool.root, "sample")
