"""A page of jobs is the same as a part of the whole sorted list."""

import math
import random
import re
import tracemalloc
from unittest.mock import patch

import pytest
import zstandard
from msgspec.structs import replace

from collector.cluster.archive_source import ArchiveSource
from collector.jobs import row_sets
from collector.jobs.listing import Listing
from collector.jobs.row_sets import GivenRows
from collector.jobs.selection import JobFilter, SortOrder
from collector.jobs.stats import JobStats
from collector.jobs.tables import publish, span_file, spans, update
from collector.jobs.tables.catalog import read_catalog
from collector.jobs.tables.span_pages import page_from_spans
from collector.render.job_tables import LISTED_JOBS
from collector.summaries import published
from collector.web import parameters
from spool.control import stop_when
from spool.query import Query
from spool.records.times import DAY, HOUR
from tests.collector.jobs.generated_records import attempt, steady
from tests.collector.jobs.test_tables import Site
from tests.support import T0

DAYS = 5
SHOWN_FIELDS = [name for name in span_file.INDEXED_FIELDS if name in JobStats.__struct_fields__]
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
    start = rng.choice([0, 0, T0 + rng.randrange(DAYS * DAY), T0 + 12 * HOUR * rng.randrange(2 * DAYS)])
    end = rng.choice([math.inf, math.inf, max(start, T0) + rng.choice([rng.randrange(3 * DAY), DAY])])
    query = Query(clusters=frozenset(rng.choice([[], [], ["lab"], ["other"]])), start=start, end=end)
    limits = ["min_cpu_efficiency", "max_cpu_efficiency", "max_memory_efficiency", "max_gpu_efficiency"]
    job_filter = JobFilter(
        {name: rng.choice(PATTERNS[name]) for name in PATTERNS if rng.random() < 0.2},
        frozenset(rng.choice([["c2"], ["c3", "c9"]]) if rng.random() < 0.2 else []),
        **{name: rng.choice([0, 0.25]) for name in limits if rng.random() < 0.06},
    )
    return query, job_filter


def random_order(rng):
    field = rng.choice(rng.choice([JobStats.__struct_fields__, SHOWN_FIELDS, ["job_id", "user", "cpu_efficiency"]]))
    return SortOrder(field, rng.random() < 0.5) if rng.random() < 0.8 else None


def compare_pages(site, rng):
    """Compare some pages of a random list with parts of the whole. Return the number of rows on them."""
    (query, job_filter), row_count = random_list(rng), 0
    all_rows = list(Listing(site.archive, query, JobFilter())._whole_rows())
    newest_first = [row.stats for row in reversed(all_rows) if job_filter.matches(row.stats)]
    listing = Listing(site.archive, query, job_filter, read_once=False)
    for _ in range(6):
        order, offset, count = random_order(rng), rng.choice([0, 0, 0, 3, 20, 10**30]), rng.choice([1, 7, 200])
        expected = (order.sort(newest_first) if order else newest_first)[offset : offset + count]
        for rows in (listing, GivenRows(query, job_filter, lambda: all_rows)):
            assert rows.page(order, offset, count) == (expected, len(newest_first))
        assert ArchiveSource(site.archive).page(query, job_filter, order, offset, count) == (
            expected,
            len(newest_first),
        )
        row_count += len(expected)
    return row_count


@pytest.fixture(autouse=True)
def _small_limits(monkeypatch):
    """Readers trust the tables, and few rows are enough to use each way of building a page."""
    monkeypatch.setattr(update, "_FEW_JOBS", -1)
    monkeypatch.setattr(spans, "_MAX_ROWS", 25)
    monkeypatch.setattr(span_file, "_ROWS_PER_BLOCK", 4)
    monkeypatch.setattr(span_file, "_VALUES_PER_BLOCK", 3)
    monkeypatch.setattr(row_sets, "_ROWS_AT_A_TIME", 5)


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_a_page_equals_a_part_of_the_sorted_list(root, seed):
    rng = random.Random(seed)
    site = filled_site(root, rng)

    def compare(count):
        assert sum(compare_pages(site, rng) for _ in range(count)) > count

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
        assert sum(compare_pages(site, rng) for _ in range(3))


def whole_page(site, order=None, job_filter=JobFilter()):
    return page_from_spans(site.archive, Query(), job_filter, order, 0, 200)


