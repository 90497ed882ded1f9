"""What the routes share while they answer one request."""

import logging
from dataclasses import dataclass, field
from datetime import UTC, datetime, tzinfo
from functools import cache, cached_property, partial
from typing import Any
from urllib.parse import quote, quote_plus

import jinja2
from flask import Response, request, url_for
from markupsafe import Markup
from werkzeug.exceptions import Forbidden, ServiceUnavailable

from collector.archive.reader import Archive
from collector.cluster.archive_source import ArchiveSource
from collector.config.site import Site
from collector.formatting import zone_name
from collector.jobs import computing_limit
from collector.jobs.source import JobSource
from collector.reading import can_read_archive, open_self_service
from collector.render.html import links
from collector.render.html.links import Link, Value
from collector.web.answers import Answers
from collector.web.parameters import Parameters
from collector.web.recent import RecentResults
from spool.errors import NotFoundError
from spool.query import Query
from spool.records.times import DAY, LAST_SECOND

log = logging.getLogger(__name__)

_MAX_CLUSTER_LINKS = 20
#: These show the site's own cluster by default.
_PAGES_OF_ONE_CLUSTER = (links.OVERVIEW, links.JOB, links.COMPARE, links.NODES, links.NODE)
#: The parameter with which a page's path ends.
_IN_PATH = {links.JOB: "job_id", links.NODE: "name"}
#: The characters that need no escaping in a path and in a query.
_SAFE_IN_PATH, _SAFE_IN_QUERY = "!$&'()*+,/:;=@", "!$'()*,/:;?@"


@dataclass
class Shared:
    """What lasts as long as the application."""

    site: Site
    templates: jinja2.Environment
    #: Sums can take long and be large, so they neither hold up nor displace what the clusters do now.
    recent: RecentResults = field(default_factory=lambda: RecentResults(max_count=32))
    recent_sums: RecentResults = field(default_factory=lambda: RecentResults(max_count=8))


def _text_of(zone: tzinfo | None, value: Value) -> str | list[str] | None:
    """Return a parameter's value as it is written. A time is in the zone of the pages."""
    if not isinstance(value, float | int):
        return value
    time = datetime.fromtimestamp(min(max(value, 0), LAST_SECOND - DAY), UTC).astimezone(zone)
    return time.isoformat(timespec="seconds").replace("+00:00", "Z")


def _pair(zone: tzinfo | None, name: str, value: str | float) -> str:
    return f"{name}={quote_plus(str(_text_of(zone, value)), _SAFE_IN_QUERY)}"


def _path_start(page: str) -> str:
    """Return a page's path, without any parameter at its end."""
    empty: dict[str, Any] = {_IN_PATH[page]: ""} if page in _IN_PATH else {}
    return url_for(page, **empty)


