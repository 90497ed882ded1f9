"""A site's records, as the answers read them."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from collector.config.site import Site
from collector.health.spans import newest_hours, transit_seconds
from collector.jobs.stats import Window
from spool.archive.frames import Codec
from spool.archive.sealed import SealedHour
from spool.errors import JobspoolError, fail
from spool.index import Mention, mentions
from spool.query import Query
from spool.reader import Stored, read
from spool.records.times import DAY, HOUR


@dataclass(frozen=True)
class Source:
    site: Site
    now: float
    on_problem: Callable[[JobspoolError], None] = fail

    def read(self, query: Query) -> Iterator[Stored]:
        return read(
            self.site.store, replace(query, own_directories=True), self.site.reading_cluster, on_problem=self.on_problem
        )

    def mentions(self, query: Query) -> set[Mention]:
        return mentions(self.site.store, query, self.site.reading_cluster, self.on_problem)

    def not_far_ahead(self, query: Query) -> Query:
        """End an open query a day from now. A later sample has a wrong time, and would stretch its job up to it."""
        return query if query.end < math.inf else replace(query, end=self.now + DAY)

    def horizons(self) -> dict[str, float]:
        """Up to when each cluster has records: now, unless it has fallen quiet or was imported."""
        found: dict[str, float] = {}
        for cluster, hour in newest_hours(self.site, self.now).items():
            name = self.site.full_name(cluster)
            found[name] = max(
                found.get(name, 0), self.now if (hour + 2) * HOUR > self.now else self.span(cluster, hour)[1]
            )
        return found

    def span(self, cluster: str, hour: int) -> tuple[float, float]:
        """When an hour's sealed records begin and end. Infinity and the hour's end, if it has none."""
        manifests = SealedHour(self.site.store.archive.path, cluster, hour, Codec(), self.on_problem).manifests
        frames = [frame for manifest in manifests for part in manifest.parts for frame in part.frames]
        first = min((frame.first for frame in frames), default=math.inf)
        return first, max((frame.last + 1 for frame in frames), default=(hour + 1) * HOUR)

    def window(self, horizon: float, start: float = 0, end: float = math.inf) -> Window:
        return Window(start, end, horizon, self.now - transit_seconds(self.site, self.site.config.agent.interval))
