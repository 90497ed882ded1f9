"""`node`."""

import pytest

from tests.collector.jobs.generated_records import GIB, attempt, own_record, sample, steady, take
from tests.collector.nodes.generated_polls import drained, node, polls
from tests.support import T0, epoch, iso
from tests.testbed.browser import opened, running_browser

EVIL = "<img src=x onerror=alert(2)>\x1b[2J"
TWO_HOURS = ("-S", iso(T0), "-E", iso(T0 + 7200))


@pytest.fixture
def crashed(jobspool):
    """c1 runs a job on 2 of its 8 CPUs, has memory errors, is drained, and comes back after a reboot."""

    def sampled(time):
        busy_seconds = 2 * time if time <= 3000 else 0
        system = {"cpus": [busy_seconds] + [0] * 7, "load1": 2.5, "used_memory": 3 * GIB}
        return sample("c1.example", time, {}, boot=T0 + (4700 if time > 3000 else -9000), **system)

    fault = {"node": "c1", "kind": "edac", "severity": "corrected", "component": "DIMM A1", "message": EVIL}
    take(
        jobspool,
        *polls(range(0, 7201, 60), drained(3010, 4900, EVIL)),
        *map(sampled, [*range(0, 3001, 60), *range(4800, 7201, 60)]),
        *(own_record("hardware", 2000 + number, raw=str(number), **fault) for number in range(50)),
        attempt(7, 600, 3005, "c[1-2]", outcome="failed", state="NODE_FAIL", name=EVIL),
        attempt(8, 600, 900, "c2"),
    )
    return jobspool


def test_everything_is_on_one_timeline(crashed):
    (row,) = crashed.rows("node", "c1", *TWO_HOURS)
    assert [(epoch(event["time"]) - T0, event["event"], event["seconds"]) for event in row["events"]] == [
        (0, "state", 3010),
        (600, "job_start", None),
        (2000, "hardware_error", None),
        (3000, "sampling_gap", 1800),
        (3005, "job_end", None),
        (3010, "state", 1910),
        (4700, "reboot", None),
        (4920, "state", 2280),
    ]
    assert (len(row["hardware_errors"]), row["cpus"], [job["job_id"] for job in row["jobs"]]) == (50, 8, ["7"])
    text = crashed("node", "c1.example", *TWO_HOURS).stdout.decode()
    assert "49 more faults like it" in text and "-" * 20 + "D" * 13 + "-" * 15 in text and "\x1b" not in text
    assert len(crashed("node", "c1", *TWO_HOURS, "--format", "csv").stdout.splitlines()) == 9


def test_at_gives_the_state_jobs_and_load_of_that_time(crashed):
    busy, silent = (crashed.rows("node", "c1", "--at", iso(T0 + time))[0]["at"] for time in (1500, 4000))
    assert (busy["state"], busy["jobs"]) == ("up", ["7"])
    assert [busy["load"][name] for name in ("busy_cpus", "load_average", "memory_kb")] == [2, 2.5, 3 * GIB]
    assert (silent["state"], silent["reason"], silent["jobs"], silent["load"]) == ("drained", EVIL, [], None)


def test_the_page_draws_the_timeline_and_keeps_text_as_text(crashed, tmp_path):
    crashed("node", "c1", *TWO_HOURS, "--html", tmp_path / "node.html")
    with running_browser() as browser, opened(browser, tmp_path / "node.html") as page:
        timeline, cpus, _ = page.evaluate("[...document.querySelectorAll('.js-plotly-plot')].map(plot => plot.data)")
        assert timeline[0]["y"] == ["State"] * 3 + ["Errors", "No samples", "Reboots", "Jobs 1"]
        assert set(cpus[0]["y"]) == {2, None, 0}
        assert page.locator(".barlayer .point").count() == 7 and "<img src=x" in page.inner_text("body")


def test_a_node_without_slurm_has_an_unknown_state_and_its_gpus_load(jobspool):
    take(jobspool, *steady("g1", 7, 0, 1200, gpu=[50]))
    (row,) = jobspool.rows("node", "g1", "--at", iso(T0 + 600))
    assert (row["states"], row["at"]["state"], row["at"]["jobs"], row["gpus"]) == ([], "unknown", ["7"], 1)
    assert "? unknown" in jobspool("node", "g1").stdout.decode()


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["c9"], 1, "No records of node 'c9'"),
        (["c[1-2]"], 2, "Give one node"),
        ([""], 2, "Invalid node name"),
        (["c1"], 2, "Several nodes are called c1: c1.a, c1.b"),
        (["c1.a", "--at", "now+2d"], 2, "in the future"),
        (["c1.a", "-S", "now+2d"], 2, "in the future"),
        (["c1.a", "--at", "2d", "-S", "1d"], 2, "outside the range"),
    ],
)
def test_mistakes(jobspool, arguments, code, message):
    take(jobspool, *steady("c1.a", 7, 0, 300), *steady("c1.b", 7, 0, 300))
    assert message in jobspool("node", *arguments, code=code).stderr


def test_a_short_outage_does_not_explain_a_long_gap(jobspool):
    take(jobspool, *polls(range(0, 7201, 60), lambda time: [node("c1", "DOWN" if time == 600 else "IDLE")]))
    (gap,) = jobspool.rows("node", "c1", *TWO_HOURS)[0]["sampling_gaps"]
    assert gap["reasons"][0].startswith("Slurm had the node down (") and gap["reasons"][1].startswith("otherwise")


@pytest.mark.parametrize("boot", [-9000, -100], ids=["booted before the range", "booted in it"])
def test_the_agent_is_not_silent_before_the_first_record(jobspool, boot):
    samples = (sample("c1", time, {}, boot=T0 + boot) for time in range(1800, 3601, 60))
    take(jobspool, *polls(range(0, 3601, 60), lambda _: [node("c1")]), *samples)
    (row,) = jobspool.rows("node", "c1", "-S", iso(T0 - 7200), "-E", iso(T0 + 3600))
    assert [(epoch(gap["end_time"]) - T0, gap["reasons"]) for gap in row["sampling_gaps"]] == [
        (0, ["nothing was recorded about the node"]),
        (1800, ["its agent was silent"]),
    ]


def test_the_scale_of_jobs_is_a_whole_number(jobspool):
    take(jobspool, attempt(7, 0, 7200), attempt(8, 600, 660))
    assert "0 to 2 jobs\n" in jobspool("node", "c1", *TWO_HOURS).stdout.decode()
