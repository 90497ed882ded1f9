"""Running a hardware file reader as the `hardware` command does."""

from collector.hardware.context import Context
from collector.hardware.fault_record import record_of
from collector.hardware.gather import faults_in
from collector.hardware.registers import Decoder
from collector.lifecycle.clock import Clock
from spool.records.check import Checker
from spool.records.record import make_record
from tests.support import T0

_DECODER = Decoder()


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


def faults(*lines, zone="UTC", modified=T0, chunk_lines=None):
    """Return the records of a kernel log. Check that the merge would accept every record."""
    context = Context("lab", clock=Clock.named(zone), modified=modified)
    encoded = [f"{line}\n".encode() for line in lines]
    size = chunk_lines or len(encoded) or 1
    chunks = [b"".join(encoded[start : start + size]) for start in range(0, len(encoded), size)]
    return [accepted(record_of(fault, _DECODER, context, "file")) for fault in faults_in(chunks, context)]
