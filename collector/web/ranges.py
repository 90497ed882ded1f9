"""The ranges of time that a page offers, and their description."""

import math
from collections.abc import Collection, Mapping
from datetime import tzinfo

from collector.formatting import clock
from collector.render.html.links import Link
from collector.web.parameters import ALL_TIME, Parameters
from spool.query import Query
from spool.records.times import moment

_OF_JOBS = {"Today": "today", "7 days": "7d", "30 days": "30d", "12 months": "12mo", "All time": ALL_TIME}
#: Without a start, the page of usage has 30 whole days, which the collector has added up already.
OF_USAGE = _OF_JOBS | {"30 days": None}
OF_NODE = {"6 hours": "6h", "24 hours": "24h", "7 days": "7d", "30 days": "30d"}


def range_links(
    parameters: Parameters, page: str, keep: Collection[str], ranges: Mapping[str, str | None] = _OF_JOBS, **more: str
) -> list[tuple[str, Link]]:
    """Return links to the same page for some ranges that end now."""
    return [
        (text, parameters.link(page, keep, **{"from": start, "to": None}, **more)) for text, start in ranges.items()
    ]


def range_text(query: Query, zone: tzinfo | None) -> str:
    start, end = (
        clock(moment(time), zone, seconds=False) if 1 < time < math.inf else None for time in (query.start, query.end)
    )
    if start and end:
        return f"from {start} to {end}"
    return f"since {start}" if start else f"before {end}" if end else "at any time"
