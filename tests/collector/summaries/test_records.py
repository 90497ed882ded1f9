"""What a `usage` record keeps of a node's readings, and when it gets a new revision."""

import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from collector.archive.reader import Archive
from collector.summaries.derive import update_summaries
from collector.summaries.reader import usage_records
from spool.archive.prune import Retention, prune
from spool.merge.importing import import_records
from spool.query import Query
from spool.records.check import Checker
from spool.records.foreign import decode_own
from spool.records.record import make_record
from spool.records.usage import Usage, is_consistent
from spool.report import Report
from tests.collector.jobs.generated_records import own_record, process, sample, steady, steady_cgroup
from tests.collector.jobs.in_memory import summaries_by_hour
from tests.support import T0


class Summarised:
    def __init__(self, store, directory):
        self.store, self._input = store, directory / "input.jsonl"

    def take(self, *lines):
        """Import and summarise the lines. Return the number of new `usage` records."""
        self._input.write_bytes(b"\n".join(lines))
        import_records(self.store, "lab", time.time(), [self._input])
        return update_summaries(Archive(self.store, "lab"), Report()).records

    def prune(self, kind, before_hour=10**4):
        age = time.time() - T0 - 3600 * before_hour - 100
        assert prune(self.store, Retention({kind: max(age, 1)}), time.time(), Report(), dry_run=False)

    def hours(self):
        return list(usage_records(Archive(self.store, "lab"), Query()))


@pytest.fixture
def site(store, tmp_path):
    return Summarised(store, tmp_path)


def cpu_seconds(usage):
    return sum(sum(series.cpu_seconds) for job in usage.jobs for series in job.processes)


def test_a_steady_hour_has_bins_of_five_minutes(site):
    site.take(*steady("c1", 7, 0, 7200, cores=2))
    (series,) = site.hours()[1].jobs[0].processes
    assert (series.start, series.ends) == (-60, [*range(0, 3301, 300), 3540])
    assert (series.readings, series.cpu_seconds) == ([1, *[5] * 11, 4], [120, *[600] * 11, 480])
    assert (series.read_kb, series.gpu_source) == (None, None)


def test_a_burst_and_a_gap_get_bins_of_their_own(site):
    totals = {time: min(max(time - 720, 0), 60) * 8 for time in range(0, 1801, 60) if not 1260 < time < 1440}
    site.take(*(sample("c1", time, {7: [process(9, cpu)]}) for time, cpu in totals.items()))
    (series,) = site.hours()[0].jobs[0].processes
    assert series.ends == [0, 300, 600, 660, 720, 780, 840, 900, 1200, 1260, 1440, 1500, 1800]
    assert series.cpu_seconds[series.ends.index(780)] == sum(series.cpu_seconds) == 480


def test_the_io_of_a_process_that_ends_hides_no_other_and_counts_once(site):
    def jobs(minute):
        shell = process(2, 0, data_read=5000 * (minute > 2))  # it inherits the totals of its child
        child, outsider = process(3, 0, ppid=2, data_read=5000), process(4, 0, ppid=99, data_read=9000)
        return {
            7: [
                shell,
                process(5, 0, ppid=2, data_read=100 * minute),
                *[child][: minute <= 2],
                *[outsider][: minute <= 4],
            ]
        }

    site.take(*(sample("c1", 60 * minute, jobs(minute)) for minute in range(7)))
    (series,) = site.hours()[0].jobs[0].processes
    assert (series.first.read_kb, sum(series.read_kb)) == (14000, 600)


def test_disks_count_without_their_partitions_and_mappings(site):
    def disks(sectors):
        names = ("sda", "sda1", "nvme0n1", "nvme0n1p2", "dm-0")
        return [{"name": name, "stats": [0, 0, sectors, 0, 0, 0, 2 * sectors]} for name in names]

    site.take(*(sample("c1", time, {}, disks=disks(time), cpus=[time, 0]) for time in (0, 60, 120)))
    (load,) = site.hours()[0].load
    assert (sum(load.read_kb), sum(load.written_kb), sum(load.cpu_seconds), load.cpus) == (120, 240, 120, 2)
    assert load.memory_kb is None


