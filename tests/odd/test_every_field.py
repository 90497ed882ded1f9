"""Extreme values in every field stop no merge, reader or export, and change nothing of the witness scene."""

import csv
import functools
import io
import json
import random
import re
from collections import Counter
from datetime import datetime, timedelta

import duckdb
import msgspec
import pytest
import zstandard

from collector.api import Archive
from collector.archive import reader
from collector.config.site import Site
from collector.jobs.one_job import find_jobs
from collector.publish.delivery import record_id_of
from collector.publish.indices import family_of, sources, template
from collector.queue.documents import wmstats_document
from collector.render.html import page
from collector.render.html.job import job_page
from collector.render.job_text import job_lines
from collector.render.output import Output
from collector.render.queue_text import queue_lines
from collector.sql.derived import DERIVED_TABLES
from collector.sql.values import to_json_value
from collector.sql.views import derived_view, views_of
from spool.query import Query
from spool.reader import StoredRecord, read
from spool.records.check import Checker
from spool.records.decode import decode
from spool.records.kinds import ERROR, MODELS
from spool.records.queue import Queue
from tests.odd.archives import START, WITNESS, InProcess, bounded, odd_input, one_change_in_each_scene, printed
from tests.odd.extremes import ABSENT, UNKNOWN, changes
from tests.odd.scenes import RUN_SECONDS
from tests.support import iso

CHANGES = changes(START)
FORMATS = ("table", "json", "csv")
SONARS_KINDS = ("sample", "sysinfo", "jobs", "cluster")
SELECTIONS = {
    "whole": (),
    "pseudonyms": ("--pseudonymize", "key"),
    "partition": ("--partition", "normal", "--account", "bio"),
    "both": ("--pseudonymize", "key", "--partition", "normal"),
}
#: For one archive of the long form, in which a record has one extreme value.
_CHANGES_AT_ONCE = 100
#: Each value of a field needs a scene of its own.
_FEWEST_SCENES = max(Counter(change.field for change in CHANGES).values())


def _cases():
    """Functions that make the input, each with its seed."""
    yield pytest.param((functools.partial(odd_input, CHANGES, _FEWEST_SCENES), 0), id="seed0")
    for seed, scenes in enumerate((_FEWEST_SCENES, _FEWEST_SCENES, 30, 30, 60, 60, 100, 100), 1):
        make = functools.partial(odd_input, CHANGES, max(scenes, _FEWEST_SCENES))
        yield pytest.param((make, seed), id=f"seed{seed}", marks=pytest.mark.slow)
    for first in range(0, len(CHANGES), _CHANGES_AT_ONCE):
        make = functools.partial(one_change_in_each_scene, CHANGES[first : first + _CHANGES_AT_ONCE])
        yield pytest.param((make, first), id=f"singly{first}", marks=pytest.mark.slow)


@pytest.fixture(scope="module", params=list(_cases()))
def made(request):
    make, seed = request.param
    return make(random.Random(seed))


@pytest.fixture(scope="module")
def odd(made, tmp_path_factory):
    """The commands, on an archive into which the input was merged."""
    command = InProcess(tmp_path_factory.mktemp("odd"))
    # The code is 3 if a source fails or a record is rejected. Each of those has its own test.
    command.seal(*(record.line for record in made.records), codes=(0, 3))
    return command


@pytest.fixture(scope="module")
def site(odd):
    return Site.find(odd.root, odd.config, None)


@pytest.fixture(scope="module")
def stored(site):
    return list(read(site.store, Query()))


@pytest.fixture(autouse=True)
def pages_without_plotly(monkeypatch):
    monkeypatch.setattr(page, "get_plotlyjs", str)


def sealed_counts(directory):
    counts = Counter()
    for path in directory.glob("*/*/*/*/*/manifest.*.json"):
        counts.update({part["type"]: part["records"] for part in json.loads(path.read_bytes())["parts"]})
    return counts


def in_all_formats(odd, *arguments, codes=(0,)):
    """The rows of the JSON form. The other forms must not be out of proportion to it."""
    texts = {form: odd(*arguments, "--format", form, codes=codes) for form in FORMATS}
    assert max(map(len, texts.values())) < 10 * len(texts["json"]) + 100_000
    return [json.loads(line) for line in texts["json"].split("\n")[:-1]]


