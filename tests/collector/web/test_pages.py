"""The web view's answers, without a browser."""

import csv
import html
import io
import itertools
import random
import re
import shutil
import threading
import time

import pytest

from collector.config.site import Site
from collector.self_service import source as self_service_source
from collector.self_service.owners import AccountOwner
from collector.web import parameters
from collector.web.app import create_app
from collector.web.recent import RecentResults
from spool.batch import deliver
from spool.merge.merge import merge
from spool.records.check import Checker
from tests.collector.jobs.generated_records import attempt, own_record, steady, take
from tests.collector.self_service.content_site import ContentSite
from tests.support import T0, drop, iso, parts, sample

EVIL = "<script>alert(1)</script>\"'><img src=x onerror=alert(2)>"
FORMULA = "=HYPERLINK(1)"
#: In seconds since T0. The tests' records are a little older than this.
NOW = int(time.time()) - T0


def client_of(jobspool):
    return create_app(Site.find(jobspool.root, jobspool.config, None, {})).test_client()


def text_of(response):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", response.text)).split())


def links_of(response):
    return [html.unescape(url) for url in re.findall(r'href="(/[^"]*)"', response.text)]


def crawl(client, limit=400):
    """Yield the response to each link that can be reached, by URL. Of links that differ only in order, one is taken."""
    seen, waiting = set(), ["/"]
    while waiting and len(seen) < limit:
        url = waiting.pop(0)
        shape = re.sub(r"[?&](sort|from|to|at)=[^&]*", r"&\1", url)
        if shape not in seen and not url.startswith("/static"):
            seen.add(shape)
            response = client.get(url)
            yield url, response
            waiting += links_of(response) if response.mimetype == "text/html" else []


def nodes_record(seconds, *groups):
    return own_record(
        "nodes", seconds, groups=[{"names": [names], "cpus": 4, "states": ["IDLE"]} | more for names, more in groups]
    )


def drained(reason):
    return {"states": ["IDLE", "DRAIN"], "reason": reason, "reason_user": EVIL, "reason_time": iso(T0 + NOW - 900)}


@pytest.fixture
def odd_site(jobspool):
    named = dict.fromkeys(("name", "user", "account", "site", "work_directory"), EVIL)
    take(
        jobspool,
        attempt(1, NOW - 3000, None, **named),
        attempt(2, NOW - 3000, NOW - 2000, "c2", name=FORMULA, user="a[b]*", account=FORMULA),
        attempt(3, NOW - 3000, NOW - 2000, "c2", user="ab"),
        *steady("c1", 1, NOW - 3000, NOW, cores=0.5),
        *(nodes_record(NOW - ago, ("c[1-2]", {}), ("c3", drained(EVIL))) for ago in (600, 0)),
    )
    return client_of(jobspool)


def test_every_link_leads_to_a_page_and_users_text_stays_text(odd_site):
    pages = dict(crawl(odd_site, limit=120))
    assert {url.partition("?")[0] for url in pages} >= {
        "/",
        "/jobs/1",
        "/nodes",
        "/nodes/c3",
        "/usage/report",
        "/jobs.csv",
    }
    for url, response in pages.items():
        assert response.status_code == 200, (url, text_of(response))
        assert "default-src 'none'" in response.headers["Content-Security-Policy"]
        if response.mimetype == "text/html":
            assert "<img" not in response.text and "<script>" not in response.text, url
    for url in ("/", "/jobs", "/jobs/1", "/nodes", "/usage"):
        assert EVIL in text_of(odd_site.get(url)), url
    for url, field in (("/jobs.csv", "name"), ("/usage.csv?by=account", "account")):
        values = {row[field] for row in csv.DictReader(io.StringIO(odd_site.get(url).text))}
        assert {EVIL, f"'{FORMULA}"} <= values


def test_a_link_to_a_user_selects_only_that_user(odd_site):
    (url,) = (url for url in links_of(odd_site.get("/jobs/2")) if url.startswith("/jobs?user"))
    assert "1 job since" in text_of(odd_site.get(url))


