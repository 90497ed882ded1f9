"""The energy and the carbon of jobs. All meters and records here are generated."""

import itertools
import random

import pytest

from collector.archive.reader import Archive
from collector.config.reporting import Energy
from collector.config.schema import Config
from collector.jobs.tables import update
from tests.collector.jobs.generated_records import (
    GIB,
    attempt,
    own_record,
    period,
    process,
    report,
    sample,
    slurm_nodes,
    steady,
    take,
)
from tests.collector.jobs.metered_node import MeteredNode
from tests.collector.jobs.test_tables import Site
from tests.support import T0

_METERS = ("rapl", "total", "supplies")
_SUMMED = (
    *("energy_kwh", "measured_energy_kwh", "apportioned_energy_kwh", "estimated_energy_kwh"),
    *("facility_energy_kwh", "co2_kg"),
)


class ConfiguredSite(Site):
    energy = Energy()

    @property
    def archive(self):
        return Archive(self.store, "lab", now=self.now, config=Config(energy=self.energy))


@pytest.fixture
def site(root):
    return ConfiguredSite(root)


def rows_of(site, *lines):
    site.now = T0 + 13 * 3600
    site.take(*lines)
    site.collect(flush=True)
    return site.rows()


def joules(row):
    return 3.6e6 * (row.energy_kwh or 0)


def watts(row):
    return pytest.approx(joules(row) / row.run_seconds, rel=0.002)


def sensors(values, source="ipmi", node="c1", start=0, end=4000, unit="W", component=None):
    """A reading each minute. A value is in watts, or is a function of the time."""
    for time in range(start, end, 60):
        readings = [
            {"name": name, "value": value(time) if callable(value) else value, "unit": unit, "key": f"{key}h"}
            | {"component": component}
            for key, (name, value) in enumerate(values.items() if isinstance(values, dict) else values)
        ]
        yield own_record("sensor", time, node=node, source=source, readings=readings)


def rapl(zones, end=4000):
    for time in range(0, end, 60):
        values = {f"energy#{zone}": zone_watts * time for zone, zone_watts in zones.items()}
        yield own_record(
            "metrics", time, node="c1", sampler="rapl", values=values, units={"energy": "J"}, counters=["energy"]
        )