def plots_of(html):
    """As a browser reads them: it knows no NaN and no Infinity."""
    return [msgspec.json.decode(text) for text in re.findall(r'type="application/json">(.*?)</script>', html)]


def assert_witness_job(row):
    figures = [row[name] for name in ("user", "nodes", "outcome", "run_seconds", "cpu_seconds", "cpu_efficiency")]
    assert figures == [WITNESS.user, WITNESS.nodes, "succeeded", RUN_SECONDS, 2 * RUN_SECONDS, 0.5]
    assert (row["samples"], row["coverage"], row["peak_memory_kb"]) == (10, 1, 2000)


def test_intake_accepts_an_extreme_value_for_every_field():
    fields = {change.field for change in CHANGES}
    assert "sample:data.attributes.jobs.[].processes.[].gpus.[].gpu_util" in fields
    # Making the input fails if intake refuses any other change.
    moves = [change for change in CHANGES if change.moves_record and change.value != ABSENT]
    applied = odd_input(moves, _FEWEST_SCENES, random.Random(0)).applied
    assert {change.field for change in applied} == {change.field for change in moves}


def test_the_merge_keeps_every_record(made, odd, stored):
    kept = set(map(record_id_of, stored))
    assert all(record_id_of(StoredRecord(r.cluster, r.kind, r.node, r.line)) in kept for r in made.records)
    assert odd.rows("verify") == []


def test_no_source_of_the_collector_fails(odd, site):
    beats = odd.rows("cat", "--type", "heartbeat", "--node", site.node)
    assert {source["name"]: source.get("problems") for source in beats[0]["sources"]} == dict.fromkeys(
        ("outbox", "merge", "lifecycle", "usage", "tables", "index", "digests", "pages")
    )


def test_no_derived_lifecycle_is_rejected(odd):
    assert [row["reason"] for row in odd.rows("rejected")] == []


def test_cat(odd, stored):
    assert odd("cat").encode().split(b"\n")[:-1] == [record.line for record in stored]
    counts = Counter(record.kind for record in stored)
    for kind in (*MODELS, UNKNOWN, ERROR):
        assert len(in_all_formats(odd, "cat", "--type", kind)) >= counts[kind] > 0
    for kind in ("sample", "cgroup", "gpu"):
        assert len(odd.rows("cat", "--type", kind, "--job", WITNESS.slurm_jobs[0])) == 10


def test_lifecycle(odd):
    outcomes = {row["job_id"]: row["outcome"] for row in in_all_formats(odd, "lifecycle")}
    assert [outcomes[str(job)] for job in (*WITNESS.slurm_jobs[:2], WITNESS.condor_job)] == ["succeeded"] * 3
    rows = in_all_formats(odd, "lifecycle", "--summary")
    assert [row["good_run_seconds"] for row in rows if row["workflow"] == "/dag0"] == [RUN_SECONDS - 60]


def test_job(odd):
    first, *others = WITNESS.slurm_jobs
    assert_witness_job(*in_all_formats(odd, "job", first))
    assert plots_of(odd("job", first, "--html", "-"))
    for job in others:
        assert_witness_job(*odd.rows("job", job))


def test_every_job_that_has_odd_records_is_answered(made, site):
    archive, own_cluster = reader.Archive.of(site), Query(clusters=frozenset({"lab"}))
    for scene in made.scenes:
        for job_id in (*map(str, scene.slurm_jobs), scene.condor_job):
            with bounded():
                for job in find_jobs(archive, job_id, own_cluster):
                    assert "\n".join(job_lines(job)).startswith("Job ")
                    assert 0 <= job.row()["coverage"] <= 1
                    json.dumps([job.row(), [section.plots for section in job_page(job).sections]], allow_nan=False)


def test_jobs(odd):
    rows = [row for row in in_all_formats(odd, "jobs", "--sort", "id") if row["user"] == WITNESS.user]
    assert [row["job_id"] for row in rows] == list(map(str, WITNESS.slurm_jobs))
    for row in rows:
        assert_witness_job(row)


def test_jobs_by_user(odd):
    (total,) = (row for row in in_all_formats(odd, "jobs", "--by", "user") if row["user"] == WITNESS.user)
    assert (total["jobs"], total["core_hours"], total["cpu_efficiency"]) == pytest.approx((3, 0.8, 0.5), abs=1e-3)


