"""Summarising and scanning records without an archive, for tests that need many examples."""

from collections import defaultdict

from collector.config.schema import Config
from collector.jobs import attempts
from collector.jobs.scan import Scan
from collector.summaries.summariser import Summariser
from spool.records.decode import decode
from spool.records.kinds import MODELS
from spool.records.times import hour_of


def summaries_by_hour(records):
    """Return the summaries of each hour, from checked records of one cluster."""
    typed = defaultdict(list)
    for record in sorted(records, key=lambda record: record.seconds):
        if record.kind in MODELS and record.node:
            typed[hour_of(record.seconds), record.node, record.kind].append(decode(record.line, MODELS[record.kind]))
    by_hour = defaultdict(list)
    for hour, node in sorted({key[:2] for key in typed}):
        samples, cgroups = (typed[hour - 1, node, kind][-3:] + typed[hour, node, kind] for kind in ("sample", "cgroup"))
        summariser = Summariser("lab", node, hour)
        summariser.add_heartbeats(typed[hour, node, "heartbeat"])
        summariser.add_samples(samples, typed[hour, node, "gpu"])
        summariser.add_cgroups(cgroups)
        by_hour[hour].append(summariser.summary())
    return by_hour


def usages_of(records, by_hour):
    """Return the usage of each attempt in the records."""
    of_jobs = sorted((record for record in records if record.kind in attempts.KINDS), key=lambda record: record.seconds)
    runs = attempts.runs_of(Config(), (decode(r.line, MODELS[r.kind]) for r in of_jobs), lambda _: True, whole=True)
    scan = Scan(Config(), "lab", runs, keep_points=True)
    for hour, summaries in by_hour.items():
        scan.begin_hour(hour)
        scan.read_hour(summaries)
    return list(scan.finish())
