"""conf/jobspool-mail, by itself and as the MailProg of a real Slurm."""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager
from urllib.parse import unquote_to_bytes

import pytest

from spool.hints import hint_of
from spool.records.check import Checker
from spool.records.decode import decode
from spool.records.notice import Mail
from spool.version import VERSION
from tests.support import REPO, need, wait_for
from tests.testbed.cluster import VERSIONS, running_cluster
from tests.testbed.mail import parsed, words_of

SCRIPT = REPO / "conf/jobspool-mail"
PORT = 16825


def run_script(root, subject, recipient, shell=(), **variables):
    return subprocess.run(
        [*shell, SCRIPT, "-s", subject, recipient],
        env={"JOBSPOOL_ROOT": root, **variables},
        capture_output=True,
        timeout=20,
        preexec_fn=lambda: signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals()),
    )


def test_the_script_is_posix_shell():
    need("shellcheck")
    subprocess.run(["shellcheck", "-s", "sh", SCRIPT], check=True)


@pytest.mark.parametrize("shell", [(), ("/bin/bash", "--posix")])
@pytest.mark.parametrize("text", [bytes(range(1, 256)), 'blå "$(id)" 90%41 \\n'.encode(), b"-x"])
def test_any_text_arrives_unchanged(root, shell, text):
    (root / "outbox").mkdir(parents=True)
    done = run_script(root, text, text, shell, SLURM_JOB_USER=text, SLURM_ARRAY_JOB_ID=text, SLURM_HET_JOB_ID="5")
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")
    (path,) = (root / "outbox").iterdir()
    record = Checker("lab").check(path.read_bytes().removesuffix(b"\n"))
    assert hint_of(path.name) == (record.seconds // 3600, record.seconds // 3600, {"mail"})
    assert VERSION.encode() in record.line and path.stat().st_mode & 0o777 == 0o640
    mail = decode(record.line, Mail)
    assert {unquote_to_bytes(field) for field in (mail.subject, mail.recipient, mail.user)} == {text}
    assert (mail.array_job_id, mail.het_job_id) == (None, 5)


def test_a_missing_outbox_is_an_error_that_slurm_can_log(root):
    done = run_script(root, "subject", "ann")
    assert done.returncode and str(root).encode() in done.stderr


@contextmanager
def in_background(cluster, *command):
    """Run a program in the cluster's namespaces, and end it by its ID there."""
    argv = [*cluster.beside, f"PYTHONPATH={REPO}", "sh", "-c", 'echo $$; exec "$@"', "sh", *command]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True) as process:
        pid = process.stdout.readline().strip()
        try:
            yield
        finally:
            cluster.run("kill", pid)


@pytest.mark.parametrize("version", VERSIONS)
def test_real_slurm_delivers_reports_across_restarts_of_the_mail_server_and_the_collector(version):
    with running_cluster(version, extra_config="MailProg=$D/hooks/jobspool-mail") as cluster:
        head = cluster.jobspool(
            "head",
            '[slurm]\ninterval = "2s"\n[merge]\ninterval = "1s"\n[notify]\nenabled = true\ntls = "none"\n'
            f'smtp = "127.0.0.1:{PORT}"\nsender = "hpc@lab.example"\ndomain = "lab.example"\njobs.min_wait = "2s"\n'
            'admins = { to = ["ops@lab.example"], events = ["outage"] }\n',
        )
        (head.root / "outbox").mkdir(parents=True)
        for directory in (head.root.parent, head.root):
            directory.chmod(0o755)
        shutil.chown(head.root / "outbox", int(cluster.run("id", "-u", "slurm")))
        script = cluster.directory / "hooks/jobspool-mail"
        script.write_text(SCRIPT.read_text().replace("/var/lib/jobspool", str(head.root)))
        script.chmod(0o755)
        maildir = cluster.directory / "maildir"
        mail_server = (sys.executable, "-m", "tests.testbed.mail", str(PORT), maildir)
        collector = head.argv("serve")[len(head.prefix) :]

        def mails(count):
            wait_for(lambda: len(list(maildir.glob("new/*"))) >= count, f"{count} mails", 120)
            return [parsed(path.read_bytes()) for path in sorted(maildir.glob("new/*"), key=os.path.getmtime)]

        def cannot_send():
            return any(b"Connection refused" in line for line in head.lines("--type", "heartbeat"))

        with in_background(cluster, *collector):
            with in_background(cluster, *mail_server):
                busy = "timeout 2 sh -c 'while :; do :; done'; exit 3"
                failed = cluster.submit(busy, "--mail-type=END,FAIL", "--mail-user=ann@uni.example", "-J", "blå 90%")
                (mail,) = mails(1)
            assert mail["Subject"] == f"[lab] Job {failed} (blå 90%): failed (FAILED, exit code 3)"
            assert mail["X-RcptTo"] == "ann@uni.example"
            assert all(text in words_of(mail) for text in ("Why it ended", "Efficiency CPU", "batch FAILED"))

            array = cluster.submit("exit $((SLURM_ARRAY_TASK_ID / 3))", "--array=1-3", "--mail-type=END,FAIL")
            plain = cluster.submit("true", "--mail-type=BEGIN,END", "--mail-user=-oQ/tmp")
            held = cluster.submit("true", "--hold", "--mail-type=END,FAIL")
            het = cluster.submit("true", "--mail-type=END", "-n1", ":", "-n1")
            cluster.run("scancel", str(held))
            cluster.run("scontrol", "update", "NodeName=c2", "State=DRAIN", "Reason=bad DIMM")
            wait_for(cannot_send, "a pass without the mail server")
        shutil.rmtree(head.root / "state")
        with in_background(cluster, *mail_server):
            with in_background(cluster, *collector):
                mails(7)
            head("collect")
        later = mails(7)[1:]
        assert sorted((mail["X-RcptTo"], mail["Subject"].partition(", Queued")[0]) for mail in later) == [
            ("ops@lab.example", "[lab] Node c2 is drained"),
            ("root@lab.example", f"[lab] Job {array} (wrap) had 3 tasks: 1 failed, 2 succeeded."),
            ("root@lab.example", f"[lab] Job {plain} (wrap): succeeded (COMPLETED, exit code 0)"),
            ("root@lab.example", f"[lab] Job {held} (wrap): cancelled (CANCELLED)"),
            ("root@lab.example", f"[lab] Job {het} (wrap) had 2 components: 2 succeeded."),
            ("root@lab.example", f"[lab] Slurm Job_id={plain} Name=wrap Began"),
        ]