def test_stalls_and_kills_keep_their_place_in_the_hour(site):
    def reading(time):
        job = {"job_id": 7, "cpu_stall_seconds": min(max(time - 600, 0), 300) / 2, "oom_kills": int(time > 1000)}
        return own_record("cgroup", time, node="c1", jobs=[job])

    site.take(*map(reading, range(0, 1501, 60)))
    (series,) = site.hours()[0].jobs[0].cgroups
    assert (series.cpu_stall_seconds, series.oom_kills) == ([0, 0, 0, 150, 0, 0], [0, 0, 0, 0, 1, 0])
    assert (series.cpu_seconds, series.memory_kb, series.io_stall_seconds) == (None, None, None)


def power(source, time, watts):
    return own_record("sensor", time, node="c1", source=source, readings=[{"name": "PSU", "value": watts, "unit": "W"}])


def energy(time, joules):
    values = {"values": {"energy#package-0:0": joules}, "units": {"energy": "J"}, "counters": ["energy"]}
    return own_record("metrics", time, node="c1", sampler="rapl", **values)


def test_each_meter_keeps_its_energy_without_any_sample(site):
    lines = [power("ipmi", time, 100) for time in range(0, 7200, 300)]
    lines += [power("hwmon", time, 10) for time in range(0, 7200, 10)]
    lines += [energy(time, 50 * (time % 5400)) for time in range(0, 7200, 60)]  # the counter restarts once
    site.take(*lines)
    joules = [(series.source, series.unit, sum(series.joules)) for series in site.hours()[1].energy]
    assert joules == [("hwmon", "W", 36000), ("ipmi", "W", 360000), ("rapl", "J", 90000), ("rapl", "J", 87000)]


def test_a_late_sample_revises_its_hour_and_the_next_and_no_other(site):
    lines = list(steady("c1", 7, 0, 4 * 3600 - 60))
    late = lines.pop(118)
    assert site.take(*lines, *steady("c2", 8, 0, 7000)) == 6
    before = site.hours()
    assert (site.take(late), site.take(late)) == (2, 0)
    after = site.hours()
    assert [new.revision - old.revision for old, new in zip(before, after, strict=True)] == [0, 0, 1, 0, 1, 0]
    assert [cpu_seconds(usage) for usage in after if usage.node == "c1"] == [3480, 3600, 3600, 3600]


def test_pruning_never_makes_a_summary_worse(site):
    beat = own_record("heartbeat", 4000, node="c1", role="agent")
    site.take(*steady("c1", 7, 0, 7140))
    before = site.hours()
    site.prune("sample", before_hour=1)
    assert site.take(beat) == 0
    site.prune("sample")
    assert site.take(*(sample("c1", time, {8: [process(1, 5)]}) for time in range(3601, 7200, 30))) == 0
    assert site.hours() == before


def test_late_records_of_another_type_are_added_after_samples_were_pruned(site):
    site.take(*steady("c1", 7, 0, 600))
    site.prune("sample")
    assert site.take(*steady_cgroup("c1", 7, 0, 600), power("ipmi", 0, 5)) == 1
    (usage,) = site.hours()
    assert (cpu_seconds(usage), sum(usage.jobs[0].cgroups[0].cpu_seconds), usage.energy[0].first) == (540, 540, 5)
    assert usage.inputs == {"cgroup": 10, "sample": 10, "sensor": 1}


numbers = st.sampled_from([0, 1, 60, 10**6, 2**63, 2**64 - 1])
processes = st.builds(process, st.integers(0, 4), numbers, numbers, st.integers(0, 4), data_read=numbers)


@given(st.dictionaries(st.integers(0, 7199), st.dictionaries(st.integers(1, 2), st.lists(processes, max_size=3))))
def test_any_samples_give_valid_records_that_have_each_reading_once(samples):
    checker = Checker("lab")
    by_hour = summaries_by_hour([checker.check(sample("c1", time, jobs)) for time, jobs in samples.items()])
    summaries = [usage for of_hour in by_hour.values() for usage in of_hour]
    for usage in summaries:
        assert is_consistent(decode_own(checker.check(make_record(usage).line).line, Usage))
    readings = sum(sum(series.readings) for usage in summaries for job in usage.jobs for series in job.processes)
    assert readings == sum(map(len, samples.values()))
