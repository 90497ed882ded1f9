"""The routes for lists of jobs, for one job, and for comparing runs."""

import glob
from dataclasses import replace

import msgspec
from flask import Response, redirect, url_for
from werkzeug import Response as AnyResponse
from werkzeug.datastructures import MultiDict

from collector.formatting import counted
from collector.jobs.comparison import compare
from collector.jobs.lookup import is_job_id
from collector.jobs.parts import Parts, has_parts, only_part
from collector.jobs.pending_tasks import one_for_each_task
from collector.jobs.selection import LISTED_OUTCOMES, JobFilter
from collector.jobs.stats import JobStats
from collector.render.comparison import comparison_page
from collector.render.html import links
from collector.render.html.job import job_page
from collector.render.html.page import Table
from collector.render.html.parts import parts_page
from collector.render.job_tables import LISTED_JOBS
from collector.web.download import csv_download
from collector.web.paging import ROWS_PER_PAGE, Pager
from collector.web.parameters import FILTERS, RANGE, Parameters
from collector.web.ranges import range_links, range_text
from collector.web.sorting import Sorting
from collector.web.visit import Visit
from spool.errors import UsageError

JOBS_CSV = "jobs_csv"
_SELECTION = ("q", *RANGE, *FILTERS)
_DEFAULT_DAYS, _OWN_DAYS = 7, 30
_MAX_COMPARED = 6


def jobs(visit: Visit) -> AnyResponse:
    parameters = visit.parameters(*_SELECTION, "sort", "page")
    words = (parameters.text("q") or "").replace(",", " ").split()
    if words and all(map(is_job_id, words)):
        cluster = parameters.all("cluster")
        if len(words) == 1:
            return redirect(url_for(links.JOB, job_id=words[0], cluster=cluster))
        return redirect(url_for(links.COMPARE, id=words, cluster=cluster))
    return _list(visit, parameters, "Jobs", _DEFAULT_DAYS)


def own_jobs(visit: Visit) -> Response:
    """A researcher's front page."""
    visit.parameters()
    parameters = Parameters(MultiDict({"me": "1", "from": f"{_OWN_DAYS}d"}), _SELECTION, visit.site)
    return _list(visit, parameters, "Your recent jobs", _OWN_DAYS)


def _job_filter(parameters: Parameters) -> JobFilter:
    job_filter = parameters.job_filter()
    if (text := parameters.text("q")) is None:
        return job_filter
    if job_filter.patterns["name"]:
        raise UsageError("Give either the parameter q or name, not both")
    return replace(job_filter, patterns={**job_filter.patterns, "name": [f"*{glob.escape(text)}*"]})


def _list(visit: Visit, parameters: Parameters, title: str, default_days: int) -> Response:
    query, order = parameters.query(default_days), parameters.order(JobStats.__struct_fields__)
    pager = Pager(parameters, links.JOBS, (*_SELECTION, "sort"))
    found = visit.source.listing(query, _job_filter(parameters)).page(order, pager.offset, ROWS_PER_PAGE)
    return visit.render(
        "jobs.html",
        title=title,
        parameters=parameters,
        outcomes=LISTED_OUTCOMES,
        summary=f"{counted(found.total, 'job')} {range_text(query, visit.site.zone)}",
        ranges=range_links(parameters, links.JOBS, (*_SELECTION, "sort")),
        table=Table.of(found.rows, LISTED_JOBS, visit.site.zone),
        sorting=Sorting(order, lambda sort: parameters.link(links.JOBS, _SELECTION, sort=sort)),
        paging=pager.paging(found.total),
        download=parameters.link(JOBS_CSV, _SELECTION) if found.total else None,
    )


def jobs_csv(visit: Visit) -> Response:
    parameters = visit.parameters(*_SELECTION)
    rows = visit.source.listing(parameters.query(_DEFAULT_DAYS), _job_filter(parameters)).whole_jobs()
    return csv_download("jobs.csv", map(msgspec.to_builtins, one_for_each_task(rows)), JobStats.__struct_fields__)


def job(visit: Visit, job_id: str) -> Response:
    parameters = visit.parameters(*RANGE, "attempt")
    found = visit.source.find_jobs(job_id, parameters.query(), parameters.number("attempt"))
    if has_parts(job_id, found):
        return visit.render("report.html", page=parts_page(Parts(found), visit.site.zone))
    return visit.render("job.html", page=job_page(found[0], visit.site.zone), job=found[0].stats)


def comparison(visit: Visit) -> Response:
    parameters = visit.parameters(*RANGE, "id")
    job_ids, source = parameters.all("id"), visit.source
    if not 2 <= len(job_ids) <= _MAX_COMPARED:
        raise UsageError(f"Give from 2 to {_MAX_COMPARED} job IDs to compare")
    found = [only_part(job_id, source.find_jobs(job_id, parameters.query())) for job_id in job_ids]
    aspects = compare(list(map(source.run_to_compare, found)))
    return visit.render("report.html", page=comparison_page(found, aspects, visit.site.zone))
