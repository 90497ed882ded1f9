"""The web view's list pages with 500,000 jobs and 10,000 nodes, beside the demo cluster."""

import functools
import math
import multiprocessing
import re
import statistics
import subprocess
import time
import urllib.request
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

from flask.testing import FlaskClient

from bench.large_site import LargeSite
from bench.measure import JOBSPOOL, show
from collector.archive.digests import pack
from collector.archive.reader import Archive
from collector.cluster.page_figures import LAST_TIMES, USAGE_FILES, present_answers, usage_answers
from collector.cluster.prepared import Prepared
from collector.config.site import Site
from collector.demo.fill import CONFIG_NAME, fill_root
from collector.jobs.sums import KEYS
from collector.jobs.tables.reader import Tables
from collector.render.html.page import template_environment
from collector.service.summaries import prepare_pages, refresh_tables
from collector.summaries.published import grant_lease
from collector.usage.ranges import USUAL_STARTS
from collector.web.app import create_app
from spool.query import Query
from spool.records.times import HOUR

_MAX_RATIO, _MAX_MIB, _RUNS = 3, 500, 9
_PAGES = ("/", "/jobs", "/nodes", "/usage")
_OTHER_FIRST_PAGES = ("/usage?from=7d", "/usage?from=12mo", "/usage?by=outcome")
_JOB_ROW = re.compile(r'<td[^>]*><a href="[^"]*/jobs/\d')
#: What a page has for each of its rows.
_ROWS = {
    "/": _JOB_ROW,
    "/jobs": _JOB_ROW,
    "/nodes": re.compile('<a class="tile '),
    "/usage": re.compile("<td"),
}
_SORTS = ("cpu", "-cpu", "-wasted", "-time", "user", "-cores", "name", "-id", "memory", "start")


class _Cluster(NamedTuple):
    """A site, with some names that it has."""

    root: Path
    users: Sequence[str]
    accounts: Sequence[str]
    parts_of_names: Sequence[str]
    node_lists: Sequence[str]

    @property
    def site(self) -> Site:
        return Site.find(self.root, self.root / CONFIG_NAME, cluster=None, environ={})

    def job_urls(self, *common: str) -> list[str]:
        queries = [
            *(f"page={page}" for page in (2, 3, 4)),
            *(f"sort={sort}{page}" for sort in _SORTS for page in ("", "&page=2")),
            *(f"user={user}{sort}" for user in self.users for sort in ("", "&sort=-wasted")),
            *(f"account={account}" for account in self.accounts),
            *(f"q={text}" for text in self.parts_of_names),
            *(f"outcome={outcome}" for outcome in ("running", "failed")),
            "max_efficiency=0.3",
        ]
        return ["/jobs?" + "&".join([*common, query]) for query in queries]

    def browsing(self) -> dict[str, list[str]]:
        """Return series of URLs by their descriptions. Each follows a first request for its page."""
        return {
            "/, again": ["/"] * 10,
            "/jobs, other pages, sorts and filters": self.job_urls(),
            "/jobs, the same for all time": self.job_urls("from=all"),
            "/nodes, again": ["/nodes"] * 10,
            "/nodes, some nodes": [f"/nodes?node={nodes}" for nodes in self.node_lists],
            "/usage, other sorts": [f"/usage?sort={sort}" for sort in ("jobs", "-jobs", "account", "core_hours")],
            **{
                f"/usage?from={start}, by each key and account": self.usage_urls(start)
                for start in USUAL_STARTS.values()
            },
        }

    def usage_urls(self, start: str) -> list[str]:
        views = [*(f"by={key}" for key in KEYS if key != "name"), *(f"account={name}" for name in self.accounts)]
        return [f"/usage?from={start}&{view}" for view in views]


def _demo_cluster(root: Path) -> _Cluster:
    users = [f"user{number:02}" for number in range(1, 6)]
    return _Cluster(root, users, ("physics", "biology"), ("a", "e"), ("c[01-10]", "c[03-08]", "g[01-02]"))


def _large_cluster(root: Path) -> _Cluster:
    users = [f"user{number}" for number in (0, 1, 10, 100, 1000)]
    nodes = ("c[0000-0199]", "c[4000-4199]", "c[9800-9999]")
    return _Cluster(root, users, ("account1", "account50"), ("un12", "n99"), nodes)


def _check(url: str, status: int, html: str) -> None:
    if status != 200 or not _ROWS[url.partition("?")[0]].search(html):
        raise SystemExit(f"{url} has no rows. Its status is {status}")


def _cpu_ms(client: FlaskClient, url: str) -> float:
    started = time.process_time()
    response = client.get(url)
    seconds = time.process_time() - started
    _check(url, response.status_code, response.text)
    return 1000 * seconds


def _first_requests(url: str, demo: _Cluster, large: _Cluster) -> tuple[float, float]:
    """Time a page in new applications. Imports and the compiling of templates are done before, so they do not count."""
    with patch("collector.web.app.template_environment", functools.cache(template_environment)):
        _, on_demo, on_large = (_cpu_ms(create_app(one.site).test_client(), url) for one in (demo, demo, large))
    return on_demo, on_large


def _browsing_ms(cluster: _Cluster, urls: list[str]) -> float:
    """Return the mean time of some requests, in an application that has only shown their page's default view."""
    client = create_app(cluster.site).test_client()
    _cpu_ms(client, urls[0].partition("?")[0])
    return statistics.mean(_cpu_ms(client, url) for url in urls)


