import itertools
import os
import signal
import subprocess
import time

import pytest

from collector.node.outbox import Outbox
from collector.node.plan import SamplerPlan
from spool.records.check import Checker
from spool.ship import ship
from tests.collector.node.test_hook import PROLOG, run_hook
from tests.support import DATA, T0, epoch, sample, spooled, wait_for
from tests.testbed.filesystems import broken

PLUGINS = """
import itertools
import os, time
from collector.node.plugin import Metric, Sampler

class Moody(Sampler):
    options = {"file": None}
    def configure(self, options):
        self.file = options["file"]
    def metrics(self):
        return [Metric("n"), Metric("absent")]
    def sample(self):
        mood = open(self.file).read()
        time.sleep(1000 if mood == "hang" else 0)
        return {"n": 1 if mood == "fine" else "text", "absent": None}
    def release(self):
        open(self.file + ".released", "w").close()
"""


def times(jobspool, kind, sampler=None):
    return [epoch(record["time"]) for record in jobspool.records(kind) if record.get("sampler") == sampler]


def assert_no_gap(marks, step=1):
    assert [round(b - a, 3) for a, b in itertools.pairwise(marks)] == [step] * (len(marks) - 1)


def stop(agent):
    agent.terminate()
    assert agent.wait(20) == 0


def test_sample_times_are_aligned_and_never_repeat():
    plan = SamplerPlan("x", 0.1, -0.03, 1, True, {})
    mark = plan.next_time_after(T0)
    for step in range(1, 1000):
        assert mark == pytest.approx(T0 + step / 10 - 0.03, abs=1e-5)
        mark = plan.next_time_after(mark)


def test_schedules_heartbeats_and_sighup(jobspool):
    jobspool.configure(f'[agent]\ninterval = "2s"\njob_file = "{DATA}/ldms/jobfile_v2"')
    jobspool.configure('[samplers]\nloadavg = { interval = "1s", offset = "250ms" }')
    agent = jobspool.start("agent", stderr=subprocess.PIPE)
    wait_for(lambda: len(times(jobspool, "sample")) >= 2, "samples")
    assert "Another agent is running" in jobspool("agent", code=1).stderr
    good = jobspool.config.read_text()
    jobspool.configure("meminfo = { colour = 1 }")
    agent.send_signal(signal.SIGHUP)
    wait_for(lambda: b"the previous config stays in use" in agent.stderr.readline(), "the error message")
    jobspool.config.write_text(good + "meminfo = {}\n")
    agent.send_signal(signal.SIGHUP)
    wait_for(lambda: times(jobspool, "metrics", "meminfo"), "the new sampler")
    stop(agent)

    samples, loads = times(jobspool, "sample"), times(jobspool, "metrics", "loadavg")
    assert (samples[0] % 2, loads[0] % 1, len(times(jobspool, "sysinfo"))) == (0, 0.25, 1)
    assert_no_gap(samples, 2)
    assert_no_gap(loads)
    # The agent also finds the jobs of any test cluster on this machine.
    assert {4242 in record["jobs"] for record in jobspool.records("metrics")} == {True}
    results = [
        source for beat in jobspool.records("heartbeat") for source in beat["sources"] if source["name"] == "sample"
    ]
    assert sum(result["records"] for result in results) == len(samples)
    assert {(result["ok"], result["interval_seconds"]) for result in results} == {(True, 2)}


def test_a_sampler_that_fails_or_hangs_is_reported_and_retried_and_delays_no_other(jobspool, tmp_path):
    (tmp_path / "moods.py").write_text(PLUGINS)
    (tmp_path / "moods-1.dist-info").mkdir()
    (tmp_path / "moods-1.dist-info/METADATA").write_text("Name: moods\nVersion: 1\n")
    entries = "[jobspool.samplers]\nmoody = moods:Moody\nunloadable = absent:Nothing\nstuck = stuck:Never\n"
    (tmp_path / "stuck.py").write_text("import time; time.sleep(1000)")
    (tmp_path / "moods-1.dist-info/entry_points.txt").write_text(entries)
    mood = tmp_path / "mood"
    mood.write_text("wrong")
    samplers = [
        "--sampler",
        f"moody file={mood} timeout=2",
        "--sampler",
        "unloadable",
        "--sampler",
        "stuck timeout=0.5",
    ]
    agent = jobspool.start("agent", "--interval", "1", *samplers, env=os.environ | {"PYTHONPATH": str(tmp_path)})

    def reported(text):
        return [error for error in jobspool.records("error") if text in error["detail"]]

    wait_for(lambda: reported("metrics() declares it as int"), "the wrong value")
    assert mood.with_suffix(".released").exists()
    mood.write_text("hang")
    wait_for(lambda: reported("Sampler moody timed out after 2 s"), "the hang")
    mood.write_text("fine")
    wait_for(lambda: jobspool.records("metrics"), "the recovery")
    stop(agent)
    assert jobspool.records("metrics")[0]["values"] == {"n": 1}
    assert len(reported("No module named 'absent'")) == 1
    assert_no_gap(times(jobspool, "sample"))
    assert any(
        source.get("missed") for source in jobspool.records("heartbeat")[-1]["sources"] if source["name"] == "moody"
    )


