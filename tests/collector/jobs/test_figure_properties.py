"""What holds for the figures of any generated job, whatever sources of data it has."""

import math
from typing import NamedTuple

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from collector.jobs.advice.advise import advise
from collector.jobs.capacity import UNKNOWN_CAPACITY
from collector.jobs.edges import EdgeHours
from collector.jobs.efficiency import EfficiencyCalculator
from collector.jobs.profile import clipped
from collector.jobs.span import AnalysisWindow
from spool.records.check import Checker
from tests.collector.jobs.generated_records import GIB, attempt, cgroup, own_record, period, process, sample, step
from tests.collector.jobs.in_memory import summaries_by_hour, usages_of
from tests.support import T0

SOURCES = ("accounting", "cgroup", "samples")


class Node(NamedTuple):
    cores: float
    memory_kb: int
    #: None if the load cannot be read.
    gpu_percent: int | None
    #: The minutes in which each source has no reading.
    sample_gap: range
    cgroup_gap: range


class Job(NamedTuple):
    minutes: int
    cpus_per_node: int
    requested_cpus_per_node: int
    gpu_tres: str
    nodes: list[Node]
    #: The minute from which it keeps only its first node.
    resize: int | None
    #: The factor by which a source's readings are wrong.
    errors: dict[str, float]


gaps = st.builds(lambda start, length: range(start, start + length), st.integers(0, 80), st.sampled_from([0, 0, 5, 40]))


