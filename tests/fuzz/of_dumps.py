"""Fuzz targets for dumps of old jobs."""

import io
from pathlib import Path

from collector.config.schema import Config
from collector.config.site import Site
from collector.history.dumps import DumpReader
from collector.lifecycle.fold_slurm import fold_slurm_job
from slurm.dumps.xdmod import xdmod_line
from spool.intake.read import IgnoredRejections
from spool.records.decode import decode
from spool.records.event import Event
from tests.fuzz.oracles import assert_archivable, assert_readable, target
from tests.slurm.dump_texts import COLUMNS, jobcomp, row, table, xdmod

_SITE = Site(Config(cluster="lab"), None, Path("unused"), {})
_ROWS = (
    row(JobName="a|b\nc", State="RESIZING"),
    row(JobID="6_1", Submit="2025-10-26T02:10:00", Start="2025-10-26T02:50:00", End="2025-10-26T02:20:00"),
    row("7.batch", User="", State="RUNNING", End="Unknown"),
)


def _assert_imports(data, columns=()):
    reader, file = DumpReader(_SITE, "Europe/Oslo", columns), io.BytesIO(data)
    if not reader.recognises(file):
        return
    events = []
    for record in reader.records(file, "dump", IgnoredRejections()):
        assert_readable(record)
        events.append(decode(record.line, Event))
    for event in events:
        assert len(xdmod_line(event.job, "lab").splitlines()) == 1
    for job_id in {event.job_id for event in events}:
        for attempt in fold_slurm_job([event for event in events if event.job_id == job_id], [], "lab"):
            assert_archivable(attempt)
            assert attempt.outcome not in ("pending", "running")


@target(
    table(*_ROWS),
    table(*_ROWS, columns=COLUMNS[::-1], delimiter=",", end=","),
    '"JobID";"Submit";"End";"Elapsed";"JobName"\n"7";"1750000000";"1750000009";"00:05";"a;""b"\n',
    xdmod(*_ROWS),
)
def sacct_dump(data):
    _assert_imports(data)


@target(table(*_ROWS, columns=COLUMNS[9:] + COLUMNS[:2], header=False, end="|"))
def sacct_dump_without_header(data):
    _assert_imports(data, COLUMNS[9:] + COLUMNS[:2])


@target(jobcomp(*_ROWS[:2]), jobcomp(*_ROWS[:2], old=True))
def jobcomp_file(data):
    _assert_imports(data)
