"""Running a hardware file reader as the `hardware` command does."""

from collector.hardware.context import Context
from collector.lifecycle.clock import Clock
from spool.records.check import Checker
from spool.records.record import make_record
from tests.support import T0


def accepted(record):
    line = make_record(record).line
    assert Checker("lab").check(line).line == line
    return record


def read(reader, *texts, **more):
    """Return the records and the errors of some files. Check that the merge would accept every record."""
    errors, records = [], []
    context = Context("lab", clock=Clock.named("UTC"), modified=T0, add_error=errors.append, **more)
    for text in texts:
        assert reader.recognises(text[:65536])
        records += map(accepted, reader.read(iter(text.splitlines(keepends=True)), context))
    return records, errors
