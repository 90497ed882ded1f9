"""The routes for usage."""

from flask import Response

from collector.formatting import clock
from collector.jobs.sums import KEYS
from collector.render.html import links
from collector.render.html.page import Page
from collector.render.html.usage import usage_page
from collector.render.html.usage_explorer import usage_summary, usage_table
from collector.usage.ranges import ALL_TIME, DEFAULT_DAYS
from collector.usage.report import UsageReport, checked_keys, sorted_rows
from collector.usage.row import Figures
from collector.web.download import csv_download
from collector.web.paging import ROWS_PER_PAGE, Pager
from collector.web.parameters import FILTERS, RANGE, Parameters
from collector.web.ranges import range_links, range_text
from collector.web.sorting import Sorting
from collector.web.visit import Visit
from spool.query import Query
from spool.records.times import moment

USAGE_CSV, USAGE_REPORT = "usage_csv", "usage_report"
_SELECTION = (*RANGE, *FILTERS)


def _keys(parameters: Parameters) -> tuple[str, ...]:
    keys = checked_keys((key.strip() for text in parameters.all("by") for key in text.split(",")), "the parameter by")
    return keys or (("user",) if parameters.all("account") else ("account",))


def _query(visit: Visit, parameters: Parameters) -> Query:
    return visit.query(parameters, DEFAULT_DAYS, in_whole_days=True)


def _report(visit: Visit, parameters: Parameters) -> UsageReport:
    return UsageReport(visit.source, _query(visit, parameters), parameters.job_filter(), visit.site.zone)


def usage(visit: Visit) -> Response:
    parameters = visit.parameters(*_SELECTION, "by", "sort", "page")
    keys, query, zone = _keys(parameters), _query(visit, parameters), visit.site.zone
    order = parameters.order((*keys, *Figures.__struct_fields__))
    view = visit.answers.usage(query, parameters.job_filter(), keys, parameters.key(_SELECTION))
    rows = sorted_rows(view.rows, order) if order else view.rows
    pager = Pager(parameters, links.USAGE, (*_SELECTION, "by", "sort"))
    # The list of jobs has a shorter range by default, and its `7d` is not a midnight.
    start = ALL_TIME if parameters.text("from") == ALL_TIME else query.start
    end = query.end if parameters.text("to") else None
    selection = parameters.link(links.USAGE, _SELECTION, **{"from": start, "to": end})
    accounts = parameters.all("account")
    return visit.render(
        "usage.html",
        title=f"Usage of {', '.join(accounts)}" if accounts else "Usage",
        parameters=parameters,
        all_keys=KEYS,
        keys=keys,
        summary=f"Jobs {range_text(query, zone)}",
        ranges=range_links(parameters, links.USAGE, (*_SELECTION, "by")),
        page=usage_summary(view.totals, visit.site.config, zone),
        counted_until=view.totals and clock(moment(view.totals.end), zone, seconds=False),
        table=usage_table(
            rows[pager.offset : pager.offset + ROWS_PER_PAGE], keys, selection, order.field if order else None, zone
        ),
        sorting=Sorting(order, lambda sort: parameters.link(links.USAGE, (*_SELECTION, "by"), sort=sort)),
        paging=pager.paging(len(rows)),
        more=[
            ("These jobs", selection._replace(page=links.JOBS)),
            ("Report for a funder", parameters.link(USAGE_REPORT, _SELECTION)),
            ("Download CSV", parameters.link(USAGE_CSV, _SELECTION, by=list(keys))),
        ],
    )


def usage_csv(visit: Visit) -> Response:
    parameters = visit.parameters(*_SELECTION, "by")
    keys = _keys(parameters)
    rows = _report(visit, parameters).rows(*keys)
    return csv_download(
        "usage.csv", (row.as_dict() for row in rows), (*keys, *Figures.__struct_fields__), visit.source.problems
    )


def usage_report(visit: Visit) -> Response:
    parameters, site = visit.parameters(*_SELECTION), visit.site

    def compute() -> Page:
        return usage_page(_report(visit, parameters), (), parameters.job_filter(), site.config, site.zone)

    return visit.render(
        "report.html", page=visit.answers.recent_sum(("usage report", parameters.key(_SELECTION)), compute)
    )
