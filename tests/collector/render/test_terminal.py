"""What the commands print on a terminal and in a pipe."""

import csv
import io

import pytest

from collector.render.terminal import display_width
from tests.collector.jobs import generated_records as generated
from tests.support import DATA, T0, Jobspool, drop, iso
from tests.testbed.terminal import on_terminal, visible_lines

GREEN = "\x1b[32m"
JOBSTATE_LOG = DATA / "condor/02-scripts/jobstate.log"
KERNEL_LOG = DATA / "hardware/kernel_lines_retyped.log"
LONG_NAME = "a very long job name 日本語 " * 6


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A generated cluster with a job that has long names, hardware errors and rejected input."""
    jobspool = Jobspool(tmp_path_factory.mktemp("site"))
    long_job = generated.attempt(7, 0, 3600, name=LONG_NAME, user="u" * 32, account="a" * 60)
    generated.take(jobspool, long_job, *generated.busy_cluster(4, 3))
    jobspool("hardware", KERNEL_LOG, "--archive", "--node", "c1")
    drop(jobspool.root, "c1", "bad.jsonl", b"not JSON")
    jobspool("collect", "--flush", code=3)
    return jobspool


@pytest.mark.parametrize(
    "arguments",
    [
        ["job", "7"],
        ["job", "1001"],
        ["jobs"],
        ["jobs", "--by", "account"],
        ["lifecycle"],
        ["lifecycle", JOBSTATE_LOG, "--summary"],
        ["hardware"],
        ["hardware", "--faults"],
        ["hardware", DATA / "hardware/mlxlink_retyped.json"],
        ["coverage", "-S", iso(T0), "-E", iso(T0 + 3 * 3600)],
        ["status"],
        ["doctor"],
        ["rejected"],
        ["prune", "--older-than", "1d", "--dry-run"],
        ["cat", "--type", "cluster", "--format", "table"],
        ["sql", "SELECT * FROM lifecycle"],
    ],
    ids=lambda arguments: " ".join(word for word in arguments[:2] if isinstance(word, str)),
)
def test_a_report_fits_80_columns(site, arguments):
    lines = visible_lines(on_terminal(site.argv(*arguments)))
    assert len(lines) > 2 and not lines[0].startswith(("jobspool:", "Usage:", "Traceback"))
    assert [line for line in lines if display_width(line) > 80] == []


def test_a_state_has_a_colour_only_on_a_terminal_without_no_color(site):
    assert f"{GREEN}COMPLETED" in on_terminal(site.argv("jobs"))
    assert "\x1b" not in on_terminal(site.argv("jobs"), NO_COLOR="1")
    assert b"\x1b" not in site("jobs").stdout


def test_a_pipe_gets_every_column_whole(site):
    text = site("jobs").stdout.decode()
    assert LONG_NAME in text and "USED_CPU_H" in text


def test_columns_are_chosen_by_header_or_field_in_every_format(site):
    arguments = ("jobs", "-u", "u*", "--columns", "JOB,elapsed,cores")
    assert site(*arguments).stdout.decode().split() == ["JOB", "ELAPSED", "CORES", "7", "1h", "4"]
    assert site.rows(*arguments) == [{"full_id": "7", "run_seconds": 3600, "cores": 4}]
    table = csv.reader(io.StringIO(site(*arguments, "--format", "csv").stdout.decode()))
    assert list(table) == [["full_id", "run_seconds", "cores"], ["7", "3600", "4"]]


def test_the_zone_applies_to_input_and_display_but_not_to_json(site):
    def starts(*options):
        return site("jobs", "-u", "u*", "-o", "start", *options).stdout.decode().splitlines()[1:]

    assert starts() == ["2025-06-15 15:00 UTC"]
    assert starts("-E", "2025-06-15T16:30") == ["2025-06-15 15:00 UTC"]
    assert starts("--tz", "Europe/Oslo") == ["2025-06-15 17:00 CEST"]
    assert starts("--tz", "Europe/Oslo", "-E", "2025-06-15T16:30") == []
    assert site.rows("jobs", "-u", "u*", "--tz", "Europe/Oslo")[0]["start_time"] == "2025-06-15T15:00:00Z"


def test_the_config_sets_the_zone_and_the_option_overrides_it(site, tmp_path):
    config = tmp_path / "tokyo.toml"
    config.write_text('timezone = "Asia/Tokyo"\n' + site.config.read_text())
    assert "2025-06-16 00:00:00 JST" in site("job", "7", "--config", config).stdout.decode()
    assert "2025-06-15 15:00:00 UTC" in site("job", "7", "--config", config, "--tz", "UTC").stdout.decode()


def test_cat_takes_headers_as_columns_and_shows_every_time_in_the_zone(site):
    options = ("--type", "lifecycle", "--job", "7", "--tz", "Asia/Tokyo")
    done = site("cat", *options, "-o", "JOB_ID,start_time,tiem,")
    assert done.stdout.decode().splitlines()[1].split() == ["7", "2025-06-16", "00:00:00", "JST", "-"]
    assert "No record has the field tiem" in done.stderr


@pytest.mark.parametrize("output_format", ["table", "csv", "json"])
def test_job_takes_the_same_columns_in_every_format(site, output_format):
    text = site("job", "7", "-o", "job,cpu_eff,missing", "--format", output_format).stdout.decode()
    assert "missing" in text.lower() and "user" not in text.lower()


def test_columns_of_a_query_may_contain_commas_or_differ_only_by_case(site):
    query = 'SELECT 1 AS a, 2 AS "A", 3 AS "max(a, b)"'
    assert site.rows("sql", query, "-o", "a,max(a, b)") == [{"a": 1, "max(a, b)": 3}]


def test_filters_take_lists_with_commas(site):
    assert len(site.rows("jobs", "-M", "other,lab", "-N", "c9, c1", "-u", "u*,")) == 1
    assert site.rows("jobs", "-M", "") == []


def test_a_table_fits_a_terminal_that_has_only_ascii(site):
    lines = visible_lines(on_terminal(site.argv("jobs", "-o", "job,name"), PYTHONIOENCODING="ascii"))
    assert any("\\u65e5" in line for line in lines) and max(map(len, lines)) <= 80
