"""Import, verify and export report progress that adds up to the total that they announce."""

import io
from collections import defaultdict
from contextlib import contextmanager

import pytest

from collector.config.remotes import Target
from collector.config.site import Site
from collector.export.receive import Receiver
from collector.export.send import Export, feeds_of
from collector.export.storage import DirectoryStorage
from spool.archive.verify import Verifier
from spool.merge.importing import import_records
from spool.progress import displayed_by
from spool.query import Query, Shard
from spool.store import Store
from tests.support import T0, drop, sample

HOURS = 3
NOW = T0 + 10 * 3600


class RecordingDisplay:
    def __init__(self):
        self.totals = {}
        self.steps = defaultdict(list)

    @contextmanager
    def __call__(self, description, total):
        self.totals[description] = total
        yield self.steps[description].append


@pytest.fixture
def display():
    with displayed_by(display := RecordingDisplay()):
        yield display


def test_an_import_reports_bytes_also_within_a_large_file(tmp_path, store, display):
    large = drop(tmp_path, "p", "large.jsonl", *(sample(seconds=T0 + second) for second in range(2500)))
    stream = sample("c2")
    assert import_records(store, "lab", NOW, [large.parent, io.BytesIO(stream)]).records == 2501
    steps = display.steps["Importing"]
    assert sum(steps) == display.totals["Importing"] == large.stat().st_size + len(stream)
    assert len(steps) > 2 and min(steps) >= 0


def test_verify_export_and_the_import_of_an_export_report_commits(tmp_path, root, display):
    (tmp_path / "jobspool.toml").write_text('cluster = "lab"')
    site = Site.find(root, tmp_path / "jobspool.toml", None, {})
    source = drop(tmp_path, "p", "a.jsonl", *(sample(seconds=T0 + hour * 3600) for hour in range(HOURS)))
    import_records(site.store, "lab", NOW, [source])
    assert list(Verifier(root / "archive", Query()).findings()) == []
    target = Target(to=str(tmp_path / "out"))
    Export(site, target, Shard(), attempts=1).run(feeds_of(site, target))
    Receiver(Store.at(tmp_path / "centre"), DirectoryStorage(tmp_path / "out"), {}, NOW).run()
    for description in ("Verifying lab", "Exporting lab", "Importing lab"):
        assert sum(display.steps[description]) == display.totals[description] == HOURS
