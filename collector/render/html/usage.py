"""The HTML page of `usage`, for a funder or a group leader. A section without data is left out."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import tzinfo

from collector.config.schema import Config
from collector.formatting import amount, clock, counted, duration, percent
from collector.jobs.energy.scopes import APPORTIONED, ESTIMATED, MEASURED
from collector.jobs.selection import JobFilter
from collector.render.columns import Column, Hide
from collector.render.html import plots
from collector.render.html.page import Card, Page, Plot, Section, Table
from collector.render.usage_tables import FIGURES, energy_notes, key_columns
from collector.usage.report import UsageReport, UsageRow
from collector.usage.row import Figures
from collector.usage.view import NO_NAME, Hours, charted_hours, unit_for
from spool.records.times import moment

_MAX_TABLE_ROWS = 200
_TITLES = {
    "started_jobs": "Jobs started",
    "users": "Active users",
    "core_hours": "Core-hours",
    "gpu_hours": "GPU-hours",
    "node_hours": "Node-hours",
    "utilisation": "Utilisation",
    "down_share": "Down",
    "gpu_utilisation": "GPU utilisation",
    "median_wait_seconds": "Median wait",
    "p90_wait_seconds": "90% waited at most",
    "energy_kwh": "Energy, kWh",
    "co2_kg": "CO2, kg",
    "cost": "Cost",
}
_COLUMNS = {column.field: column for column in (*FIGURES, Column("", "started_jobs", "{:,}".format))}
_HOURS = ("started_jobs", "users", "core_hours", "gpu_hours", "node_hours", "cost")


def usage_page(
    report: UsageReport, keys: Sequence[str], job_filter: JobFilter, config: Config, zone: tzinfo | None
) -> Page:
    """`keys` are those of an extra table."""
    whole = report.rows()
    title = f"Usage of {', '.join(report.clusters) or 'the cluster'}"
    facts = [
        (name.capitalize(), ", ".join(_listed(patterns))) for name, patterns in job_filter.patterns.items() if patterns
    ]
    if not job_filter.has_only_patterns:
        facts.append(("Jobs", "Only those on certain nodes, or with a certain efficiency"))
    if not (whole and report.time_range):
        return Page(title, facts, [], zone, [Section("No jobs", "No job matches in this time.")])
    start, end = report.time_range
    facts = [
        ("From", clock(moment(start), zone, seconds=False)),
        ("To", clock(moment(end), zone, seconds=False)),
        *facts,
    ]
    unit = unit_for(start, end)
    total, by_period = whole[0].figures, report.rows(unit)
    sections = [
        _delivered(report, by_period, unit, total, zone),
        _accounts(report, zone),
        _utilisation(by_period, unit, zone),
        _waits(report, by_period, unit, zone),
        _sizes(report, zone),
        _energy(by_period, unit, total, config, zone),
        Section(f"By {' and '.join(keys)}", tables=[_table(report.rows(*keys), _HOURS, zone)]) if keys else None,
    ]
    return Page(title, facts, list(usage_cards(total, config)), zone, list(filter(None, sections)))


def _listed(patterns: Sequence[str]) -> list[str]:
    """Return the patterns of a filter. One with commas is also there in its parts."""
    return [pattern for pattern in patterns if "," not in pattern] or list(patterns)


def usage_cards(total: Figures, config: Config) -> Iterator[Card]:
    yield Card("Core-hours", amount(total.core_hours), "delivered")
    if total.gpu_hours:
        yield Card("GPU-hours", amount(total.gpu_hours), "delivered")
    yield Card("Jobs started", f"{total.started_jobs:,}", f"by {counted(total.users, 'user')}" if total.users else "")
    if total.utilisation is not None:
        yield Card("Utilisation", percent(total.utilisation), "of the cluster's CPUs", share=total.utilisation)
    if total.median_wait_seconds is not None:
        yield Card("Median wait", duration(total.median_wait_seconds))
    if total.energy_kwh is not None:
        yield Card(
            "Energy", f"{amount(total.energy_kwh)} kWh", f"for {percent(total.energy_coverage)} of the core-hours"
        )
    if total.cost is not None:
        yield Card("Cost", f"{total.cost:,.2f} {config.prices.currency or ''}".strip())


def _table(rows: Sequence[UsageRow], fields: Sequence[str], zone: tzinfo | None) -> Table:
    keys = [replace(column, header=column.header.capitalize()) for column in key_columns(list(rows[0].keys))]
    figures = [replace(_COLUMNS[name], header=_TITLES[name]) for name in fields]
    figures = [replace(column, hide=Hide.IF_EMPTY) if column.field == "users" else column for column in figures]
    named = [row.as_dict() | {key: value or NO_NAME for key, value in row.keys.items()} for row in rows]
    return Table.of(named, [*keys, *figures], zone)


def _chart(title: str, rows: Sequence[UsageRow], key: str, series: Mapping[str, plots.Values]) -> Plot:
    return plots.stacked_bars(title, [row.keys[key] or NO_NAME for row in rows], series)


def _values(rows: Sequence[UsageRow], field: str, factor: float = 1) -> list[float | None]:
    values = (getattr(row.figures, field) for row in rows)
    return [None if value is None else round(factor * value, 2) for value in values]


def _delivered(
    report: UsageReport, by_period: Sequence[UsageRow], unit: str, total: Figures, zone: tzinfo | None
) -> Section:
    charts = hour_charts(by_period, unit, charted_hours(report, by_period, total, unit, "account"))
    note = "The hours for which CPUs and GPUs were allocated to jobs. The colours are accounts."
    by_month = by_period if unit == "month" else report.rows("month")
    return Section("Delivered hours", note, plots=charts, tables=[_table(by_month, _HOURS, zone)])


def hour_charts(by_period: Sequence[UsageRow], unit: str, hours: Hours) -> list[Plot]:
    return [_chart(_TITLES[field], by_period, unit, series) for field, series in hours.items()]


def _accounts(report: UsageReport, zone: tzinfo | None) -> Section | None:
    rows = [row for row in report.rows("account") if row.figures.users or row.figures.core_hours]
    if not any(row.keys["account"] for row in rows):
        return None
    note = f"The {_MAX_TABLE_ROWS} largest of {len(rows):,} accounts." if len(rows) > _MAX_TABLE_ROWS else ""
    return Section("Accounts", note, tables=[_table(rows[:_MAX_TABLE_ROWS], (*_HOURS, "energy_kwh"), zone)])


def utilisation_chart(by_period: Sequence[UsageRow], unit: str) -> Section | None:
    rows = _with_utilisation(by_period)
    if not rows:
        return None
    series = {"allocated": _values(rows, "utilisation", 100), "down": _values(rows, "down_share", 100)}
    note = "The share of the whole cluster's CPUs that these jobs held, and the share that was down or drained."
    if len(rows) < len(by_period):
        note += f" The capacity is unknown for {counted(len(by_period) - len(rows), f'other {unit}')}."
    return Section("Utilisation", note, plots=[_chart("% of capacity", rows, unit, series)])


def _with_utilisation(rows: Sequence[UsageRow]) -> list[UsageRow]:
    return [row for row in rows if row.figures.utilisation is not None]


def _utilisation(by_period: Sequence[UsageRow], unit: str, zone: tzinfo | None) -> Section | None:
    section = utilisation_chart(by_period, unit)
    fields = ("utilisation", "down_share", "gpu_utilisation")
    return section and replace(section, tables=[_table(_with_utilisation(by_period), fields, zone)])


def _waits(report: UsageReport, by_period: Sequence[UsageRow], unit: str, zone: tzinfo | None) -> Section | None:
    by_partition = [row for row in report.rows("partition") if row.figures.median_wait_seconds is not None]
    if not by_partition:
        return None
    longest = max(row.figures.p90_wait_seconds or 0 for row in by_period)
    name, seconds = ("Hours", 3600) if longest > 3 * 3600 else ("Minutes", 60)
    series = {
        "median": _values(by_period, "median_wait_seconds", 1 / seconds),
        "90th percentile": _values(by_period, "p90_wait_seconds", 1 / seconds),
    }
    chart = _chart(name, by_period, unit, series)
    chart["layout"]["barmode"] = "group"
    note = "The time from when a job was eligible to start until it did. Holds and dependencies do not count."
    table = _table(by_partition, ("started_jobs", "median_wait_seconds", "p90_wait_seconds"), zone)
    return Section("Waits", note, plots=[chart], tables=[table])


def _sizes(report: UsageReport, zone: tzinfo | None) -> Section | None:
    rows = [row for row in report.rows("size") if row.keys["size"] and row.figures.core_hours]
    if not rows:
        return None
    chart = _chart("Core-hours", rows, "size", {"core-hours": _values(rows, "core_hours")})
    table = _table(rows, ("started_jobs", "core_hours", "median_wait_seconds"), zone)
    return Section("Job sizes", "A job's size is its number of CPUs.", plots=[chart], tables=[table])


def _energy(
    by_period: Sequence[UsageRow], unit: str, total: Figures, config: Config, zone: tzinfo | None
) -> Section | None:
    if total.energy_kwh is None:
        return None
    points = energy_notes([total])
    if config.energy.pue > 1:
        overhead = f"With the data centre's overhead (a PUE of {config.energy.pue:g})"
        points.append(f"{overhead}, the energy was {amount(total.facility_energy_kwh)} kWh.")
    if total.co2_kg is not None:
        points.append(
            f"At {config.energy.carbon_grams_per_kwh:g} g a kWh, that caused {amount(total.co2_kg)} kg of CO2."
        )
    series = {label: _values(by_period, f"{label}_energy_kwh") for label in (MEASURED, APPORTIONED, ESTIMATED)}
    note = f"The jobs' energy is known for {percent(total.energy_coverage)} of the core-hours. Idle nodes are left out."
    table = _table(by_period, ("energy_kwh", "co2_kg"), zone)
    return Section("Energy", note, points, [_chart("kWh", by_period, unit, series)], [table])
