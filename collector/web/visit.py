"""What the routes share while they answer one request."""

import logging
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, TypeVar

import jinja2
from flask import Response, request, url_for
from werkzeug.exceptions import Forbidden, ServiceUnavailable

from collector.archive.clusters import has_content, last_record_times
from collector.archive.reader import Archive
from collector.config.site import Site
from collector.formatting import zone_name
from collector.jobs import computing_limit
from collector.jobs.source import ArchiveSource, JobSource
from collector.jobs.tables.cache import TableCache
from collector.reading import can_read_archive, open_self_service
from collector.render.html import links
from collector.render.html.links import Link, Value
from collector.web.parameters import Parameters
from collector.web.recent import RecentResults
from spool.errors import NotFoundError
from spool.query import Query
from spool.records.times import DAY, LAST_SECOND

log = logging.getLogger(__name__)
T = TypeVar("T")

_MAX_CLUSTER_LINKS = 20
#: These show the site's own cluster by default.
_PAGES_OF_ONE_CLUSTER = (links.OVERVIEW, links.JOB, links.COMPARE, links.NODES, links.NODE)


@dataclass
class Shared:
    """What lasts as long as the application."""

    site: Site
    templates: jinja2.Environment
    #: Sums can take long and be large, so they neither hold up nor displace what the clusters do now.
    recent: RecentResults = field(default_factory=lambda: RecentResults(max_count=32))
    recent_sums: RecentResults = field(default_factory=lambda: RecentResults(max_count=8))
    table_cache: TableCache = field(default_factory=TableCache)


class Visit:
    def __init__(self, shared: Shared) -> None:
        self._shared, self.site = shared, shared.site
        self._opened: JobSource | None = None

    @property
    def source(self) -> JobSource:
        return self._opened or self.open()

    def open(self) -> JobSource:
        """Open what this account can read. That is done for each request, so that withdrawn access ends at once."""
        self._opened = self._opened or self._first_readable()
        return self._opened

    def _first_readable(self) -> JobSource:
        if can_read_archive(self.site):
            archive = Archive.of(self.site, on_problem=lambda error: log.warning("%s", error))
            archive.max_records_to_compute = computing_limit.MAX_RECORDS
            return ArchiveSource(archive, self._shared.table_cache)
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

    def recent(self, key: Hashable, compute: Callable[[], T], *, is_sum: bool = False) -> T:
        """Return a result that may be from a recent request. Only those from the archive are kept."""
        if self.source.archive is None:
            return compute()
        results = self._shared.recent_sums if is_sum else self._shared.recent
        result, problems = results.get(key, lambda: (compute(), set(self.source.problems)))
        self.source.problems.update(problems)
        return result

    @cached_property
    def last_times(self) -> dict[str, float]:
        """The time up to which each cluster has records."""

        def read() -> dict[str, float]:
            times = last_record_times(self.archive)
            return {name: time for name, time in times.items() if has_content(self.archive, name)}

        return self.recent("last times", read)

    @cached_property
    def _known_clusters(self) -> set[str]:
        """The full names, without reading any record."""
        source = self.source
        names = source.archive.sealed_clusters() if source.archive else list(source.cluster_histories())
        return set(map(self.site.config.full_cluster_name, [*names, source.own_cluster]))

    def query(self, parameters: Parameters, default_days: int | None = None) -> Query:
        """Return the parameters' clusters and range. Raises NotFoundError for a cluster without records."""
        for name in parameters.all("cluster"):
            full_name = self.site.config.full_cluster_name(name)
            if full_name not in self._known_clusters and not (self.source.archive and full_name in self.last_times):
                raise NotFoundError(f"No records of cluster {name[:60]!r}", "Check the name")
        return parameters.query(default_days)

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
        parameters: dict[str, Any] = {name: self.text_of(value) for name, value in link.parameters.items()}
        is_own_cluster = source and parameters.get("cluster") == source.own_cluster
        if is_own_cluster and (link.page in _PAGES_OF_ONE_CLUSTER or len(self._known_clusters) == 1):
            del parameters["cluster"]
        return url_for(link.page, **parameters)

    def text_of(self, value: Value) -> str | list[str] | None:
        """Return a parameter's value as it is written. A time is in the zone of the pages."""
        if not isinstance(value, float | int):
            return value
        time = datetime.fromtimestamp(min(max(value, 0), LAST_SECOND - DAY), UTC).astimezone(self.site.zone)
        return time.isoformat(timespec="seconds").replace("+00:00", "Z")

    def render(self, template: str, status: int = 200, **values: object) -> Response:
        source = self._opened
        html = self._shared.templates.get_template(template).render(
            url_of=self.url_of,
            url_for=url_for,
            current=request.endpoint,
            text_of=self.text_of,
            is_staff=bool(source and source.archive),
            source=source and source.description,
            problems=sorted(source.problems) if source else [],
            zone=zone_name(self.site.zone),
            **values,
        )
        return Response(html, status, mimetype="text/html")
