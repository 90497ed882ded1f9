"""`jobspool web`, as a real process on the loopback interface or a Unix socket."""

import getpass
import grp
import os
import re
import shlex
import signal
import socket
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from tests.support import drop, need_root, restore_ctrl_c, sample
from tests.testbed import apache
from tests.testbed.http_client import request
from tests.testbed.servers import free_ports, running_daemon, running_sshd


@pytest.fixture(autouse=True)
def one_record(jobspool):
    drop(jobspool.root, "c1", "a.jsonl", sample())


@pytest.fixture
def socket_path():
    with apache.public_directory() as directory:
        yield directory / "web.sock"


class Web:
    """The running command, and what it printed at its start."""

    def __init__(self, jobspool, *arguments):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        self.process = jobspool.start("web", *arguments, preexec_fn=self._as_in_a_terminal, **pipes)
        self.printed = ""
        while not re.search("Press Ctrl-C|whom the proxy admits", self.printed):
            line = self.process.stdout.readline()
            assert line, self.process.stderr.read()
            self.printed += line
        if link := re.search(r"http://127\.0\.0\.1:(\d+)(/\?token=(\w+))", self.printed):
            self.port, self.login_path, self.token = int(link[1]), link[2], link[3]

    @staticmethod
    def _as_in_a_terminal():
        restore_ctrl_c()
        os.umask(0)

    def log_in(self, port=None):
        """Return the path of the front page, and the headers that give access."""
        reply = request(port or self.port, self.login_path)
        return reply.headers["Location"], {"Cookie": reply.headers["Set-Cookie"].partition(";")[0]}

    def stop(self, number=signal.SIGTERM):
        """Return the exit code, and what it printed after its start."""
        self.process.send_signal(number)
        output, errors = self.process.communicate(timeout=60)
        return self.process.returncode, output + errors


def stylesheet_of(page):
    return re.search(r'href="([^"]+\.css[^"]*)"', page.text)[1]


@pytest.mark.parametrize("stop_signal", [signal.SIGINT, signal.SIGTERM])
def test_only_the_printed_link_gives_access_and_nothing_is_logged(jobspool, stop_signal):
    web = Web(jobspool)
    listening = [each.laddr for each in psutil.Process(web.process.pid).net_connections() if each.status == "LISTEN"]
    assert listening == [("127.0.0.1", web.port)]
    for name in ("cmdline", "environ"):
        assert web.token.encode() not in Path(f"/proc/{web.process.pid}/{name}").read_bytes()

    home, cookie = web.log_in()
    with ThreadPoolExecutor(12) as pool:
        pages = list(pool.map(lambda _: request(web.port, home, cookie), range(12)))
    assert {page.status for page in pages} == {200}
    stylesheet = stylesheet_of(pages[0])
    assert request(web.port, stylesheet, cookie).status == 200
    assert {request(web.port, path).status for path in ("/", home, stylesheet, "/jobs")} == {403}
    assert request(web.port, "*", {}, "OPTIONS").status == 403
    assert request(web.port, home, cookie | {"Host": "a.test"}).status == 403
    assert request(web.port, home, cookie | {"Host": "a.test", "X-Forwarded-Host": "localhost"}).status == 403
    assert request(web.port, "/", {"Content-Length": "1000000"}, "POST").status == 413
    assert web.stop(stop_signal) == (0, "")


def test_a_port_in_use_is_explained_and_after_a_restart_the_old_link_is_refused(jobspool):
    old = Web(jobspool)
    home, cookie = old.log_in()
    message = jobspool("web", "--port", old.port, code=1).stderr
    assert f"Cannot listen on 127.0.0.1:{old.port}: Address already in use. Choose another --port" in message
    old.stop()
    new = Web(jobspool, "--port", old.port)
    assert request(old.port, old.login_path).status == 403
    assert request(old.port, home, cookie).status == 403
    assert request(old.port, *new.log_in()).status == 200


def test_the_printed_ssh_command_works_with_another_local_port(jobspool, tmp_path):
    web = Web(jobspool)
    *command, destination = shlex.split(re.search(r"ssh .*", web.printed)[0])
    assert destination == f"{getpass.getuser()}@{socket.gethostname()}"
    (local_port,) = free_ports(1)
    command[-1] = command[-1].replace(str(web.port), str(local_port), 1)
    (tmp_path / "laptop").mkdir()
    with running_sshd(tmp_path, forward_to_port=web.port) as sshd:
        command += ["-F", "none", "-i", tmp_path / "client", "-o", f"UserKnownHostsFile={tmp_path}/known_hosts"]
        with running_daemon([*command, "-p", str(sshd.port), "127.0.0.1"], tmp_path / "laptop", local_port):
            assert request(local_port, *web.log_in(local_port)).status == 200


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--port", "70000"], "70000 is not in the range"),
        (["--port", "0", "--socket", "s"], "either --port or --socket"),
        (["--url-prefix", "/a"], "need --socket"),
        (["--socket-group", "a"], "need --socket"),
        (["--socket", "s", "--url-prefix", "a"], "Invalid --url-prefix 'a'"),
        (["--socket", "s", "--url-prefix", "//a.test"], "Invalid --url-prefix"),
        (["--socket", "s", "--url-prefix", "/a/.."], "Invalid --url-prefix"),
        (["--socket", "s", "--socket-group", "no such"], "there is no group 'no such'"),
        (["--socket", "s" * 108], "is too long"),
        (["--tz", "Mars/Olympus"], "--tz: "),
    ],
    ids=str,
)
def test_an_invalid_option_is_explained_and_leaves_no_socket(jobspool, tmp_path, arguments, message):
    assert message in jobspool("web", *arguments, code=2, cwd=tmp_path).stderr
    assert not (tmp_path / "s").exists()


