"""`job`, `jobs` and `usage` as an ordinary user of a real Slurm on which jobspool was never set up.

The tests share the cluster, and run in order. The later ones break it.
"""

import json
import pwd
import shutil
import subprocess
import sys
import time

import pytest

from spool.records.times import DAY, HOUR
from tests.support import COMMAND, iso, wait_for
from tests.testbed.cluster import running_cluster
from tests.testbed.production import OLD_JOBS, USER, Site

UID = pwd.getpwnam(USER).pw_uid
#: The columns that make a generated job the user's. sacct prefers the user of a job's association.
OWN = {"id_user": UID, "id_assoc": 0}
FROM_CPU_TIME = ["cpu_seconds", "accounted_cpu_seconds", "busy_cores", "cpu_efficiency", "used_core_hours"]
FROM_CPU_TIME += ["wasted_core_hours", "advice", "suggested_request"]
#: Each task fills its share of a list of MiB, and then uses some seconds of CPU time.
WORK = """import os, sys, time
sizes = sys.argv[1].split(",")
memory = b"x" * (int(sizes[int(os.environ.get("SLURM_PROCID", 0))]) << 20)
while time.process_time() < float(sys.argv[2]):
    sum(range(100_000))
time.sleep(2.5)
"""


class Researcher:
    """An unprivileged user whose home is also their working and temporary directory."""

    def __init__(self, cluster):
        self.cluster = cluster
        self.home = cluster.directory / "home"
        self.home.mkdir()
        shutil.chown(self.home, USER)
        variables = [f"HOME={self.home}", f"TMPDIR={self.home}", "PYTHONDONTWRITEBYTECODE=1", "COLUMNS=200"]
        self.prefix = [*cluster.as_user(USER), "env", "-C", self.home, *variables]

    def run(self, *command, code=0):
        done = subprocess.run(list(map(str, (*self.prefix, *command))), capture_output=True, text=True, timeout=120)
        assert done.returncode == code and "Traceback" not in done.stderr, done.stderr
        return done

    def __call__(self, *arguments, code=0, variables=()):
        return self.run(*variables, *COMMAND, *arguments, code=code)

    def rows(self, *arguments, **options):
        return [json.loads(line) for line in self(*arguments, "--format=json", **options).stdout.splitlines()]

    def submit(self, script, *options):
        directory = self.cluster.directory / "work"
        command = ["sbatch", "--parsable", "-o", "/dev/null", "-D", directory, "--wrap", script, *options]
        return int(self.run(*command).stdout)

    def logging_calls(self):
        """Return the variables under which each call of sacct and squeue adds a line to a file, and that file."""
        directory = self.cluster.directory / f"logged{time.monotonic_ns()}"
        directory.mkdir()
        log = directory / "calls"
        log.touch()
        shutil.chown(log, USER)
        for name in ("sacct", "squeue"):
            (directory / name).write_text(f'#!/bin/sh\necho {name} "$@" >>{log}\nexec /usr/bin/{name} "$@"\n')
            (directory / name).chmod(0o755)
        return [f"PATH={directory}:/usr/bin:/bin"], log


@pytest.fixture(scope="module")
def site():
    with running_cluster(extra_config="SlurmctldParameters=enable_configless") as cluster:
        site = Site(cluster, "commands")
        first = int(time.time()) - 365 * DAY
        owners = {"id_user": f"IF(seq % 10, 2000 + seq % 50, {UID})", "id_assoc": 0}
        site.add_jobs(1_000_000, OLD_JOBS, f"{first} + seq * 315", f"{first} + seq * 315 + 600", **owners)
        yield site


@pytest.fixture(scope="module")
def user(site):
    return Researcher(site.cluster)


