from datetime import UTC

import pytest

from collector.render.html.plots import plot_time


@pytest.mark.parametrize(("seconds", "year"), [(-1e11, "1970"), (1e12, "9999")])
def test_an_impossible_time_is_drawn_at_the_nearest_possible_one(seconds, year):
    assert plot_time(seconds, UTC).startswith(year)
