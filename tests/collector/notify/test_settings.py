"""TLS, logins, sendmail, templates, and the checks of the config."""

import os
import socket
import ssl
import subprocess
import tempfile
import time

import pytest
from aiosmtpd.smtp import AuthResult

from collector.notify.checks import check_notices
from spool.errors import UsageError
from tests.collector.notify.mail_site import request
from tests.support import T0, drop, need, sample, wait_for
from tests.testbed.mail import parsed, text_of


@pytest.fixture(autouse=True)
def one_request(site):
    drop(site.jobspool.root, "ctld", "a.jsonl", request(7, 0, "Began", to="-oQ/tmp"))


def restart_with_tls(site, directory, option):
    need("openssl")
    command = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=mail -keyout key.pem -out ca.pem -addext"
    subprocess.run([*command.split(), "subjectAltName=IP:127.0.0.1"], cwd=directory, check=True, capture_output=True)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(directory / "ca.pem", directory / "key.pem")

    def authenticate(server, session, envelope, mechanism, login):
        return AuthResult(success=login == (b"jobspool", b"right horse"), handled=False)

    site.server.stop()
    site.server.options = {option: context, "authenticator": authenticate, "auth_require_tls": option == "tls_context"}
    site.server.start()


@pytest.mark.filterwarnings("ignore:Session.login_data")
@pytest.mark.parametrize(("tls", "option"), [("starttls", "tls_context"), ("implicit", "ssl_context")])
def test_tls_needs_a_trusted_certificate_and_the_right_password(site, tmp_path, tls, option):
    restart_with_tls(site, tmp_path, option)
    site.configure(tls=tls, user="jobspool", password_file="password")
    assert "Cannot read notify.password_file" in site.run(1).problems[0]
    (tmp_path / "password").write_text("wrong horse\n")
    assert "certificate verify failed" in site.run(2).problems[0]
    site.configure(ca_file="ca.pem")
    assert site.run(3).problems[0].endswith("login failed (535). Check user and password_file")
    (tmp_path / "password").write_bytes(b"right horse\r\n")
    assert len(site.mails_at(4)) == 1


def test_a_server_without_starttls_gets_nothing(site):
    site.configure(tls=None)
    assert "STARTTLS extension not supported" in site.run(1).problems[0] and site.server.take() == []


def test_sendmail_gets_the_recipient_after_the_options(site, tmp_path):
    site.configure(smtp=None, sendmail="sendmail")
    assert f"Cannot run {tmp_path}/sendmail: No such file" in site.run(1).problems[0]
    program = tmp_path / "sendmail"
    program.write_text("#!/bin/sh\necho queue is full >&2; exit 75\n")
    program.chmod(0o755)
    assert site.run(2).problems == [f"{program} exited with 75: queue is full"]
    site.configure(timeout="1s")
    program.write_text("#!/bin/sh\nexec sleep 60\n")
    assert "did not finish" in site.run(3).problems[0] and site.run(60).problems == []
    site.configure(timeout=None)
    program.write_text(f'#!/bin/sh\necho "$@" >{tmp_path}/arguments; cat >{tmp_path}/mail\n')
    assert site.run(310).records == 1
    assert (tmp_path / "arguments").read_text() == "-i -f hpc@lab.example -- ann@lab.example\n"
    assert "Job_id=7" in text_of(parsed((tmp_path / "mail").read_bytes()))


def test_a_server_that_hangs_delays_no_other_task(site):
    jobspool = site.jobspool
    with socket.create_server(("127.0.0.1", 0)) as silent:
        site.configure('[merge]\ninterval = "1s"', smtp=f"127.0.0.1:{silent.getsockname()[1]}", timeout="10m")
        drop(jobspool.root, "ctld", "b.jsonl", request(8, time.time() - T0, "Began"))
        jobspool.start("serve")
        silent.settimeout(60)
        with silent.accept()[0]:
            spooled = drop(jobspool.root, "c1", "a.jsonl", sample())
            wait_for(lambda: not spooled.exists(), "a merge while the mail server hangs")


def test_a_site_edits_the_templates(site, tmp_path):
    site.jobspool("notify", "--write-templates", tmp_path / "own")
    site.configure(templates="own")
    template = tmp_path / "own/job_event.txt"
    for text, message in (
        (b"Subject: a\n\n$jobs", "job_event.txt line 3: Unknown variable \\$jobs. Use one of: cluster, user, job"),
        (b"Subject: a\n5 $", "line 2: Invalid use of \\$"),
        (b"Hello", "line 1: A template must start with 'Subject: '"),
        (b"Subject: p\xe5", "line 1: The text is not valid UTF-8"),
    ):
        template.write_bytes(text)
        with pytest.raises(UsageError, match=message):
            site.run(1)
    template.write_bytes("\ufeffSubject: Jobb $job på $cluster\r\n\r\nHei $user, 5$$\r\n".encode())
    assert b"Kept" in site.jobspool("notify", "--write-templates", tmp_path / "own").stdout
    (mail,) = site.mails_at(2)
    assert mail["Subject"] == "Jobb 7 på lab" and text_of(mail).endswith("Hei ann, 5$\n")
    template.rename(template.with_name("job_events.txt"))
    with pytest.raises(UsageError, match="Did you mean job_event"):
        site.run(3)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"password": "x"}, "Unknown key notify.password"),
        ({"user": "u", "password_file": "p"}, "user needs smtp with TLS"),
        ({"smtp": "mail.example"}, "Invalid smtp. Use HOST:PORT"),
        ({"sender": None}, "smtp needs sender"),
        ({"trial_address": ""}, "Invalid address '' in trial_address"),
        ({"tables": 'admins.to = ["a@b, c@d"]'}, "notify.admins: Invalid address"),
        ({"tables": 'idle.partitions.gpu = { gpu_after = "soon" }'}, "partitions.gpu.gpu_after: Invalid duration"),
    ],
)
def test_invalid_settings(site, keys, message):
    site.configure(**keys)
    with pytest.raises(UsageError, match=message):
        site.loaded()


def test_the_checks_for_doctor(site, tmp_path):
    def findings(mail_program="/etc/jobspool/jobspool-mail"):
        (tmp_path / "slurm.conf").write_text(f"MailProg={mail_program}\n")
        loaded = site.loaded()
        vars(loaded)["slurm_config"] = tmp_path / "slurm.conf"
        return [(one.state, one.detail) for one in check_notices(loaded)]

    assert findings() == [("ok", f"Sent through 127.0.0.1:{site.server.port}")]
    site.configure('admins.webhook_file = "url"')
    (tmp_path / "url").write_text("hooks.example/SECRET")
    ((state, detail),) = findings()
    assert state == "failed" and "Invalid URL" in detail and "SECRET" not in detail
    (tmp_path / "url").write_text("https://hooks.example/SECRET")
    assert findings()[0][0] == "ok"
    site.configure(enabled=False)
    assert findings("/bin/mail") == [] and "users get no mail" in findings()[0][1]


def test_doctor_warns_once_of_a_secret_that_all_users_can_read(site):
    with tempfile.NamedTemporaryFile("w", dir="/var/tmp") as file:  # pytest's own directory is private
        print("https://hooks.example/SECRET", file=file, flush=True)
        os.chmod(file.name, 0o644)
        site.configure(f'admins.webhook_file = "{file.name}"')
        rows = site.jobspool.rows("doctor", code=None)
    assert [row["state"] for row in rows if file.name in row["detail"]] == ["warning"]
