"""`UsageReport` with several questions about the same jobs."""

from datetime import UTC

from collector.cluster.archive_source import ArchiveSource
from collector.jobs.listing import Listing
from collector.jobs.selection import JobFilter
from collector.usage.report import UsageReport
from spool.query import Query
from spool.records.times import DAY
from tests.collector.jobs.known_cluster import KnownCluster
from tests.collector.jobs.test_tables import Site
from tests.collector.usage.test_usage import eligible


def test_rows_that_are_added_up_from_finer_ones_equal_those_from_the_jobs(root, monkeypatch):
    site = Site(root)
    site.now += DAY
    site.take(*(line.text for line in KnownCluster(4, hours=12).lines()))
    for job in range(9000, 9010):
        more = {"user": f"user{job % 3}", "account": f"account{job % 2}", "consumed_energy_joules": 3_600_000}
        site.take(eligible(job, 0, DAY // 2, wait=job, **more))
    site.collect()

    def new_report():
        return UsageReport(ArchiveSource(site.archive), Query(), JobFilter(), UTC)

    questions = [(), ("account",), ("size", "user"), ("day",), ("user", "day")]
    expected = {keys: new_report().rows(*keys) for keys in questions}
    report = new_report()
    report.rows("user", "account", "size")
    report.rows("day", "account", "user")
    monkeypatch.setattr(Listing, "add_to", None)
    for keys, rows in expected.items():
        assert rows
        assert report.rows(*keys) == rows
