"""Building Plotly figures. A value of None is drawn as a gap, on a grey background."""

import html
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, tzinfo
from typing import Any, NamedTuple

from collector.jobs.series import TimeBins
from collector.render.html.page import Plot
from spool.records.names import printable
from spool.records.times import DAY, LAST_SECOND

Values = Sequence[float | None]

BLUE = "#2166ac"
LIGHT_BLUE = "#92c5de"
ORANGE = "#e08214"
RED = "#b2182b"
GREY = "#d9d9d9"
DARK_GREY = "#586675"
COLOURS = (BLUE, ORANGE, "#1b9e77", "#7570b3", "#e7298a", "#66a61e", "#a6761d", DARK_GREY)

#: The bars of a timeline that mean trouble also have a pattern, so that their colour is not the only sign.
_PATTERNS = {RED: "x", ORANGE: "/"}
_MAX_GAP_BANDS = 100
_DOT_SIZE = 6
#: A shorter bar of a timeline is drawn with this share of the plot's width, so that it can be seen.
_MIN_BAR_SHARE = 0.003


class Bar(NamedTuple):
    """Something that lasted from `start` to `end`, in one row of a timeline."""

    row: str
    start: float
    end: float
    colour: str
    text: str


def label(text: str) -> str:
    """Escape users' text, because Plotly reads HTML tags in its labels."""
    return html.escape(printable(text), quote=False)


def plot_time(seconds: float, zone: tzinfo | None) -> str:
    """Format a time as local time in `zone`, because Plotly does not support time zones."""
    possible_seconds = min(max(seconds, 0), LAST_SECOND - DAY)
    return f"{datetime.fromtimestamp(possible_seconds, zone):%Y-%m-%dT%H:%M:%S}"


def figure(title: str, traces: list[dict[str, Any]], height: int = 230, **more_layout: Any) -> Plot:
    layout = {
        "title": {"text": title, "x": 0, "xref": "paper", "font": {"size": 14}},
        "height": height,
        "margin": {"l": 80, "r": 90, "t": 34, "b": 40},
        "font": {"family": "system-ui, sans-serif", "color": "#1d2733"},
        "legend": {"orientation": "h", "x": 1, "xanchor": "right", "y": 1, "yanchor": "bottom", "traceorder": "normal"},
        "yaxis": {"rangemode": "tozero"},
    }
    return {"data": traces, "layout": layout | more_layout}


def bars(title: str, counts: Mapping[str, int]) -> Plot:
    trace = {"type": "bar", "x": list(map(label, counts)), "y": list(counts.values()), "marker": {"color": BLUE}}
    return figure(title, [trace], xaxis={"type": "category"})


def stacked_bars(title: str, categories: Sequence[str], series: Mapping[str, Values]) -> Plot:
    """Draw a bar for each category, with a part for each series. A series that has only zeros is left out."""
    shared = {"type": "bar", "x": list(map(label, categories))}
    traces = [
        shared | {"name": label(name), "y": values, "marker": {"color": colour}}
        for (name, values), colour in zip(series.items(), itertools.cycle(COLOURS))
        if any(values)
    ]
    axis = {"type": "category", "automargin": True, "nticks": 13}
    return figure(title, traces, 280, barmode="stack", xaxis=axis, showlegend=len(series) > 1)


