"""The parts of the web view's page of usage, which adds up by any keys and leads down to the jobs."""

import math
from collections.abc import Sequence
from datetime import tzinfo

from collector.config.schema import Config
from collector.jobs.periods import UNITS
from collector.jobs.sums import SIZE
from collector.render.columns import always_showing
from collector.render.html import links
from collector.render.html.links import Link
from collector.render.html.page import Page, Section, Table
from collector.render.html.usage import hour_charts, usage_cards, utilisation_chart
from collector.render.usage_tables import FIGURES, energy_notes, key_columns
from collector.usage.report import UsageRow
from collector.usage.view import Totals

_COLUMNS = [column for column in FIGURES if column.field not in ("billing_hours", "node_hours", "energy_coverage")]


def usage_summary(totals: Totals | None, config: Config, zone: tzinfo | None) -> Page:
    """Return the totals and the charts."""
    if totals is None:
        return Page("", [], [], zone)
    total, by_period, unit, key = totals.figures, totals.by_period, totals.unit, totals.key
    charts = hour_charts(by_period, unit, totals.hours)
    sections = [Section(f"Allocated hours, by {unit} and {key}", plots=charts)] if charts else []
    if utilisation := utilisation_chart(by_period, unit):
        sections.append(utilisation)
    if notes := energy_notes([total]):
        sections.append(Section("Energy", points=notes))
    return Page("", [], list(usage_cards(total, config)), zone, sections)


def usage_table(
    rows: Sequence[UsageRow], keys: Sequence[str], selection: Link, sorted_by: str | None, zone: tzinfo | None
) -> Table:
    """Return a table in which an account leads to its users, and a number of jobs to those jobs.

    `selection` has the parameters that chose the jobs.
    """
    plain = [row.as_dict() | {"row": row} for row in rows]

    def link_of(values: dict[str, UsageRow], field: str | None) -> Link | None:
        row = values["row"]
        if field not in (*keys, "jobs") or not row.figures.jobs:
            return None
        narrowed = _narrowed(selection, row)
        if narrowed is None:
            return None
        if field in ("jobs", "user", "name"):
            return Link(links.JOBS, narrowed)
        return Link(links.USAGE, narrowed | {"by": "user" if narrowed.get("account") else "account"})

    return Table.of(plain, always_showing(sorted_by, [*key_columns(keys), *_COLUMNS]), zone, link_of)


def _narrowed(selection: Link, row: UsageRow) -> dict[str, links.Value] | None:
    """Return the parameters that select a row's jobs, or None if no filter can."""
    parameters = dict(selection.parameters)
    for key, value in row.keys.items():
        if key == SIZE or not value:
            return None
        if key in UNITS:
            parameters["from"] = row.period.start
            parameters["to"] = row.period.end if row.period.end < math.inf else None
        else:
            parameters[key] = value if key in ("cluster", "outcome") else links.exactly(value)
    if "user" in row.keys:
        parameters["me"] = None
    return parameters