@pytest.mark.parametrize(
    ("url", "status", "text"),
    [
        ("/jobs?from=soon", 400, "Parameter from: Invalid time 'soon'"),
        ("/jobs?from=1d&from=2d", 400, "from is given more than once"),
        ("/jobs?from=1d&to=2d", 400, "its start is after its end"),
        ("/jobs?page=0", 400, "Parameter page: Invalid number '0'"),
        ("/jobs?sort=wastd", 400, "Did you mean wasted?"),
        ("/jobs?usr=ann", 400, "Unknown parameter 'usr'. Did you mean user?"),
        ("/jobs?outcome=dead", 400, "Invalid outcome 'dead'"),
        pytest.param("/jobs?user=" + "b*," * 1001, 400, "has 1,001 wildcards (*). Use at most 1,000", id="wildcards"),
        ("/jobs?max_efficiency=30", 400, "Parameter max_efficiency: Invalid efficiency '30'. Use a percentage"),
        ("/jobs?node=c[1", 400, "c[1"),
        ("/jobs?me=1&user=bob", 400, "either your own jobs or a user"),
        ("/jobs/abc", 400, "Invalid job ID 'abc'"),
        ("/compare?id=1", 400, "Give from 2 to 6 job IDs"),
        ("/usage?by=colour", 400, "Invalid key 'colour' for the parameter by"),
        ("/jobs?to=all", 400, "Parameter to: Invalid time 'all'"),
        ("/jobs?node=a[1-99999]&node=b[1-99999]", 400, "Parameter node"),
        ("/usage?cluster=other", 404, "No records of cluster 'other'"),
        ("/nodes?state=sad", 400, "Parameter state: Invalid value 'sad'"),
        ("/jobs/99", 404, "Job 99 not found."),
        ("/jobs/1?attempt=5", 404, "Job 1 has no attempt 5."),
        ("/nodes/c99", 404, "No records of node 'c99'"),
        ("/?cluster=other", 404, "No records of cluster 'other'"),
        ("/sql", 404, "There is no such page."),
        ("/static/app.py", 404, "There is no such page."),
        ("/jobs?user=nobody", 200, "No jobs match"),
        ("/jobs?page=9", 200, "The list ends before this page"),
        ("/usage?user=nobody", 200, "No jobs match"),
        ("/nodes?state=down", 200, "No nodes match"),
    ],
)
def test_a_request_without_an_answer_says_why(odd_site, url, status, text):
    response = odd_site.get(url)
    assert (response.status_code, text in text_of(response)) == (status, True), text_of(response)


def test_no_parameter_causes_an_internal_error(odd_site):
    rng = random.Random(1)
    values = [
        "",
        " ",
        "0",
        "-1",
        "1",
        "9" * 30,
        "nan",
        "inf",
        "1e400",
        "\0",
        "é",
        "%",
        "*",
        "[",
        ",",
        "a,b",
        EVIL,
        "all",
    ]
    values += ["0001-01-01", "9999-12-31", "1970-01-01", "9999y", "now+100y", "day", "size", "name", "nodes", "-nodes"]
    selection = [*parameters.RANGE, *parameters.FILTERS]
    pages = {
        "/jobs": [*selection, "q", "sort", "page"],
        "/jobs.csv": selection,
        "/usage": [*parameters.RANGE, "by", "sort", "page"],
        "/usage/report": parameters.RANGE,
        "/jobs/1": [*parameters.RANGE, "attempt", "at"],
        "/nodes": ["node", "state", "cluster"],
        "/nodes/c1": parameters.RANGE,
        "/compare": ["id"],
    }
    for path, names in pages.items():
        cases = list(itertools.product(names, values))
        for name, value in rng.sample(cases, min(len(cases), 60)):
            for chosen in ([(name, value)], [(name, value), rng.choice(cases)]):
                response = odd_site.get(path, query_string=chosen)
                assert response.status_code < 500 and response.data, (path, chosen)


def test_nothing_can_be_changed(odd_site):
    assert {odd_site.open("/jobs", method=method).status_code for method in ("POST", "PUT", "DELETE")} == {405}


