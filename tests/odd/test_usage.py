"""A stored `usage` record can have any values, and no reader fails on it.

`test_every_field.py` puts many changes into one record. That leaves its lists uneven, and readers then ignore it.
Here each record has one change, and each item of a list gets it.
"""

import random

import pytest

from collector.api import Archive
from collector.render.html import page
from tests.fuzz.of_answers import check_stored_usage
from tests.fuzz.oracles import check
from tests.odd.archives import START, InProcess, bounded
from tests.odd.extremes import ABSENT, ITEM, REPEATED, changed, changes
from tests.odd.scenes import Scene
from tests.support import iso, line_of

CHANGES = [change for change in changes(START) if change.kind == "usage" and not change.moves_record]


def in_every_item(value, path, new):
    """A copy with the new value at each place that the path leads to. Missing objects stay missing."""
    if not path:
        return new
    if path[0] == ITEM:
        return [in_every_item(item, path[1:], new) for item in value]
    return {key: in_every_item(item, path[1:], new) if key == path[0] else item for key, item in value.items()}


def odd_records(change, scene):
    """A scene's lifecycle, and its summary with the change."""
    records = scene.records()
    usage = changed(records["usage"][0], change, random.Random(0))
    if change.value not in (ABSENT, REPEATED):
        usage = in_every_item(usage, change.path, change.value)
    return [line_of(records["lifecycle"][0]), line_of(usage)]


@pytest.mark.parametrize("part", [0, *(pytest.param(part, marks=pytest.mark.slow) for part in (1, 2))])
def test_the_analysis_and_the_export_of_each_value(part):
    consistent = 0
    for change in CHANGES[part::3]:
        with bounded():
            try:
                consistent += check_stored_usage(list(map(check, odd_records(change, Scene(1, START)))))
            except Exception as error:
                error.add_note(repr(change)[:300])
                raise
    assert consistent > len(CHANGES[part::3]) / 2


@pytest.mark.parametrize("part", [0, *(pytest.param(part, marks=pytest.mark.slow) for part in range(1, 11))])
def test_the_reading_commands(part, tmp_path, monkeypatch):
    monkeypatch.setattr(page, "get_plotlyjs", str)
    odd, some = InProcess(tmp_path), CHANGES[part::11]
    odd.seal(*(line for n, change in enumerate(some) for line in odd_records(change, Scene(n, START))))
    assert len(odd.rows("jobs", "--account", "bio")) == len(some)
    assert odd.rows("jobs", "--by", "user", "--from", iso(START + 90))
    assert odd("report", "--html", "-") and odd.rows("status")
    assert all(0 <= row["received"] <= row["expected"] <= 3600 for row in odd.rows("coverage"))
    query = (
        "SELECT count(COLUMNS(*)) FROM job_stats, (SELECT max(COLUMNS(*)) FROM job_usage POSITIONAL JOIN node_usage)"
    )
    assert Archive(odd.root, odd.config).sql(query)[0]["outcome"] >= len(some)
