"""Where the overview and the pages of nodes and usage get their figures."""

import time
from collections.abc import Callable, Hashable
from datetime import tzinfo
from functools import cached_property
from typing import TypeVar

from collector.archive.reader import Archive
from collector.cluster import page_figures
from collector.cluster.page_figures import Question
from collector.cluster.prepared import Prepared
from collector.cluster.present import Present, present_of
from collector.health.sources import SourceStatus, latest_sources
from collector.jobs.selection import JobFilter
from collector.jobs.source import JobSource
from collector.usage.report import UsageReport, UsageRow
from collector.usage.view import UsageView, usage_view
from collector.web.recent import RecentResults
from spool.query import Query

T = TypeVar("T")


class Answers:
    """Returns what the collector has prepared, or else computes it. What is computed is kept for other requests.

    Both apply only to an account that can read the archive. Other sources are always read anew.
    """

    def __init__(self, source: JobSource, zone: tzinfo | None, recent: RecentResults, sums: RecentResults) -> None:
        self._source, self._zone = source, zone
        self._recent, self._recent_sums = recent, sums

    def last_times(self, archive: Archive) -> dict[str, float]:
        prepared = self._prepared_answer(page_figures.LAST_TIMES)
        return prepared or self.recent("last times", lambda: page_figures.last_times_of(archive))

    def present(self, archive: Archive, cluster: str, last_time: float) -> Present:
        """The keys of the kept results have the time of the records, so that all of them are renewed together."""
        prepared = self._prepared_answer(page_figures.present_question(cluster))
        key = "present", cluster, last_time
        return prepared or self.recent(key, lambda: present_of(archive, cluster, last_time))

    def recent_days(self, archive: Archive, present: Present) -> list[UsageRow]:
        query = page_figures.recent_days_query(archive, present.cluster, present.time, self._zone)
        if (prepared := self._prepared_answer(page_figures.days_question(query))) is not None:
            return prepared
        key = "days", present.cluster, present.time
        return self.recent(key, lambda: page_figures.days_of(archive, query, self._zone))

    def sources(self, archive: Archive, present: Present) -> dict[str, SourceStatus]:
        """Only the newest heartbeats can show that a source has become overdue, or that the collector has never run."""
        prepared = self._prepared_answer(page_figures.sources_question(present.cluster))
        is_own = present.cluster == archive.config.full_cluster_name(archive.own_cluster)
        has_changed = (one.is_overdue(archive.now) != one.is_overdue(present.time) for one in (prepared or {}).values())
        if prepared is not None and (prepared or not is_own) and not any(has_changed):
            return prepared
        key, names = ("sources", present.cluster, present.time), archive.config.all_cluster_names(present.cluster)
        return self.recent(key, lambda: latest_sources(archive, names))

    def usage(self, query: Query, job_filter: JobFilter, keys: tuple[str, ...], selection: Hashable) -> UsageView:
        """`selection` stands for the query and the filter as they were asked for, as in "7 days ago"."""

        def compute() -> UsageView:
            return usage_view(UsageReport(self._source, query, job_filter, self._zone), keys)

        for file, start in page_figures.usage_starts(time.time(), self._zone).items():
            question = page_figures.usage_question(file, query, job_filter, keys)
            if start == query.start and (prepared := self._prepared_answer(question)):
                return prepared
        return self.recent_sum(("usage", keys, selection), compute)

    def recent(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Return a result about the present. It may be from a recent request."""
        return self._kept(self._recent, key, compute)

    def recent_sum(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Return a result that adds up jobs. It may be from a recent request."""
        return self._kept(self._recent_sums, key, compute)

    @cached_property
    def _prepared(self) -> Prepared | None:
        return Prepared(self._source.archive, self._zone) if self._source.archive else None

    def _prepared_answer(self, question: Question[T]) -> T | None:
        return self._prepared.get(question) if self._prepared else None

    def _kept(self, results: RecentResults, key: Hashable, compute: Callable[[], T]) -> T:
        if self._source.archive is None:
            return compute()
        result, problems = results.get(key, lambda: (compute(), set(self._source.problems)))
        self._source.problems.update(problems)
        return result
