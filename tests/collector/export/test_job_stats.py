"""The Parquet layout's `job_stats` has the rows of `jobs`, each once."""

import json
import os
import time

import duckdb
import pytest

from collector.export.pseudonym_rules import JOB_STATS_RULES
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


def prune_before(jobspool, hours, *options):
    jobspool("prune", "--older-than", f"{(time.time() - T0) / HOUR - hours - 0.5:.2f}h", *options)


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
    prune_before(jobspool, 2)
    take(jobspool, attempt(4, 0, 2 * DAY + 60))
    assert (ids(listed(jobspool)), ids(export())) == ([2, 3, 4], [1, 2, 3, 4])


def test_prune_keeps_what_a_target_s_rows_are_computed_from(jobspool):
    jobspool.configure('[targets.lake]\nto = "out"\nlayout = "parquet"\ntypes = ["job_stats"]')
    take(jobspool, ENDED[0])
    assert jobspool.rows("prune", "--older-than", "1d") == []
    assert "updated 2 files of job_stats" in jobspool("export").stderr
    assert len(jobspool.rows("prune", "--older-than", "1d")) == 1


def test_an_attempt_that_ends_on_a_partly_pruned_day_is_added(jobspool, export):
    take(jobspool, attempt(1, 0, 600), attempt(2, 3 * HOUR, None))
    first, _ = export()
    prune_before(jobspool, 1)
    take(jobspool, attempt(2, 3 * HOUR, 4 * HOUR, revision=1), attempt(3, 60, 120))
    assert export() == [first, *listed(jobspool)] and ids(listed(jobspool)) == [2, 3]


@pytest.mark.parametrize(("hours", "options"), [(1, ()), (30, ("--type", "lifecycle"))])
def test_an_attempt_keeps_its_figures_when_some_of_its_records_are_pruned(jobspool, export, hours, options):
    take(jobspool, attempt(1, 0, DAY), *steady("c1", 1, 0, 600), *steady("c1", 1, DAY - 600, DAY))
    jobspool("summarise")
    (whole,) = export()
    prune_before(jobspool, hours, *options)
    take(jobspool, attempt(2, DAY - 60, DAY + 60, "c2"))
    worse, added = listed(jobspool)
    assert worse != whole and export() == [whole, added]


def test_a_late_end_replaces_a_kept_row_that_has_none(jobspool, export):
    take(jobspool, attempt(1, 0, None, time_limit_minutes=10), attempt(2, 5 * DAY, 5 * DAY + 60))
    assert export()[0]["outcome"] == "unknown"
    prune_before(jobspool, 1)
    take(jobspool, attempt(1, 0, 2 * DAY, revision=1))
    assert [row["outcome"] for row in export()] == ["succeeded", "succeeded"]


def test_the_rows_move_when_an_alias_is_added_changed_or_removed(jobspool, export):
    take(jobspool, *ENDED)
    rows = export()
    prune_before(jobspool, 2)
    name, config = rows[0]["cluster"], jobspool.config.read_text()
    for full_name in ("a.example", "b.example", name):
        jobspool.config.write_text(config + (f'\n[aliases]\n"{name}" = "{full_name}"' if full_name != name else ""))
        assert export() == [row | {"cluster": full_name} for row in rows]


def test_an_alias_joins_and_splits_two_exported_clusters(jobspool, export):
    take(jobspool, *ENDED, attempt(4, 0, 60, cluster="other"))
    name, config = export()[0]["cluster"], jobspool.config.read_text()
    for aliases in (f'\n[aliases]\nother = "{name}"', "", f'\n[aliases]\n"{name}" = "other"'):
        jobspool.config.write_text(config + aliases)
        assert export() == listed(jobspool)


def test_overlapping_time_ranges_are_stored_as_one(jobspool, export, tmp_path):
    take(jobspool, ENDED[0])
    for first, stop in ((0, 2), (5, 6), (1, 3), (3, 4)):
        export("--from", iso(T0 + first * HOUR), "--to", iso(T0 + stop * HOUR))
    (state,) = tmp_path.glob("out/_journal/_job_stats/*/state.json")
    assert [[hour - T0 // HOUR for hour in pair] for pair in json.loads(state.read_text())["ranges"]] == [
        [0, 4],
        [5, 6],
    ]
