import codecs
import gzip
import json
import math
import random

import pytest

from collector.queue.documents import monit_documents, wmstats_document
from collector.queue.elements import Element, read_elements
from collector.queue.engine import summarise
from spool.records.record import make_record
from spool.records.times import moment
from tests.support import DATA, T0, iso, shared

CASES = json.loads((DATA / "workqueue/edge_cases.json").read_text())
SOME = CASES["all_statuses"]["elements"]


def unordered(value):
    if isinstance(value, list):
        return sorted(json.dumps(item, sort_keys=True) for item in value)
    return {key: unordered(item) for key, item in value.items()} if isinstance(value, dict) else value


def summary(elements, cluster=""):
    return summarise(read_elements(json.dumps(elements).encode(), pytest.fail), moment(T0), cluster)


@pytest.mark.parametrize("name", CASES)
def test_the_metrics_and_documents_are_wmcores(name):
    case = CASES[name]
    queue = summary(case["elements"])
    assert unordered({name: wmstats_document(queue)[name] for name in case["metrics"]}) == unordered(case["metrics"])
    assert unordered(monit_documents(queue)) == unordered(case["monit_docs"])


def test_so_are_those_of_a_real_queue(jobspool):
    path = shared("data/public/workqueue/real_1114.json")
    case, (document,) = json.loads(path.read_text()), jobspool.rows("queue", "--elements", path)
    assert unordered({name: document[name] for name in case["metrics"]}) == unordered(case["metrics"])
    assert {"agent_url", "agent_version", "timestamp", "total_query_time", "down_components"} < document.keys()
    flat = jobspool("queue", "--elements", path, "--format", "monit").stdout.splitlines()
    assert unordered(list(map(json.loads, flat))) == unordered(case["monit_docs"])
    assert b"NoPossibleSite 431 " in b" ".join(jobspool("queue", "--elements", path).stdout.split())


def test_the_blacklist_always_holds_and_a_site_counts_once():
    element = SOME[0] | {"Status": "Available", "Jobs": 4, "SiteWhitelist": ["A", "A", "B"], "SiteBlacklist": ["B"]}
    sites = summary([element | {"NoInputUpdate": True, "NoPileupUpdate": True}]).uniqueJobsPerSite["Available"]
    assert {name: work.sum_jobs for name, work in sites.items()} == {"A": 4}


def test_exact_shares_add_up_to_the_jobs_and_lie_below_the_rounded_ones(monkeypatch):
    monkeypatch.setattr("collector.queue.engine._MOST_SETS", 5)
    rng = random.Random(1)
    for _ in range(100):
        elements = [
            Element("Available", rng.randrange(20), SiteWhitelist=tuple(rng.sample("ABCDE", rng.randrange(5))))
            for _ in range(rng.randrange(30))
        ]
        queue = summarise(elements, moment(T0), "")
        exact, unique, possible = (
            getattr(queue, f"{kind}JobsPerSite")["Available"] for kind in ("exact", "unique", "possible")
        )
        assert math.isclose(sum(w.sum_jobs for w in exact.values()), sum(e.Jobs for e in elements), abs_tol=1e-4)
        assert all(exact[site].sum_jobs <= unique[site].sum_jobs <= possible[site].sum_jobs for site in exact)


LINES = "\n".join(json.dumps(element | {"note": "é"}, ensure_ascii=False) for element in SOME)
COUCH = "WMCore.WorkQueue.DataStructs.WorkQueueElement.WorkQueueElement"


@pytest.mark.parametrize(
    "data",
    [
        LINES.encode(),
        codecs.BOM_UTF8 + LINES.replace("\n", "\r\n\r\n").encode(),
        LINES.replace("\n", "\r").encode(),
        json.dumps(SOME, indent=2).encode("utf-16"),
        gzip.compress(LINES.encode(), mtime=0),
        json.dumps([{COUCH: element} for element in SOME]).encode(),
    ],
    ids=range(6),
)
def test_a_file_as_people_save_it_gives_the_same(data):
    assert summarise(read_elements(data, pytest.fail), moment(T0), "") == summary(SOME)


def test_a_bad_element_is_named_and_costs_only_itself(jobspool, tmp_path):
    bad = '{"Status": "Odd", "Jobs": 1}\n{"Status": "Done", "Jobs": -1}\n{"Status"\n'
    (path := tmp_path / "e.jsonl").write_text(bad + LINES)
    done = jobspool("queue", "--elements", path, "--format", "json", code=3)
    assert all(f"e.jsonl line {text}" in done.stderr for text in ('1: Status is "Odd"', "2: Jobs is -1", "3: "))
    assert sum(work["num_elem"] for work in json.loads(done.stdout)["workByStatus"].values()) == len(SOME)
    for text, said in (("[\n{},\n,]", "line 3"), ("hello", "no element that can be read"), ("", "is empty")):
        path.write_text(text)
        done = jobspool("queue", "--elements", path, code=1)
        assert said in done.stderr and not done.stdout


@pytest.mark.parametrize(("bands", "expected"), [("1000", {0: 2, 1000: 1, 7000: 1}), ("10,1000", {10: 2, 1000: 2})])
def test_priorities_can_be_banded(jobspool, bands, expected):
    data = json.dumps([{"Status": "Available", "Jobs": 1, "Priority": n} for n in (5, 999, 1000, 7500)]).encode()
    done = jobspool("queue", "--elements", "-", "--priority-bands", bands, "--format", "json", input=data)
    works = json.loads(done.stdout)["workByStatusAndPriority"]["Available"]
    assert {work["priority"]: work["num_elem"] for work in works} == expected


def test_archived_summaries_are_found_by_time_and_can_be_queried(jobspool):
    queues = [summary(SOME[:count], "lab") for count in (1, 2)]
    queues[1].time = moment(T0 + 600)
    jobspool("import", "-", input=b"\n".join(make_record(queue).line for queue in queues))
    found = [jobspool.rows("queue", "--at", iso(T0 + later))[0] for later in (599, 600, 9000)]
    assert found == [wmstats_document(queues[n]) for n in (0, 1, 1)]
    assert "no summary" in jobspool("queue", "--at", iso(T0 - 1), code=1).stderr
    assert jobspool.rows("sql", "SELECT sum(num_elem) AS n FROM queue_workByAgentAndStatus") == [{"n": 3}]
    assert "no Slurm here" in jobspool("queue", code=2).stderr
