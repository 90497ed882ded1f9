"""The pages that the collector prepares are the same as computed ones, and are used only while they are current."""

import os
import random
import re
import shutil
import time
from contextlib import contextmanager
from types import SimpleNamespace
from unittest.mock import patch

import pytest

from collector.archive.reader import Archive
from collector.cluster import prepared
from collector.config.site import Site
from collector.jobs import computing_limit
from collector.jobs.sums import KEYS
from collector.jobs.tables import update
from collector.service.summaries import prepare_pages, refresh_tables, summarise, update_all
from collector.summaries.published import directory_of, grant_lease
from collector.web import answers
from collector.web.app import create_app
from spool.archive.prune import Retention, prune
from spool.control import stop_when
from spool.merge.importing import import_records
from spool.records.times import DAY, HOUR
from spool.report import Report
from tests.collector.jobs.generated_records import attempt, own_record, steady
from tests.collector.web.test_pages import links_of, text_of
from tests.support import T0, iso, parts

#: In seconds since T0. That is 14:00 UTC.
NOW = 40 * DAY + 23 * HOUR
MAIN_PAGES = ["/", "/nodes", "/usage"]
OTHER_RANGES = {"usage-today", "usage-7d", "usage-12mo", "usage-all"}


class LargeSite:
    """A site whose readers trust the collector, with a clock that the test sets."""

    def __init__(self, root, monkeypatch):
        self.root, self.now, self.config = root, T0 + NOW, root.with_name("jobspool.toml")
        self.configure()
        monkeypatch.setattr(time, "time", lambda: self.now)
        monkeypatch.setattr(update, "_FEW_JOBS", -1)

    def configure(self, zone="UTC", price=0.02):
        self.config.write_text(f'cluster = "lab"\ntimezone = "{zone}"\n[prices]\ncore_hour = {price}\n')
        self.site = Site.find(self.root, self.config, None, {})

    def take(self, *lines):
        path = self.root.with_name("input.jsonl")
        path.write_bytes(b"\n".join(lines))
        assert not import_records(self.site.store, "lab", self.now, [path]).rejected

    def collect(self, *lines):
        self.take(*lines)
        update_all(self.site)

    def file(self, name):
        return self.root / "state" / "pages" / name

    def get(self, url):
        response = create_app(self.site).test_client().get(url)
        assert response.status_code == 200, text_of(response)
        return response

    def pages(self, urls):
        client = create_app(self.site).test_client()
        return {url: client.get(url).text for url in urls}

    def computed(self, urls):
        with patch.object(prepared.Prepared, "get", return_value=None):
            return self.pages(urls)


@contextmanager
def nothing_computed():
    def refuse(*_):
        raise AssertionError("computed")

    with (
        patch.multiple(answers, present_of=refuse, usage_view=refuse),
        patch.multiple(answers.page_figures, days_of=refuse, last_times_of=refuse),
    ):
        yield


def heartbeat(seconds):
    return own_record("heartbeat", seconds, node="head", role="collector", sources=[{"name": "merge", "ok": True}])


def nodes_record(seconds, drained, cluster="lab"):
    reason = {"states": ["IDLE", "DRAIN"], "reason": "fan", "reason_user": "root", "reason_time": iso(T0 + seconds)}
    groups = [
        {"names": [f"c[1-{drained - 1},{drained + 1}-300]"], "states": ["IDLE"]},
        {"names": [f"c{drained}"]} | reason,
    ]
    return own_record("nodes", seconds, cluster=cluster, groups=[group | {"cpus": 8} for group in groups])


