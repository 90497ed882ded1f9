"""The kinds of plot, as Plotly's figures. None is drawn as a gap, on grey."""

import html
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from collector.jobs.series import Columns
from collector.render.html.page import Plot
from spool.records.names import printable
from spool.records.times import rfc3339

Values = Sequence[float | None]
BLUE, LIGHT, ORANGE, RED, GREY, DARK = "#2166ac", "#92c5de", "#e08214", "#b2182b", "#d9d9d9", "#586675"
COLOURS = (BLUE, ORANGE, "#1b9e77", "#7570b3", "#e7298a", "#66a61e", "#a6761d", DARK)
_MOST_BANDS = 100


def label(text: str) -> str:
    """Plotly reads tags in its texts."""
    return html.escape(printable(text), quote=False)


def _times(columns: Columns) -> list[str]:
    return [rfc3339(time) for time in columns.middles()]


def figure(title: str, data: list[dict[str, Any]], height: int = 230, **more: Any) -> Plot:
    layout = {
        "title": {"text": title, "x": 0, "xref": "paper", "font": {"size": 14}},
        "height": height,
        "margin": {"l": 80, "r": 90, "t": 34, "b": 40},
        "font": {"family": "system-ui, sans-serif", "color": "#1d2733"},
        "legend": {"orientation": "h", "x": 1, "xanchor": "right", "y": 1, "yanchor": "bottom", "traceorder": "normal"},
        "yaxis": {"rangemode": "tozero"},
    }
    return {"data": data, "layout": layout | more}


def _time_axis(columns: Columns) -> dict[str, Any]:
    return {"type": "date", "range": [rfc3339(columns.start), rfc3339(columns.end)], "showgrid": False}


def _gap_bands(columns: Columns, lines: Sequence[Values]) -> list[dict[str, Any]]:
    bands, at = [], columns.start
    for is_gap, same in itertools.groupby(all(v is None for v in values) for values in zip(*lines, strict=True)):
        start, at = at, at + columns.width * len(list(same))
        if is_gap:
            place = {"x0": rfc3339(start), "x1": rfc3339(at), "y0": 0, "y1": 1, "yref": "paper"}
            bands.append({"type": "rect", "fillcolor": GREY, "line": {"width": 0}, "layer": "below"} | place)
    return bands[:_MOST_BANDS]


def lines(title: str, columns: Columns, measured: Mapping[str, Values], bounds: Mapping[str, Values]) -> Plot:
    """`bounds` are what the measured lines are to be seen against."""
    styles = [{"color": colour, "width": 2} for colour, _ in zip(itertools.cycle(COLOURS), measured)]
    styles += [{"color": DARK, "width": 1.5, "dash": dash} for dash in ("dash", "dot")]
    data = []
    for (name, values), style in zip([*measured.items(), *bounds.items()], styles, strict=False):
        # A value between two gaps has no line, so it gets a dot.
        alone = [6 * (a is None and b is None) for a, b in zip([None, *values], [*values[1:], None], strict=False)]
        marks = {"mode": "lines+markers", "marker": {"size": alone, "opacity": 1}} if any(alone) else {"mode": "lines"}
        data.append({"name": label(name), "x": _times(columns), "y": values, "line": style} | marks)
    shapes = _gap_bands(columns, list(measured.values()))
    return figure(title, data, xaxis=_time_axis(columns), shapes=shapes, hovermode="x unified", showlegend=True)


def stacked(title: str, columns: Columns, parts: Mapping[str, Values], colours: Mapping[str, str]) -> Plot:
    shared = {"type": "bar", "x": _times(columns), "width": columns.width * 1000}
    data = [shared | {"name": label(n), "y": v, "marker": {"color": colours.get(n)}} for n, v in parts.items()]
    more = {"shapes": _gap_bands(columns, list(parts.values())), "hovermode": "x unified", "showlegend": True}
    return figure(title, data, 260, xaxis=_time_axis(columns), barmode="stack", **more)


def heat_map(title: str, columns: Columns, rows: Mapping[str, Values], top: float, scale: Sequence[str]) -> Plot:
    """A row a node. The browser draws it as one picture, however many there are."""
    trace: Plot = {"type": "heatmap", "x": _times(columns), "y": list(map(label, rows)), "z": list(rows.values())}
    trace |= {"zmin": 0, "zmax": top or 1, "colorscale": [[n / (len(scale) - 1), c] for n, c in enumerate(scale)]}
    trace |= {"colorbar": {"thickness": 12}, "hoverongaps": False, "hovertemplate": "%{y}, %{x}: %{z}<extra></extra>"}
    nodes = {"type": "category", "autorange": "reversed", "showgrid": False, "automargin": True, "nticks": 30}
    height = min(110 + 18 * len(rows), 560)
    return figure(title, [trace], height, xaxis=_time_axis(columns), yaxis=nodes, plot_bgcolor=GREY)


def bars(title: str, counts: Mapping[str, int]) -> Plot:
    trace = {"type": "bar", "x": list(map(label, counts)), "y": list(counts.values()), "marker": {"color": BLUE}}
    return figure(title, [trace], xaxis={"type": "category"})