def _show_ratio(what: str, runs: Sequence[tuple[float, float]]) -> None:
    on_demo, on_large = map(min, zip(*runs, strict=True))
    show(f"{what}: {on_large:.1f} ms to {on_demo:.1f}", on_large / on_demo, "times", most=_MAX_RATIO)


def compare_first_requests(demo: _Cluster, large: _Cluster) -> None:
    # A new process for each run, so that no module remembers anything of the large site.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for url in (*_PAGES, *_OTHER_FIRST_PAGES):
            runs = [pool.submit(_first_requests, url, demo, large).result() for _ in range(_RUNS)]
            _show_ratio(f"{url}, first request", runs)


def compare_browsing(demo: _Cluster, large: _Cluster) -> None:
    for what, urls in large.browsing().items():
        runs = [(_browsing_ms(demo, demo.browsing()[what]), _browsing_ms(large, urls)) for _ in range(_RUNS)]
        _show_ratio(what, runs)


def compare_longest_usage(demo: _Cluster, large: _Cluster) -> None:
    """Time the prepared views with the most rows, which the means of `compare_browsing` would hide."""
    for url in ("/usage?from=12mo&by=user", "/usage?from=12mo&by=day"):
        _show_ratio(url, [(_browsing_ms(demo, [url]), _browsing_ms(large, [url])) for _ in range(_RUNS)])


def compare_computed_usage(demo: _Cluster, large: _Cluster) -> None:
    """Time views that the collector does not prepare. They take seconds, so they run once."""
    for view in ("from=14d", "from=6mo&by=month,account", "by=name", "user={user}"):
        on_demo, on_large = (_browsing_ms(one, ["/usage?" + view.format(user=one.users[1])]) for one in (demo, large))
        _show_ratio(f"/usage?{view}", [(on_demo, on_large)])


def request_at_once(large: _Cluster) -> None:
    """Send 20 requests to a server that has just started."""
    urls = [*_PAGES, *_PAGES, "/usage?by=user", "/usage?from=11mo", f"/nodes?node={large.node_lists[0]}"]
    urls += [*large.job_urls()[::8], *large.job_urls("from=all")[4::10]]
    command = [*JOBSPOOL, "web", "--config", str(large.root / CONFIG_NAME)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            link = next(line.strip() for line in server.stdout or () if "?token=" in line)
            address, _, token = link.partition("/?")

            def get(url: str) -> None:
                browser = urllib.request.build_opener(
                    urllib.request.ProxyHandler({}), urllib.request.HTTPCookieProcessor()
                )
                with browser.open(f"{address}{url}{'&' if '?' in url else '?'}{token}") as response:
                    _check(url, response.status, response.read().decode())

            started = time.perf_counter()
            with ThreadPoolExecutor(len(urls)) as pool:
                succeeded = len(list(pool.map(get, urls)))
            seconds = time.perf_counter() - started
            peak_kb = Path(f"/proc/{server.pid}/status").read_text().partition("VmHWM:")[2].split()[0]
        finally:
            server.terminate()
    show("requests at once that succeeded", succeeded, "requests", least=20)
    show("until the last answer", seconds, "s")
    show("the server's peak memory", int(peak_kb) / 1024, "MiB", most=_MAX_MIB)


def time_the_collector(large: _Cluster) -> None:
    """Time an update of the tables in which all running jobs have changed, and the parts of the task `pages`."""
    site = large.site

    def prepare_usage(file: str) -> None:
        for _, answer in usage_answers(Archive.of(site), site.zone, file):
            pack(answer)

    works: tuple[tuple[str, Callable[[], object]], ...] = (
        ("the collector updates the tables", lambda: refresh_tables(site, in_any_case=True)),
        ("it prepares the present", lambda: list(present_answers(Archive.of(site), site.zone))),
        *((f"it prepares the file {file}", functools.partial(prepare_usage, file)) for file in USAGE_FILES),
    )
    for what, work in works:
        started = time.process_time()
        work()
        show(what, time.process_time() - started, "s")


def compare(demo_root: Path, large_root: Path) -> None:
    demo, large = _demo_cluster(demo_root), _large_cluster(large_root)
    time_the_collector(large)
    for cluster in (demo, large):  # as a running collector does, so that the tables stay current
        grant_lease(cluster.site.store, time.time() + HOUR)
        tables = Tables.open(Archive.of(cluster.site), Query(start=time.time()))
        if not tables or tables.outdated_from < math.inf:
            raise SystemExit(f"The query tables of {cluster.root} are not current")
        prepare_pages(cluster.site, in_any_case=True)
        if not Prepared(Archive.of(cluster.site), cluster.site.zone).get(LAST_TIMES):
            raise SystemExit(f"The pages of {cluster.root} are not prepared")
    compare_first_requests(demo, large)
    compare_browsing(demo, large)
    compare_longest_usage(demo, large)
    request_at_once(large)
    compare_computed_usage(demo, large)


def run(directory: Path) -> None:
    large = LargeSite(directory / "large", int(time.time()))
    large.add_history()
    fill_root(directory / "demo", int(time.time()), seed=1)
    large.add_present()
    compare(directory / "demo", directory / "large")