@pytest.fixture(scope="module")
def jobs(site, user):
    cluster = site.cluster
    (cluster.directory / "work.py").write_text(WORK)
    work = f"{sys.executable} -S {cluster.directory}/work.py"
    ended = {
        "one_step": user.submit(f"{work} 200 3", "-c2", "--mem=1G", "-t60", "-J", "align"),
        "steps": user.submit(f"srun {work} 100 1; srun {work} 300 2", "--mem=1G"),
        "even_tasks": user.submit(f"srun {work} 150,150 2", "-N2", "-n2", "--mem=500"),
        "uneven_tasks": user.submit(f"srun {work} 100,300 2", "-n2", "--mem=1G"),
        "array": user.submit("true", "--array=0-2"),
        "het": user.submit("sleep 1", "-n1", ":", "-n2"),
    }
    jobs = ended | {
        "killed": user.submit("exit 137"),
        "throttled": user.submit("sleep 600", "--array=0-5%1"),
        "held": user.submit("true", "--hold", "-J", "first"),
        "cancelled": user.submit("true", "--hold", "--array=1-4"),
        "requeued": user.submit("sleep 600", "--requeue"),
        "of_root": cluster.submit("true"),
    }
    jobs["dependent"] = user.submit("true", f"--dependency=afterok:{jobs['held']}")
    user.run("scancel", jobs["cancelled"])
    cluster.wait(jobs["requeued"], "RUNNING")
    user.run("scontrol", "requeue", jobs["requeued"])
    cluster.run("scontrol", "update", f"JobId={jobs['requeued']}", "StartTime=now+1hour")
    listed = ",".join(map(str, ended.values()))
    wait_for(lambda: set(cluster.run("sacct", "-nP", "-j", listed, "-o", "State").split()) == {"COMPLETED"}, "jobs")
    cluster.wait_accounted(jobs["requeued"], "REQUEUED")
    return jobs


def seconds_of(text):
    minutes, seconds = text.split(":")[-2:]
    return 60 * int(minutes) + float(seconds)


@pytest.mark.parametrize("name", ["one_step", "steps", "even_tasks", "uneven_tasks"])
def test_efficiency_agrees_with_sacct_and_reportseff(user, jobs, name):
    (row,) = user.rows("job", jobs[name])
    columns = "TotalCPU,CPUTimeRAW,ReqMem,NTasks,AveRSS,MaxRSS"
    lines = user.run("sacct", "-nP", "--noconvert", "-j", jobs[name], "-o", columns).stdout.splitlines()
    (total_cpu, held_seconds, requested, *_), *steps = (line.split("|") for line in lines)
    requested_bytes = int(requested.removesuffix("M")) << 20
    sum_of_peaks = max(int(tasks) * int(mean or 0) for *_, tasks, mean, _ in steps)
    largest_for_all = max(int(tasks) * int(largest or 0) for *_, tasks, _, largest in steps)
    command = [sys.executable, "-c", "from reportseff.console import main; main()", "--parsable", "--no-color"]
    theirs = user.run(*command, "--format=CPUEff,MemEff", jobs[name]).stdout.splitlines()[-1]
    their_cpu, their_memory = (float(text.strip("% ")) / 100 for text in theirs.split("|"))
    print(name, total_cpu, held_seconds, row["cpu_efficiency"], their_cpu, row["memory_efficiency"], their_memory)

    assert row["cpu_seconds"] == int(seconds_of(total_cpu)) >= 3
    assert row["cpu_efficiency"] == pytest.approx(row["cpu_seconds"] / int(held_seconds), abs=0.001)
    assert row["cpu_efficiency"] == pytest.approx(their_cpu, abs=0.001)
    assert row["memory_efficiency"] == pytest.approx(sum_of_peaks / requested_bytes, abs=0.001)
    assert their_memory == pytest.approx(largest_for_all / requested_bytes, abs=0.001)
    if name == "uneven_tasks":
        assert 400 << 10 < row["peak_memory_kb"] < 450 << 10 and their_memory > 1.4 * row["memory_efficiency"]
    else:
        assert row["memory_efficiency"] == pytest.approx(their_memory, abs=0.005)


def pop_cpu_seconds(step):
    return (step.pop("user_cpu_seconds", 0) or 0) + (step.pop("system_cpu_seconds", 0) or 0)


def test_every_kind_of_id_gives_the_rows_and_reports_that_the_archive_gives(site, user, jobs):
    staff = site.cluster.jobspool("staff")
    staff("collect", "--flush")
    ids = [jobs[name] for name in ("one_step", "steps", "uneven_tasks", "array", "het", "killed", "requeued")]
    ids += [f"{jobs['array']}_0", f"{jobs['het']}+1", f"{jobs['cancelled']}_3", jobs["of_root"]]
    variables, log = user.logging_calls()
    direct, archived = user.rows("job", *ids, variables=variables), staff.rows("job", *ids)
    assert len(direct) == 14 and log.read_text().count("squeue") == 1
    for ours, theirs in zip(direct, archived, strict=True):
        # The poll cuts user and system time to whole seconds separately.
        assert (ours["cpu_seconds"] or 0) - (theirs["cpu_seconds"] or 0) in (0, 1)
        for our_step, their_step in zip(ours["steps"], theirs["steps"], strict=True):
            assert pop_cpu_seconds(our_step) - pop_cpu_seconds(their_step) in (0, 1)
        ignored = ["missing", *(FROM_CPU_TIME if ours["cpu_seconds"] != theirs["cpu_seconds"] else ())]
        for row in (ours, theirs):
            row.update(dict.fromkeys(ignored))
            if row["job_id"] == str(jobs["requeued"]):  # it says how long the next attempt has waited so far
                row["explanation"] = [statement["kind"] for statement in row["explanation"]]
        assert ours == theirs


