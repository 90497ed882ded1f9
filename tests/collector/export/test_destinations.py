"""Export and import give the same guarantees with a directory, a real sshd and a real S3 server."""

import os
import random
import shutil
import signal
import subprocess
import sys
from contextlib import nullcontext

import pytest

from spool.merge.merge import merge
from spool.store import Store
from tests.support import COMMAND, T0, Jobspool, drop, envelope, line_of, parts, sample, sealed, wait_for
from tests.testbed.servers import Server, running_s3, running_sshd, ssh_key

HOURS = 4
#: rclone pauses before each new connection, which costs these few files more than it gains.
ONE_CONNECTION = {"RCLONE_CHECKERS": "1", "RCLONE_TRANSFERS": "1"}
S3 = pytest.param("s3", marks=pytest.mark.slow)
everywhere = pytest.mark.parametrize("server", ["directory", "sftp", S3], indirect=True)
slowly_everywhere = pytest.mark.parametrize(
    "server", ["directory", pytest.param("sftp", marks=pytest.mark.slow), S3], indirect=True
)
remote = pytest.mark.parametrize("server", ["sftp", S3], indirect=True)

#: Runs the command, with two commits per batch. It is killed after half of the files of upload number {turn}.
DYING_EXPORT = """
import itertools, os, runpy
from collector.export import send
from collector.export.storage import DirectoryStorage, RcloneStorage
send._BATCH_COMMITS, turns = 2, itertools.count(1)
for kind in (DirectoryStorage, RcloneStorage):
    def put(self, files, real=kind.put):
        if next(turns) == {turn}:
            real(self, dict(list(files.items())[: len(files) // 2]))
            os.kill(os.getpid(), 9)
        real(self, files)
    kind.put = put
runpy.run_module("collector", run_name="__main__")
"""
#: Runs the command, which is killed just after the third part is renamed into the archive.
DYING_IMPORT = """
import itertools, os, runpy
turns = itertools.count(1)
def rename(old, new, real=os.rename):
    real(old, new)
    if str(new).endswith(".jsonl.zst") and next(turns) == 3:
        os.kill(os.getpid(), 9)
os.rename = rename
runpy.run_module("collector", run_name="__main__")
"""


@pytest.fixture(scope="module")
def servers(tmp_path_factory, request):
    """Return a function that starts each kind of server on first use."""
    started = {}

    def server(kind):
        if kind not in started:
            start = {"directory": lambda _: nullcontext(Server()), "sftp": running_sshd, "s3": running_s3}[kind]
            running = start(tmp_path_factory.mktemp(kind))
            started[kind] = running.__enter__()
            request.addfinalizer(lambda: running.__exit__(None, None, None))
        return started[kind]

    return server


@pytest.fixture
def server(servers, request):
    return servers(request.param)


