"""Fuzz targets for the analysis of jobs. They must work on any records that the checker accepts."""

import math
from collections import defaultdict
from contextlib import suppress

import msgspec

from collector.export.pseudonyms import Pseudonyms
from collector.export.usage_selection import keep_only_jobs_usage
from collector.jobs import sonar_jobs  # noqa: F401 (or it would not be instrumented)
from collector.jobs.advice.advise import advise
from collector.jobs.capacity import UNKNOWN_CAPACITY
from collector.jobs.efficiency import EfficiencyCalculator
from collector.jobs.job import Job
from collector.jobs.series import series_of
from collector.jobs.span import AnalysisWindow
from collector.render.job_text import job_lines
from spool.records.check import InvalidRecordError
from spool.records.foreign import decode_own
from spool.records.record import make_record
from spool.records.times import hour_of
from spool.records.usage import Usage, is_consistent
from tests.collector.jobs import generated_records as generated
from tests.collector.jobs.in_memory import summaries_by_hour, usages_of
from tests.fuzz.oracles import check, target
from tests.support import T0, envelope, iso, line_of

_STEP = {"step": "0", "max_rss_kb": 500, "ave_rss_kb": 400, "tasks": 2, "user_cpu_seconds": 90}
_ROW = {"job_id": 7, "job_state": "COMPLETED", "nodes": ["c1"], "requested_cpus": 2, "time_limit": 602}
_ROW |= {"submit_time": iso(T0 - 5), "start_time": iso(T0), "end_time": iso(T0 + 200), "suspend_time": 5}
_ROW |= {"requested_memory_per_node": 9000, "sacct": {"UserCPU": 100, "MaxRSS": 500}}
_BEAT = envelope("heartbeat", node="c1", role="agent", sources=[{"name": "sample", "ok": True, "interval_seconds": 60}])
_SAMPLES = list(generated.steady("c1", 7, 0, 180, gpu=[50]))
_ENDED = generated.attempt(7, 0, 200, "c[1-2]", "cpu=4,mem=2G,gres/gpu=2", 100, steps=[_STEP], time_limit_minutes=600)


def no_capacity(*_):
    return UNKNOWN_CAPACITY


def _assert_finite(value):
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            _assert_finite(item)
    assert not isinstance(value, float) or math.isfinite(value)


@target(
    b"\n".join([_ENDED, *_SAMPLES, *generated.steady("c2", 7, 0, 120)]),
    b"\n".join([generated.attempt(7, 0, None, suspended_seconds=5), line_of(_BEAT), *_SAMPLES]),
    b"\n".join([line_of(envelope("jobs", T0 + 300, slurm_jobs=[_ROW])), *_SAMPLES]),
    b"\n".join(_SAMPLES).replace(b"0.19.0", b"0.15.0"),
)
def job_answers(data):
    records = _accepted(data)
    _check_answers(usages_of(records, summaries_by_hour(records)), T0)


def _summary_of(*lines):
    ((summary,),) = summaries_by_hour(map(check, lines)).values()
    return make_record(summary).line


@target(b"\n".join([_ENDED, _summary_of(*_SAMPLES, *generated.steady_cgroup("c1", 7, 0, 180))]), _summary_of(*_SAMPLES))
def stored_usage(data):
    check_stored_usage(_accepted(data))


def check_stored_usage(records):
    """Read and export the `usage` records, which may be another site's. Return how many are consistent."""
    by_hour = defaultdict(list)
    for record in sorted(records, key=lambda record: record.seconds):
        if record.kind == "usage" and (usage := decode_own(record.line, Usage)) and is_consistent(usage):
            by_hour[hour_of(record.seconds)].append(usage)
            _check_export(record.line)
    _check_answers(usages_of(records, by_hour), max(by_hour, default=0) * 3600)
    return sum(map(len, by_hour.values()))


def _check_export(line):
    """A selection and pseudonyms leave a record that is valid and consistent."""
    record = msgspec.json.decode(line)
    attributes = record["data"]["attributes"]
    keep_only_jobs_usage(attributes, frozenset(job["job_id"] for job in attributes.get("jobs", [])[:1]))
    assert is_consistent(decode_own(check(line_of(Pseudonyms(b"k" * 32).apply(record))).line, Usage))


def _accepted(data):
    records = []
    for line in data.split(b"\n"):
        with suppress(InvalidRecordError):
            records.append(check(line))
    return records


def _check_answers(usages, start):
    for usage in usages:
        calculator = EfficiencyCalculator(usage, AnalysisWindow(start + 7200, start + 7000), no_capacity)
        stats = calculator.stats()
        job = Job(stats, calculator, advise(calculator, stats, []), [], [], [usage.run])
        _assert_finite(job.row())
        _assert_finite(series_of(calculator, 10).lines)
        assert 0 <= stats.coverage <= 1 and (stats.run_seconds or 0) >= 0
        assert msgspec.json.encode(list(job_lines(job)))
