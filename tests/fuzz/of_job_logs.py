"""Fuzz targets for job logs. Each one parses the bytes and folds the events into attempts."""

from contextlib import suppress

from collector.lifecycle.attempts import attempts_of_events
from collector.lifecycle.clock import Clock
from collector.lifecycle.logs import JobLogs
from collector.lifecycle.netlogger import translate
from spool.follow.format import FileChunk, LogFile
from spool.intake.read import IgnoredRejections
from spool.records.times import LAST_SECOND
from spool.text import decode_text
from tests.fuzz.oracles import assert_archivable, assert_readable, target
from tests.support import DATA, T0

_OSLO = Clock.named("Europe/Oslo")


def _excerpts(name, mark):
    """Return seeds of only two entries each, so that the fuzzer soon mutates every entry."""
    entries = [entry + mark for entry in (DATA / "condor" / name).read_bytes().split(mark)[:-1]]
    return [entries[0] + entry for entry in entries[1:8]]


def _check_job_log(data):
    log, logs = LogFile("/w/jobstate.log", 0, T0, lambda size, at: data[at : at + size]), JobLogs("lab", _OSLO)
    used, context = logs.read(
        log, FileChunk(data[: len(data) // 2], 0, 1, False), b"", assert_readable, IgnoredRejections()
    )
    more, _ = logs.read(log, FileChunk(data[used:], used, 1, True), context, assert_readable, IgnoredRejections())
    assert used + more <= len(data)
    events, _ = logs.whole_file(log, data, IgnoredRejections())
    assert len({(event.raw, event.rank) for event in events}) == len(events)
    for attempt in attempts_of_events(events, _OSLO):
        assert_archivable(attempt)
    assert not any("\n" in line for line in translate(events, _OSLO))


@target(
    DATA / "condor/02-scripts/jobstate.log",
    DATA / "condor/10-recovery-hold/jobstate.log",
    "1750000000 a SUBMIT 5.0 my site - 1\n1750000001.5 a EXECUTE 5.0 s 60 1\n1750000002 a JOB_FAILURE -9 s - 1\n",
    "INTERNAL *** MONITORD_STARTED ***\n1750000000000 a SUBMITTED x\n1750000009000 a FAILED x",
)
def jobstate(data):
    _check_job_log(data)


@target(DATA / "condor/04-hold-release/nodes.log", *_excerpts("formats/legacy.log", b"...\n"))
def condor_classic(data):
    _check_job_log(data)


def _runs_by_job():
    """Return the entries of each job in a log of suspensions, evictions and holds, with their resource tables."""
    by_job = {}
    for entry in (DATA / "condor/runs/runs.log").read_bytes().split(b"...\n")[:-1]:
        job = entry.split()[1]
        by_job[job] = by_job.get(job, b"") + entry + b"...\n"
    return by_job.values()


@target(*_runs_by_job())
def condor_runs(data):
    _check_job_log(data)


@target(*_excerpts("formats/xml.log", b"</c>\n"))
def condor_xml(data):
    _check_job_log(data)


@target(*_excerpts("formats/json.log", b"\n}\n"))
def condor_json(data):
    _check_job_log(data)


@target("Europe/Oslo 2025-10-26 02:30:00", "-08:00 02/29 12:00:00.5Z", "local 2025-06-15T15:00:00+02:00")
def log_time(data):
    zone, _, stamp = decode_text(data).partition(" ")
    for last in (None, 0, T0, LAST_SECOND - 1):
        with suppress(ValueError):
            clock = Clock.named(zone)
            seconds, _ = clock.read(stamp, last, T0)
            assert 0 <= clock.local(seconds).timestamp() == seconds < LAST_SECOND