@pytest.mark.parametrize("how", ["gone", "read-only", "full", "hanging"])
def test_an_agent_cut_off_from_the_spool_loses_no_sample(jobspool, tmp_path, how):
    spool = tmp_path / "shared"
    spool.mkdir()
    jobspool.configure(f'[folders]\nspool = "{spool}"\n[agent]\ninterval = "1s"\ntimeout = "2s"\nheartbeat = "2s"')

    def cut_off():
        agent = jobspool.start("agent")
        wait_for(lambda: len(list(jobspool.root.glob("outbox/*sample*"))) >= 5, "the outbox to fill")
        return agent

    if how == "gone":
        agent = cut_off()
        (spool / ".jobspool-spool").touch()
    else:
        (spool / ".jobspool-spool").touch()
        with broken(spool, how) as jobspool.prefix:
            agent = cut_off()
        jobspool.prefix = []
    wait_for(lambda: len(times(jobspool, "sample")) >= 7, "the samples to arrive")
    stop(agent)
    assert_no_gap(times(jobspool, "sample"))
    shipping = [
        source["ok"] for beat in jobspool.records("heartbeat") for source in beat["sources"] if source["name"] == "ship"
    ]
    assert False in shipping and shipping[-1]
    assert list(jobspool.root.glob("outbox/*.jsonl")) == []


def test_every_record_deleted_at_the_outbox_cap_is_counted(jobspool, store):
    outbox, check = Outbox(store, "lab", "c1", 40_000), Checker("lab").check
    for n in range(300):
        outbox.write([check(sample(seconds=T0 + n))])
        assert len(list(jobspool.root.glob("outbox/*"))) * 4096 <= 40_000
    ship(store, "c1")
    kept = times(jobspool, "sample")
    lost = [loss for beat in jobspool.records("heartbeat") for loss in beat["dropped"]]
    assert kept == [T0 + n for n in range(300 - len(kept), 300)] != []
    assert sum(loss["records"] for loss in lost) == 300 - len(kept)
    assert (min(epoch(loss["first"]) for loss in lost), max(epoch(loss["last"]) for loss in lost)) == (T0, kept[0] - 1)


def test_records_wait_in_memory_while_the_outbox_cannot_be_written(jobspool, store):
    jobspool.root.write_text("in the way")
    outbox, check = Outbox(store, "lab", "c1", 1 << 30), Checker("lab").check
    for n in range(12):
        outbox.write([check(sample(seconds=T0 + n, cmd="x" * (1 << 20)))])
    jobspool.root.unlink()
    outbox.write([])
    ship(store, "c1")
    assert (len(jobspool.lines("--type", "sample")), jobspool.records("heartbeat")[0]["dropped"][0]["records"]) == (
        7,
        5,
    )


def test_ship_interval_reduces_the_number_of_spool_files(jobspool):
    jobspool.configure('[agent]\ninterval = "1s"\nship_interval = "4s"')
    agent = jobspool.start("agent")
    wait_for(lambda: len(times(jobspool, "sample")) >= 6, "two batches")
    stop(agent)
    samples = len(times(jobspool, "sample"))
    # One file every four samples, plus the start and the shutdown. On a loaded machine the test runs for longer.
    assert len(spooled(jobspool.root)) <= max(5, samples // 4 + 3) < samples


def test_the_hook_makes_the_agent_sample_at_once(jobspool):
    jobspool.configure('[agent]\ninterval = "1d"\nship_spread = 0\n[samplers]\nloadavg = {}')
    agent = jobspool.start("agent")
    wait_for(lambda: jobspool.records("sysinfo"), "the agent")
    before = time.time()
    for job in range(1, 21):
        run_hook(jobspool.root, PROLOG | {"SLURM_JOB_ID": str(job)})
    hook_seconds = time.time() - before
    wait_for(lambda: len(jobspool.records("hook")) == 20 and len(times(jobspool, "metrics", "loadavg")) >= 2, "samples")
    # The agent also finds the jobs of any test cluster on this machine.
    hooked = set(range(1, 21))
    wait_for(lambda: hooked <= set(jobspool.records("metrics")[-1]["jobs"]), "a sample after the last hook")
    stop(agent)
    samples = times(jobspool, "sample")
    # At most one a second, and none long after the last hook, however long the hooks take on a loaded machine.
    assert int(before) <= samples[0] and len(set(samples)) == len(samples) < hook_seconds + 8


def test_a_quick_restart_gives_no_second_sample_with_the_same_time(jobspool):
    jobspool.configure('[agent]\ninterval = "1s"\nship_spread = 0')
    for _ in range(4):
        started = time.time()
        agent = jobspool.start("agent")
        wait_for(lambda started=started: max(times(jobspool, "sample"), default=0) > started + 1, "a sample")
        time.sleep(1.03 - time.time() % 1)  # just after a scheduled sample
        stop(agent)
        run_hook(jobspool.root, PROLOG)  # the next agent finds this record, and takes an extra sample
    samples = times(jobspool, "sample")
    assert len(set(samples)) == len(samples)