def random_records(rng, clusters):
    for cluster in clusters:
        for job in range(1, 70):
            start = NOW - rng.randrange(HOUR, rng.choice([2, 9, 39]) * DAY)
            end = start + rng.randrange(60, 3 * DAY)
            fields = {
                "cluster": cluster,
                "user": rng.choice([None, *(f"user{number}" for number in range(12))]),
                "account": rng.choice(["bio", "bio", "phys", "b*", "bio,phys", None]),
                "site": rng.choice(["normal", "gpu"]),
                "had": rng.choice(["cpu=1", "cpu=4,mem=2G", "cpu=8,gres/gpu=1"]),
                "wait": rng.randrange(HOUR),
            }
            if end < NOW:
                fields |= {
                    "cpu": rng.choice([None, (end - start) // 3]),
                    "consumed_energy_joules": rng.randrange(10**8),
                }
            yield attempt(job, start, end if end < NOW else None, f"c{rng.randrange(1, 300)}", **fields)
        for seconds in range(NOW - 10 * DAY, NOW + 1, 6 * HOUR):
            yield nodes_record(seconds, rng.randrange(5, 8), cluster)
    yield attempt(100, NOW - 2 * HOUR, None)
    yield from steady("c1", 100, NOW - 2 * HOUR, NOW, cores=0.5)
    yield heartbeat(NOW - 10)


@pytest.fixture
def large(root, monkeypatch):
    return LargeSite(root, monkeypatch)


@pytest.fixture
def running(large):
    large.collect(attempt(1, NOW - HOUR, None), nodes_record(NOW - 600, 5), nodes_record(NOW, 5), heartbeat(NOW))
    return large


@pytest.mark.parametrize(
    ("seed", "zone", "clusters"),
    [(1, "UTC", ["lab"]), (2, "Asia/Kolkata", ["lab"]), (3, "America/New_York", ["lab", "other"])],
)
def test_prepared_pages_equal_computed_ones(large, seed, zone, clusters):
    large.configure(zone)
    large.collect(*random_records(random.Random(seed), clusters))
    urls = [*MAIN_PAGES, "/usage?by=user&sort=-jobs", "/usage?by=partition", "/usage?account=phys"]
    urls += ["/usage?partition=gpu", "/nodes?state=idle", "/nodes?state=busy", "/nodes?node=c[1-9],c20.lab"]
    urls += [f"{url}?cluster={name}" for url in MAIN_PAGES for name in clusters if len(clusters) > 1]
    urls += [url for url in links_of(large.get("/usage")) if "account=bio&" in url and url.startswith("/usage?")]
    for url in links_of(large.get("/usage")):
        if re.fullmatch(r"/usage\?from=(today|7d|30d|12mo|all)", url):
            urls += [f"{url}&by={key}" for key in KEYS if key != "name"]
            urls += [link for link in links_of(large.get(url)) if link.startswith("/usage?") and "=phys&" in link]
    assert {"/usage?from=all&account=phys&by=user", "/usage?from=12mo&by=quarter"} < set(urls)
    with nothing_computed():
        pages = large.pages(urls)
    assert not any("Internal error" in page for page in pages.values())
    others = ["/usage?account=b*", "/usage?account=bio,phys", "/usage?account=bio&user=user1", "/usage?by=name"]
    others += ["/usage?node=c[1-99]", "/usage?max_efficiency=0.3", "/usage?from=8d", "/usage?to=1d"]
    others += ["/usage?from=7d&to=1d", "/usage?by=day,user"]
    for url, expected in large.computed(urls + others).items():
        assert (pages.get(url) or large.get(url).text) == expected, url


def test_prepared_years_equal_computed_ones(large):
    large.configure("Europe/Oslo")
    rng = random.Random(1)
    starts = [NOW - days * DAY for days in range(50, 500, 30)]
    jobs = [
        attempt(job, start, start + rng.randrange(40 * DAY), account=rng.choice(["bio", "phys"]), user=f"u{job % 3}")
        for job, start in enumerate(starts, 2)
    ]
    large.collect(*jobs, attempt(1, NOW - HOUR, None), nodes_record(NOW - 450 * DAY, 5), nodes_record(NOW, 5))
    views = [*(f"by={key}" for key in KEYS if key != "name"), "account=bio"]
    urls = [f"/usage?from={start}&{view}" for start in ("all", "12mo") for view in views]
    urls.remove("/usage?from=all&by=day")  # that has too many days
    with nothing_computed():
        pages = large.pages(urls)
    assert pages == large.computed(urls)
    assert "by month and user" in pages["/usage?from=all&by=user"]
    assert "by month and account" in text_of(large.get("/usage?from=all&by=day"))


@pytest.mark.parametrize("odd", [attempt(2, 9 - T0, NOW - HOUR, wait=0), nodes_record(9 - T0, 5)])
def test_all_time_is_not_prepared_if_a_record_is_of_1970(running, odd):
    running.collect(odd)
    with nothing_computed():
        running.get("/usage?from=12mo")
        assert "Internal error" in running.pages(["/usage?from=all"])["/usage?from=all"]
    assert "Jobs at any time" in text_of(running.get("/usage?from=all"))


def test_today_does_not_stay_empty_after_midnight(running, monkeypatch):
    midnight = NOW + 10 * HOUR
    running.now = T0 + midnight - 60
    running.collect(nodes_record(midnight - 60, 5))
    monkeypatch.setattr(prepared, "_OTHER_PAUSE_FACTOR", 10**9)
    running.now += 90
    prepare_pages(running.site, in_any_case=False)
    running.now += 300
    running.take(nodes_record(midnight + 330, 5))
    refresh_tables(running.site, in_any_case=True)
    prepare_pages(running.site, in_any_case=False)
    with nothing_computed():
        assert "Hours are counted up to 2025-07-27 00:05" in text_of(running.get("/usage?from=today"))


def test_links_lead_to_prepared_pages_if_the_cluster_has_a_full_name(large):
    large.config.write_text('cluster = "lab"\n[aliases]\nlab = "lab.example.org"\n')
    large.site = Site.find(large.root, large.config, None, {})
    large.collect(*random_records(random.Random(1), ["lab"]))
    with nothing_computed():
        overview = large.get("/")
        assert "Cluster lab.example.org" in text_of(overview)
        urls = [url for url in links_of(overview) if url.startswith("/usage") and "account=" not in url]
        assert len(urls) == 2 and all(map(large.get, urls))


def test_a_kept_map_of_nodes_has_the_links_of_each_request(running):
    client = create_app(running.site).test_client()
    for prefix in ("/one", "/two"):
        urls = links_of(client.get("/nodes", base_url=f"http://localhost{prefix}"))
        assert any("/nodes/c5" in url for url in urls) and all(url.startswith(prefix) for url in urls)


def test_a_page_says_how_old_its_figures_are(running):
    running.now += 300
    prepare_pages(running.site, in_any_case=True)
    running.now += 300
    with nothing_computed():
        assert "14:05 UTC Jobs as of 2025-07-26 14:00" in text_of(running.get("/"))
        assert "Nodes as of 2025-07-26 14:00" in text_of(running.get("/"))
        assert "Hours are counted up to 2025-07-26 14:00" in text_of(running.get("/usage"))
        assert "As Slurm showed them at 2025-07-26 14:00" in text_of(running.get("/nodes"))


@pytest.mark.parametrize("fault", ["missing", "damaged", "empty", "stopped", "import", "price", "zone"])
def test_what_is_not_current_is_computed(running, fault):
    if fault == "missing":
        shutil.rmtree(running.file(""))
    elif fault in ("damaged", "empty"):
        for path in running.file("").iterdir():
            path.write_bytes(path.read_bytes()[:-9] + b"damaged.." if fault == "damaged" else b"")
    elif fault == "stopped":
        running.now += HOUR
    elif fault == "import":
        running.take(attempt(2, NOW - 3 * DAY, NOW - 2 * DAY))
    else:
        running.configure(**({"price": 5} if fault == "price" else {"zone": "Asia/Tokyo"}))
    reader = prepared.Prepared(Archive.of(running.site), running.site.zone)
    assert reader.get(answers.page_figures.LAST_TIMES) is None
    assert running.pages(MAIN_PAGES) == running.computed(MAIN_PAGES)


@pytest.mark.parametrize("change", ["import", "prune", "restore"])
def test_a_change_of_the_past_ends_the_pause(running, change, monkeypatch, tmp_path):
    monkeypatch.setattr(prepared, "_PAUSE_FACTORS", dict.fromkeys(prepared._PAUSE_FACTORS, 10**9))
    archive = running.root / "archive"
    shutil.copytree(archive, tmp_path / "backup")
    running.collect(attempt(2, NOW - 9 * DAY, NOW - 8 * DAY))
    before = running.pages(MAIN_PAGES)
    if change == "import":
        running.take(attempt(3, NOW - 3 * DAY, NOW - 2 * DAY))
    elif change == "prune":
        assert prune(running.site.store, Retention({"lifecycle": 5 * DAY}), running.now, Report(), dry_run=False)
    else:
        shutil.rmtree(archive)
        shutil.copytree(tmp_path / "backup", archive)
    running.now += 1
    summarise(running.site)
    refresh_tables(running.site, in_any_case=False)
    assert running.pages(MAIN_PAGES) == running.computed(MAIN_PAGES) != before
    prepare_pages(running.site, in_any_case=False)
    with nothing_computed():
        pages = running.pages(MAIN_PAGES)
    assert pages == running.computed(MAIN_PAGES)


def test_a_routine_commit_does_not_end_the_pause(running, monkeypatch):
    monkeypatch.setattr(prepared, "_PAUSE_FACTORS", dict.fromkeys(prepared._PAUSE_FACTORS, 10**9))
    prepare_pages(running.site, in_any_case=True)
    running.now += 60
    running.take(attempt(2, NOW - 600, NOW))
    refresh_tables(running.site, in_any_case=False)
    with nothing_computed():
        assert "Hours are counted up to 2025-07-26 14:00" in text_of(running.get("/usage"))


def test_the_collector_does_not_compute_a_large_archive_in_place_of_damaged_tables(running, monkeypatch):
    monkeypatch.setattr(computing_limit, "MAX_RECORDS", 0)
    for path in directory_of(running.site.store).glob("jobs-*"):
        path.write_bytes(b"damaged")
    with patch("collector.jobs.many_jobs.computed_rows", side_effect=AssertionError("computed")):
        assert prepare_pages(running.site, in_any_case=True).note == "waiting for the query tables"


def test_a_collector_that_is_stopping_prepares_nothing(running):
    shutil.rmtree(running.file(""))
    with stop_when(lambda: True):
        prepare_pages(running.site, in_any_case=True)
    assert not running.file("").exists()


def test_files_that_nobody_will_use_are_deleted(running, monkeypatch):
    running.file(".left-by-a-killed-collector").write_bytes(b"")
    prepare_pages(running.site, in_any_case=False)
    assert set(os.listdir(running.file(""))) == {"present", "usage", *OTHER_RANGES}
    monkeypatch.setattr(update, "_FEW_JOBS", 200)
    update_all(running.site)
    assert os.listdir(running.file("")) == []


def test_the_present_expires_even_if_the_tables_are_still_trusted(running):
    running.now += HOUR
    grant_lease(running.site.store, running.now + 60)
    assert "As of 2025-07-26 15:00" in text_of(running.get("/"))


def test_a_stopped_collector_is_shown_before_the_figures_expire(running):
    running.collect(heartbeat(NOW + 1).replace(b'"ok":true', b'"ok":true,"interval_seconds":60'))
    running.now += 10
    prepare_pages(running.site, in_any_case=True)
    running.now += 200
    with nothing_computed():
        assert "Collector Failing" in text_of(running.get("/"))
        running.take(heartbeat(NOW + 200))
        assert "Collector Working" in text_of(running.get("/"))


def test_a_file_is_written_after_its_pause_and_usage_only_after_the_tables(running, monkeypatch):
    def written_after(seconds):
        before = {path: path.read_bytes() for path in running.file("").iterdir()}
        running.now += seconds
        prepare_pages(running.site, in_any_case=False)
        return {path.name for path, data in before.items() if path.read_bytes() != data}

    seconds = iter(range(0, 10**6, 2))
    monkeypatch.setattr(prepared, "time", SimpleNamespace(monotonic=lambda: next(seconds)))
    prepare_pages(running.site, in_any_case=True)
    assert written_after(90) == set()
    assert written_after(20) == {"present"}
    update.update_tables(Archive.of(running.site), update.Report(), in_any_case=True)
    assert written_after(1) == set()
    assert written_after(95) == {"usage"}
    grant_lease(running.site.store, running.now + DAY)
    assert written_after(200) == {"present", *OTHER_RANGES}
    assert written_after(9 * HOUR) == {"present"}
    assert written_after(HOUR) == {"present", "usage", *OTHER_RANGES}  # the ranges have moved at midnight


def test_a_range_with_too_many_jobs_is_left_to_the_server(running, monkeypatch):
    running.collect(attempt(2, NOW - 3 * DAY, NOW - 2 * DAY))
    monkeypatch.setattr(prepared, "_MAX_ATTEMPTS_OF_OTHER_RANGE", 1)
    prepare_pages(running.site, in_any_case=False)
    assert set(os.listdir(running.file(""))) == {"present", "usage", "usage-today"}
    assert "Jobs started 2" in text_of(running.get("/usage?from=7d"))


def test_a_pass_that_runs_out_of_time_leaves_the_other_files_to_the_next(running):
    shutil.rmtree(running.file(""))
    with stop_when(running.file("usage").exists):
        prepare_pages(running.site, in_any_case=False)
    assert set(os.listdir(running.file(""))) == {"present", "usage"}
    prepare_pages(running.site, in_any_case=False)
    assert set(os.listdir(running.file(""))) > OTHER_RANGES


@pytest.mark.parametrize(
    ("start", "midnight"), [("7d", "07-19"), ("1w", "07-19"), ("1mo", "06-26"), ("today", "07-26")]
)
def test_usage_starts_at_a_midnight_and_so_do_its_links(running, start, midnight):
    response = running.get(f"/usage?from={start}")
    assert f"Jobs since 2025-{midnight} 00:00" in text_of(response)
    to_jobs = [url for url in links_of(response) if url.startswith("/jobs?")]
    assert to_jobs and all(f"from=2025-{midnight}T00:00:00Z" in url for url in to_jobs)
    assert f"to 2025-{midnight} 00:00" in text_of(running.get(f"/usage?from=2mo&to={start}"))
    assert "Jobs since 2025-07-26 12:00" in text_of(running.get("/usage?from=2h"))


def test_damage_that_the_collector_met_is_shown(running):
    running.take(attempt(2, NOW - 3 * DAY, NOW - 2 * DAY))
    parts(running.root, "lifecycle")[0].write_bytes(b"damaged")
    update_all(running.site)
    with nothing_computed():
        assert "this page may be incomplete" in text_of(running.get("/usage"))


def test_only_readers_of_the_archive_get_the_prepared_figures(running):
    for path in (running.file(""), *running.file("").iterdir()):
        assert os.stat(path).st_mode & 0o007 == 0
    client = create_app(running.site).test_client()
    assert all(client.get(url).status_code == 200 for url in MAIN_PAGES)
    with patch("collector.web.visit.can_read_archive", return_value=False):
        assert all("no records that this account can read" in client.get(url).text for url in MAIN_PAGES)


def test_a_number_that_is_too_large_to_store_costs_only_its_own_answer(running):
    groups = [{"names": ["c[1-9999]"], "states": ["IDLE"], "cpus": 2**53 - 1}]
    running.now += 60
    running.collect(own_record("nodes", NOW + 60, groups=groups))
    assert "of 9,999" in text_of(running.get("/"))
    assert running.pages(MAIN_PAGES) == running.computed(MAIN_PAGES)


def test_a_small_site_prepares_nothing(large, monkeypatch):
    monkeypatch.setattr(update, "_FEW_JOBS", 200)
    large.collect(attempt(1, NOW - HOUR, None))
    assert not large.file("").exists()
