"""`docs/deployment.md` under real systemd, with the spool on NFS that squashes root. The tests run in order."""

import json
import re
import time

import pytest

from tests.support import REPO, T0, wait_for
from tests.testbed.machine import running_machine

pytestmark = pytest.mark.vm

JOBSPOOL = "runuser -u jobspool -- /opt/jobspool/bin/jobspool"
OLD_JOBSPOOL = "runuser -u jobspool -- /opt/jobspool-0.1/bin/jobspool"
MOUNT = "mount -t nfs -o hard,vers={version} 127.0.0.1:/srv/shared /shared"
#: Writes generated samples of one node: `make-samples NODE HOURS`.
MAKE_SAMPLES = f"""#!/usr/bin/python3
import json, sys, time
for hour in range(int(sys.argv[2])):
    when = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime({T0} + 3600 * hour))
    attributes = dict(time=when, cluster="generated", node=sys.argv[1])
    print(json.dumps(dict(meta=dict(producer="test", version="1"), data=dict(type="sample", attributes=attributes))))
"""


def guide(heading):
    """The commands of that section's first block, without their comments."""
    text = (REPO / "docs/deployment.md").read_text().partition(f"## {heading}\n")[2]
    return [line.partition("#")[0].strip() for line in re.search(r"(?s)```sh\n(.*?)```", text)[1].splitlines()]


def rows(machine, command):
    output = machine.run(f"{JOBSPOOL} {command} --format json 2>/dev/null", code=None)
    return [json.loads(line) for line in output.splitlines()]


def wait(condition, what):
    return wait_for(lambda: time.sleep(2) or condition(), what, 400)


def journal(machine, unit):
    return machine.run(f"journalctl -b -o cat -u jobspool-{unit}")


def unit_state(machine, unit):
    shown = machine.run(f"systemctl show -p ActiveState -p MainPID -p NRestarts jobspool-{unit}")
    return dict(line.split("=") for line in shown.splitlines())


@pytest.fixture(scope="module")
def machine():
    with running_machine() as machine:
        machine.run(MOUNT.format(version="4.2"))
        machine.run(
            f"cat >/usr/local/bin/make-samples <<'END'\n{MAKE_SAMPLES}END\nchmod +x /usr/local/bin/make-samples"
        )
        yield machine


def test_setup_says_what_to_do_where_root_is_squashed_and_the_guide_then_works(machine):
    _, add_group, _, setup, *rest = guide("On the head node")  # the image has the account and the installation
    machine.run(add_group)
    advice = machine.run(setup, code=1)
    assert "root_squash" in advice
    machine.run(advice.partition("run setup again: ")[2].replace("/shared/", "/srv/shared/"))
    # NFS remembers for a while that a name did not exist.
    printed = machine.run(f"umount /shared; {MOUNT.format(version='4.2')}; {setup}")
    lines = "\n".join(re.findall(r"(?m)^(?:Prolog|Epilog)\w*=.*", printed))
    machine.run(f"echo '{lines}' >>/etc/slurm/slurm.conf; systemctl restart slurmctld slurmd")
    machine.run("""sed -i '/^.agent.$/a interval = "10s"' /etc/jobspool/jobspool.toml""")  # quicker than a site
    machine.run("\n".join([*rest, *guide("On each node")]))
    wait(lambda: "JOBSPOOL OK" in machine.run(f"{JOBSPOOL} status --check", code=None), "all to be well")
    for command in guide("Check it"):
        machine.run(command)


def test_a_real_job_goes_through_to_its_report(machine):
    script = "srun timeout 40 sh -c 'while :; do :; done'; exit 0"
    job = machine.run(f'runuser -u ann -- sbatch --parsable -D /tmp -J busy --wrap "{script}"')

    def report():
        return [row for row in rows(machine, f"job {job}") if row["outcome"] == "succeeded"]

    wait(
        lambda: any(len(row["steps"]) >= 2 and row["user_cpu_seconds"] for row in rows(machine, "lifecycle")), "its end"
    )
    (row,) = wait(report, "its report")
    assert (row["user"], row["name"]) == ("ann", "busy") and 10 < row["cpu_seconds"] < 60
    assert rows(machine, f"cat --type sample --job {job}")
    wait(lambda: len(rows(machine, f"cat --type hook --job {job}")) == 4, "all four hooks")
    print(machine.run(f"{JOBSPOOL} job {job}"))


def test_the_reading_commands_tell_root_what_to_do(machine):
    for command in ("job 1", "cat", "status"):
        assert "runuser -u jobspool" in machine.run(f"/opt/jobspool/bin/jobspool {command}", code=None)


