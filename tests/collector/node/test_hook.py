import os
import signal
import subprocess
import time
from pathlib import Path

import pytest

from spool.hints import hint_of
from spool.records.check import Checker
from spool.records.decode import decode
from spool.records.hook import Hook
from spool.version import VERSION
from tests.support import DATA, REPO, epoch, need, wait_for
from tests.testbed.filesystems import broken
from tests.testbed.roots import conda_root

HOOK = REPO / "conf/jobspool-hook"
PROLOG = {"SLURM_SCRIPT_CONTEXT": "prolog_slurmd", "SLURM_JOB_ID": "42", "SLURMD_NODENAME": "c1"}


def block_signals_as_slurm_does():
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())


def run_hook(root, environment, prefix=(), shell=(), hook=HOOK):
    """Run the hook. It must exit with 0 within two seconds, and print nothing."""
    variables = [f"{name}={value}" for name, value in (environment | {"JOBSPOOL_ROOT": root}).items()]
    done = subprocess.run(
        [*prefix, "env", "-i", *variables, *shell, hook],
        capture_output=True,
        timeout=2,
        preexec_fn=block_signals_as_slurm_does,
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")


def record_of(root, environment, **options):
    (root / "outbox").mkdir(parents=True, exist_ok=True)
    run_hook(root, environment, **options)
    (path,) = (root / "outbox").iterdir()
    record = Checker("lab").check(path.read_bytes().removesuffix(b"\n"))
    assert hint_of(path.name) == (record.seconds // 3600, record.seconds // 3600, {"hook"})
    assert VERSION.encode() in record.line and path.stat().st_mode & 0o777 == 0o640
    path.unlink()
    return decode(record.line, Hook)


def test_the_hook_is_posix_shell():
    need("shellcheck")
    subprocess.run(["shellcheck", "-s", "sh", HOOK], check=True)


@pytest.mark.parametrize("path", sorted(DATA.glob("slurm/*/hook-env.*")), ids=lambda path: path.parent.name + path.stem)
def test_every_recorded_environment(root, path):
    for block in path.read_text().split("## ")[1:]:
        given = dict(line.split("=", 1) for line in block.splitlines()[2:] if "=" in line)
        hook = record_of(root, given)
        assert hook.hook == path.name.split(".")[1].replace("ctld", "_slurmctld")
        assert (hook.cluster, hook.job_id, hook.restart_count, hook.sluid) == (
            "lab",
            given["SLURM_JOB_ID"],
            0,
            given.get("SLURM_JOB_SLUID"),
        )
        assert hook.node == given.get("SLURMD_NODENAME", hook.node) != ""
        assert hook.gpus == ([0] if "SLURM_JOB_GPUS" in given else None)
        assert str(hook.array_task_id) == given.get("SLURM_ARRAY_TASK_ID", "None")
        if "epilog" in hook.hook:
            assert f"{hook.exit_code}:{hook.signal or 0}" == given["SLURM_JOB_EXIT_CODE2"]


@pytest.mark.parametrize("shell", [(), ("/bin/bash", "--posix")])
@pytest.mark.parametrize(
    "value", ['","job_id":"7', "a\\", "a\nb", "$(touch /x)`id`%s*", "\udcff", "007", "0,,1", "9" * 30, "../x"]
)
def test_no_variable_can_break_the_record(root, shell, value):
    names = "JOB_NAME JOB_USER JOB_ACCOUNT JOB_GPUS JOB_UID JOB_EXIT_CODE JOB_RESTART_COUNT JOB_SLUID CLUSTER_NAME"
    given = PROLOG | {f"SLURM_{name}": value for name in names.split()} | {"SLURMD_NODENAME": value}
    hook = record_of(root, given | {"IFS": "1", "PATH": "/nowhere", "fields": ",", "job": "x"}, shell=shell)
    assert hook.job_id == "42" and hook.name in (None, value)
    assert (hook.gpus, hook.uid, hook.exit_code) == (None, None, None)


def test_no_job_or_no_outbox_leaves_nothing(root):
    run_hook(root, PROLOG)
    assert not root.exists()
    (root / "outbox").mkdir(parents=True)
    run_hook(root, {})
    run_hook(root, PROLOG | {"SLURM_JOB_ID": "../1"})
    assert list((root / "outbox").iterdir()) == []


@pytest.mark.parametrize("how", ["read-only", "full", "hanging"])
@pytest.mark.parametrize("shell", [(), ("/bin/bash", "--posix")])
def test_a_broken_outbox_does_not_block_the_hook(root, how, shell):
    (root / "outbox").mkdir(parents=True)
    with broken(root / "outbox", how) as prefix:
        run_hook(root, PROLOG, prefix, shell)
        wait_for(lambda: not processes_with(f"JOBSPOOL_ROOT={root}"), "its children to end", 10)


def processes_with(variable):
    search = ["grep", "-lsxzF", variable, *Path("/proc").glob("[0-9]*/environ")]
    return subprocess.run(search, capture_output=True).stdout.split()


def test_ship_delivers_its_records_where_there_is_no_agent(jobspool):
    (jobspool.root / "outbox").mkdir(parents=True)
    for job in ("1", "2"):
        run_hook(jobspool.root, PROLOG | {"SLURM_JOB_ID": job})
    jobspool("ship")
    assert [(record["job_id"], record["cluster"]) for record in jobspool.records("hook")] == [
        ("1", "lab"),
        ("2", "lab"),
    ]
    assert list((jobspool.root / "outbox").iterdir()) == []


def hook_with(directory, bash="/bin/bash", **programs):
    """A copy of the hook that runs these scripts in place of the programs, with bash as `sh`, as on RHEL."""
    (directory / "bin").mkdir(parents=True)
    (directory / "bin/sh").symlink_to(bash)
    for name, script in programs.items():
        (directory / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
        (directory / "bin" / name).chmod(0o755)
    text = HOOK.read_text().replace("/bin/sh", f"{directory}/bin/sh").replace("PATH=/usr", f"PATH={directory}/bin:/usr")
    (directory / "hook").write_text(text)
    (directory / "hook").chmod(0o755)
    return directory / "hook"


@pytest.mark.parametrize("version", ["host", pytest.param("4.4", marks=pytest.mark.slow)])
def test_the_hook_works_with_bash_as_sh(root, tmp_path, version):
    bash = "/bin/bash" if version == "host" else conda_root(f"bash-{version}", f"bash={version}") / "bin/bash"
    given = PROLOG | {"SLURM_JOB_NAME": "a b~", "SLURM_JOB_USER": "é", "SLURM_JOB_GPUS": "0,1"}
    hook = record_of(root, given, hook=hook_with(tmp_path, bash))
    assert (hook.job_id, hook.name, hook.user, hook.gpus) == ("42", "a b~", None, [0, 1])


def test_records_of_hooks_that_were_stopped_are_recovered_and_the_rest_is_counted(jobspool, tmp_path):
    (outbox := jobspool.root / "outbox").mkdir(parents=True)
    started = time.time()
    for job, program in enumerate(("date", "mv", "timeout"), 1):
        stopped = hook_with(tmp_path / program, **{program: "read -r _" if program == "timeout" else "kill -KILL 0"})
        run_hook(jobspool.root, PROLOG | {"SLURM_JOB_ID": job}, hook=stopped)
    (outbox / ".draft-1766000000123456789-77").touch()  # as release 0.1's hook names it
    (outbox / ".draft-4-78").write_text('{"meta":{"producer"')
    jobspool("ship")
    assert len(list(outbox.iterdir())) == 5  # their hooks could still be running
    for draft in outbox.iterdir():
        os.utime(draft, (draft.stat().st_mtime - 20,) * 2)
    jobspool("ship")
    hooks = {record["job_id"]: epoch(record["time"]) for record in jobspool.records("hook")}
    assert hooks.keys() == {"1", "2", "3"} and started - 21 < hooks["1"] < started <= hooks["2"]
    (row,) = (row for row in jobspool.rows("status") if row["item"] == "hooks")
    assert (row["state"], row["count"], list(outbox.iterdir())) == ("warning", 2, [])