@dataclass(frozen=True)
class TimePlots:
    """Builds plots that share one time axis. Each series has one value for each of the `bins`."""

    bins: TimeBins
    zone: tzinfo | None

    def lines(self, title: str, measured: Mapping[str, Values], limits: Mapping[str, Values]) -> Plot:
        """Draw measured values as solid lines, and up to two limits to compare them with as dashed lines."""
        traces = [
            self._line(name, values, {"color": colour, "width": 2})
            for (name, values), colour in zip(measured.items(), itertools.cycle(COLOURS))
        ]
        for (name, values), dash in zip(limits.items(), ("dash", "dot"), strict=False):
            traces.append(self._line(name, values, {"color": DARK_GREY, "width": 1.5, "dash": dash}))
        return figure(title, traces, **self._layout_with_gaps(measured))

    def stacked(self, title: str, parts: Mapping[str, Values], colours: Mapping[str, str]) -> Plot:
        shared = {"type": "bar", "x": self._times(), "width": self.bins.width * 1000}
        traces = [
            shared | {"name": label(name), "y": values, "marker": {"color": colours.get(name)}}
            for name, values in parts.items()
        ]
        return figure(title, traces, height=260, barmode="stack", **self._layout_with_gaps(parts))

    def heat_map(self, title: str, rows: Mapping[str, Values], top: float, colours: Sequence[str]) -> Plot:
        """Draw a row for each node. The browser shows it as one picture, however many rows there are."""
        trace = {
            "type": "heatmap",
            "x": self._times(),
            "y": list(map(label, rows)),
            "z": list(rows.values()),
            "zmin": 0,
            "zmax": top or 1,
            "colorscale": [[index / (len(colours) - 1), colour] for index, colour in enumerate(colours)],
            "colorbar": {"thickness": 12},
            "hoverongaps": False,
            "hovertemplate": "%{y}, %{x}: %{z}<extra></extra>",
        }
        node_axis = {"type": "category", "autorange": "reversed", "showgrid": False, "automargin": True, "nticks": 30}
        height = min(110 + 18 * len(rows), 560)
        return figure(title, [trace], height, xaxis=self._time_axis(), yaxis=node_axis, plot_bgcolor=GREY)

    def timeline(self, title: str, bars: Sequence[Bar]) -> Plot:
        """Draw bars in rows. The rows come in the order of their first bars."""
        min_seconds = _MIN_BAR_SHARE * (self.bins.end - self.bins.start)
        patterns = [_PATTERNS.get(bar.colour, "") if bar.end > bar.start else "" for bar in bars]
        trace = {
            "type": "bar",
            "orientation": "h",
            "y": [label(bar.row) for bar in bars],
            "base": [plot_time(bar.start, self.zone) for bar in bars],
            "x": [1000 * max(self._clock_seconds(bar.start, bar.end), min_seconds) for bar in bars],
            "marker": {
                "color": [bar.colour for bar in bars],
                "pattern": {"shape": patterns, "fillmode": "overlay", "fgcolor": "white"},
                "line": {"color": "white", "width": 0.5},
            },
            "hovertext": [label(bar.text) for bar in bars],
            "hoverinfo": "text",
        }
        row_axis = {"type": "category", "autorange": "reversed", "showgrid": False}
        height = min(90 + 22 * len({bar.row for bar in bars}), 560)
        return figure(title, [trace], height, xaxis=self._time_axis(), yaxis=row_axis, barmode="overlay")

    def _clock_seconds(self, start: float, end: float) -> float:
        """Return the distance of two times on the axis, which skips or repeats an hour for daylight saving."""
        first, last = (datetime.fromisoformat(plot_time(time, self.zone)) for time in (start, end))
        return (last - first).total_seconds()

    def _line(self, name: str, values: Values, style: dict[str, Any]) -> dict[str, Any]:
        trace = {"name": label(name), "x": self._times(), "y": values, "line": style, "mode": "lines"}
        # A value between two gaps has no line, so it gets a dot.
        neighbours = zip([None, *values], [*values[1:], None], strict=False)
        sizes = [_DOT_SIZE if before is None and after is None else 0 for before, after in neighbours]
        if any(sizes):
            return trace | {"mode": "lines+markers", "marker": {"size": sizes, "opacity": 1}}
        return trace

    def _times(self) -> list[str]:
        return [plot_time(time, self.zone) for time in self.bins.middles()]

    def _time_axis(self) -> dict[str, Any]:
        limits = [plot_time(self.bins.start, self.zone), plot_time(self.bins.end, self.zone)]
        return {"type": "date", "range": limits, "showgrid": False}

    def _layout_with_gaps(self, series: Mapping[str, Values]) -> dict[str, Any]:
        """Return the layout, with a grey band wherever no series has a value."""
        is_gap_by_bin = (all(value is None for value in values) for values in zip(*series.values(), strict=True))
        bands = []
        start = self.bins.start
        for is_gap, run in itertools.groupby(is_gap_by_bin):
            end = start + self.bins.width * len(list(run))
            if is_gap:
                band = {"type": "rect", "fillcolor": GREY, "line": {"width": 0}, "layer": "below", "yref": "paper"}
                bands.append(
                    band | {"x0": plot_time(start, self.zone), "x1": plot_time(end, self.zone), "y0": 0, "y1": 1}
                )
            start = end
        shapes = bands[:_MAX_GAP_BANDS]
        return {"xaxis": self._time_axis(), "shapes": shapes, "hovermode": "x unified", "showlegend": True}