@pytest.mark.parametrize("unit", ["agent", "serve"])
def test_a_reload_just_after_a_start_does_no_harm(machine, unit):
    machine.run(f"systemctl restart jobspool-{unit}; systemctl reload jobspool-{unit}")
    before = unit_state(machine, unit)
    wait(lambda: "Reloaded the config" in journal(machine, unit), "the reload")
    assert unit_state(machine, unit) == before and before["ActiveState"] == "active"


def test_a_hung_spool_is_reported_the_agent_starts_beside_it_and_no_sample_is_lost(machine):
    machine.run("systemctl stop nfs-server")
    try:
        hung_since = machine.run("date -u +%FT%TZ")
        machine.run("timeout 120 systemctl restart jobspool-agent")
        assert "its mount hangs" in machine.run(f"timeout 90 {JOBSPOOL} status --check", code=2)
        assert "its mount hangs" in machine.run(f"timeout 90 {JOBSPOOL} job 1", code=1)
        for unit in ("serve", "collect"):
            wait(lambda unit=unit: "its mount hangs" in journal(machine, unit), f"{unit} to log it")
        waiting = machine.run('cat /var/lib/jobspool/outbox/*.jsonl | grep -c \'"type":"sample"\'')
        hung_until = machine.run("date -u +%FT%TZ")
    finally:
        machine.run("systemctl start nfs-server")
    wait(lambda: "is responding again" in journal(machine, "serve"), "serve to notice")
    samples = f"cat --type sample --from {hung_since} --to {hung_until}"
    assert int(waiting) > 1
    wait(lambda: len(rows(machine, samples)) >= int(waiting) - 1, "the outbox's samples")  # one may be older
    machine.run("systemctl stop jobspool-serve")


def test_under_load_every_hook_is_archived_or_counted(machine):
    machine.run("systemctl stop jobspool-collect.timer jobspool-collect jobspool-agent")
    machine.run(
        """
        for burst in 1 2 3 4; do
          for n in $(seq $((burst * 8))); do
            env -i SLURM_SCRIPT_CONTEXT=prolog_slurmd SLURM_JOB_ID=9$burst$n /etc/jobspool/jobspool-hook &
          done
          wait
        done
        sleep 12
        """
    )
    whole = int(machine.run("ls /var/lib/jobspool/outbox | grep -c -e -hook-", code=None))
    machine.run("systemctl start jobspool-ship")
    archived = [row for row in rows(machine, "cat --type hook") if row["job_id"].startswith("9")]
    lost = sum(row["count"] for row in rows(machine, "status") if row["item"] == "hooks")
    print(f"80 hooks: {whole} finished, {len(archived) - whole} recovered, {lost} counted as lost")
    assert whole < len(archived) and len(archived) + lost == 80


@pytest.mark.parametrize("version", ["4.2", "3"])
def test_imports_on_the_server_and_on_a_client_exclude_each_other(machine, version):
    machine.run(f"umount /shared; {MOUNT.format(version=version)}")
    name = f"v{version}"
    machine.run(f"install -d -o jobspool /srv/shared/{name}")
    # Release 0.1 on the client is excluded too. On the server it takes a lock that no client can see.
    writers = [
        (JOBSPOOL, "/srv/shared"),
        (JOBSPOOL, "/shared"),
        (OLD_JOBSPOOL if version == "3" else JOBSPOOL, "/shared"),
    ]
    script = [f"make-samples c{number} 50 >/tmp/{number}.jsonl" for number in range(3)]
    script += [
        f"{command} import --config /dev/null --cluster x --root {top}/{name} /tmp/{number}.jsonl &"
        for number, (command, top) in enumerate(writers)
    ]
    said = machine.run("\n".join([*script, "wait"]))
    assert said.count(" 50 records") == 3 and "Waiting for another merge" in said, said
    assert "150 records" in machine.run(f"{JOBSPOOL} verify --config /dev/null --root /srv/shared/{name}")


def test_a_power_cut_during_a_merge_loses_and_doubles_nothing(machine):
    commits = "find /var/lib/jobspool/archive/_journal/generated -name '0*.json' 2>/dev/null | wc -l"
    machine.run(
        f"""
        runuser -u jobspool -- sh -ec 'cd /shared/jobspool/spool; make-samples c9 300 >.new; mv .new a.jsonl'
        sync
        systemctl start --no-block jobspool-collect
        until [ "$({commits})" -ge 40 ]; do sleep 0.2; done
        """
    )
    machine.cut_power()
    machine.boot()
    assert 40 <= int(machine.run(commits)) < 300
    machine.run(f"{MOUNT.format(version='4.2')}; {JOBSPOOL} collect --flush || [ $? = 3 ]")
    assert "No damage" in machine.run(f"{JOBSPOOL} verify")
    archived = machine.run("find /var/lib/jobspool/archive/generated -name 'sample*.zst' | xargs zstd -dc | sort")
    assert archived == machine.run("make-samples c9 300 | sort")
