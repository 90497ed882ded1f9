"""The ranges of time that a page offers, and their description."""

import math
from collections.abc import Collection, Mapping
from datetime import tzinfo

from collector.formatting import clock
from collector.render.html.links import Link
from collector.usage.ranges import USUAL_STARTS
from collector.web.parameters import Parameters
from spool.query import Query
from spool.records.times import moment

OF_NODE = {"6 hours": "6h", "24 hours": "24h", "7 days": "7d", "30 days": "30d"}


def range_links(
    parameters: Parameters, page: str, keep: Collection[str], ranges: Mapping[str, str] = USUAL_STARTS, **more: str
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