@st.composite
def jobs(draw, errors=(1,)):
    minutes, cpus = draw(st.integers(1, 90)), draw(st.sampled_from([1, 2, 8]))
    node = st.builds(
        Node,
        st.sampled_from([0, 0.1, 0.5, 1]).map(lambda share: share * cpus),
        st.sampled_from([GIB // 8, GIB, 7 * GIB]),
        st.sampled_from([None, 0, 35, 100]),
        gaps,
        gaps,
    )
    nodes = draw(st.lists(node, min_size=1, max_size=3))
    return Job(
        minutes=minutes,
        cpus_per_node=cpus,
        requested_cpus_per_node=draw(st.sampled_from([cpus, max(cpus // 2, 1)])),
        gpu_tres=draw(st.sampled_from(["", "gres/gpu", "gres/gpu:1g.10gb", "gres/shard"])),
        nodes=nodes,
        resize=draw(st.none() | st.integers(1, minutes - 1)) if minutes > 1 and len(nodes) > 1 else None,
        errors={source: draw(st.sampled_from(errors)) for source in SOURCES},
    )


def tres(job, node_count, cpus_per_node):
    gpus = f",{job.gpu_tres}={node_count}" if job.gpu_tres else ""
    return f"cpu={cpus_per_node * node_count},mem={8 * node_count}G{gpus}"


def minutes_on(job, index):
    return job.resize if job.resize and index else job.minutes


def lifecycle(job, with_accounting):
    count, end = len(job.nodes), 60 * job.minutes
    hosts, had = f"c[0-{count - 1}]", tres(job, count, job.cpus_per_node)
    more = {"requested_resources": tres(job, count, job.requested_cpus_per_node), "time_limit_minutes": 60}
    if job.resize:
        resized = 60 * job.resize
        more["periods"] = [period(0, resized, had, hosts), period(resized, end, tres(job, 1, job.cpus_per_node), "c0")]
    if with_accounting:
        error = job.errors["accounting"]
        more["cpu"] = int(error * sum(node.cores * 60 * minutes_on(job, n) for n, node in enumerate(job.nodes)))
        more["steps"] = [step("0", 0, end, max_rss_kb=int(error * max(node.memory_kb for node in job.nodes)) + 1)]
    return attempt(1, 0, end, hosts, had, **more)


def readings(job, sources):
    for index, node in enumerate(job.nodes):
        for minute in range(1, minutes_on(job, index) + 1):
            name, time = f"c{index}", 60 * minute
            if "cgroup" in sources and minute not in node.cgroup_gap:
                error = job.errors["cgroup"]
                yield cgroup(
                    name, time, 1, cpu_seconds=error * node.cores * time, memory_kb=int(error * node.memory_kb)
                )
            if "samples" in sources and minute not in node.sample_gap:
                error = job.errors["samples"]
                found = [process(9, error * node.cores * time, error * node.memory_kb)]
                yield sample(name, time, {1: found}, gpus=[{"uuid": name}] if job.gpu_tres else [])
                if job.gpu_tres:
                    load = None if node.gpu_percent is None else error * node.gpu_percent
                    device = {"index": 0, "uuid": name, "util_percent": load, "jobs": [{"job_id": 1}]}
                    yield own_record("gpu", time, node=name, devices=[device])


def analyse(job, sources, window=None):
    lines = [lifecycle(job, "accounting" in sources), *readings(job, sources)]
    records = list(map(Checker("lab").check, lines))
    by_hour = summaries_by_hour(records)
    (usage,) = usages_of(records, by_hour)
    calculator = EfficiencyCalculator(usage, AnalysisWindow(T0 + 86400, T0 + 86400), lambda *_: UNKNOWN_CAPACITY)
    row, edges = calculator.stats(), EdgeHours(lambda _, hour: by_hour[hour])
    return calculator, clipped(row, calculator.profile(row), *window, edges.read_segment) if window else row


def hours(row, resource):
    return [getattr(row, f"{part}{resource}_hours") or 0 for part in ("", "used_", "wasted_", "unmeasured_")]


some_sources = st.sets(st.sampled_from(SOURCES))
windows = st.sampled_from([None, (T0 + 30, math.inf), (0, T0 + 1000)])


@settings(max_examples=200)
@given(jobs(errors=(1, 1, 0, 0.3, 3, 1e6)), some_sources, windows)
def test_efficiencies_are_shares_and_hours_add_up(job, sources, window):
    calculator, row = analyse(job, sources, window)
    for part in (row, *calculator.node_stats()):
        for name in part.__struct_fields__:
            if name.endswith(("_efficiency", "coverage")):
                assert 0 <= (getattr(part, name) or 0) <= 1, name
    for resource in ("core", "gpu"):
        held, *parts = hours(row, resource)
        assert min(parts) >= 0
        if held:
            assert sum(parts) == pytest.approx(held, abs=1e-9)
        else:
            assert parts[1:] == [0, 0]


@settings(max_examples=200)
@given(jobs(), some_sources, st.sampled_from(SOURCES))
def test_removing_a_source_never_turns_unknown_into_wasted(job, others, removed):
    (_, with_it), (_, without_it) = analyse(job, others | {removed}), analyse(job, others - {removed})
    for resource in ("core", "gpu"):
        held, _, _, unmeasured_before = hours(with_it, resource)
        held_after, _, _, unmeasured_after = hours(without_it, resource)
        assert held_after == held
        assert unmeasured_after >= unmeasured_before - 1e-3


@settings(max_examples=100)
@given(jobs(), some_sources)
def test_no_more_is_wasted_than_the_job_really_left_unused(job, sources):
    _, row = analyse(job, sources)
    unused = sum((job.cpus_per_node - node.cores) * minutes_on(job, n) / 60 for n, node in enumerate(job.nodes))
    assert (row.wasted_core_hours or 0) <= unused + 0.02 * row.core_hours


@settings(max_examples=100)
@given(jobs(errors=(1, 0.3)), some_sources)
def test_advice_never_suggests_less_memory_than_a_source_saw(job, sources):
    calculator, row = analyse(job, sources)
    for advice in advise(calculator, row, []):
        if suggestion := advice.text.partition("--mem=")[2].partition(".")[0]:
            suggested_kb = int(suggestion[:-1]) << {"M": 10, "G": 20}[suggestion[-1]]
            largest_kb = max(node.memory_kb for node in job.nodes)
            if "accounting" in sources:
                assert suggested_kb >= job.errors["accounting"] * largest_kb
            assert suggested_kb >= min(job.errors[source] for source in sources) * largest_kb


@settings(max_examples=100)
@given(jobs(errors=(1, 0.3)), some_sources, st.integers(1, 5400))
def test_the_hours_of_two_ranges_add_up_to_the_whole(job, sources, cut):
    (_, whole), (_, before), (_, after) = (
        analyse(job, sources, window) for window in (None, (0, T0 + cut), (T0 + cut, math.inf))
    )
    for resource in ("core", "gpu"):
        sums = [first + second for first, second in zip(hours(before, resource), hours(after, resource), strict=True)]
        assert sums == pytest.approx(hours(whole, resource), abs=3e-4)
