"""`usage` records in exports, and what a receiver makes of them."""

import pytest

from tests.collector.export.test_untrusted import site
from tests.collector.jobs.generated_records import attempt, cgroup, own_record, process, sample, take
from tests.support import T0, envelope, line_of, sealed

HOUR = 3600
#: The account, start and end of each job. All are on one node, and the last has it to itself.
JOBS = {7: ("bio", 0, 4500), 8: ("art", 600, 4800), 9: ("art", 5400, 6600)}
WITHOUT_USAGE = ("--type", "sample,cgroup,gpu,jobs,lifecycle")
WITHOUT_READINGS = ("--type", "usage,jobs,lifecycle")
NAMES = {"user", "account", "name"}


def readings(time):
    running = {job: time - start for job, (_, start, end) in JOBS.items() if start < time <= end}
    jobs = {job: [process(job, seconds * (job - 6) / 2, 1000 * job)] for job, seconds in running.items()}
    yield sample("c1", time, jobs, cpus=[time, time], used_memory=9000, gpus=[{"uuid": "a", "power": 100}])
    yield own_record("cgroup", time, node="c1", jobs=[{"job_id": job, "memory_kb": 900 * job} for job in running])
    devices = [{"index": job, "util_percent": job, "jobs": [{"job_id": job, "util_percent": job}]} for job in running]
    yield own_record("gpu", time, node="c1", devices=[*devices, {"index": 0, "problem": "denied", "jobs": []}])


def records(times=range(60, 2 * HOUR, 60)):
    for job, (account, start, end) in JOBS.items():
        yield attempt(job, start, end, had="cpu=4,mem=2G,gres/gpu=1", account=account)
        yield line_of(envelope("jobs", T0 + end, slurm_jobs=[{"job_id": job, "account": account}]))
    for time in times:
        yield from readings(time)


@pytest.fixture(scope="module")
def sender(tmp_path_factory):
    sender = site(tmp_path_factory.mktemp("usage") / "sender", "lab")
    take(sender, *records())
    sender("summarise")
    sender.jobs = sender.rows("jobs")
    assert [row["cpu_efficiency"] for row in sender.jobs] == [0.125, 0.25, 0.375]
    return sender


@pytest.fixture
def centre(tmp_path):
    return site(tmp_path / "centre", "centre")


@pytest.fixture
def send(tmp_path, centre, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "key").write_bytes(b"k" * 32)

    def send(sender, *options):
        """Export to a new destination, import that, and let the receiver summarise."""
        out = tmp_path / f"out{len(list(tmp_path.glob('out*')))}"
        sender("export", out, *options, cwd=tmp_path)
        centre("import", out)
        centre("summarise")

    return send


def without_energy(rows):
    """A selection lacks the meters' readings of the times in which none of its jobs ran."""
    return [{name: value for name, value in row.items() if "energy" not in name} for row in rows]


def assert_is_settled(centre):
    """Only a first rebuild may revise a summary, because a selection's samples show less of the node."""
    centre("summarise", "--rebuild")
    before = sealed(centre.root, "usage")
    centre("summarise", "--rebuild")
    assert sealed(centre.root, "usage") == before


@pytest.mark.parametrize(
    ("exports", "summaries"),
    [
        pytest.param([()], 2, id="both"),
        pytest.param([WITHOUT_READINGS], 2, id="only usage"),
        pytest.param([WITHOUT_READINGS, WITHOUT_USAGE], 2, id="samples later"),
        pytest.param([WITHOUT_USAGE, WITHOUT_READINGS], 2, id="usage later"),
        pytest.param([("-A", name, *WITHOUT_READINGS) for name in ("bio", "art")], 4, id="two of only usage"),
        pytest.param([("-A", "bio"), ("-A", "art")], None, id="two selections"),
        pytest.param([("-A", name, *WITHOUT_USAGE) for name in ("bio", "art")], None, id="two of only samples"),
        pytest.param([("-A", "bio"), WITHOUT_READINGS], 4, id="a selection and then all"),
    ],
)
def test_a_receiver_gets_the_sender_s_figures(sender, centre, send, exports, summaries):
    for options in exports:
        send(sender, *options)
    compared = without_energy if all("-A" in options for options in exports) else list
    assert compared(centre.rows("jobs")) == compared(sender.jobs)
    assert summaries in (None, len(sealed(centre.root, "usage")))
    assert_is_settled(centre)
    assert compared(centre.rows("jobs")) == compared(sender.jobs)


