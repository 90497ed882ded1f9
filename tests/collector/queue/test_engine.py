"""Queue summaries from WorkQueue elements: the metrics, the documents, and reading element files."""

import codecs
import gzip
import json
import math
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from collector.queue.documents import monit_documents, wmstats_document
from collector.queue.elements import Element, read_elements
from collector.queue.engine import summarise
from spool.records.record import make_record
from spool.records.times import moment
from tests.support import DATA, T0, iso, shared

CASES = json.loads((DATA / "workqueue/edge_cases.json").read_text())
ELEMENTS = CASES["all_statuses"]["elements"]


def unordered(value):
    if isinstance(value, list):
        return sorted(json.dumps(item, sort_keys=True) for item in value)
    return {key: unordered(item) for key, item in value.items()} if isinstance(value, dict) else value


def summary(elements, cluster=""):
    return summarise(read_elements(json.dumps(elements).encode(), pytest.fail), moment(T0), cluster)


@pytest.mark.parametrize("name", CASES)
def test_the_metrics_and_documents_match_wmcore(name):
    case = CASES[name]
    queue = summary(case["elements"])
    assert unordered({name: wmstats_document(queue)[name] for name in case["metrics"]}) == unordered(case["metrics"])
    assert unordered(monit_documents(queue)) == unordered(case["monit_docs"])


def test_the_metrics_of_a_real_queue_match_wmcore(jobspool):
    path = shared("data/public/workqueue/real_1114.json")
    case, (document,) = json.loads(path.read_text()), jobspool.rows("queue", "--elements", path)
    assert unordered({name: document[name] for name in case["metrics"]}) == unordered(case["metrics"])
    assert {"agent_url", "agent_version", "timestamp", "total_query_time", "down_components"} < document.keys()
    flat = jobspool("queue", "--elements", path, "--format", "monit").stdout.splitlines()
    assert unordered(list(map(json.loads, flat))) == unordered(case["monit_docs"])
    assert b"NoPossibleSite 431 " in b" ".join(jobspool("queue", "--elements", path).stdout.split())


def test_the_blacklist_always_holds_and_a_site_counts_once():
    element = ELEMENTS[0] | {"Status": "Available", "Jobs": 4, "SiteWhitelist": ["A", "A", "B"], "SiteBlacklist": ["B"]}
    sites = summary([element | {"NoInputUpdate": True, "NoPileupUpdate": True}]).uniqueJobsPerSite["Available"]
    assert {name: work.sum_jobs for name, work in sites.items()} == {"A": 4}


WAITING_ELEMENTS = st.builds(
    Element,
    Status=st.just("Available"),
    Jobs=st.integers(0, 19),
    SiteWhitelist=st.lists(st.sampled_from("ABCDE"), unique=True).map(tuple),
)


@given(st.lists(WAITING_ELEMENTS, max_size=30))
def test_exact_shares_add_up_to_the_jobs_and_never_exceed_the_rounded_ones(elements):
    with patch("collector.queue.engine._MAX_SITE_SETS", 5):
        queue = summarise(elements, moment(T0), "")
    exact, unique, possible = (
        getattr(queue, f"{kind}JobsPerSite")["Available"] for kind in ("exact", "unique", "possible")
    )
    assert math.isclose(sum(w.sum_jobs for w in exact.values()), sum(e.Jobs for e in elements), abs_tol=1e-4)
    assert all(exact[site].sum_jobs <= unique[site].sum_jobs <= possible[site].sum_jobs for site in exact)


LINES = "\n".join(json.dumps(element | {"note": "é"}, ensure_ascii=False) for element in ELEMENTS)
COUCH = "WMCore.WorkQueue.DataStructs.WorkQueueElement.WorkQueueElement"


@pytest.mark.parametrize(
    "data",
    [
        LINES.encode(),
        codecs.BOM_UTF8 + LINES.replace("\n", "\r\n\r\n").encode(),
        LINES.replace("\n", "\r").encode(),
        json.dumps(ELEMENTS, indent=2).encode("utf-16"),
        gzip.compress(LINES.encode(), mtime=0),
        json.dumps([{COUCH: element} for element in ELEMENTS]).encode(),
    ],
    ids=range(6),
)
def test_common_file_formats_give_the_same_summary(data):
    assert summarise(read_elements(data, pytest.fail), moment(T0), "") == summary(ELEMENTS)


