"""Archives in which odd records lie beside ordinary ones, and the commands run on them in this process."""

import contextlib
import io
import json
import signal
import time
from collections import defaultdict
from dataclasses import dataclass, field

import pytest

from collector.cli.main import cli
from spool.records.check import Checker, InvalidRecordError
from spool.records.times import HOUR
from tests.odd.extremes import changed
from tests.odd.scenes import Scene
from tests.support import Jobspool, drop, epoch, iso, line_of

#: Recent enough for `status` and `coverage`, and old enough for an export by partition.
START = int(time.time()) // HOUR * HOUR - 5 * HOUR
#: The scene that gets no odd record.
WITNESS = Scene(0, START)

#: Far above what any command here needs. Work that grows with an odd value passes it.
_MOST_CPU_SECONDS = 20
#: Readers convert Sonar's values by its version, and exports convert ours.
_WRITERS = [("jobspool", "0.1.0"), ("sonar", "0.19.0"), ("sonar", "0.15.0"), ("sonar", "0.13.0-devel")]
_check = Checker("lab").check


@contextlib.contextmanager
def bounded():
    """Fail a block that does not stop, before it fills the memory."""
    previous = signal.signal(signal.SIGVTALRM, lambda *_: pytest.fail("the work is not bounded"))
    signal.setitimer(signal.ITIMER_VIRTUAL, _MOST_CPU_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)


def printed(function, *arguments, **options):
    """The result of a call, and the text that it wrote to the standard output."""
    out = io.TextIOWrapper(io.BytesIO(), "utf-8", newline="", write_through=True)
    with bounded(), contextlib.redirect_stdout(out):
        result = function(*arguments, **options)
    return result, out.buffer.getvalue().decode()


class InProcess(Jobspool):
    """The commands without the cost of starting Python. An error of any kind fails the test."""

    def __call__(self, command, *arguments, codes=(0,)):
        words = [str(word) for word in (command, "--root", self.root, "--config", self.config, *arguments)]
        code, text = printed(cli.main, words, standalone_mode=False)
        assert code in codes, words
        return text

    def rows(self, *arguments, codes=(0,)):
        return [json.loads(line) for line in self(*arguments, "--format", "json", codes=codes).split("\n")[:-1]]

    def seal(self, *records, codes=(0,)):
        lines = (record if isinstance(record, bytes) else line_of(record) for record in records)
        drop(self.root, "test", "records.jsonl", *lines)
        self("collect", "--flush", codes=codes)


@dataclass
class Input:
    scenes: list[Scene] = field(default_factory=lambda: [WITNESS])
    #: As intake has accepted them.
    records: list = field(default_factory=list)
    #: The changes that intake has accepted.
    applied: list = field(default_factory=list)


def odd_input(changes, scenes, rng):
    """Spread the changes over so many scenes. A scene gets one odd record of each type, with all its changes."""
    by_field = defaultdict(list)
    for change in changes:
        by_field[change.field].append(change)
    by_record = defaultdict(list)
    for same_field in by_field.values():
        for number, change in zip(rng.sample(range(1, scenes + 1), len(same_field)), same_field, strict=True):
            by_record[number, change.kind, change.field if change.moves_record else None].append(change)
    return _input([(number, some) for (number, _, _), some in by_record.items()], rng)


def one_change_in_each_scene(changes, rng):
    return _input([(number, [change]) for number, change in enumerate(changes, 1)], rng)


def _input(odd_records, rng):
    """`odd_records` has the scene's number and the changes of each."""
    made = Input()
    made.scenes += [Scene(number, START, ended=rng.random() < 0.7) for number in sorted(dict(odd_records))]
    ordinary = {scene.number: scene.records() for scene in made.scenes}
    for by_kind in ordinary.values():
        made.records += [_check(line_of(record)) for records in by_kind.values() for record in records]
    for number, some in odd_records:
        record = _successor(rng.choice(_having_field(ordinary[number][some[0].kind], some[0])), rng)
        # Outer fields first, or emptying a list would undo the changes to its items.
        for change in sorted(some, key=lambda change: len(change.path)):
            record = changed(record, change, rng)
        try:
            made.records.append(_check(line_of(record)))
        except InvalidRecordError:
            # Intake has rules for where a record is filed. It accepts every other change.
            if not some[0].moves_record:
                raise
        else:
            made.applied += some
    return made


def _having_field(records, change):
    """The records that already have the attribute which the change is in, or else all."""
    name = change.path[2] if change.path[:2] == ("data", "attributes") else None
    return [record for record in records if name and name in record["data"]["attributes"]] or records


def _successor(record, rng):
    """A record like this one that follows it by a second or a revision, and is not taken for a copy of it."""
    record = json.loads(line_of(record))
    attributes = record["data"]["attributes"] if "data" in record else record["errors"][0]
    if "earlier_inputs" in attributes:  # a summary's time is the start of its hour
        attributes["revision"] += 1
    else:
        attributes["time"] = iso(epoch(attributes["time"]) + 1)
    if "raw" in attributes:
        attributes["rank"] = 1
    record["meta"]["producer"], record["meta"]["version"] = rng.choice(_WRITERS)
    return record