class Route:
    """Two sites and a destination between them. Its environment has none of the developer's credentials."""

    def __init__(self, directory, server):
        for name in ("here", "there", "tmp"):
            (directory / name).mkdir()
        self.here = Jobspool(directory / "here")
        self.there = Jobspool(directory / "there", 'cluster = "centre"\n[slurm]\nenabled = false\n')
        self.server, self.directory, self.out = server, directory, directory / "the export"
        self.words = [f"{server.url}{self.out}", *server.options]
        self.environ = {name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ}
        self.environ |= {"HOME": str(directory), "TMPDIR": str(directory / "tmp"), **server.environ}
        self.environ |= ONE_CONNECTION

    def seal(self, *lines):
        drop(self.here.root, "c1", "a.jsonl", *lines)
        merge(Store.at(self.here.root), "lab", T0 + (HOURS + 1) * 3600, flush=True)

    def export(self, *more, code=0):
        return self.here("export", *self.words, *more, env=self.environ, code=code)

    def take(self, *more, code=0):
        return self.there("import", *self.words, *more, env=self.environ, code=code)

    def die(self, site, command, script):
        argv = [sys.executable, "-c", script, *site.argv(command, *self.words)[len(COMMAND) :]]
        done = subprocess.run(argv, env=self.environ, capture_output=True, text=True, timeout=120)
        assert done.returncode == -signal.SIGKILL, done.stderr

    def files(self):
        """Return the destination's visible files, each with its size and time, which show if it was rewritten."""
        if not self.server.url.startswith("s3:"):
            found = {str(path.relative_to(self.out)): path.stat() for path in self.out.rglob("*") if path.is_file()}
            return {name: (s.st_size, s.st_ctime_ns) for name, s in found.items() if "/." not in f"/{name}"}
        options = ["--s3-env-auth", "--s3-provider=Other", f"--s3-endpoint={self.server.options[1]}"]
        command = ["rclone", "lsl", "--use-server-modtime", *options, f":s3:exports{self.out}"]
        listed = subprocess.run(command, env=self.environ, capture_output=True, text=True, timeout=60).stdout
        rows = [line.split(maxsplit=3) for line in listed.splitlines()]
        return {name: (int(size), day, time) for size, day, time, name in rows}

    def watch_rclone(self):
        """Log all further rclone command lines, and return the log's path."""
        log, spy = self.directory / "rclone.log", self.directory / "bin/rclone"
        log.touch()
        spy.parent.mkdir()
        spy.write_text(f'#!/bin/sh\necho "$*" >>"{log}"\nexec {shutil.which("rclone")} "$@"\n')
        spy.chmod(0o755)
        self.environ["PATH"] = f"{spy.parent}:{self.environ['PATH']}"
        return log

    def assert_arrived(self):
        assert sorted(sealed(self.there.root)) == sorted(sealed(self.here.root)) != []
        self.there("verify")


@pytest.fixture
def route(tmp_path, server):
    route = Route(tmp_path, server)
    times = [T0 + hour * 3600 for hour in range(HOURS)]
    route.seal(
        *(sample(node, seconds) for node in ("c1", "c2") for seconds in times),
        *(line_of(envelope("sysinfo", seconds, node="c1")) for seconds in times),
    )
    assert len(parts(route.here.root)) == 2 * HOURS
    yield route
    route.here.stop_all()


@everywhere
def test_a_second_site_gets_the_same_records(route):
    for name in ONE_CONNECTION:
        del route.environ[name]
    assert f"sent {HOURS} commits with {3 * HOURS} records" in route.export().stderr
    assert f"Archived {3 * HOURS} records" in route.take().stderr
    route.assert_arrived()
    assert not list((route.directory / "tmp").iterdir())


@everywhere
def test_a_repeat_sends_nothing_and_a_late_record_only_its_part(route):
    route.export()
    before, old_parts = route.files(), set(parts(route.here.root))
    log = route.watch_rclone()
    assert "nothing new to send" in route.export().stderr
    assert all(" lsf " in call or call.split()[-1].startswith("/") for call in log.read_text().splitlines())
    assert route.files() == before

    route.seal(sample("c3", T0 + 3600))
    (late,) = set(parts(route.here.root)) - old_parts
    assert "sent 1 commit with 1 record" in route.export().stderr
    after = route.files()
    assert before.items() <= after.items()
    new = after.keys() - before.keys()
    assert {name for name in new if name.endswith(".zst")} == {str(late.relative_to(route.here.root / "archive"))}
    assert len(new) == 3  # with its manifest and its receipt
    route.take()
    route.assert_arrived()


@slowly_everywhere
@pytest.mark.parametrize(("turn", "done"), [(4, 2), (5, 3)], ids=["in data", "in receipts"])
def test_a_killed_export_resumes(route, turn, done):
    route.die(route.here, "export", DYING_EXPORT.format(turn=turn))
    assert sum(name.endswith(".zst") for name in route.files()) > 2 * done
    assert f"Archived {3 * done} records" in route.take().stderr
    assert f"sent {HOURS - done} commit" in route.export().stderr
    route.take()
    route.assert_arrived()


