"""Unprivileged accounts on a real Slurm cluster, whose jobs share a node."""

import json
import pwd
import shutil
import subprocess
from pathlib import Path

import pytest
import zstandard

from collector.config.site import Site
from collector.self_service.checks import check_self_service
from collector.self_service.owners import AccountOwner, UserOwner, directory_name
from collector.self_service.update import update_directories
from tests.collector.self_service.content_site import plain_content
from tests.support import Jobspool, wait_for
from tests.testbed.cluster import running_cluster
from tests.testbed.http_client import request

# Accounts that Debian has.
SERVICE, RESEARCHER, COORDINATOR, NEIGHBOUR = "daemon", "games", "news", "proxy"
NEWCOMER = "man"
SECRET = "zq7secret"


class Scene:
    def __init__(self, cluster):
        self.cluster = cluster
        self.users = cluster.directory / "users"
        config = f'node = "c1"\n[agent]\ninterval = "1s"\n[self_service]\npath = "{self.users}"\n'
        self.agent = cluster.jobspool("head", config)
        self.agent("setup", "--into", cluster.directory / "head", "--user", SERVICE, "--self-service", self.users)
        self.collector = self.jobspool_of(SERVICE)
        self.site = Site.find(self.agent.root, self.agent.config, None, {})

    def jobspool_of(self, user, *environment):
        return Jobspool(
            self.cluster.directory / "head", self.agent.config.read_text(), [*self.cluster.as_user(user), *environment]
        )

    def without_slurm(self, user):
        return self.jobspool_of(user, "env", "PATH=/nonexistent")

    def submit(self, user, script, *options):
        command = [
            "sbatch",
            "--parsable",
            "-w",
            "c1",
            "-D",
            self.cluster.directory / "work",
            *options,
            "--wrap",
            script,
        ]
        return subprocess.check_output([*self.cluster.as_user(user), *command], text=True).strip()


def plant_names(cluster):
    """Give the neighbour a group, a QOS and a reservation that are named SECRET. Only the cluster sees the group."""
    groups = cluster.directory / "group"
    groups.write_text(Path("/etc/group").read_text().replace(f"\n{NEIGHBOUR}:", f"\n{SECRET}:"))
    groups.chmod(0o644)
    cluster.run("mount", "--bind", groups, "/etc/group")
    cluster.run("sacctmgr", "-i", "add", "qos", SECRET)
    reservation = f"ReservationName={SECRET} Users={NEIGHBOUR} StartTime=now Duration=60 Nodes=c1 CoreCnt=2"
    cluster.run("scontrol", "create", "reservation", *reservation.split())


@pytest.fixture(scope="module")
def scene():
    with running_cluster(extra_config=f"PartitionName={SECRET} Nodes=c1") as cluster:
        plant_names(cluster)
        cluster.run("sacctmgr", "-i", "add", "account", f"physics,{SECRET}")
        cluster.run("sacctmgr", "-i", "add", "user", f"{RESEARCHER},{COORDINATOR}", "account=physics")
        cluster.run("sacctmgr", "-i", "add", "user", NEIGHBOUR, f"account={SECRET}")
        cluster.run("sacctmgr", "-i", "add", "coordinator", "account=physics", f"names={COORDINATOR}")
        scene = Scene(cluster)
        try:
            scene.agent.start("agent")
            wait_for(lambda: scene.agent.records("sysinfo"), "the agent")
            work = cluster.directory / "work" / SECRET
            work.mkdir()
            work.chmod(0o777)
            shutil.copy("/bin/sleep", work / SECRET)
            planted = ["-A", SECRET, "-J", SECRET, "-D", work, "-o", f"{SECRET}.out", "--comment", SECRET]
            planted += [f"--{option}={SECRET}" for option in ("qos", "partition", "reservation", "wckey")]
            scene.other = scene.submit(NEIGHBOUR, f"srun -J {SECRET} ./{SECRET} 7", *planted)
            busy = "timeout 6 sh -c 'while :; do :; done'; true"
            own = ["-A", "physics", "-o", "/dev/null"]
            scene.own = scene.submit(RESEARCHER, busy, "-J", "mine", *own)
            scene.running = scene.submit(RESEARCHER, "sleep 600", f"--dependency=after:{scene.other}", *own)
            scene.collector("collect")
            for job in (scene.own, scene.other):
                cluster.wait_accounted(job, "COMPLETED")
            cluster.wait(scene.running, "RUNNING")
        finally:
            scene.agent.stop_all()
        scene.collector("collect", "--flush")
        yield scene


def test_a_user_sees_their_own_job_with_its_plots_and_calls_no_slurm(scene):
    jobspool = scene.without_slurm(RESEARCHER)
    report = jobspool("job", scene.own)
    assert "From the self-service directory" in report.stderr and b"Use over time" in report.stdout
    # Before the facts, staff are told which neighbours slowed it down.
    assert report.stdout.split(b"\nJob\n")[1] == scene.collector("job", scene.own).stdout.split(b"\nJob\n")[1]
    assert b"Busy CPUs" in jobspool("job", scene.own, "--html", "-").stdout
    listed = [(row["job_id"], row["outcome"]) for row in jobspool.rows("jobs", "--me")]
    assert listed == [(scene.own, "succeeded"), (scene.running, "running")]
    assert [row["user"] for row in jobspool.rows("usage", "--by", "user")] == [RESEARCHER]


def test_a_coordinator_sees_the_accounts_jobs(scene):
    jobspool = scene.without_slurm(COORDINATOR)
    assert [row["job_id"] for row in jobspool.rows("jobs")] == [scene.own, scene.running]
    assert jobspool.rows("jobs", "--me") == []
    assert jobspool.rows("job", scene.own)[0]["samples"] > 2