def test_the_report_says_where_it_comes_from_and_nothing_about_samples(user, jobs):
    report = user("job", jobs["one_step"])
    assert report.stderr == "jobspool: These figures come from Slurm accounting only\n"
    assert "#SBATCH --time=00:10:00" in report.stdout
    questions = [("job", jobs["array"]), ("job", jobs["one_step"], jobs["steps"]), ("jobs", "--me"), ("usage",)]
    for done in (report, *(user(*question) for question in questions)):
        assert done.stdout and len(done.stderr.splitlines()) == 1 and "from Slurm accounting only" in done.stderr
        assert not any(word in done.stdout.lower() for word in ("sample", "agent", "coverage", "archive"))
    for question in (("job", jobs["one_step"]), *questions[:2], ("usage",)):
        assert "from Slurm accounting only</dd>" in user(*question, "--html", "-").stdout


def test_jobs_that_have_not_ended(user, jobs):
    array = jobs["throttled"]
    outcomes = {row["full_id"]: row["outcome"] for row in user.rows("job", array)}
    assert outcomes == {f"{array}_{task}": "pending" if task else "running" for task in range(6)}
    assert "only after it has ended" in user("job", f"{array}_0").stdout
    assert "JobArrayTaskLimit" in user("job", f"{array}_4").stdout
    assert '("first") to succeed. That job is pending.' in user("job", jobs["dependent"]).stdout
    assert user.rows("job", jobs["requeued"], "--attempt=2")[0]["outcome"] == "pending"


def test_a_list_has_the_users_own_jobs_of_the_range_that_it_states(site, user, jobs):
    now = time.time()
    rows = user.rows("jobs")
    assert {row["user"] for row in rows} == {USER}
    listed = {int(row["job_id"]) for row in rows}
    assert listed >= {job for name, job in jobs.items() if name != "of_root"}
    query = f"SELECT id_job FROM lab_job_table WHERE id_user = {UID} AND time_end > {now - 7 * DAY + 30}"
    expected = set(map(int, site.sql(query).split()))
    assert len(expected) > 150 and expected <= listed
    assert len([job for job in listed - expected if job >= 1_000_000]) <= 1
    assert f"Jobs of {USER} from {iso(now - 7 * DAY)[:10]}" in user("jobs", "--me").stderr
    assert [row["job_id"] for row in user.rows("jobs", "-u", "root")] == [str(jobs["of_root"])]


def test_nothing_is_written(user, jobs):
    """Even a file that was deleted again changes its directory's time."""
    before = user.home.stat().st_mtime_ns
    for question in (("job", jobs["one_step"]), ("jobs", "--me"), ("usage",)):
        user(*question)
    assert user.home.stat().st_mtime_ns == before and list(user.home.iterdir()) == []


def test_questions_read_few_rows_of_a_long_history(site, user, jobs):
    old = time.time() - 200 * DAY
    limits = {
        ("job", jobs["steps"]): 20,
        ("job", jobs["one_step"]): 300,
        ("jobs", "--me"): 300,
        ("usage",): 2000,
        ("jobs", "--me", "-S", iso(old), "-E", iso(old + DAY)): 1000,
    }
    for question, limit in limits.items():
        read = site.rows_read_by(lambda question=question: user(*question))
        print(f"rows read: {read} by", *question)
        assert 0 < read <= limit


@pytest.mark.parametrize("job_id", ["0", "0_0", str(1 << 32), f"1_{(1 << 32) - 2}", "1.0"])
def test_an_id_that_slurm_would_misread_is_not_sent(user, job_id):
    variables, log = user.logging_calls()
    assert "not found" in user("job", job_id, code=1, variables=variables).stderr
    assert log.read_text() == ""


def test_a_job_that_reaches_outside_the_range_has_all_of_its_steps(site, user):
    start = int(time.time()) - 420 * DAY
    site.add_jobs(2_000_000, 1, start, start + 20 * DAY, **OWN)
    site.add_steps(2_000_000, 1, 0, start, start + HOUR, cpu_seconds=3000)
    site.add_steps(2_000_000, 1, 1, start + 19 * DAY, start + 20 * DAY, cpu_seconds=7)
    (row,) = user.rows("usage", "--by=user", "-S", iso(start + 2 * DAY), "-E", iso(start + 3 * DAY))
    assert row["core_hours"] == 24 and row["used_core_hours"] == pytest.approx(3007 / 20 / HOUR, abs=0.001)


