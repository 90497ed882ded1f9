"""The application: its routes, its headers and its error pages."""

import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from flask import Flask, Response, redirect, request, url_for
from werkzeug import Response as AnyResponse
from werkzeug.exceptions import HTTPException, NotFound

from collector.config.site import Site
from collector.render.html import links
from collector.render.html.page import template_environment
from collector.web import cluster_pages, jobs_pages, usage_pages
from collector.web.assets import asset
from collector.web.visit import Shared, Visit
from spool.errors import JobspoolError, NotFoundError, UsageError, explain

log = logging.getLogger(__name__)

#: Each page's path, name and function. The function gets a `Visit`, and the variables in the path.
_ROUTES: tuple[tuple[str, str, Callable[..., AnyResponse]], ...] = (
    ("/", links.OVERVIEW, cluster_pages.overview),
    ("/jobs", links.JOBS, jobs_pages.jobs),
    ("/jobs.csv", jobs_pages.JOBS_CSV, jobs_pages.jobs_csv),
    ("/jobs/<job_id>", links.JOB, jobs_pages.job),
    ("/compare", links.COMPARE, jobs_pages.comparison),
    ("/nodes", links.NODES, cluster_pages.nodes),
    ("/nodes/<path:name>", links.NODE, cluster_pages.node),
    ("/usage", links.USAGE, usage_pages.usage),
    ("/usage.csv", usage_pages.USAGE_CSV, usage_pages.usage_csv),
    ("/usage/report", usage_pages.USAGE_REPORT, usage_pages.usage_report),
)
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src data:; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
}


def create_app(site: Site) -> Flask:
    """Return the application. It has no login: whoever reaches it sees what this process's account can read."""
    shared = Shared(site, template_environment(Path(__file__).with_name("templates")))
    app = Flask(__name__, static_folder=None)
    for path, name, function in _ROUTES:
        app.add_url_rule(path, name, partial(_answer, shared, function), provide_automatic_options=False)
    app.add_url_rule("/static/<name>", "asset", asset, provide_automatic_options=False)
    app.after_request(_add_headers)
    app.register_error_handler(Exception, lambda error: _error_page(Visit(shared), error))
    return app


def _answer(shared: Shared, function: Callable[..., AnyResponse], **variables: Any) -> AnyResponse:
    given = list(request.args.items(multi=True))
    if not all(value for _, value in given):  # a form sends its empty fields too
        query = urlencode([(name, value) for name, value in given if value])
        return redirect(url_for(request.endpoint or "", **variables) + (f"?{query}" if query else ""))
    visit = Visit(shared)
    try:
        return function(visit, **variables)
    except Exception as error:
        return _error_page(visit, error)


def _add_headers(response: Response) -> Response:
    response.headers.update(_HEADERS)
    response.headers.setdefault("Cache-Control", "no-store")
    return response


def _error_page(visit: Visit, error: Exception) -> Response:
    with suppress(JobspoolError, OSError, HTTPException):
        visit.open()  # the menu depends on what this account can read
    match error:
        case NotFoundError():
            status, title, text = 404, "Not found", f"{error.problem}."
        case UsageError():
            status, title, text = 400, "Invalid request", str(error)
        case NotFound():
            status, title, text = 404, "Not found", "There is no such page."
        case HTTPException():
            status, title, text = error.code or 500, error.name, error.description or ""
        case JobspoolError() | OSError():
            status, title, text = 503, "The records cannot be read", explain(error)
        case _:
            log.error("Internal error for %s", request.endpoint, exc_info=error)
            status, title, text = (
                500,
                "Internal error",
                "This is a fault of jobspool. The server's log has the details.",
            )
    return visit.render(
        "error.html",
        status,
        title=title,
        text=text,
        is_not_found=isinstance(error, NotFoundError),
        job_id=(request.view_args or {}).get("job_id"),
    )