@pytest.mark.parametrize("since", [(), ("--from", "1970-01-01T00:00:01Z")], ids=["week", "all"])
def test_report(odd, since):
    html = odd("report", "--html", "-", *since)
    (coverage,) = (plot["data"][0] for plot in plots_of(html) if plot["data"][0].get("type") == "heatmap")
    assert set(WITNESS.nodes) <= set(coverage["y"]) and len(html) < 5_000_000


def test_coverage(odd):
    rows = in_all_formats(odd, "coverage")
    first_hours = [row for row in rows if row["node"] in WITNESS.nodes and row["hour"] == iso(START)]
    assert [(row["expected"], row["received"]) for row in first_hours] == [(60, 5)] * 2
    assert all(0 <= row["received"] <= row["expected"] <= 3600 for row in rows)


def test_nodes(odd):
    assert all(row["seconds"] > 0 for row in in_all_formats(odd, "nodes"))
    in_all_formats(odd, "nodes", "--by", "reason")
    assert odd.rows("nodes", "--suspect") == []


def test_every_node_that_has_odd_records_is_answered(made, odd):
    for scene in random.Random(0).sample(made.scenes, 5):
        for node in scene.nodes:
            assert odd("node", node, "--cluster", "lab").startswith("Node ")


def test_status_and_doctor(odd):
    rows = in_all_formats(odd, "status")
    assert any(row["item"] == "archive" and "Commits to the archive of lab." in row["detail"] for row in rows)
    assert 'jobspool_rejected_pieces{cluster="lab"}' in odd("status", "--format", "prometheus")
    assert odd("status", "--check", codes=(0, 1, 2)).startswith("JOBSPOOL ")
    assert in_all_formats(odd, "doctor", codes=(0, 1))[0]["state"] == "ok"


def test_status_shows_the_last_pass(odd):
    assert [row["state"] for row in odd.rows("status") if row["item"] == "merge"] == ["ok"]


def test_queue(made, odd, stored):
    for record in (record for record in stored if record.kind == "queue"):
        queue = decode(record.line, Queue)
        assert "\n".join(queue_lines(queue)).startswith(f"Queue of {record.cluster} at ")
        assert wmstats_document(queue)["timestamp"] >= 0
    last = ("queue", "--cluster", "lab", "--at", iso(made.scenes[-1].queue_time + 1))
    assert all(odd(*last, "--format", form) for form in FORMATS)
    (witness,) = odd.rows("queue", "--cluster", "lab", "--at", iso(WITNESS.queue_time))
    assert witness["workByStatus"]["Available"]["sum_jobs"] == 5


def test_hardware(odd):
    def witnessed(*view):
        return [row for row in in_all_formats(odd, "hardware", *view) if row["node"] == WITNESS.nodes[0]]

    assert [row["jobs"] for row in witnessed()] == [list(map(str, WITNESS.slurm_jobs))]
    assert [row["severity"] for row in witnessed("--faults")] == ["fatal"]
    assert len(witnessed("--sensors")) == 12
    assert {row["link"]: row["ber"] for row in witnessed("--links")} == {"mlx5_0/1": 1.25e-10, "mlx5_1": 1e-9}


def test_sql(odd, stored):
    counts = Counter(record.kind for record in stored)
    # A query cannot name two types that differ only by case.
    views = [(kind, view) for kind in counts if kind == kind.lower() for view in views_of(kind)]
    views += [(None, derived_view(name)) for name in DERIVED_TABLES]
    # One query, because each reads the records anew. Its one row has a list of rows for each view.
    statements = [
        f'CREATE TABLE t{n} AS SELECT list(v) AS c{n} FROM "{view.name}" v' for n, (_, view) in enumerate(views)
    ]
    statements.append("FROM " + " POSITIONAL JOIN ".join(f"t{n}" for n in range(len(views))))
    with bounded():
        (row,) = Archive(odd.root, odd.config).sql(";".join(statements))
    for (kind, view), rows in zip(views, row.values(), strict=True):
        if view.name in (kind, f"other_{kind}"):
            assert len(rows) == counts[kind]
            assert all(isinstance(row["time"], datetime) for row in rows)
        for name in (name for name, sql_type in view.columns.items() if sql_type == "TIMESTAMPTZ"):
            assert all(isinstance(row[name], datetime | None) for row in rows or ()), (view.name, name)
        _, text = printed(Output("csv").print_rows, map(to_json_value, rows or ()), list(view.columns))
        assert len(list(csv.reader(io.StringIO(text, newline="")))) == len(rows or ()) + 1