def test_similar_runs_raise_the_suggested_time(site, user):
    start = int(time.time()) - 500 * DAY
    columns = OWN | {"job_name": "'fit it'", "timelimit": 2400}
    site.add_jobs(
        2_100_000, 2, f"{start} + seq * {DAY}", f"{start} + seq * {DAY} + {HOUR} + seq * {3 * HOUR}", **columns
    )
    report = user("job", 2_100_000).stdout
    assert "#SBATCH --time=06:00:00" in report and "sample" not in report


@pytest.mark.slow
def test_the_calls_are_limited_and_what_they_left_out_is_reported(site, user):
    start = int(time.time()) - 600 * DAY
    site.add_jobs(3_000_000, 2000, start - HOUR, start + HOUR, **OWN)
    site.add_steps(3_000_000, 2000, 0, start - HOUR, start - 10, cpu_seconds=3000)
    site.add_steps(3_000_000, 2000, 1, start - 10, start + HOUR, cpu_seconds=600)
    variables, log = user.logging_calls()
    done = user("jobs", "-S", iso(start), "-E", iso(start + DAY), "--format=json", code=1, variables=variables)
    efficiencies = [json.loads(line)["cpu_efficiency"] for line in done.stdout.splitlines()]
    assert efficiencies.count(0.5) == 1900 and efficiencies.count(None) == 100
    assert "The usage of 100 jobs is unknown" in done.stderr and log.read_text().count(" -j ") == 10
    site.sql("DELETE FROM lab_job_table WHERE id_job >= 3000000")

    variables, log = user.logging_calls()
    done = user("usage", "-S", "10y", code=1, variables=variables)
    calls = [line for line in log.read_text().splitlines() if " -S " in line and "FailedNode" not in line]
    assert "are missing" in done.stderr and len(calls) == 8 and iso(time.time())[:7] in done.stdout
    assert "Too many job IDs" in user("job", *range(1, 2000), code=1).stderr


def test_what_needs_an_archive_is_refused(user):
    assert "no patterns" in user("jobs", "-u", "*", code=2).stderr
    for name in ("nobody-at-all", "-1", "1"):  # for sacct, -1 means all users
        assert f"Unknown user '{name}'" in user("jobs", f"--user={name}", code=2).stderr
    assert "only this machine's cluster, lab" in user("jobs", "-M", "other", code=2).stderr


def test_slurm_stands_in_for_an_unreadable_archive_but_not_for_an_empty_root(site, user, jobs):
    directory = site.cluster.directory / "closed"
    (directory / "archive").mkdir(parents=True, mode=0o750)
    (directory / "config.toml").write_text(f'root = "{directory}"\n')
    (directory / "off.toml").write_text("[slurm]\nenabled = false\n")
    for variable in (f"JOBSPOOL_CONFIG={directory}/config.toml", f"JOBSPOOL_ROOT={directory}"):
        done = user("job", jobs["steps"], variables=[variable])
        assert f"{directory} is missing or unreadable" in done.stderr and "succeeded" in done.stdout
        assert "Add --me" in user("usage", variables=[variable], code=1).stderr
        assert str(jobs["steps"]) in user("jobs", "--me", variables=[variable]).stdout
    for options in (("--root", user.home), ("--config", directory / "off.toml")):
        done = user("jobs", *options)
        assert "has no records yet" in done.stderr and "accounting" not in done.stderr and not done.stdout


def test_a_site_that_shows_only_own_jobs_does_not_mention_the_invalid_row_of_another_user(site, user, jobs):
    site.cluster.wait_accounted(jobs["of_root"], "COMPLETED")
    directory = site.cluster.directory / "owner_mode"
    directory.mkdir()
    config = directory / "jobspool.toml"
    config.write_text(f'[self_service]\npath = "{directory}/users"\naccess = "owner"\n')
    owner_mode = [f"JOBSPOOL_CONFIG={config}"]
    for job_id in (jobs["steps"], f"{jobs['array']}_1", jobs["het"], jobs["held"], f"{jobs['throttled']}_4"):
        with_rule, without = (user.rows("job", job_id, variables=variables) for variables in (owner_mode, ()))
        assert [row["job_id"] for row in with_rule] == [row["job_id"] for row in without] != []
        assert [row["cpu_seconds"] for row in with_rule] == [row["cpu_seconds"] for row in without]

    for name in ("sacct", "squeue"):  # these make the submit times invalid
        (directory / name).write_text(f'#!/bin/sh\nSLURM_TIME_FORMAT=in%Y exec /usr/bin/{name} "$@"\n')
        (directory / name).chmod(0o755)
    variables = [*owner_mode, f"PATH={directory}:/usr/bin:/bin"]
    assert f"skipped job '{jobs['steps']}'" in user("job", jobs["steps"], code=1, variables=variables).stderr
    of_other = user("job", jobs["of_root"], code=1, variables=variables).stderr
    assert "not found among your own jobs" in of_other and "skipped" not in of_other


