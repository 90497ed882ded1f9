"""The figures of the web view's page of usage: the rows of its table, their total, and what its charts show."""

from collections import defaultdict
from collections.abc import Sequence

from msgspec import Struct

from collector.jobs.periods import UNITS
from collector.usage.report import UsageReport, UsageRow
from collector.usage.row import Figures
from spool.records.times import DAY

NO_NAME, _OTHERS = "(unknown)", "(others)"
#: The values with the most hours get a series each. With the others, there is one for each of a plot's colours.
_CHARTED_VALUES = 7
#: A shorter time has a bar for each day.
_SHORT_SECONDS = 62 * DAY
#: A chart has no more bars than this. Beyond that, its periods are months.
_MAX_BARS = 400

#: For `core_hours` and `gpu_hours`, and for some values of a key, the hours in each period.
Hours = dict[str, dict[str, list[float]]]


class Totals(Struct):
    figures: Figures
    #: The time up to which hours are counted.
    end: float
    #: The charts have a bar for each period of this unit, and colours by this key.
    unit: str
    key: str
    by_period: list[UsageRow]
    hours: Hours


class UsageView(Struct):
    rows: list[UsageRow]
    #: None if no job matches.
    totals: Totals | None


def usage_view(report: UsageReport, keys: Sequence[str]) -> UsageView:
    """The charts go by the first period and the first other key among `keys`."""
    rows, whole = report.rows(*keys), report.rows()
    if not (whole and report.time_range):
        return UsageView(rows, None)
    start, end = report.time_range
    unit = next((key for key in keys if key in UNITS), unit_for(start, end))
    if has_too_many_bars(unit, start, end):
        unit = "month"
    key = next((key for key in keys if key not in UNITS), "account")
    report.sums(unit, key)  # the rows by period are then made from these
    total, by_period = whole[0].figures, report.rows(unit)
    return UsageView(rows, Totals(total, end, unit, key, by_period, charted_hours(report, by_period, total, unit, key)))


def has_too_many_bars(unit: str, start: float, end: float) -> bool:
    return end - start > _MAX_BARS * UNITS[unit].longest_days * DAY


def unit_for(start: float, end: float) -> str:
    """Return the period that each bar of a chart stands for."""
    return "day" if end - start < _SHORT_SECONDS else "month"


def charted_hours(report: UsageReport, by_period: Sequence[UsageRow], total: Figures, unit: str, key: str) -> Hours:
    """Return the hours of the key's values that have the most core-hours, and of all others together."""
    sums = report.sums(unit, key)
    core_hours: dict[str, float] = defaultdict(float)
    for (_, (value,)), added in sums.items():
        core_hours[value or NO_NAME] += added.amounts.get("core_hours", 0)
    charted = sorted(core_hours, key=lambda name: (-round(core_hours[name], 4), name))[:_CHARTED_VALUES]
    index_of = {row.period: index for index, row in enumerate(by_period)}

    def series_of(field: str) -> dict[str, list[float]]:
        series = {name: [0.0] * len(by_period) for name in (*charted, _OTHERS)}
        for (period, (value,)), added in sums.items():
            series.get(value or NO_NAME, series[_OTHERS])[index_of[period]] += added.amounts.get(field, 0)
        # The first rounding removes what depends on the order of the additions.
        return {name: [round(round(hours, 4), 2) for hours in values] for name, values in series.items()}

    return {field: series_of(field) for field in ("core_hours", "gpu_hours") if getattr(total, field)}