def test_slurm_has_the_planted_names(scene):
    fields = scene.cluster.run("sacct", "-nXP", "-j", scene.other, "-o", "QOS,Partition,Group,Reservation,WCKey")
    assert fields.split("|") == [SECRET] * 5


@pytest.mark.parametrize("user", [RESEARCHER, COORDINATOR])
def test_no_command_gives_anything_of_the_neighbours_job(scene, user):
    jobspool = scene.jobspool_of(user)
    assert SECRET in json.dumps(scene.collector.rows("job", scene.other))
    assert "not found" in jobspool("job", scene.other, code=1).stderr
    for command in (
        ["job", scene.own, scene.running],
        ["job", scene.running, "--format", "json"],
        ["jobs", "--format", "json"],
        ["jobs", "--format", "xdmod"],
        ["usage", "--by", "user,account,name", "--html", "-"],
        ["cat"],
        ["lifecycle", "--job", scene.other],
        ["sql", "SELECT * FROM attempts"],
        ["node", "c1"],
        ["report", "--html", "-"],
        ["status"],
    ):
        done = jobspool(*command, code=None)
        output = done.stdout.decode() + done.stderr
        assert SECRET not in output, command


def test_no_page_of_the_web_view_has_anything_of_the_neighbours_job(scene):
    socket, jobspool = scene.cluster.directory / "work/web.sock", scene.jobspool_of(RESEARCHER)
    jobspool.start("web", "--socket", socket, stdout=subprocess.DEVNULL)
    try:
        wait_for(socket.exists, "the web view")
        assert "Your recent jobs" in request(socket, "/").text
        expected = {
            200: [
                *("/", "/jobs?from=all", "/jobs.csv", f"/jobs?user={NEIGHBOUR}", "/jobs?node=c1", "/jobs?q=zq7"),
                *(f"/jobs/{scene.own}", f"/jobs/{scene.running}", f"/compare?id={scene.own}&id={scene.running}"),
                *("/usage?by=user,account,name", "/usage.csv?by=account", "/usage/report"),
            ],
            403: ["/nodes", "/nodes/c1"],
            404: [f"/jobs/{scene.other}", f"/compare?id={scene.own}&id={scene.other}"],
        }
        for status, urls in expected.items():
            for url in urls:
                reply = request(socket, url)
                assert (reply.status, SECRET in reply.text) == (status, False), url
    finally:
        jobspool.stop_all()


def test_no_readable_file_has_anything_of_the_neighbours_job(scene):
    def directory_of(owner):
        return scene.users / directory_name(owner)

    own = directory_of(UserOwner(RESEARCHER, pwd.getpwnam(RESEARCHER).pw_uid))
    of_coordinator = directory_of(UserOwner(COORDINATOR, pwd.getpwnam(COORDINATOR).pw_uid))
    physics = directory_of(AccountOwner("lab", "physics"))
    assert SECRET.encode() in plain_content(directory_of(AccountOwner("lab", SECRET)))
    files = [path for root in (scene.users, scene.agent.root) for path in root.rglob("*") if path.is_file()]
    for user, directories in ((RESEARCHER, {own}), (COORDINATOR, {of_coordinator, physics})):
        script = 'for file; do if head -c 1 "$file" >/dev/null 2>&1; then echo "$file"; fi; done'
        readable = subprocess.check_output([*scene.cluster.as_user(user), "sh", "-c", script, "sh", *files], text=True)
        assert {Path(name).parent for name in readable.split()} == {scene.users, *directories}
    for content in (
        plain_content(own),
        plain_content(physics),
        zstandard.decompress((scene.users / "status").read_bytes()),
    ):
        assert SECRET.encode() not in content and NEIGHBOUR.encode() not in content


def test_a_coordinators_access_ends_at_the_next_pass(scene):
    scene.cluster.run("sacctmgr", "-i", "remove", "coordinator", "account=physics", f"names={COORDINATOR}")
    scene.collector("collect")
    assert scene.without_slurm(COORDINATOR).rows("jobs") == []


def test_a_user_without_a_directory_is_told_so_and_gets_only_their_own_jobs_from_slurm(scene):
    newcomer = scene.jobspool_of(NEWCOMER)
    done = newcomer("jobs")
    assert "The self-service directory has no jobs for you" in done.stderr and "accounting only" in done.stderr
    assert "not found among your own jobs" in newcomer("job", scene.own, code=1).stderr
    assert "only your own jobs" in newcomer("jobs", "--user", RESEARCHER, code=1).stderr
    assert scene.without_slurm(NEWCOMER).rows("jobs") == []


def test_a_user_whose_directory_is_closed_is_told_so_and_gets_slurms_answer(scene):
    directory = scene.users / directory_name(UserOwner(RESEARCHER, pwd.getpwnam(RESEARCHER).pw_uid))
    directory.chmod(0o700)
    try:
        done = scene.jobspool_of(RESEARCHER)("jobs", "--me")
        assert "accounting only" in scene.jobspool_of(RESEARCHER)("job", scene.own).stderr
    finally:
        scene.collector("collect")
    assert "closed to you" in done.stderr and b"mine" in done.stdout


def test_a_named_root_that_is_missing_is_not_replaced(scene):
    done = scene.jobspool_of(RESEARCHER)("jobs", "--root", "/nonexistent")
    assert "/nonexistent has no records yet" in done.stderr and b"mine" not in done.stdout


def test_root_skips_the_directories_of_the_service_account(scene):
    assert "skipped, because only daemon can update" in update_directories(scene.site).note
    (finding,) = check_self_service(scene.site)
    assert finding.state == "warning" and "runuser -u daemon" in finding.advice
    scene.agent("collect")