def test_configless_slurm(site, user, jobs):
    """Without a config, Slurm looks for munge in its usual place. So the user gets a private /run with a link there."""
    link = f"mkdir /run/munge; ln -s {site.cluster.directory}/munge/sock /run/munge/munge.socket.2"
    private_run = ["unshare", "--mount", "sh", "-ec", f'mount -t tmpfs -o mode=755 none /run; {link}; exec "$@"', "sh"]
    inside, as_user = site.cluster.beside, user.prefix[len(site.cluster.beside) :]
    configless = ["env", "-u", "SLURM_CONF", "SLURM_CONF_SERVER=127.0.0.1:16817"]
    command = [*inside, *private_run, *as_user, *configless, *COMMAND, "job", jobs["steps"]]
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=120)
    assert done.returncode == 0 and f"Job {jobs['steps']} on lab" in done.stdout, done.stderr


def test_slurm_commands_that_reach_no_cluster_leave_the_empty_archive(user):
    done = user("jobs", variables=["env", "-u", "SLURM_CONF"])
    assert "Cannot ask Slurm: there is no slurm.conf" in done.stderr and "has no records yet" in done.stderr


@pytest.mark.slow
def test_max_query_time_range(site, user):
    expected = {row["job_id"] for row in user.rows("jobs", "-S", "6d")}
    site.restart_slurmdbd_with("MaxQueryTimeRange=1-00:00:00")
    assert {row["job_id"] for row in user.rows("jobs")} >= expected
    assert (site.cluster.directory / "log/slurmdbd.log").read_text().count("Rejecting query > MaxQuery") == 1


@pytest.mark.slow
def test_private_data(site, user, jobs):
    site.restart_slurmdbd_with("PrivateData=jobs")
    assert "PrivateData in slurmdbd.conf" in user("job", 1_000_001, code=1).stderr
    assert "PrivateData in slurmdbd.conf" in user("jobs", "-S", "1h").stderr
    site.add_user(["add", "user", USER, "account=root"])
    assert "PrivateData in slurmdbd.conf" in user("jobs", "-u", "root", "-S", "1h").stderr
    own = user.submit("true")
    site.cluster.wait_accounted(own, "COMPLETED")
    wait_for(lambda: "PrivateData" not in user("jobs", "-S", "1h").stderr, "accounting to have the user's job")


def test_slurmdbd_that_hangs_is_asked_once(site, user, jobs):
    config = site.cluster.directory / "quick.toml"
    config.write_text('[slurm]\ntimeout = "2s"\n')
    variables, log = user.logging_calls()
    site.cluster.signal("slurmdbd", "STOP")
    try:
        done = user("job", jobs["dependent"], "--config", config, code=1, variables=variables)
    finally:
        site.cluster.signal("slurmdbd", "CONT")
    assert "sacct did not answer within 2 s" in done.stderr and "It is still pending" in done.stdout
    assert len([line for line in log.read_text().splitlines() if "sacct" in line and "FailedNode" not in line]) <= 1


def test_slurmdbd_that_is_down(site, user, jobs):
    site.cluster.signal("slurmdbd", "KILL")
    for question in (("job", 1_000_000), ("jobs", "--me"), ("usage",)):
        done = user(*question, code=1)
        assert "(slurmdbd) is not answering" in done.stderr and "not found" not in done.stderr and not done.stdout
    done = user("job", jobs["held"], code=1)
    assert "(slurmdbd) is not answering" in done.stderr and "JobHeldUser" in done.stdout


@pytest.mark.slow
def test_a_cluster_without_accounting():
    with running_cluster(accounting=False) as cluster:
        user = Researcher(cluster)
        job = user.submit("exit 3")
        cluster.wait(job, "FAILED")
        for question in (("job", job), ("jobs", "--me")):
            done = user(*question)
            assert "has no Slurm accounting" in done.stderr and "FAILED" in done.stdout
        assert "has no Slurm accounting" in user("job", 99, code=1).stderr
