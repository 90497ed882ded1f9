"""The routes for lists of jobs, for one job, and for comparing runs."""

from dataclasses import replace

import msgspec
from flask import Response, redirect
from werkzeug import Response as AnyResponse
from werkzeug.datastructures import MultiDict

from collector.formatting import counted
from collector.jobs.comparison import compare
from collector.jobs.job import Job
from collector.jobs.lookup import is_job_id
from collector.jobs.parts import Parts, has_parts, only_part
from collector.jobs.pending_tasks import one_for_each_task
from collector.jobs.selection import LISTED_OUTCOMES, JobFilter, containing
from collector.jobs.stats import JobStats
from collector.render.columns import always_showing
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
_OWN_DAYS = 30
_MAX_COMPARED = 6


def jobs(visit: Visit) -> AnyResponse:
    parameters = visit.parameters(*_SELECTION, "sort", "page")
    words = (parameters.text("q") or "").replace(",", " ").split()
    if words and all(map(is_job_id, words)):
        if len(words) == 1:
            return redirect(visit.url_of(parameters.link(links.JOB, RANGE, job_id=words[0])) or "")
        return redirect(visit.url_of(parameters.link(links.COMPARE, RANGE, id=words)) or "")
    return _list(visit, parameters, "Jobs", links.DEFAULT_DAYS)


def own_jobs(visit: Visit) -> Response:
    """A researcher's front page."""
    values = {"me": "1", "from": f"{_OWN_DAYS}d", "cluster": visit.parameters("cluster").text("cluster") or ""}
    parameters = Parameters(MultiDict(values), _SELECTION, visit.site)
    return _list(visit, parameters, "Your recent jobs", _OWN_DAYS)


def _job_filter(parameters: Parameters) -> JobFilter:
    job_filter = parameters.job_filter()
    if (text := parameters.text("q")) is None:
        return job_filter
    if job_filter.patterns["name"]:
        raise UsageError("Give either the parameter q or name, not both")
    return replace(job_filter, patterns={**job_filter.patterns, "name": [containing(text)]})


def _list(visit: Visit, parameters: Parameters, title: str, default_days: int) -> Response:
    query, order = visit.query(parameters, default_days), parameters.order(JobStats.__struct_fields__)
    pager = Pager(parameters, links.JOBS, (*_SELECTION, "sort"))
    found = visit.source.page(query, _job_filter(parameters), order, pager.offset, ROWS_PER_PAGE)
    return visit.render(
        "jobs.html",
        title=title,
        parameters=parameters,
        outcomes=LISTED_OUTCOMES,
        summary=f"{counted(found.total, 'job')} {range_text(query, visit.site.zone)}",
        ranges=range_links(parameters, links.JOBS, (*_SELECTION, "sort")),
        table=Table.of(found.rows, always_showing(order.field if order else None, LISTED_JOBS), visit.site.zone),
        sorting=Sorting(order, lambda sort: parameters.link(links.JOBS, _SELECTION, sort=sort)),
        paging=pager.paging(found.total),
        download=parameters.link(JOBS_CSV, _SELECTION) if found.total else None,
    )


def jobs_csv(visit: Visit) -> Response:
    parameters = visit.parameters(*_SELECTION)
    rows = visit.source.listing(visit.query(parameters, links.DEFAULT_DAYS), _job_filter(parameters)).whole_jobs()
    plain_rows = map(msgspec.to_builtins, one_for_each_task(rows))
    return csv_download("jobs.csv", plain_rows, JobStats.__struct_fields__, visit.source.problems)


def _find(visit: Visit, parameters: Parameters, job_id: str) -> list[Job]:
    return visit.source.find_jobs_at(
        job_id, visit.query(parameters), parameters.number("attempt"), parameters.time("at")
    )


def job(visit: Visit, job_id: str) -> Response:
    found = _find(visit, visit.parameters(*RANGE, "attempt", "at"), job_id)
    if has_parts(job_id, found):
        return visit.render("report.html", page=parts_page(Parts(found), visit.site.zone))
    comparing = links.comparison_link(found[0].stats)
    return visit.render("job.html", page=job_page(found[0], visit.site.zone), comparing=comparing.parameters)


def comparison(visit: Visit) -> Response:
    parameters = visit.parameters(*RANGE, "id", "attempt", "at")
    job_ids, source = parameters.all("id"), visit.source
    if not 2 <= len(job_ids) <= _MAX_COMPARED:
        raise UsageError(f"Give from 2 to {_MAX_COMPARED} job IDs to compare")
    found = [
        _find(visit, parameters, job_ids[0]),
        *(source.find_jobs(one, visit.query(parameters)) for one in job_ids[1:]),
    ]
    compared = list(map(only_part, job_ids, found))
    aspects = compare(list(map(source.run_to_compare, compared)))
    return visit.render("report.html", page=comparison_page(compared, aspects, visit.site.zone))
