"""What holds of every target, and of every record that one makes."""

import contextlib
import functools
import json
import signal
import tempfile
from pathlib import Path

from spool.records.check import Checker
from spool.records.decode import decode, seconds_of
from spool.records.identity import identity
from spool.records.kinds import MODELS
from spool.records.mentions import jobs_in
from spool.records.record import make_record

#: A fair reading of the largest input takes a few hundredths of this.
MOST_CPU_SECONDS = 1.0

TARGETS = {}
check = Checker("lab").check


class TooSlow(BaseException):
    """No Exception, so that no parser can take it for its own."""


def target(*seeds):
    """Register a function of bytes that raises if a parser misbehaves. A seed is bytes, text or a file."""

    def register(function):
        function.seeds = [
            seed.read_bytes() if isinstance(seed, Path) else seed.encode() if isinstance(seed, str) else seed
            for seed in seeds
        ]
        TARGETS[function.__name__] = function
        return function

    return register


@contextlib.contextmanager
def deadline(seconds=MOST_CPU_SECONDS):
    """Of CPU time, so that a busy machine fails nothing. It interrupts a regular expression too."""

    def expire(*_):
        raise TooSlow(f"over {seconds} s")

    before = signal.signal(signal.SIGVTALRM, expire)
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)


@functools.cache
def scratch():
    return tempfile.TemporaryDirectory(prefix="jobspool-fuzz-")


def saved(name, data):
    path = Path(scratch().name, name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)  # ext4 syncs a file that is truncated and written again
    path.write_bytes(data)
    return path


def is_slow_toml(data):
    """tomllib itself is quadratic in the parts of a key."""
    return data.count(b".") > 500


def assert_readable(record):
    """It is one line of JSON with no token, which the checker leaves as it is, and which every reader can read."""
    again = check(record.line)
    assert (again.line, again.cluster, again.kind, again.node) == (
        record.line,
        record.cluster,
        record.kind,
        record.node,
    )
    assert len(record.line.splitlines()) == 1 and "token" not in json.loads(record.line)["meta"]
    assert seconds_of(record.line) == record.seconds
    assert identity(record.kind, record.line)
    assert all(isinstance(job, str) for job in jobs_in(record.kind, record.line))
    if record.kind in MODELS:
        assert decode(record.line, MODELS[record.kind]).cluster == record.cluster


def assert_archivable(attributes):
    assert_readable(make_record(attributes))
