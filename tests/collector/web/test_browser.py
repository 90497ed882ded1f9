"""The web view of the demo cluster in Chromium, with and without a prefix in its URLs."""

import csv
import threading
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect
from waitress import create_server

from collector.archive.reader import Archive
from collector.jobs.listing import list_jobs
from collector.web.app import create_app
from spool.query import Query
from tests.testbed.browser import running_browser

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    with running_browser() as running:
        yield running


@pytest.fixture(scope="module")
def rows(demo_site):
    return list(list_jobs(Archive.of(demo_site), Query()))


@contextmanager
def visiting(browser, site, prefix="", **options):
    """Fails if a page leaves the prefix, fetches from elsewhere, or complains in the console."""
    server = create_server(create_app(site), host="127.0.0.1", port=0, url_prefix=prefix)
    threading.Thread(target=server.run, daemon=True).start()
    base = f"http://127.0.0.1:{server.effective_port}{prefix}/"
    context, troubles = browser.new_context(**{"viewport": {"width": 1280, "height": 900}} | options), []
    context.set_default_timeout(60_000)
    page = context.new_page()
    page.base = base
    page.on("request", lambda request: request.url.startswith((base, "data:")) or troubles.append(request.url))
    page.on("console", lambda message: message.type not in ("error", "warning") or troubles.append(message.text))
    page.on("pageerror", lambda error: troubles.append(error))
    try:
        page.goto(base)
        yield page
    finally:
        context.close()
        server.close()
    assert not troubles


def follow(page, locator):
    with page.expect_navigation():
        locator.click()
    assert page.locator(".js-plotly-plot").count() == page.locator("script.plot").count()


def link(page, name):
    return page.get_by_role("link", name=name, exact=True).first


def column(page, header):
    headers = page.locator(".list th").all_inner_texts()
    return [text.strip() for text in page.locator(f".list td:nth-child({headers.index(header) + 1})").all_inner_texts()]


@pytest.mark.parametrize("prefix", ["", "/pun/sys/jobspool"])
def test_from_the_overview_to_a_wasteful_job_its_node_and_its_accounts_usage(browser, demo_site, rows, prefix):
    with visiting(browser, demo_site, prefix) as page:
        running = [row for row in rows if row.outcome == "running"]
        expect(page.locator(".card", has_text="Running jobs").locator("b")).to_have_text(str(len(running)))
        first = page.locator("section", has_text="Most wasteful").locator("td a").first
        (job,) = (row for row in running if row.full_id == first.inner_text())
        assert min(job.cpu_efficiency, job.gpu_efficiency or 1) < 0.75
        follow(page, first)
        expect(page.locator("h1")).to_contain_text(f"Job {job.full_id}")
        assert page.locator(".js-plotly-plot .scatterlayer .trace").count() >= 4
        follow(page, link(page, f"Node {job.nodes[0]}"))
        expect(page.locator("h1")).to_contain_text(f"Node {job.nodes[0]}")
        follow(page, page.locator("tr", has=link(page, job.full_id)).get_by_role("link", name=job.account, exact=True))
        expect(page.locator("h1")).to_have_text(f"Usage of {job.account}")
        of_account = [row for row in rows if row.account == job.account]
        assert set(column(page, "USER")) == {row.user for row in of_account}
        follow(page, link(page, job.user))
        expect(page.locator(".summary b")).to_contain_text(f"{sum(row.user == job.user for row in of_account)} jobs")


@pytest.mark.parametrize("prefix", ["", "/pun/sys/jobspool"])
def test_filter_sort_page_and_download(browser, demo_site, rows, prefix):
    wanted = [row for row in rows if row.partition == "cpu" and row.outcome == "succeeded"]
    with visiting(browser, demo_site, prefix) as page:
        follow(page, link(page, "Jobs"))
        page.get_by_label("Partition").fill("cpu")
        page.get_by_label("Outcome").select_option("succeeded")
        follow(page, page.get_by_role("button", name="Filter"))
        assert page.url == f"{page.base}jobs?partition=cpu&outcome=succeeded"
        follow(page, link(page, "WASTED CPU H"))
        listed = column(page, "JOB")
        follow(page, link(page, "Next"))
        listed += column(page, "JOB")
        waste = {row.full_id: row.wasted_core_hours for row in wanted}
        assert [waste[text.split()[0]] for text in listed] == sorted(waste.values(), reverse=True)[:100]
        expect(page.locator("th[aria-sort=descending]")).to_have_text("WASTED CPU H")
        with page.expect_download() as download:
            link(page, "Download CSV").click()
        with open(download.value.path(), newline="") as file:
            assert [row["full_id"] for row in csv.DictReader(file)] == [row.full_id for row in wanted]


def test_search_and_comparison_work_from_the_keyboard(browser, demo_site, rows):
    first, second = [row.full_id for row in rows if row.name == "forecast"][:2]
    with visiting(browser, demo_site) as page:
        page.keyboard.press("Tab")
        expect(page.locator(":focus")).to_have_text("Skip to the content")
        for _ in range(5):
            page.keyboard.press("Tab")
        with page.expect_navigation():
            page.keyboard.type(f"{first}\n")
        assert page.url == f"{page.base}jobs/{first}"
        with page.expect_navigation():
            page.get_by_label("With the job").press_sequentially(f"{second}\n")
        expect(page.locator("h1")).to_have_text(f"Jobs {first}, {second} side by side")


def test_every_page_fits_a_phone_and_is_dark_on_request(browser, demo_site, rows):
    array_id = next(row.full_id for row in rows if "_" in row.full_id).partition("_")[0]
    wide_job = next(row.full_id for row in rows if len(row.nodes) > 1)
    paths = ["", "jobs", f"jobs/{wide_job}", f"jobs/{array_id}", "nodes", "nodes/c04", "usage", "usage/report"]
    with visiting(browser, demo_site, viewport={"width": 390, "height": 800}, color_scheme="dark") as page:
        for path in paths:
            page.goto(page.base + path)
            assert page.evaluate("document.documentElement.scrollWidth") == 390, path
            backgrounds = "[document.body, ...document.querySelectorAll('.main-svg:first-child')]"
            for colour in page.evaluate(f"{backgrounds}.map(one => getComputedStyle(one).backgroundColor)"):
                assert colour == "rgb(20, 25, 31)", path