def test_an_empty_default_root_is_not_taken_for_the_archive(tmp_path):
    (tmp_path / "site.toml").write_text('cluster = "lab"\n[slurm]\nenabled = false\n')
    site = Site.find(None, tmp_path / "site.toml", None, {"XDG_STATE_HOME": str(tmp_path)})
    (site.root / "spool/c1").mkdir(parents=True)
    client = create_app(site).test_client()
    assert "has no records that this account can read" in text_of(client.get("/jobs"))
    drop(site.root, "c1", "a.jsonl", sample())
    assert client.get("/jobs").status_code == 200


def test_an_empty_root_and_damage_are_explained(jobspool):
    assert "has no records that this account can read" in text_of(client_of(jobspool).get("/"))
    take(jobspool, attempt(1, NOW - 9000, NOW - 8000), attempt(2, NOW - 90000, NOW - 89000))
    parts(jobspool.root, "lifecycle")[0].write_bytes(b"damaged")
    text = text_of(client_of(jobspool).get("/jobs"))
    assert "this page may be incomplete" in text and "1 job since" in text
    for url in ("/jobs.csv", "/usage.csv"):
        response = client_of(jobspool).get(url)
        assert response.status_code == 503 and "The file would be incomplete" in text_of(response)


@pytest.mark.parametrize("fault", ["missing", "damaged", "behind"])
def test_a_large_archive_is_not_listed_without_its_tables(jobspool, monkeypatch, fault):
    start = NOW - 3 * 86400
    take(jobspool, *(attempt(number, start, start + 600, name="run") for number in (1, 2, 3)))
    jobspool("collect", "--flush")
    monkeypatch.setattr("collector.jobs.computing_limit.MAX_RECORDS", 2)
    assert "3 jobs since" in text_of(client_of(jobspool).get("/jobs"))
    if fault == "missing":
        shutil.rmtree(jobspool.root / "state")
    elif fault == "damaged":
        for path in (*jobspool.root.glob("state/tables/jobs-*"), *jobspool.root.glob("state/tables/span-*")):
            path.write_bytes(b"damaged")
    else:
        store = Site.find(jobspool.root, jobspool.config, None, {}).store
        deliver(store.spool, "late", [Checker("lab").check(attempt(4, start, start + 600))])
        merge(store, "lab", time.time(), flush=True, grace_seconds=0)
    client = client_of(jobspool)
    for url in ("/jobs", "/jobs.csv", "/usage", "/nodes/c1?from=7d"):
        assert client.get(url).status_code == 503 and "jobspool summarise" in text_of(client.get(url)), url
    assert client.get("/jobs?q=1", follow_redirects=True).status_code == 200
    assert client.get("/jobs?from=1h").status_code == 200
    monkeypatch.setattr("collector.jobs.computing_limit.MAX_RECORDS", 4)
    assert " jobs since" in text_of(client_of(jobspool).get("/jobs"))


def test_links_lead_to_their_own_attempt_although_ids_were_reused(jobspool):
    def task(index, start, **more):
        return attempt(10 + index, start, start + 600, array_job_id=10, array_task_id=index, **more)

    take(
        jobspool,
        attempt(1, 0, 600, name="old", outcome="failed", state="FAILED"),
        attempt(1, 700, 900, name="old", attempt=2),
        attempt(1, NOW - 9000, NOW - 8000, name="between", user="bob"),
        attempt(1, NOW - 900, NOW - 600, name="new"),
        *(task(index, 0, name="tasks") for index in (1, 2)),
        attempt(10, NOW - 900, NOW - 600, name="unrelated"),
    )
    client = client_of(jobspool)

    def shown(url):
        return re.search(r"Name (\w+).*?(?:Outcome (\w+)|$)", text_of(client.get(url))).groups()

    def link_on(url, text):
        return html.unescape(re.search(rf'href="([^"]*)">{text}<', client.get(url).text)[1])

    urls = [url for url in links_of(client.get("/jobs?from=all")) if url.startswith("/jobs/1?")]
    assert list(map(shown, urls)) == [(name, "succeeded") for name in ("new", "between", "old")] + [("old", "failed")]
    assert shown(link_on(urls[2], "Attempt 1")) == ("old", "failed")
    assert shown(link_on(urls[3], "Attempt 2")) == ("old", "succeeded")
    assert shown(link_on(link_on("/jobs?from=all", "10_1"), "All parts of job 10"))[0] == "tasks"
    assert "6 jobs since" in text_of(client.get(link_on(urls[3], "Jobs of ann")))
    hidden = re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', client.get(urls[3]).text)
    assert "Outcome FAILED COMPLETED" in text_of(client.get("/compare", query_string=[*hidden, ("id", "10")]))


