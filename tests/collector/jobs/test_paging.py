"""A page of jobs is the same as a part of the whole sorted list."""

import math
import random
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest
from msgspec.structs import replace

from collector.jobs import row_sets
from collector.jobs.listing import Listing
from collector.jobs.row_sets import GivenRows
from collector.jobs.selection import JobFilter, SortOrder
from collector.jobs.stats import JobStats
from collector.jobs.tables import paging, update
from collector.jobs.tables.cache import TableCache
from collector.jobs.tables.day_file import DayFile
from collector.summaries import published
from spool.query import Query
from spool.records.times import DAY, HOUR
from tests.collector.jobs.generated_records import attempt, steady
from tests.collector.jobs.test_tables import Site
from tests.support import T0

DAYS = 5
USERS = ["ann", "bo", "b[o]", None]
PATTERNS = {
    "user": [["ann"], ["b*"], ["b[o]"], [""], ["ann", "?o"], ["*"], ["nobody"], []],
    "name": [["*a*", "*d"], ["a,b"], ["a"]],
    "outcome": [["running"], ["succeeded", "failed"]],
    "job_id": [["1*"], ["9", "10"]],
}


def random_attempt(rng, job, cluster, first_day=0, **more):
    """Its times and fields have few different values, so that many rows are equal in them."""
    start = rng.randrange(2 * first_day, 2 * DAYS) * 12 * HOUR
    end = rng.choice([None, *(min(start + hours * HOUR, DAYS * DAY) for hours in (1, 1, 30, 60))])
    fields = {"user": rng.choice(USERS), "name": rng.choice(["a", "a,b", "md", '"x"\n', None]), "cluster": cluster}
    fields |= {"attempt": rng.choice([1, 1, 2]), "id": f"{job}"}
    cpu = rng.choice([None, 0, HOUR, 4 * HOUR])
    return attempt(job, start, end, rng.choice(["c1", "c[1-3]", "c2.lab"]), cpu=cpu, **fields, **more)


def filled_site(root, rng):
    site = Site(root)
    site.now += DAYS * DAY + 600
    site.take(*(random_attempt(rng, job, cluster) for cluster in ("lab", "other") for job in range(1, 60)))
    site.take(*steady("c1", 900, DAY, DAY + 600))
    site.collect()
    return site


def random_list(rng):
    start = rng.choice([0, 0, T0 + rng.randrange(DAYS * DAY)])
    end = rng.choice([math.inf, math.inf, max(start, T0) + rng.randrange(3 * DAY)])
    query = Query(clusters=frozenset(rng.choice([[], [], ["lab"], ["other"]])), start=start, end=end)
    limits = ["min_cpu_efficiency", "max_cpu_efficiency", "max_memory_efficiency", "max_gpu_efficiency"]
    job_filter = JobFilter(
        {name: rng.choice(PATTERNS[name]) for name in PATTERNS if rng.random() < 0.2},
        frozenset(rng.choice([["c2"], ["c3", "c9"]]) if rng.random() < 0.2 else []),
        **{name: rng.choice([0, 0.25]) for name in limits if rng.random() < 0.06},
    )
    return query, job_filter


def random_order(rng):
    field = rng.choice(rng.choice([JobStats.__struct_fields__, ["job_id", "user", "cpu_efficiency", "end_time"]]))
    return SortOrder(field, rng.random() < 0.5) if rng.random() < 0.8 else None


def compare_pages(site, cache, rng):
    """Compare some pages of a random list with parts of the whole. Return the number of rows on them."""
    (query, job_filter), row_count = random_list(rng), 0
    all_rows = list(Listing(site.archive, query, JobFilter())._whole_rows())
    newest_first = [row.stats for row in reversed(all_rows) if job_filter.matches(row.stats)]
    listing = Listing(site.archive, query, job_filter, read_once=False, cache=cache)
    for _ in range(6):
        order, offset, count = random_order(rng), rng.choice([0, 0, 0, 3, 20, 10**30]), rng.choice([1, 7, 200])
        expected = (order.sort(newest_first) if order else newest_first)[offset : offset + count]
        for rows in (listing, GivenRows(query, job_filter, lambda: all_rows)):
            assert rows.page(order, offset, count) == (expected, len(newest_first))
        row_count += len(expected)
    return row_count


@pytest.fixture(autouse=True)
def _small_limits(monkeypatch):
    """Readers trust the tables, and few rows are enough to use each way of building a page."""
    monkeypatch.setattr(update, "_FEW_JOBS", -1)
    monkeypatch.setattr(paging, "_MAX_ROWS_TO_KEEP", 50)
    monkeypatch.setattr(row_sets, "_ROWS_AT_A_TIME", 5)


@pytest.mark.parametrize(("seed", "cache_bytes"), [(1, None), (2, 10**8), (3, 2000)])
def test_a_page_equals_a_part_of_the_sorted_list(root, seed, cache_bytes):
    rng = random.Random(seed)
    site, cache = filled_site(root, rng), cache_bytes and TableCache(cache_bytes)

    def compare(count):
        assert sum(compare_pages(site, cache, rng) for _ in range(count)) > count

    compare(40)
    site.take(*(random_attempt(rng, job, "lab", first_day=3, revision=1) for job in range(50, 70)))
    assert T0 < Listing(site.archive, Query(), JobFilter())._outdated_from < math.inf
    compare(6)
    site.collect()
    compare(15)


def test_a_page_needs_no_tables(root):
    rng = random.Random(7)
    site = filled_site(root, rng)
    with site.without_tables():
        assert sum(compare_pages(site, TableCache(), rng) for _ in range(3))


def test_threads_can_share_a_cache(root):
    site, cache = filled_site(root, random.Random(4)), TableCache(20_000)
    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(lambda seed: compare_pages(site, cache, random.Random(seed)), range(20))) > 100


def test_another_page_reads_and_decodes_no_file_again(root, monkeypatch):
    monkeypatch.setattr(paging, "_MAX_ROWS_TO_KEEP", 1000)
    site, cache = filled_site(root, random.Random(5)), TableCache()
    rows = Listing(site.archive, Query(), JobFilter(), cache=cache).page(None, 0, 200).rows
    for path in published.directory_of(site.store).glob("jobs-*"):
        path.unlink()
    monkeypatch.delattr(DayFile, "_text_of")
    monkeypatch.delattr("collector.jobs.many_jobs.computed_rows")
    order, of_ann = SortOrder("cpu_efficiency"), [row for row in rows if row.user == "ann"]
    page = Listing(site.archive, Query(), JobFilter({"user": ["ann"]}), cache=cache).page(order, 5, 5)
    assert page == (order.sort(of_ann)[5:10], len(of_ann))


def peak_bytes_of(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_the_cache_stays_within_its_limit():
    cache = TableCache(10**6)

    def fill():
        for key in range(100):
            cache.get(key, lambda: [[f"node{number}", None] for number in range(300)])

    assert 0.5e6 < peak_bytes_of(fill) < 1.3e6


def test_a_page_of_given_rows_does_not_hold_them_all(root):
    row = next(iter(Listing(filled_site(root, random.Random(6)).archive, Query(), JobFilter())._whole_rows()))
    rows = GivenRows(Query(), JobFilter(), lambda: (replace(row, stats=replace(row.stats)) for _ in range(5000)))
    whole_list = peak_bytes_of(lambda: list(rows.whole_jobs()))
    assert peak_bytes_of(lambda: rows.page(SortOrder("user"), 50, 50)) < whole_list / 10


def test_commands_do_not_need_the_library_of_the_cache():
    code = "import sys, collector.jobs.source; sys.exit('cachetools' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