def test_a_receiver_s_own_summary_hides_no_job_of_another_selection(sender, centre, send):
    send(sender, "-A", "bio", *WITHOUT_USAGE)
    send(sender, "-A", "art", *WITHOUT_READINGS)
    assert [row["cpu_seconds"] for row in centre.rows("jobs")] == [row["cpu_seconds"] for row in sender.jobs]


@pytest.mark.parametrize("exports", [[()], [WITHOUT_READINGS], [WITHOUT_USAGE, WITHOUT_READINGS]])
def test_pseudonyms_change_no_figure(sender, centre, send, exports):
    for options in exports:
        send(sender, *options, "--pseudonymize", "key")
    for theirs, ours in zip(centre.rows("jobs"), sender.jobs, strict=True):
        assert {name for name in ours if ours[name] != theirs[name]} == NAMES
    assert_is_settled(centre)


@pytest.mark.parametrize("options", [(), WITHOUT_READINGS])
def test_a_later_revision_replaces_the_first(jobspool, centre, send, options):
    take(jobspool, *records(range(60, HOUR // 2, 60)))
    jobspool("summarise")
    send(jobspool, *options)
    first = centre.rows("jobs")
    take(jobspool, *records())
    jobspool("summarise")
    send(jobspool, *options)
    assert centre.rows("jobs") == jobspool.rows("jobs") != first
    assert sorted(sealed(centre.root, "usage")) == sorted(sealed(jobspool.root, "usage"))


def test_a_selection_has_the_node_s_load_only_while_a_selected_job_ran(sender, centre, send):
    send(sender, "-A", "bio")
    (row,) = centre.rows("jobs")
    assert without_energy([row]) == without_energy(sender.jobs[:1])
    assert 0 < row["energy_coverage"] < sender.jobs[0]["energy_coverage"]
    first, second = centre.records("usage")
    for usage in (first, second):
        assert usage["partial"] and [job["job_id"] for job in usage["jobs"]] == [7]
        assert "denied" not in str(usage)
    assert second["load"][-1]["ends"][-1] == JOBS[7][2] - HOUR
    assert sum(sum(series["cpu_seconds"]) for series in second["load"]) == 2 * (JOBS[7][2] - HOUR + 60)
    assert (len(first["energy"]), second.get("energy", [])) == (1, [])


def test_a_selection_that_leaves_nothing_out_is_not_partial(jobspool, centre, send):
    rows = line_of(envelope("jobs", slurm_jobs=[{"job_id": 7, "account": "bio"}]))
    take(jobspool, rows, cgroup("c1", 60, 7), cgroup("c2", 60, 8))
    jobspool("summarise")
    send(jobspool, "-A", "bio")
    assert centre.records("usage") == jobspool.records("usage", "--node", "c1")


def test_only_built_in_meters_keep_their_names(jobspool, centre, send):
    meter = {"node": "c1", "values": {"power#ann": 5}, "units": {"power": "W"}}
    take(jobspool, *(own_record("metrics", at, sampler=name, **meter) for at in (0, 60) for name in ("ann", "rapl")))
    jobspool("summarise")
    send(jobspool, "--pseudonymize", "key")
    ((custom, built_in),) = (usage["energy"] for usage in centre.records("usage"))
    assert (built_in["source"], built_in["name"], built_in["component"]) == ("rapl", "power", "ann")
    assert "ann" not in str(custom) and custom["joules"] == built_in["joules"] == [0, 300]
