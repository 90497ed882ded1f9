"""Fuzz targets for what users type: times, job IDs, filters, and the web view's requests."""

import math
from contextlib import suppress
from pathlib import Path
from urllib.parse import parse_qsl

from werkzeug.datastructures import MultiDict

from collector.config.schema import Config
from collector.config.site import Site
from collector.jobs.lookup import normalised_id
from collector.lifecycle import job_ids
from collector.times import parse_time, parse_zone
from collector.web.guard import TokenGuard
from collector.web.parameters import FILTERS, RANGE, Parameters
from slurm.selected_jobs import is_possible_id
from spool.errors import UsageError
from spool.text import decode_text
from tests.fuzz.oracles import target
from tests.support import T0

_SITE = Site(Config(cluster="lab", timezone="Europe/Oslo"), None, Path("unused"), {})


@target("Europe/Oslo 2026-03-01T07:15+01:00", "-08:00 now-2.5hours", "local 6mo ago", "UTC 07:15", "UTC 2026-03")
def user_time(data):
    zone, _, text = decode_text(data).partition(" ")
    try:
        seconds = parse_time(text, parse_zone(zone), T0)
    except ValueError as error:
        assert str(error).startswith("Invalid time")
        return
    assert math.isfinite(seconds)


@target("0042", "42_3", "42+1", "3758.0", "216_[3-100:2,200%5]")
def job_id(data):
    """The data is an ID that a user gave, and also one from a record."""
    text = decode_text(data)
    assert job_ids.job_count(text) >= 1 and job_ids.job_count(job_ids.last_task_id(text)) == 1
    with suppress(UsageError):
        normal = normalised_id(text)
        assert normalised_id(normal) == normal and job_ids.is_named_by(normal, None, normal)
        assert not is_possible_id(normal) or 0 < int(job_ids.parent_of(normal)) < 2**32


@target(
    "from=7d&to=2026-03-01&cluster=lab&page=2&sort=-cpu",
    "user=ann,b*&name=a[1-3]?&outcome=failed, timeout&workflow=a/b&group=(a,b)",
    "node=c[1-4]&me=1&min_efficiency=30%25&max_gpu_efficiency=0.5&from=all",
)
def web_parameters(data):
    """The commands' filters use the same parsers."""
    values = MultiDict(parse_qsl(decode_text(data), keep_blank_values=True))
    with suppress(UsageError):
        parameters = Parameters(values, (*RANGE, *FILTERS, "page", "sort"), _SITE)
        with suppress(UsageError):
            query = parameters.query(default_days=7)
            assert 0 <= query.start <= query.end
        with suppress(UsageError):
            job_filter = parameters.job_filter()
            for name, accepts in job_filter.field_tests():
                if name in job_filter.pattern_fields:
                    assert accepts("ann") == job_filter.matches_field(name, "ann")
        assert (parameters.number("page") or 1) > 0
        parameters.order(["cpu_efficiency", "job_id"])


def _application(environ, start_response):
    raise AssertionError("a request without the cookie has reached the pages")


_GUARD = TokenGuard(_application)


@target("localhost:8080\f/jobs\fuser=ann&TOKEN\f", "127.0.0.1\f/0123456789abcdef/\ftoken=1\fa=b; jobspool=1")
def web_login(data):
    """The data is a request's host, path, query and cookies, separated by form feeds. TOKEN is the valid token."""
    host, path, query, cookies, *_ = *data.decode("latin-1").split("\f"), "", "", ""
    environ = {"REQUEST_METHOD": "GET", "HTTP_HOST": host, "PATH_INFO": path, "HTTP_COOKIE": cookies}
    environ["QUERY_STRING"] = query.replace("TOKEN", _GUARD.login_path.removeprefix("/?"))

    def start_response(status, headers):
        assert all(value.isascii() and value.isprintable() for _, value in headers)
        if not status.startswith("403"):
            location = dict(headers)["Location"]
            assert "TOKEN" in query and location[0] == "/" and location[1].isalnum()

    assert list(_GUARD(environ, start_response))
