"""The figures of the web view's main pages. The collector prepares them, and a server computes any others."""

import itertools
from collections.abc import Iterator
from datetime import tzinfo
from typing import Any, Generic, NamedTuple, TypeVar

from collector.archive.clusters import has_content, last_record_times
from collector.archive.reader import Archive
from collector.cluster.archive_source import ArchiveSource
from collector.cluster.present import RECENT_DAYS, Present, present_of
from collector.health.sources import SourceStatus, latest_sources
from collector.jobs.periods import UNITS
from collector.jobs.selection import JobFilter
from collector.jobs.sums import SIZE
from collector.times import midnight_before
from collector.usage.ranges import DEFAULT_START, USUAL_STARTS, midnight_of
from collector.usage.report import UsageReport, UsageRow
from collector.usage.view import UsageView, has_too_many_bars, unit_for, usage_view
from spool.query import Query

T = TypeVar("T")

#: The files. Those of usage change only with the query tables, and take longer to make. There is one for each range.
PRESENT, USAGE = "present", "usage"
USAGE_FILES = {USAGE: DEFAULT_START} | {
    f"{USAGE}-{start}": start for start in USUAL_STARTS.values() if start != DEFAULT_START
}
#: Usage is prepared by each period and each of these fields. `name` is left out, as each job can have its own.
#: They are in two groups, because there would be nearly as many combinations of all fields as there are jobs.
_GROUPINGS = (("account", "user", "partition", "group"), ("cluster", "qos", "outcome", SIZE))
#: It is also prepared for each account and partition, by the key that a link to that leads to.
_KEY_WITHIN = {"account": "user", "partition": "account"}


class Question(NamedTuple, Generic[T]):
    """The name of a prepared answer. Its `details` must have all that the answer depends on."""

    file: str
    details: tuple[object, ...]
    model: type[T]


LAST_TIMES = Question(PRESENT, ("last times",), dict[str, float])


def present_question(cluster: str) -> Question[Present]:
    return Question(PRESENT, ("present", cluster), Present)


def sources_question(cluster: str) -> Question[dict[str, SourceStatus]]:
    return Question(PRESENT, ("sources", cluster), dict[str, SourceStatus])


def days_question(query: Query) -> Question[list[UsageRow]]:
    return Question(USAGE, ("days", sorted(query.clusters), query.start), list[UsageRow])


def usage_question(file: str, query: Query, job_filter: JobFilter, keys: tuple[str, ...]) -> Question[UsageView]:
    patterns = {name: list(job_filter.patterns[name]) for name in job_filter.pattern_fields}
    details = (sorted(query.clusters), query.start, query.end, patterns, job_filter.has_only_patterns, keys)
    return Question(file, details, UsageView)


def usage_starts(now: float, zone: tzinfo | None) -> dict[str, float]:
    """Return the start of each usage file's range."""
    return {file: midnight_of(text, now, zone) for file, text in USAGE_FILES.items()}


def last_times_of(archive: Archive) -> dict[str, float]:
    """Return the time up to which each cluster has records, without those that have only heartbeats."""
    return {name: time for name, time in last_record_times(archive).items() if has_content(archive, name)}


def recent_days_query(archive: Archive, cluster: str, last_time: float, zone: tzinfo | None) -> Query:
    """Return the range of the overview's chart."""
    return Query(
        clusters=archive.config.all_cluster_names(cluster), start=midnight_before(last_time, RECENT_DAYS, zone)
    )


def days_of(archive: Archive, query: Query, zone: tzinfo | None) -> list[UsageRow]:
    return UsageReport(ArchiveSource(archive), query, JobFilter(), zone, read_once=True).rows("day")


Answer = tuple[Question[Any], object]


def present_answers(archive: Archive, zone: tzinfo | None) -> Iterator[Answer]:
    last_times = last_times_of(archive)
    yield LAST_TIMES, last_times
    for cluster, last_time in last_times.items():
        yield present_question(cluster), present_of(archive, cluster, last_time)
        yield sources_question(cluster), latest_sources(archive, archive.config.all_cluster_names(cluster))


def usage_answers(archive: Archive, zone: tzinfo | None, file: str) -> Iterator[Answer]:
    """Yield a range's usage of all clusters, and of each if there are several.

    The default range also has the overviews' charts.
    """
    source, last_times = ArchiveSource(archive), last_times_of(archive)
    start = usage_starts(archive.now, zone)[file]
    query = Query(start=start)
    report = UsageReport(source, query, JobFilter(), zone)
    yield from _views_of(file, report, query)
    for cluster, last_time in last_times.items():
        days = recent_days_query(archive, cluster, last_time, zone)
        if len(source.last_times()) > 1:
            query = Query(clusters=days.clusters, start=start)
            report = UsageReport(source, query, JobFilter(), zone)
            yield from _views_of(file, report, query)
        if file == USAGE:
            # Dividing the running jobs between days again would take as long as it did for the whole range.
            rows = [row for row in report.rows("day") if row.period.start >= days.start]
            is_included = start <= days.start and any(row.figures.jobs for row in rows)
            yield days_question(days), rows if is_included else days_of(archive, days, zone)


def _views_of(file: str, report: UsageReport, query: Query) -> Iterator[Answer]:
    def answer(key: str) -> Answer:
        return usage_question(file, query, JobFilter(), (key,)), usage_view(report, [key])

    start, end = report.time_range or (0, 0)
    charted_unit = unit_for(start, end)
    if file != USAGE and has_too_many_bars(charted_unit, start, end):  # a record has a wrong time, such as 1970
        return
    report.add_up((), *_GROUPINGS)
    for unit in (unit for unit in UNITS if unit != charted_unit and not has_too_many_bars(unit, start, end)):
        report.sums(unit, "account")  # the table and the chart are both made from this
        yield answer(unit)
        report.forget(unit)
    report.add_up((charted_unit,), *_GROUPINGS)
    report.sums(charted_unit, *_KEY_WITHIN)  # many of the other sums are made from this smaller one
    for field, key in _KEY_WITHIN.items():
        for value, part in report.split(field):
            yield usage_question(file, query, JobFilter({field: [value]}), (key,)), usage_view(part, [key])
    yield from map(answer, itertools.chain([charted_unit], *_GROUPINGS))
