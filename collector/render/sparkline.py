"""A small graph in one line of text."""

from collections.abc import Sequence

from collector.render.terminal import supports_unicode


def sparkline(values: Sequence[float | None], top: float) -> str:
    """Draw values from zero to `top` as bars. A gap is a dot, and zero is the lowest bar."""
    bars, gap = ("▁▂▃▄▅▆▇█", "·") if supports_unicode() else ("_.-=+*%#", " ")
    highest_bar = len(bars) - 1

    def bar(value: float | None) -> str:
        return gap if value is None else bars[min(round(highest_bar * value / (top or 1)), highest_bar)]

    return "".join(map(bar, values))
