"""The Parquet layout's `job_stats` has the rows of `jobs`, each once."""

import os
import time

import duckdb
import pytest

from collector.export.pseudonyms import JOB_STATS_RULES
from collector.jobs.stats import JobStats
from collector.sql.values import to_json_value
from tests.collector.export.test_layouts import files
from tests.collector.jobs.generated_records import attempt, steady, take
from tests.support import T0, iso

HOUR, DAY = 3600, 86400
#: Job 2 runs through three days.
ENDED = [attempt(1, 0, 600), attempt(2, 0, 2 * DAY, "c2", account="art"), attempt(3, DAY, DAY + 600)]


@pytest.fixture
def export(jobspool, tmp_path):
    def export(*options, to="out"):
        """Return the rows that the destination then has."""
        jobspool("export", tmp_path / to, "--layout", "parquet", *options)
        source = f"read_parquet('{tmp_path / to}/job_stats/*/*/*.parquet', hive_partitioning = true)"
        result = duckdb.connect().execute(f"SET TimeZone = 'UTC'; SELECT * EXCLUDE day FROM {source} ORDER BY job_id")
        names = [column[0] for column in result.description]
        return [to_json_value(dict(zip(names, row, strict=True))) for row in result.fetchall()]

    return export


def listed(jobspool):
    return jobspool.rows("jobs", "--sort", "id")


def ids(rows):
    return [int(row["job_id"]) for row in rows]


def test_an_attempt_has_one_row_through_all_of_its_revisions(jobspool, export):
    steps = [
        [*ENDED, attempt(4, DAY, None, "c4"), *steady("c1", 1, 0, 300)],
        [attempt(4, DAY, 3 * DAY, "c4", revision=1)],
        [*steady("c1", 1, 0, 600), *steady("c2", 2, 0, 600)],
        [attempt(4, DAY, 5 * DAY, "c4", revision=2)],
        [attempt(4, DAY, DAY + 60, "c4", revision=3)],
    ]
    answers = []
    for lines in steps:
        take(jobspool, *lines)
        answers.append(export())
        assert answers[-1] == listed(jobspool) and ids(answers[-1]) == [1, 2, 3, 4]
    assert all(answers.count(answer) == 1 for answer in answers)


def test_a_new_day_leaves_the_other_files_alone(jobspool, export, tmp_path):
    take(jobspool, *ENDED)
    export()
    before = {path: path.stat().st_ino for path in tmp_path.glob("out/job_stats/*/*/*")}
    take(jobspool, attempt(5, 2 * DAY - HOUR, 3 * DAY))
    assert export() == listed(jobspool)
    assert {path: path.stat().st_ino for path in before} == before


def test_a_running_attempt_whose_end_is_never_recorded_stays(jobspool, export):
    take(jobspool, attempt(1, 0, None, time_limit_minutes=10), *steady("c1", 1, 0, 300))
    assert [row["outcome"] for row in export()] == ["running"]
    take(jobspool, attempt(2, 5 * DAY, 5 * DAY + 60))
    assert [row["outcome"] for row in export()] == ["unknown", "succeeded"]


def test_shards_write_it_once(jobspool, export, tmp_path):
    take(jobspool, *ENDED)
    for shard in ("1/2", "0/2"):
        jobspool("export", tmp_path / "shards", "--layout", "parquet", "--shard", shard)
    assert export() == listed(jobspool)
    assert files(tmp_path / "shards") == files(tmp_path / "out")


def test_time_ranges_add_the_whole_attempts_that_ended_in_them(jobspool, export):
    take(jobspool, *ENDED)
    first, second, _ = listed(jobspool)
    assert export("--from", iso(T0 + 2 * DAY)) == [second]
    assert export("--to", iso(T0 + HOUR)) == [first, second]
    assert export() == listed(jobspool)


def test_selections_and_pseudonyms_apply(jobspool, export, tmp_path):
    (tmp_path / "key").write_bytes(os.urandom(32))
    take(jobspool, *ENDED, attempt(6, 0, 60, "ann-laptop", source="condor", site="ann"), *steady("c1", 1, 0, 600))
    assert ids(export("-A", "bio", "-r", "normal", to="bio")) == [1, 3]
    rows = export("--pseudonymize", tmp_path / "key", "--type", "job_stats")
    changed = [{name for name in a if a[name] != b[name]} for a, b in zip(rows, listed(jobspool), strict=True)]
    names = {"user", "account", "name"}
    assert changed == [names, names, names, {*names, "partition", "nodes"}]
    assert "ann" not in str(rows) and {path.name for path in tmp_path.glob("out/*")} == {"_journal", "job_stats"}
    jobspool("export", tmp_path / "samples", "--layout", "parquet", "--type", "sample")
    assert not (tmp_path / "samples/job_stats").exists()


def test_every_field_has_a_pseudonym_rule():
    assert set(JOB_STATS_RULES) == set(JobStats.__struct_fields__)


def test_pruning_takes_no_row_from_it(jobspool, export):
    take(jobspool, *ENDED)
    export()
    jobspool("prune", "--older-than", f"{(time.time() - T0) / HOUR - 2:.2f}h")
    take(jobspool, attempt(4, 0, 2 * DAY + 60))
    assert (ids(listed(jobspool)), ids(export())) == ([2, 3, 4], [1, 2, 3, 4])


def test_prune_keeps_what_a_target_s_rows_are_computed_from(jobspool):
    jobspool.configure('[targets.lake]\nto = "out"\nlayout = "parquet"\ntypes = ["job_stats"]')
    take(jobspool, ENDED[0])
    assert jobspool.rows("prune", "--older-than", "1d") == []
    assert "updated 2 files of job_stats" in jobspool("export").stderr
    assert len(jobspool.rows("prune", "--older-than", "1d")) == 1
