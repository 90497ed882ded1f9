import re
import subprocess
import sys

import pytest

from tests.collector.jobs.generated_records import attempt, busy_cluster, steady, take
from tests.support import COMMAND
from tests.testbed.browser import opened, running_browser

EVIL = "<script>alert(1)</script><img src=x onerror=alert(2)>\x1b[2J"


@pytest.fixture(scope="module")
def browser():
    with running_browser() as running:
        yield running


def traces(page, title):
    """As the browser has drawn them."""
    every = page.evaluate("[...document.querySelectorAll('.js-plotly-plot')].map(p => [p.layout.title.text, p.data])")
    return [data for name, data in every if name == title]


def test_a_jobs_page_draws_each_node_and_leaves_a_gap_open(jobspool, browser, tmp_path):
    lines = [*steady("c1", 7, 0, 3600, cores=2), *steady("c2", 7, 0, 3600, skip=range(1200, 1800))]
    take(jobspool, attempt(7, 0, 3600, "c[1-2]"), *lines)
    jobspool("job", "7", "--html", tmp_path / "job.html")
    with opened(browser, tmp_path / "job.html") as page:
        assert page.locator(".card").first.inner_text().split()[:2] == ["CPU", "75%"]
        (total, _), (first, second) = traces(page, "Busy CPUs")
        assert (set(first["y"]), set(second["y"]), set(total["y"])) == ({2}, {1, None}, {3, None})
        assert second["y"].count(None) in (9, 10)
        used = page.locator(".js-plotly-plot").first.locator(".scatterlayer .trace").first
        assert used.locator("path.js-line").count() == 2
        assert "No samples from c2 for 10m" in page.inner_text("body")
        assert page.locator("section", has_text="Timeline").locator(".barlayer .point").count() == 2


def test_the_clusters_page_shows_use_states_waits_waste_and_coverage(jobspool, browser, tmp_path):
    take(jobspool, *busy_cluster(8, 6))
    jobspool("report", "--html", tmp_path / "cluster.html")
    (worst,) = jobspool.rows("jobs", "--sort", "-wasted", "--limit", "1")
    with opened(browser, tmp_path / "cluster.html") as page:
        assert {"Utilisation", "Node states", "Queue waits", "Coverage"} < set(page.locator("h2").all_inner_texts())
        ((busy, held, there),) = traces(page, "CPUs")
        assert None in busy["y"] and max(filter(None, there["y"])) == 256 == max(held["y"])
        assert {trace["name"] for trace in traces(page, "Nodes")[0]} == {"allocated", "idle", "down"}
        ((heat,),) = traces(page, "Samples received, %")
        means = {node: sum(line) / len(line) for node, line in zip(heat["y"], heat["z"], strict=True)}
        assert (means["c1"], means["c2"]) == (pytest.approx(96, abs=1), pytest.approx(76, abs=1))
        assert page.locator("section", has_text="Most wasteful").locator("td").first.inner_text() == worst["job_id"]
        assert page.evaluate("[...document.querySelectorAll('.table')].every(t => t.scrollWidth <= t.clientWidth)")


def test_pages_of_1000_nodes_have_few_elements_and_hide_no_gap(jobspool, browser, tmp_path):
    lines = [line for n in range(1000) for line in steady(f"n{n}", 7, 0, 600, skip=(240, 300) * (n == 777))]
    take(jobspool, attempt(7, 0, 600, "n[0-999]", "cpu=1000"), *lines)
    for command in (("job", "7"), ("report", "--to", "2025-06-15T15:10")):
        jobspool(*command, "--html", tmp_path / "page.html")
        with opened(browser, tmp_path / "page.html") as page:
            assert page.locator("svg *").count() < 3000
            (heat,) = traces(page, "Busy CPUs" if command[0] == "job" else "Samples received, %")[-1]
            lacking = [name for name, line in zip(heat["y"], heat["z"], strict=True) if not all(line)]
            assert lacking in (["n777"], ["n776 to n777"])