@pytest.mark.parametrize("library", ["flask", "waitress", "plotly"])
def test_a_missing_library_names_the_extra(jobspool, library):
    program = f"import sys; sys.modules[{library!r}] = None; from collector.cli.main import main; main()"
    done = subprocess.run([sys.executable, "-c", program, "web", "--config", jobspool.config], capture_output=True)
    assert done.returncode == 2
    assert re.fullmatch(rf"jobspool: .*installed: {library}\. .*pip install '\.\[web\]'\n", done.stderr.decode())


def test_a_socket_is_private_needs_no_token_and_is_removed_at_the_end(jobspool, socket_path):
    web = Web(jobspool, "--socket", socket_path, "--url-prefix", "/tools/jobspool/")
    assert stat.S_IMODE(socket_path.stat().st_mode) == 0o600
    assert psutil.Process(web.process.pid).net_connections("inet") == []
    for path in ("/tools/jobspool/", "/"):  # a proxy may remove the prefix
        page = request(socket_path, path, {"Host": "hpc.test"})
        assert stylesheet_of(page).startswith("/tools/jobspool/")
    redirect = request(socket_path, "/tools/jobspool", {"X-Forwarded-Host": "hpc.test", "X-Forwarded-Proto": "https"})
    assert redirect.headers["Location"] == "https://hpc.test/tools/jobspool/"
    assert web.stop() == (0, "")
    assert not socket_path.exists()


def test_only_a_stale_socket_is_replaced(jobspool, socket_path):
    assert "No such file or directory" in jobspool("web", "--socket", socket_path / "s", code=1).stderr
    socket_path.write_text("data")
    assert "is not a socket" in jobspool("web", "--socket", socket_path, code=1).stderr
    assert socket_path.read_text() == "data"
    socket_path.unlink()

    first = Web(jobspool, "--socket", socket_path)
    assert "another server is listening" in jobspool("web", "--socket", socket_path, code=1).stderr
    assert request(socket_path, "/").status == 200
    first.stop(signal.SIGKILL)
    assert socket_path.is_socket()
    Web(jobspool, "--socket", socket_path)
    assert request(socket_path, "/").status == 200


def test_a_server_does_not_remove_its_successors_socket(jobspool, socket_path):
    first = Web(jobspool, "--socket", socket_path)
    socket_path.unlink()
    Web(jobspool, "--socket", socket_path)
    first.stop()
    assert request(socket_path, "/").status == 200


def test_a_group_can_be_given_the_socket(jobspool, socket_path):
    need_root()
    Web(jobspool, "--socket", socket_path, "--socket-group", "daemon")
    status = socket_path.stat()
    assert (stat.S_IMODE(status.st_mode), status.st_gid) == (0o660, grp.getgrnam("daemon").gr_gid)


@pytest.mark.slow
def test_apache_as_an_authenticating_proxy(jobspool, socket_path):
    need_root()
    Web(jobspool, "--socket", socket_path, "--socket-group", apache.USER, "--url-prefix", "/jobspool")
    directory = socket_path.parent
    (directory / "users").write_text("ann:{SHA}5en6G6MezRroT3XKqkdPOmY/BfQ=\n")  # the password is `secret`
    modules = ["proxy", "proxy_http", "headers", "auth_basic", "authn_core", "authn_file", "authz_user"]
    config = f"""
        <Location /jobspool>
            AuthType Basic
            AuthName jobspool
            AuthUserFile {directory}/users
            Require valid-user
            ProxyPass unix:{socket_path}|http://localhost/jobspool
            RequestHeader set X-Forwarded-Proto expr=%{{REQUEST_SCHEME}}
        </Location>
    """
    ann = {"Authorization": "Basic YW5uOnNlY3JldA=="}
    with apache.running_apache(directory, modules, config) as port:
        assert request(port, "/jobspool/").status == 401
        assert request(port, "/jobspool", ann).headers["Location"] == f"http://127.0.0.1:{port}/jobspool/"
        assert request(port, stylesheet_of(request(port, "/jobspool/", ann)), ann).status == 200