class Visit:
    def __init__(self, shared: Shared) -> None:
        self._shared, self.site = shared, shared.site
        self._opened: JobSource | None = None
        # A page has hundreds of similar links. With `url_for` for each, they would take a third of its time.
        self._path_start_of = cache(_path_start)
        self._pair_of = cache(partial(_pair, self.site.zone))

    @property
    def source(self) -> JobSource:
        return self.open()

    def open(self) -> JobSource:
        """Open what this account can read. That is done for each request, so that withdrawn access ends at once."""
        self._opened = self._opened or self._first_readable()
        return self._opened

    def _first_readable(self) -> JobSource:
        if can_read_archive(self.site):
            archive = Archive.of(self.site, on_problem=lambda error: log.warning("%s", error))
            archive.max_records_to_compute = computing_limit.MAX_RECORDS
            return ArchiveSource(archive)
        if self.site.config.self_service.path:
            return open_self_service(self.site)
        raise ServiceUnavailable(
            f"{self.site.root} has no records that this account can read, and self-service is not set up. "
            "Start the web view with --root or --config, or ask the site's administrators."
        )

    @property
    def archive(self) -> Archive:
        if self.source.archive is None:
            raise Forbidden("This page needs read access to the archive, because it shows other users' jobs.")
        return self.source.archive

    def parameters(self, *allowed: str) -> Parameters:
        return Parameters(request.args, allowed, self.site)

    @cached_property
    def answers(self) -> Answers:
        return Answers(self.source, self.site.zone, self._shared.recent, self._shared.recent_sums)

    @cached_property
    def last_times(self) -> dict[str, float]:
        """The time up to which each cluster has records. This needs the archive."""
        return self.answers.last_times(self.archive)

    @cached_property
    def _known_clusters(self) -> set[str]:
        """The full names, without reading any record."""
        source = self.source
        names = source.archive.sealed_clusters() if source.archive else list(source.last_times())
        return set(map(self.site.config.full_cluster_name, [*names, source.own_cluster]))

    @cached_property
    def _own_names(self) -> tuple[str, str]:
        """The site's own cluster as the config names it, and its full name."""
        return self.source.own_cluster, self.site.config.full_cluster_name(self.source.own_cluster)

    def query(self, parameters: Parameters, default_days: int | None = None, *, in_whole_days: bool = False) -> Query:
        """Return the parameters' clusters and range. Raises NotFoundError for a cluster without records."""
        for name in parameters.all("cluster"):
            full_name = self.site.config.full_cluster_name(name)
            if full_name not in self._known_clusters and not (self.source.archive and full_name in self.last_times):
                raise NotFoundError(f"No records of cluster {name[:60]!r}", "Check the name")
        return parameters.query(default_days, in_whole_days=in_whole_days)

    def one_cluster(self, parameters: Parameters) -> str:
        """Return the cluster that was asked for, or else the site's own, or else the first."""
        if not self.last_times:
            raise ServiceUnavailable("The archive has no records yet. They appear when the collector has run.")
        name = parameters.text("cluster")
        cluster = self.site.config.full_cluster_name(name or self.source.own_cluster)
        if name and cluster not in self.last_times:
            raise NotFoundError(f"No records of cluster {name[:60]!r}", "Check the name")
        return cluster if cluster in self.last_times else min(self.last_times)

    def cluster_links(self, page: str) -> list[tuple[str, Link]]:
        """Return links to a page for each cluster, if there are several."""
        names = sorted(self.last_times)[:_MAX_CLUSTER_LINKS]
        return [(name, Link(page, {"cluster": name})) for name in names] if len(names) > 1 else []

    def url_of(self, link: Link) -> str | None:
        """Return None for a page that this account cannot see."""
        source = self._opened
        if link.page in (links.NODES, links.NODE) and not (source and source.archive):
            return None
        parameters = dict(link.parameters)
        is_own_cluster = source and parameters.get("cluster") in self._own_names
        if is_own_cluster and (link.page in _PAGES_OF_ONE_CLUSTER or len(self._known_clusters) == 1):
            del parameters["cluster"]
        path = self._path_start_of(link.page)
        if link.page in _IN_PATH:
            path += quote(str(parameters.pop(_IN_PATH[link.page])), _SAFE_IN_PATH)
        pairs = [
            self._pair_of(name, one)
            for name, value in parameters.items()
            if value is not None
            for one in (value if isinstance(value, list) else [value])
        ]
        return f"{path}?{'&'.join(pairs)}" if pairs else path

    def node_urls(self, cluster: str, names: list[str]) -> list[str]:
        """Return the URLs of many nodes. They differ only in the name, so the rest is made once."""
        path, separator, query = (self.url_of(links.node_link(cluster, "")) or "").partition("?")
        return [f"{path}{quote(name, _SAFE_IN_PATH)}{separator}{query}" for name in names]

    def render_part(self, template: str, **values: object) -> Markup:
        """Return the HTML of a part of a page. Its links depend on the request's URL prefix."""
        return Markup(self._shared.templates.get_template(template).render(url_of=self.url_of, **values))

    def render(self, template: str, status: int = 200, **values: object) -> Response:
        source = self._opened
        html = self._shared.templates.get_template(template).render(
            url_of=self.url_of,
            url_for=url_for,
            current=request.endpoint,
            text_of=partial(_text_of, self.site.zone),
            is_staff=bool(source and source.archive),
            source=source and source.description,
            problems=sorted(source.problems) if source else [],
            zone=zone_name(self.site.zone),
            **values,
        )
        return Response(html, status, mimetype="text/html")