@pytest.mark.parametrize("server", ["sftp"], indirect=True)
def test_a_part_that_is_cut_off_on_the_wire_is_never_seen(route):
    noise = random.Random(1)
    route.seal(*(sample("c3", T0 + second, cmd=noise.randbytes(2000).hex()) for second in range(500)))
    large = max(parts(route.here.root), key=lambda path: path.stat().st_size)
    slowly = route.environ | {"RCLONE_BWLIMIT": "200k"}
    export = route.here.start("export", *route.words, env=slowly, start_new_session=True)
    try:
        (cut,) = wait_for(lambda: [p for p in route.out.rglob(f"{large.name}*") if p.stat().st_size], "the part")
    finally:
        os.killpg(export.pid, signal.SIGKILL)
    assert export.wait() == -signal.SIGKILL
    assert cut.stat().st_size < large.stat().st_size
    assert not any(large.name in name for name in route.files())
    route.export()
    route.take()
    route.assert_arrived()


@everywhere
def test_a_killed_import_is_completed_by_the_next(route):
    route.export()
    route.die(route.there, "import", DYING_IMPORT)
    assert 0 < len(sealed(route.there.root)) < 3 * HOURS
    route.take()
    route.assert_arrived()


@pytest.mark.parametrize("server", ["sftp"], indirect=True)
@pytest.mark.parametrize("known", ["none", "another", "no file"])
def test_a_host_whose_key_is_not_known_is_refused(route, known):
    hosts = route.directory / "known_hosts"
    if known != "no file":
        other = f"[127.0.0.1]:{route.server.port} {ssh_key(route.directory / 'other')}"
        hosts.write_text(other if known == "another" else "")
    for run in (route.export, route.take):
        done = run("--known-hosts", hosts, code=None)
        assert done.returncode != 0
        assert "host key" in done.stderr
        assert "trying again" not in done.stderr.lower()
    assert not route.out.exists()


@pytest.mark.parametrize("server", [S3], indirect=True)
def test_aws_ca_bundle_does_not_break_rclone(route):
    route.environ["AWS_CA_BUNDLE"] = "/etc/ssl/certs/ca-certificates.crt"
    assert f"sent {HOURS} commits" in route.export().stderr


@pytest.mark.parametrize("server", [S3], indirect=True)
def test_a_key_that_may_not_create_buckets_is_enough_and_a_refusal_names_its_cause(route):
    route.here("export", f"{route.server.url}/first", *route.server.options, env=route.environ)
    route.environ["AWS_ACCESS_KEY_ID"] = "w" + route.environ["AWS_ACCESS_KEY_ID"]
    assert f"sent {HOURS} commits" in route.export().stderr
    route.take()
    route.assert_arrived()
    route.environ["AWS_SECRET_ACCESS_KEY"] = "wrong"
    assert "SignatureDoesNotMatch" in route.take(code=1).stderr


@remote
def test_credentials_appear_nowhere(route):
    log, secrets = route.watch_rclone(), list(route.server.secrets)
    runs = [route.export(), route.take()]
    if route.server.environ:
        secrets.append("a-wrong-secret")
        route.environ["AWS_SECRET_ACCESS_KEY"] = secrets[-1]
        runs.append(route.take(code=None))
    else:
        ssh_key(route.directory / "stranger")
        secrets += (route.directory / "stranger").read_text().splitlines()[1:-2]
        runs.append(route.take("--ssh-key", route.directory / "stranger", code=None))
        (route.directory / "stranger").unlink()
    assert runs[-1].returncode != 0
    assert "rclone failed" in runs[-1].stderr

    secrets.append("hunter2")
    scheme = route.server.url.partition(":")[0]
    route.words[0] = f"{scheme}://ann:hunter2@127.0.0.1:{route.server.port}{route.out}"
    runs += [route.export(code=2), route.take(code=2)]
    if route.server.environ:
        route.words[0] = route.server.url
        runs.append(route.export("--endpoint", f"http://ann:hunter2@127.0.0.1:{route.server.port}", code=2))

    assert log.read_text()
    seen = [text for done in runs for text in (done.stdout, done.stderr.encode())]
    seen += [path.read_bytes() for path in route.directory.rglob("*") if path.is_file()]
    assert [secret for secret in secrets if any(secret.encode() in text for text in seen)] == []