def test_a_users_text_stays_text_in_pages_csv_and_the_terminal(jobspool, browser, tmp_path):
    named = {"user": EVIL, "account": EVIL, "site": EVIL}
    take(jobspool, attempt(7, 0, 600, name=EVIL, cpu=60, **named), attempt(8, 0, 600, name="=1+1"))
    for command in (("job", "7"), ("report",)):
        jobspool(*command, "--html", tmp_path / "page.html")
        with opened(browser, tmp_path / "page.html") as page:
            assert EVIL.replace("\x1b", "\\x1b") in page.inner_text("body")
            assert page.locator("img").count() == 0
    for command in (("job", "7"), ("jobs",), ("jobs", "--by", "user")):
        shown = jobspool(*command).stdout
        assert b"\x1b" not in shown and b"\\x1b[2J" in shown
    for command in (("job", "8"), ("jobs",)):
        assert b",'=1+1," in jobspool(*command, "--format", "csv").stdout
    assert jobspool.rows("job", "7")[0]["name"] == EVIL


def test_a_missing_extra_is_named(jobspool, tmp_path):
    take(jobspool, attempt(7, 0, 600))
    hide = "import sys; sys.modules['plotly'] = None; from collector.cli.main import main; main()"
    words = jobspool.argv("job", "7", "--html", tmp_path / "page.html")[len(COMMAND) :]
    done = subprocess.run([sys.executable, "-c", hide, *words], capture_output=True, text=True)
    assert done.returncode == 2 and "pip install '.[html]'" in done.stderr


def test_a_report_starts_where_the_records_do(jobspool):
    take(jobspool, *steady("c1", 7, 1800, 2400))
    page = jobspool("report", "--html", "-").stdout.decode()
    assert "<dd>2025-06-15 15:30:00 UTC" in page and "Coverage<b>100%" in page


def test_the_usage_page_names_no_users_and_leaves_out_what_is_unknown(jobspool, browser, tmp_path):
    month = 31 * 86400
    jobs = [attempt(n, n * month, n * month + 3600, user="annika", account=EVIL if n else "bio") for n in range(4)]
    take(jobspool, *jobs)
    jobspool("usage", "--html", tmp_path / "page.html")
    with opened(browser, tmp_path / "page.html") as page:
        assert page.locator("h2").all_inner_texts() == ["Delivered hours", "Accounts", "Job sizes"]
        (accounts, _) = traces(page, "Core-hours")
        assert [trace["y"] for trace in accounts] == [[0, 4, 4, 4], [4, 0, 0, 0]]
        assert page.locator("img").count() == 0 and "<script>" in page.inner_text("body")
    assert b"annika" not in (tmp_path / "page.html").read_bytes()
    assert b"annika" in jobspool("usage", "--by", "user", "--html", "-").stdout
    assert b"alert(2)" not in jobspool("usage", "--account", "bio", "--html", "-").stdout


def test_a_report_leaves_out_what_it_has_no_data_for(jobspool):
    take(jobspool, attempt(7, 0, 600))
    page = jobspool("report", "-S", "2025-06-15", "--html", "-").stdout.decode().partition("<footer>")[0]
    assert re.findall("<h2>(.*)</h2>", page) == ["Utilisation", "Queue waits"]
    assert "Coverage" not in page and "wasted" not in page


def test_printing_keeps_the_zoom_and_is_light(jobspool, browser, tmp_path):
    take(jobspool, attempt(7, 0, 3600), *steady("c1", 7, 0, 3600))
    jobspool("job", "7", "--html", tmp_path / "job.html")
    with opened(browser, tmp_path / "job.html") as page:
        page.emulate_media(color_scheme="dark")
        plot = page.locator(".js-plotly-plot").first
        plot.scroll_into_view_if_needed()
        layout = "plot => [plot._fullLayout.xaxis.range, plot._fullLayout.width, plot._fullLayout.paper_bgcolor]"
        whole, box = plot.evaluate(layout)[0], plot.bounding_box()
        page.mouse.move(box["x"] + 300, box["y"] + 120)
        page.mouse.down()
        page.mouse.move(box["x"] + 500, box["y"] + 120, steps=3)
        page.mouse.up()
        zoomed = plot.evaluate(layout)[0]
        page.evaluate("dispatchEvent(new Event('beforeprint'))")
        assert zoomed != whole and plot.evaluate(layout) == [zoomed, 700, "#fff"]