def test_an_invalid_element_is_reported_and_skipped(jobspool, tmp_path):
    bad = '{"Status": "Odd", "Jobs": 1}\n{"Status": "Done", "Jobs": -1}\n{"Status"\n'
    (path := tmp_path / "e.jsonl").write_text(bad + LINES)
    done = jobspool("queue", "--elements", path, "--format", "json", code=3)
    assert all(f"e.jsonl line {text}" in done.stderr for text in ('1: Status is "Odd"', "2: Jobs is -1", "3: "))
    assert sum(work["num_elem"] for work in json.loads(done.stdout)["workByStatus"].values()) == len(ELEMENTS)
    for text, message in (("[\n{},\n,]", "line 3"), ("hello", "no valid element"), ("", "is empty")):
        path.write_text(text)
        done = jobspool("queue", "--elements", path, code=1)
        assert message in done.stderr and not done.stdout


@pytest.mark.parametrize(
    ("encoding", "template", "message"),
    [
        ("latin-1", "{}", "e.json line 1 is not valid UTF-8. Save the file as UTF-8"),
        ("latin-1", "[{}]", "e.json element 1 is not valid UTF-8. Save the file as UTF-8"),
        ("utf-16-le", "[{}]", "e.json: the file looks like UTF-16"),
        ("utf-16-be", "{}", "e.json: the file looks like UTF-16"),
        ("utf-32", "[{}]", "e.json: the file is not valid UTF-8. Save it as UTF-8"),
    ],
)
def test_a_file_that_is_not_utf8_gets_a_clear_error(jobspool, tmp_path, encoding, template, message):
    text = template.format('{"Status": "Available", "Jobs": 1, "SiteWhitelist": ["Zürich"]}')
    (path := tmp_path / "e.json").write_bytes(text.encode(encoding))
    done = jobspool("queue", "--elements", path, code=1)
    assert message in done.stderr and not done.stdout


def test_only_the_line_that_is_not_utf8_is_skipped():
    problems = []
    data = b'{"Status": "Done", "Jobs": 1, "ChildQueueUrl": "\xfc"}\n' + LINES.encode()
    assert len(list(read_elements(data, problems.append))) == len(ELEMENTS)
    assert problems == ["line 1 is not valid UTF-8. Save the file as UTF-8"]


@pytest.mark.parametrize(("bands", "expected"), [("1000", {0: 2, 1000: 1, 7000: 1}), ("10,1000", {10: 2, 1000: 2})])
def test_priorities_can_be_banded(jobspool, bands, expected):
    data = json.dumps([{"Status": "Available", "Jobs": 1, "Priority": n} for n in (5, 999, 1000, 7500)]).encode()
    done = jobspool("queue", "--elements", "-", "--priority-bands", bands, "--format", "json", input=data)
    works = json.loads(done.stdout)["workByStatusAndPriority"]["Available"]
    assert {work["priority"]: work["num_elem"] for work in works} == expected


def test_archived_summaries_are_found_by_time_and_can_be_queried(jobspool):
    queues = [summary(ELEMENTS[:count], "lab") for count in (1, 2)]
    queues[1].time = moment(T0 + 600)
    jobspool("import", "-", input=b"\n".join(make_record(queue).line for queue in queues))
    found = [jobspool.rows("queue", "--at", iso(T0 + later))[0] for later in (599, 600, 9000)]
    assert found == [wmstats_document(queues[n]) for n in (0, 1, 1)]
    assert "No queue summary" in jobspool("queue", "--at", iso(T0 - 1), code=1).stderr
    assert jobspool.rows("sql", "SELECT sum(num_elem) AS n FROM queue_workByAgentAndStatus") == [{"n": 3}]
    assert "Slurm was not found" in jobspool("queue", code=2).stderr