def test_links_keep_the_cluster_and_reach_back_to_the_last_records(jobspool):
    start = NOW - 20 * 86400
    take(
        jobspool,
        attempt(1, NOW - 900, None),
        attempt(2, start, None, cluster="two"),
        attempt(3, start, start + 60, cluster="two"),
    )
    client = client_of(jobspool)
    (running,) = {
        url for url in links_of(client.get("/?cluster=two")) if "outcome=running" in url and "partition" not in url
    }
    assert "1 job since" in text_of(client.get(running))
    (of_user,) = (url for url in links_of(client.get("/jobs/2")) if url.startswith("/jobs?user"))
    assert "2 jobs since" in text_of(client.get(of_user))


def test_the_search_ignores_case(odd_site):
    assert "1 job since" in text_of(odd_site.get("/jobs?q=hyperLINK("))


def test_the_groups_of_10000_nodes_lead_to_each_node(jobspool):
    groups = ("n[00001-04999,05001-09990]", {}), ("n05000", drained("fan")), ("gpu[01-10]", {})
    take(jobspool, *(nodes_record(NOW - ago, *groups) for ago in (600, 0)), attempt(1, NOW - 500, None, "gpu[01-02]"))
    client = client_of(jobspool)
    response = client.get("/nodes")
    assert "2 busy 9,997 idle 1 drained" in text_of(response) and len(response.data) < 40_000
    tiles = re.findall(r'class="tile (\w+)" href="([^"]*)"', response.text)
    (url,) = (html.unescape(url) for state, url in tiles if state == "drained")
    of_group = client.get(url)
    assert "n05000 drained" in text_of(of_group) and of_group.text.count('class="tile ') == 200
    assert client.get("/nodes?state=drained").text.count('class="tile ') == 1


def test_a_researcher_sees_only_their_own_jobs(tmp_path, monkeypatch):
    site, secret = ContentSite(tmp_path, monkeypatch), "zq7secret"
    site.now = T0 + NOW
    fields = dict.fromkeys(("name", "account", "site", "work_directory"), secret)
    site.collect(
        attempt(1, NOW - 3000, NOW - 1800),
        attempt(2, NOW - 3000, NOW - 1800, user="bob", **fields),
        *steady("c1", 1, NOW - 3000, NOW - 1800),
    )
    shutil.rmtree(site.site.root)
    visible = [site.path(site.user("ann"))]
    for name in ("visible_directories", "own_directories"):
        monkeypatch.setattr(self_service_source, name, lambda _: visible)
    monkeypatch.setattr("collector.jobs.selection.user_name", lambda _: "ann")
    client = create_app(site.site).test_client()
    assert "Your recent jobs" in text_of(client.get("/")) and "1 job since" in text_of(client.get("/"))
    pages = dict(crawl(client, limit=60))
    assert "Busy CPUs" in client.get("/jobs/1").text and not any(url.startswith("/nodes") for url in pages)
    assert all(response.status_code == 200 and secret not in response.text for response in pages.values())
    statuses = [client.get(url).status_code for url in ("/jobs/2", "/compare?id=1&id=2", "/nodes", "/nodes/c1")]
    assert statuses == [404, 404, 403, 403]
    visible.append(site.path(AccountOwner("lab", secret)))
    assert secret in client.get("/usage").text
    visible.pop()
    assert secret not in client.get("/usage").text


def test_requests_that_come_together_share_one_result():
    results, calls = RecentResults(max_count=2), []

    def compute():
        calls.append(time.sleep(0.05))
        return len(calls)

    threads = [threading.Thread(target=results.get, args=("key", compute)) for _ in range(5)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (results.get("key", compute), results.get("other", compute)) == (1, 2)
