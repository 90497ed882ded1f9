"""`docs/self-service-setup.md` on NFS that squashes root, with real users, jobs and systemd. The tests run in order."""

import json
import shlex
import time

import pytest

from tests.support import wait_for
from tests.testbed.machine import running_machine

pytestmark = pytest.mark.vm

JOBSPOOL = "/opt/jobspool/bin/jobspool"
SETUP = f"{JOBSPOOL} setup --into /etc/jobspool --user jobspool --self-service /shared/users"
CONFIG = "/etc/jobspool/jobspool.toml"
#: ann and bob run jobs. cy has none, and coordinates the account above ann's.
ACCOUNTS = {"ann": "hep", "bob": "bobsecretaccount"}
#: Prints the content of each file that it is given and can read, decompressed.
READ_FILES = 'for file; do zstd -dcq <"$file" 2>/dev/null | tr -cd "[:print:]"; done 2>/dev/null; true'


def mount(machine, options):
    machine.run(
        f"! mountpoint -q /shared || umount /shared; mount -t nfs -o hard,{options} 127.0.0.1:/srv/shared /shared"
    )


def run_as(machine, user, command, code=0):
    return machine.run(f"cd /; runuser -u {user} -- {command}", code)


def rows(machine, user, command):
    output = run_as(machine, user, f"{JOBSPOOL} {command} --format json 2>/dev/null", code=None)
    return [json.loads(line) for line in output.splitlines()]


def collect(machine):
    """One pass, in the unit's sandbox."""
    machine.run("systemctl start jobspool-collect")


def wait(condition, what):
    return wait_for(lambda: time.sleep(2) or condition(), what, 600)


def readable_text(machine, user):
    """All that a user can read of the files, given their names."""
    files = machine.run("cd /srv; find shared/users -type f -printf '/%p '")
    return run_as(machine, user, f"sh -c {shlex.quote(READ_FILES)} sh {files}")


def findings(machine):
    return [row for row in rows(machine, "jobspool", "doctor") if row["check"] in ("self-service", "coordinators")]


@pytest.fixture(scope="module")
def machine():
    with running_machine() as machine:
        wait(lambda: machine.run("sacctmgr -nP show cluster format=cluster", code=None) == "lab", "slurmdbd")
        machine.run(
            f"""
            useradd bob; useradd cy
            sacctmgr -i add account physics,{ACCOUNTS["bob"]}
            sacctmgr -i add account hep parent=physics
            sacctmgr -i add user ann,cy account=hep
            sacctmgr -i add user bob account={ACCOUNTS["bob"]}
            # Whatever is created on the share would be open to bob, and to everyone else.
            chgrp bob /srv/shared; chmod g+s /srv/shared; setfacl -m d:u:bob:rwx,d:g::rwx,d:o::rx /srv/shared
            """
        )
        yield machine


@pytest.fixture(scope="module")
def jobs(machine):
    """Set the site up, and run a job of each user at the same time. Returns their IDs by user."""
    mount(machine, "vers=4.2")
    advice = machine.run(SETUP, code=1)
    assert "root_squash" in advice
    machine.run(advice.partition("run setup again: ")[2].replace("/shared/", "/srv/shared/"))
    mount(machine, "vers=4.2")  # NFS remembers for a while that a name did not exist
    assert "Kept     /shared/users\n" in machine.run(SETUP)
    machine.run(
        f"""
        sed -i '/^.agent.$/a interval = "10s"' {CONFIG}
        cp /etc/jobspool/jobspool-*.service /etc/systemd/system/
        systemctl start jobspool-agent
        """
    )
    ids = {}
    for user, account in ACCOUNTS.items():
        script = f"cp /bin/sleep /tmp/{user}secretprogram; /tmp/{user}secretprogram 45"
        options = f"--parsable -D /tmp -o /dev/null -A {account} -J {user}secretname"
        ids[user] = run_as(machine, user, f"sbatch {options} --wrap '{script}'")
    wait(lambda: machine.run("sacct -anX -o State").split() == ["COMPLETED"] * 2, "the jobs' end")
    machine.run("systemctl stop jobspool-agent")
    return ids


def publish_afresh(machine, options):
    """Empty the root, give it the share's default ACL again, and collect until the jobs are there."""
    machine.run("rm -rf /srv/shared/users/*; getfacl -d /srv/shared | setfacl -dM- /srv/shared/users")
    mount(machine, options)
    wait(lambda: collect(machine) or all(rows(machine, user, "jobs --me") for user in ACCOUNTS), "both users' jobs")


@pytest.mark.parametrize(("version", "kind"), [("4.2", "NFSv4"), ("3", "POSIX")])
def test_each_sees_only_their_own_and_withdrawn_access_ends(machine, jobs, version, kind):
    machine.run("sacctmgr -i add coordinator account=physics names=cy")
    publish_afresh(machine, f"vers={version}")
    checks = findings(machine)
    assert {row["state"] for row in checks} == {"ok"} and f"takes {kind} ACLs" in checks[0]["detail"], checks

    for user, seen, hidden in (("ann", "ann", "bob"), ("bob", "bob", "ann"), ("cy", "ann", "bob")):
        page = run_as(machine, user, f"{JOBSPOOL} job {jobs[seen]}")
        assert f"{seen}secretname" in page and f"{seen}secretprogram"[:15] in page and "self-service" in page, page
        assert [row["user"] for row in rows(machine, user, "jobs")] == [seen]
        assert [(row["user"], row["jobs"]) for row in rows(machine, user, "usage --by user")] == [(seen, 1)]
        refusal = run_as(machine, user, f"{JOBSPOOL} job {jobs[hidden]}", code=1)
        files = readable_text(machine, user)
        assert f"{seen}secretname" in files and f"{hidden}secret" not in page + refusal + files
        assert "Permission denied" in run_as(machine, user, "ls /shared/users", code=2)
    assert "secret" not in readable_text(machine, "root")
    own = machine.run("cd /srv; echo /shared/users/$(basename shared/users/user-$(id -u ann)-*)")
    assert "Permission denied" in run_as(machine, "ann", f"touch {own}/new", code=1)

    machine.run("sacctmgr -i remove coordinator account=physics names=cy")
    collect(machine)
    run_as(machine, "cy", f"{JOBSPOOL} job {jobs['ann']}", code=1)
    assert not rows(machine, "cy", "jobs") and "secret" not in readable_text(machine, "cy")


def test_a_server_that_needs_names_gets_them_once_the_domain_is_set(machine, jobs):
    machine.run("umount /shared; rpc.idmapd -S; echo N >/sys/module/nfsd/parameters/nfs4_disable_idmapping")
    mount(machine, "vers=4.2")
    assert "nfs4_domain" in findings(machine)[0]["advice"]
    machine.run(f"""sed -i "/^.self_service.$/a nfs4_domain = '$(nfsidmap -d)'" {CONFIG}""")
    publish_afresh(machine, "vers=4.2")
    assert "A::ann@" in run_as(machine, "jobspool", "sh -c 'nfs4_getfacl /shared/users/user-*'")
    files = readable_text(machine, "bob")
    assert "bobsecret" in files and "annsecret" not in files


def test_nothing_is_published_on_a_mount_without_acls(machine, jobs):
    machine.run("rm -r /srv/shared/users/*; setfacl -k /srv/shared/users")
    mount(machine, "vers=3,noacl")
    wait(
        lambda: collect(machine) or "does not support ACLs" in machine.run("journalctl -u jobspool-collect"),
        "the error",
    )
    assert machine.run("ls /srv/shared/users") == "status"
    assert findings(machine)[0]["state"] == "failed"