def shared_node(jobs, cards=(), busy_cpus=8, memory_kb=8 * GIB):
    """Samples of a node of 8 CPUs. `jobs` has each job's busy CPUs, its GiB and the GPUs of its process."""
    gpus = [{"index": index, "uuid": f"GPU-{index}", "power": power} for index, power in enumerate(cards)]
    for time in range(0, 4000, 60):
        processes = {
            job: [
                process(
                    job, cpus * time, gib * GIB, gpus=[{"index": i, "uuid": f"GPU-{i}", "gpu_util": 50} for i in used]
                )
            ]
            for job, (cpus, gib, used) in jobs.items()
        }
        yield sample("c1", time, processes, cpus=[busy_cpus * time // 8] * 8, used_memory=memory_kb, gpus=gpus)


WHOLE_NODE = (slurm_nodes(0, "c[1-2]", cpus=8), attempt(1, 0, 3600, had="cpu=8,mem=16G"))


@pytest.mark.parametrize("seed", range(12))
def test_the_jobs_and_the_idle_share_add_up_to_the_node(site, tmp_path, seed):
    """The node has counter wraps, a reboot, a stopped agent and lost samples. The generator knows its idle share."""
    node = MeteredNode(seed, _METERS[seed % 3], tmp_path)
    rows = rows_of(site, *(line.text for line in node.lines))
    assert sum(map(joules, rows)) + node.idle_joules == pytest.approx(node.joules, rel=0.01)
    assert node.idle_joules < 0.3 * node.joules
    for row in rows:
        job = node.jobs[int(row.job_id) - 1]
        if row.run_seconds > 3600:
            assert joules(row) == pytest.approx(job.joules, rel=0.04)
            assert row.energy_source == ("measured" if job.cpus == 32 else "apportioned")


@pytest.mark.parametrize("seed", range(3))
def test_jobs_of_a_few_samples_get_most_of_their_energy_and_never_more_than_there_was(site, tmp_path, seed):
    node = MeteredNode(seed, _METERS[seed], tmp_path, job_minutes=(1, 6))
    rows = rows_of(site, *(line.text for line in node.lines))
    assert 0.93 * node.joules < sum(map(joules, rows)) + node.idle_joules < 1.005 * node.joules


def test_the_tables_follow_a_live_node_and_ranges_add_up(site, tmp_path, monkeypatch):
    monkeypatch.setattr(update, "_FEW_JOBS", -1)
    site.energy = Energy(pue=1.3, carbon_grams_per_kwh=200, watts_per_core=5, watts_per_gpu=200)
    node, rng = MeteredNode(4, "total", tmp_path), random.Random(1)
    lines = node.lines
    while lines:
        site.now += rng.choice([900, 2400])
        arrived = [line for line in lines if T0 + line.arrival <= site.now]
        lines = lines[len(arrived) :]
        for producer in {line.producer for line in arrived}:
            site.spool(producer, [line.text for line in arrived if line.producer == producer])
        site.collect()
        site.assert_tables_are_right()
    whole, cuts = site.rows(), [0, 1000, 7200, 9999, 20000, 27000, 50000]
    parts = [row for start, end in itertools.pairwise(cuts) for row in site.rows(start, end)]
    assert any(row.estimated_energy_kwh for row in whole)
    for row, name in itertools.product(whole, _SUMMED):
        of_job = (getattr(part, name) or 0 for part in parts if part.job_id == row.job_id)
        assert sum(of_job) == pytest.approx(getattr(row, name), abs=1e-5)


def test_an_end_that_is_polled_late_takes_back_the_energy_after_it(site, monkeypatch):
    monkeypatch.setattr(update, "_FEW_JOBS", -1)
    site.now = T0 + 4000
    site.take(
        WHOLE_NODE[0], attempt(1, 0, None, had="cpu=8"), *sensors({"Avg Power": lambda t: 360 * (1 + (t > 3480))})
    )
    site.collect(flush=True)
    site.now += 120
    site.spool("slurm", [attempt(1, 0, 3490, had="cpu=8", revision=1)])
    site.collect()
    assert [row.energy_kwh for row in site.rows()] == [0.35]


def test_a_new_config_rebuilds_the_tables(site):
    (row,) = rows_of(site, attempt(1, 0, 3600, had="cpu=8,mem=16G,gres/gpu=2"))
    assert [getattr(row, name) for name in (*_SUMMED, "energy_source", "energy_scope")] == [None] * 8
    site.energy = Energy(pue=1.5, carbon_grams_per_kwh=100, watts_per_core=10, watts_per_gpu=200, watts_per_gb=1.25)
    for _ in ("before the collector's pass", "after it"):
        (row,) = site.rows()
        assert [getattr(row, name) for name in _SUMMED] == [0.5, 0, 0, 0.5, 0.75, 0.075]
        assert (row.energy_source, row.energy_scope, row.energy_coverage) == ("estimated", "allocation", 1)
        site.collect()


_ZONES = {"package-0:0": 100, "core:0:0": 70, "uncore:0:1": 5, "dram:0:2": 20, "package-1:1": 80, "psys:2": 260}


@pytest.mark.parametrize(
    ("records", "expected_watts", "scope"),
    [
        ([*rapl(_ZONES)], 200, "cpu"),
        ([*rapl(_ZONES), *shared_node({1: (8, 8, [])}, cards=[50, 70])], 320, "cpu_gpu"),
        ([*shared_node({1: (8, 8, [])}, cards=[50, 70])], 120, "gpu"),
        ([*rapl(_ZONES), *shared_node({1: (8, 8, [])}, [50, 70]), *sensors({"Pwr Consumption": 500})], 500, "node"),
        ([*sensors({"Avg Power": 400, "Power Supply 1": 210, "Power Supply 2": 200, "Fan Power": 30})], 400, "node"),
        ([*sensors({"Avg Power": 400}), *sensors({"power1": 390}, "hwmon", component="power_meter/ACPI")], 400, "node"),
        ([*sensors({"PSU1_PIN": 300, "PSU2_PIN": 0, "PSU1_POUT": 270})], 300, "node"),
        ([*sensors([("Power Supply", 150), ("Power Supply", 100)])], 250, "node"),
        ([*sensors({"Energy/Chassis 0": lambda time: 300 * time}, "redfish", unit="J")], 300, "node"),
        ([*rapl(_ZONES), *sensors({"Avg Power": 0})], 200, "cpu"),
        ([*rapl(_ZONES), *sensors({"Avg Power": 65535})], 200, "cpu"),
        ([*rapl(_ZONES), *sensors({"Avg Power": 400}, end=1860)], 300, "mixed"),
        ([*rapl({"package-0:0": 0})], 0, None),
        ([*sensors({"Fan Power": 30, "Rail A": 100})], 0, None),
    ],
)
def test_overlapping_meters_count_once_and_broken_ones_not_at_all(site, records, expected_watts, scope):
    (row,) = rows_of(site, *WHOLE_NODE, *records)
    assert (expected_watts, scope) == (watts(row), row.energy_scope)
    assert (row.energy_kwh is None, row.co2_kg) == (scope is None, None)


def test_a_site_can_name_its_meters(site):
    site.energy = Energy(node_meters=("Rail A", "Rail B"))
    (row,) = rows_of(site, *WHOLE_NODE, *sensors({"Rail A": 100, "Rail B": 50, "Avg Power": 9}))
    assert watts(row) == 150


def test_a_counter_that_is_higher_after_a_reboot_has_not_counted_through_it(site):
    samples = [sample("c1", time, {}, boot=T0 + (1790 if time >= 1800 else -9000)) for time in range(0, 4000, 60)]
    meter = sensors({"Energy/Chassis 0": lambda time: 100 * time + 10**6 * (time >= 1800)}, "redfish", unit="J")
    (row,) = rows_of(site, *WHOLE_NODE, *samples, *meter)
    assert joules(row) == pytest.approx(100 * 3540, abs=4)


def test_processors_go_by_cpu_time_and_memory_by_its_size(site):
    jobs = attempt(1, 0, 3600), attempt(2, 0, 3600)
    samples = shared_node({1: (3, 1, []), 2: (1, 5, [])}, busy_cpus=8)
    rows = rows_of(site, *jobs, *samples, *rapl({"package-0:0": 160, "dram:0:0": 40}))
    assert list(map(watts, rows)) == [160 * 3 / 8 + 40 * 1 / 8, 160 * 1 / 8 + 40 * 5 / 8]


@pytest.mark.parametrize(("hooks", "idle_holder_watts"), [([{"node": "c1", "gpus": [2]}], 40), ([], 50)])
def test_gpus_go_to_the_jobs_that_held_them(site, hooks, idle_holder_watts):
    jobs = [
        attempt(job, 0, 3600, had=had) for job, had in enumerate(["cpu=2,gres/gpu=1", *["cpu=1,gres/shard=1"] * 2], 1)
    ]
    jobs += [attempt(4, 0, 3600, had="cpu=2,gres/gpu=1", hooks=hooks), attempt(5, 0, 3600, had="cpu=2")]
    uses = {1: (0, 0, [0]), 2: (0, 0, [1]), 3: (0, 0, [1]), 4: (0, 0, []), 5: (8, 8, [])}
    rows = rows_of(site, *jobs, *shared_node(uses, cards=[300, 200, 40, 60]), *sensors({"Avg Power": 1000}))
    assert list(map(watts, rows)) == [300, 100, 100, idle_holder_watts, 400]


def test_a_job_that_no_sample_shows_gets_its_cpus_share_of_what_remains(site):
    samples = shared_node({1: (4, 4, [])})
    rows = rows_of(site, attempt(1, 0, 3600), attempt(2, 610, 650, had="cpu=2"), *samples, *sensors({"Avg Power": 400}))
    assert list(map(watts, rows)) == [200, 100]


def test_a_small_slurm_node_on_a_large_machine_gets_only_its_share(site):
    samples = [sample("c1", time, {1: [process(1, time)]}, cpus=[time // 30] * 60) for time in range(0, 4000, 60)]
    records = slurm_nodes(0, "c1", cpus=1), attempt(1, 0, 3600, had="cpu=1"), *rapl({"package-0:0": 100})
    (row,) = rows_of(site, *records, *samples)
    assert (watts(row), row.energy_source) == (90 / 2 + 10, "apportioned")


def test_a_resized_job_has_a_node_only_while_it_held_it(site):
    periods = [period(0, 1800, "cpu=16", "c[1-2]"), period(1800, 3600, "cpu=8", "c1")]
    idle = [sample(node, time, {}, cpus=[0] * 8) for node in ("c1", "c2") for time in range(0, 4000, 60)]
    meters = [*sensors({"Avg Power": 100}), *sensors({"Avg Power": 300}, node="c2")]
    (row,) = rows_of(site, attempt(1, 0, 3600, "c[1-2]", "cpu=16", periods=periods), *idle, *meters)
    assert (row.energy_kwh, row.energy_coverage) == (0.25, 1)


def test_watts_are_used_only_for_what_was_not_measured(site):
    site.energy = Energy(watts_per_core=10, watts_per_gpu=200)
    job = attempt(1, 0, 3600, had="cpu=8,gres/gpu=1")
    (row,) = rows_of(site, WHOLE_NODE[0], job, *rapl({"package-0:0": 100}, end=2760))
    assert (row.measured_energy_kwh, row.estimated_energy_kwh) == (0.075, 0.02 + 0.2)
    assert (row.energy_source, row.energy_scope, row.energy_coverage) == ("estimated", "mixed", 1)


def test_a_range_without_readings_is_unknown(site):
    (row,) = rows_of(site, WHOLE_NODE[0], attempt(1, 0, 7200, had="cpu=8"), *sensors({"Avg Power": 400}, end=1860))
    assert (row.energy_kwh, row.energy_coverage) == (0.2, 0.25)
    (row,) = site.rows(3600, 7200)
    assert (row.energy_kwh, row.facility_energy_kwh, row.energy_source, row.energy_coverage) == (None, None, None, 0)


@pytest.mark.parametrize(
    ("records", "slurm_joules", "expected"),
    [
        ([slurm_nodes(0, "c1", cpus=4, threads_per_core=2)], 3_600_000, (1, "measured", "slurm")),
        ([slurm_nodes(0, "c1", cpus=8)], 3_600_000, (None, None, None)),
        ([], 3_600_000, (None, None, None)),
        ([slurm_nodes(0, "c1", cpus=4)], 2**52, (None, None, None)),
        (  # the partition is oversubscribed
            [slurm_nodes(0, "c1", cpus=4), *shared_node({1: (4, 4, []), 2: (4, 4, [])}), *rapl({"package-0:0": 200})],
            3_600_000,
            (0.1, "apportioned", "cpu"),
        ),
        # The same without meters, and with a neighbour that is suspended.
        ([slurm_nodes(0, "c1", cpus=4), *shared_node({1: (4, 4, []), 2: (0, 4, [])})], 3_600_000, (None, None, None)),
    ],
)
def test_slurms_figure_is_used_only_for_whole_nodes(site, records, slurm_joules, expected):
    rows = rows_of(site, attempt(1, 0, 3600, consumed_energy_joules=slurm_joules), *records)
    (row,) = (row for row in rows if row.job_id == "1")
    assert (row.energy_kwh, row.energy_source, row.energy_scope) == expected


def test_the_reports_label_the_figure_and_say_what_it_leaves_out(jobspool, tmp_path):
    jobspool.configure("[energy]\npue = 1.5\ncarbon_grams_per_kwh = 200\nwatts_per_core = 10")
    job = attempt(1, 0, 7200, consumed_energy_joules=999)
    row = report(jobspool, 1, job, *shared_node({1: (4, 4, [])}), *rapl({"package-0:0": 4000}))
    assert (row["apportioned_energy_kwh"], row["estimated_energy_kwh"]) == (2.2, 0.036)
    jobspool("job", 1, "--html", tmp_path / "job.html")
    for text in (jobspool("job", 1).stdout.decode(), (tmp_path / "job.html").read_text()):
        text = " ".join(text.split())
        assert "2.24 kWh: 2.20 kWh apportioned" in text and "36.0 Wh estimated from configured watts" in text
        assert "fans and power supplies are left out" in text
        assert "(PUE 1.5), that is 3.35 kWh" in text and "671 g of CO2" in text
        assert "Slurm reports is not used" in text
    assert b"apportioned (cpu)" in jobspool("jobs", "--columns", "job,kwh,energy").stdout


def test_a_site_without_meters_sees_nothing_about_energy(jobspool):
    take(jobspool, attempt(1, 0, 600), *steady("c1", 1, 0, 600))
    assert b"energy" not in (jobspool("job", 1).stdout + jobspool("jobs").stdout).lower()