def test_the_python_api(odd, stored):
    archive = Archive(odd.root, odd.config)
    with bounded():
        assert sum(1 for _ in archive.records()) >= len(stored)
        assert_witness_job(*archive.job(WITNESS.slurm_jobs[0]))
        assert sum(row["user"] == WITNESS.user for row in archive.jobs()) == 3


def assert_fits(value, mapping):
    """By the rules with which OpenSearch takes or refuses a document."""
    if isinstance(value, list):
        for item in value:
            assert_fits(item, mapping)
    elif isinstance(value, dict):
        for key, item in value.items():
            assert_fits(item, mapping["properties"][key])
    elif value is None:
        return
    elif mapping["type"] == "date" and "format" not in mapping:
        assert abs(datetime.fromisoformat(value).utcoffset()) <= timedelta(hours=18)
        assert not re.search(r"\.[0-9]{10}", value)
    elif mapping["type"] in ("long", "unsigned_long"):
        assert -(2**63) <= value < 2**63 if mapping["type"] == "long" else 0 <= value < 2**64


def test_published_documents_fit_their_mappings(stored):
    mappings = {family: template("t", family)["template"]["mappings"] for family in {family_of(r.kind) for r in stored}}
    with bounded():
        for record in stored:
            _, documents = sources(record)
            assert len(documents) == 1 or record.kind == "queue"
            assert_fits(json.loads(msgspec.json.encode(documents)), mappings[family_of(record.kind)])


@pytest.fixture
def export(odd, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "key").write_bytes(b"k" * 32)

    def run(layout, selection):
        odd("export", tmp_path / "out", "--layout", layout, *SELECTIONS[selection])
        return tmp_path / "out"

    return run


def assert_all_sent(sent, odd, selection, kinds):
    """Pseudonyms drop unknown types, and a partition takes only a part of most types."""
    sealed = sealed_counts(odd.root / "archive")
    if "--partition" in SELECTIONS[selection]:
        kinds = {"sysinfo", "cluster", "nodes"}.intersection(kinds)
        assert sent["sample"] >= 10
    assert {kind: sent[kind] for kind in kinds} == {kind: sealed[kind] for kind in kinds}


def checked_counts(lines):
    """Each line must be a record that a receiver's intake accepts."""
    check = Checker("none").check
    return Counter(check(line).kind for line in lines)


@pytest.mark.parametrize("selection", ["whole", "pseudonyms", pytest.param("partition", marks=pytest.mark.slow)])
def test_the_archive_layout(odd, export, selection):
    lines = []
    for path in export("archive", selection).glob("*/*/*/*/*/*.jsonl.zst"):
        with zstandard.open(path) as file:
            lines += file.read().split(b"\n")[:-1]
    assert_all_sent(checked_counts(lines), odd, selection, MODELS)
    if selection == "whole":
        assert checked_counts(lines) == sealed_counts(odd.root / "archive")


@pytest.mark.parametrize("selection", ["whole", "both"])
def test_the_sonar_layout(odd, export, selection):
    files = export("sonar", selection).glob("*/*/*/*/0+*.json")
    lines = [line for path in files for line in path.read_bytes().split(b"\n")[:-1]]
    assert_all_sent(checked_counts(lines), odd, selection, SONARS_KINDS)


@pytest.mark.parametrize("selection", ["whole", pytest.param("pseudonyms", marks=pytest.mark.slow), "both"])
def test_the_parquet_layout(odd, export, selection):
    out, connection, sent = export("parquet", selection), duckdb.connect(), Counter()
    kinds = sealed_counts(odd.root / "archive")
    for kind in kinds:
        table = out / (kind if kind in (*MODELS, ERROR) else f"other_{kind}")
        if table.exists():
            (sent[kind],) = connection.execute(f"SELECT count(time) FROM '{table}/*/*/*.parquet'").fetchone()
    jobs = f"SELECT count(*) FROM '{out}/job_stats/*/*/*.parquet' WHERE list_has_all(nodes, {WITNESS.nodes})"
    assert connection.execute(jobs).fetchone() >= (2,)
    assert_all_sent(sent, odd, selection, kinds if selection == "whole" else MODELS)