def test_the_shown_columns_and_the_filters_need_only_the_spans(root):
    site = filled_site(root, random.Random(5))
    assert any(len(span.day_files) > 1 for span in read_catalog(site.store).spans)
    for path in published.directory_of(site.store).glob("jobs-*"):
        path.unlink()
    for column in LISTED_JOBS[1:]:
        assert len(whole_page(site, SortOrder(column.field)).rows) == 119, column.field
    every_filter = JobFilter({name: ["*"] for name in parameters.PATTERNS}, frozenset(["c1"]), 0, 1, 1, 1)
    assert whole_page(site, job_filter=every_filter) is not None


def test_only_the_spans_that_have_changed_are_written_again(root):
    site = filled_site(root, random.Random(5))
    before = {span.file.name for span in read_catalog(site.store).spans}
    site.take(attempt(500, 600, 900))
    site.collect()
    assert len({span.file.name for span in read_catalog(site.store).spans} - before) == 1


def test_a_damaged_span_changes_no_page_and_is_replaced(root):
    rng = random.Random(1)
    site = filled_site(root, rng)
    order = SortOrder("cpu_efficiency")
    expected = whole_page(site, order)
    path = published.directory_of(site.store) / read_catalog(site.store).spans[0].file.name
    data = path.read_bytes()
    for position in (0, 3, 10, *rng.sample(range(len(data)), 20)):
        for damaged in (data[:position], data[:position] + bytes([data[position] ^ 0x55]) + data[position + 1 :]):
            path.write_bytes(damaged)
            assert ArchiveSource(site.archive).page(Query(), JobFilter(), order, 0, 200) == expected
    path.write_bytes(b"damaged")
    assert whole_page(site, order) is None
    with patch.object(spans.random, "randrange", return_value=0):
        site.collect()
    assert whole_page(site, order) == expected


def test_a_block_whose_size_is_damaged_to_zero_changes_no_page(root):
    site = filled_site(root, random.Random(1))
    expected = whole_page(site)
    path = published.directory_of(site.store) / read_catalog(site.store).spans[0].file.name
    data = path.read_bytes()
    for frame in re.finditer(re.escape(zstandard.FRAME_HEADER), data):
        size_position = frame.end() + 1
        path.write_bytes(data[:size_position] + b"\0" + data[size_position + 1 :])
        assert whole_page(site) in (None, expected)


def test_a_pass_that_must_stop_writes_the_changing_spans_and_one_other(root):
    site = filled_site(root, random.Random(5))
    expected, count = whole_page(site), len(read_catalog(site.store).spans)
    for path in published.directory_of(site.store).glob("span-*"):
        path.unlink()
    counts = []
    for _ in range(count):
        with stop_when(lambda: True):
            site.collect()
        counts.append(len(read_catalog(site.store).spans))
        assert ArchiveSource(site.archive).page(Query(), JobFilter(), None, 0, 200) == expected
    assert 1 < counts[0] < counts[1] == counts[0] + 1
    assert whole_page(site) == expected


def test_a_damaged_day_costs_only_its_own_span(root, monkeypatch):
    site = filled_site(root, random.Random(5))
    expected, (first, *others) = whole_page(site), read_catalog(site.store).spans
    directory = published.directory_of(site.store)
    (directory / first.file.name).unlink()
    (directory / first.day_files[0]).write_bytes(b"damaged")
    monkeypatch.setattr(publish, "_FILES_TO_CHECK", 0)
    site.collect()
    assert read_catalog(site.store).spans == others and whole_page(site) is None
    monkeypatch.setattr(publish, "_FILES_TO_CHECK", 100)
    site.collect()
    assert whole_page(site) == expected


def test_an_index_can_have_more_rows_than_two_bytes_count(root, monkeypatch):
    assert [span_file._index_type(count) for count in (65535, 65536)] == ["H", "I"]
    monkeypatch.setattr(span_file, "_index_type", lambda _: "I")
    rng = random.Random(8)
    site = filled_site(root, rng)
    assert whole_page(site) and sum(compare_pages(site, rng) for _ in range(3))


def peak_bytes_of(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_a_page_of_given_rows_does_not_hold_them_all(root):
    row = next(iter(Listing(filled_site(root, random.Random(6)).archive, Query(), JobFilter())._whole_rows()))
    rows = GivenRows(Query(), JobFilter(), lambda: (replace(row, stats=replace(row.stats)) for _ in range(5000)))
    whole_list = peak_bytes_of(lambda: list(rows.whole_jobs()))
    assert peak_bytes_of(lambda: rows.page(SortOrder("user"), 50, 50)) < whole_list / 10
