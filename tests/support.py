"""What many tests share: making records, running the command, and looking at the archive from outside."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

import psutil
import pytest

from spool.progress import displayed_by
from tests import warm

REPO = Path(__file__).resolve().parents[1]
DATA = REPO / "tests/data"
SHARED = Path(os.environ.get("JOBSPOOL_TEST_SHARED", REPO.parent / "shared"))
COMMAND = [sys.executable, "-m", "collector"]
T0 = 1_750_000_000 // 3600 * 3600  # 2025-06-15T15:00:00Z


def shared(name):
    """Other people's files, which are not part of this project."""
    path = SHARED / name
    if not path.exists():
        pytest.skip(f"{name} is not at hand (JOBSPOOL_TEST_SHARED)")
    return path


@contextmanager
def progress_bars():
    """Yield a list that gets the description, the total and the amount done of each progress bar."""
    bars = []

    @contextmanager
    def display(description, total):
        amounts = []
        yield amounts.append
        bars.append((description, total, sum(amounts)))

    with displayed_by(display):
        yield bars


def missing(reason):
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def need(*programs):
    for program in programs:
        if not shutil.which(program, path=os.environ["PATH"] + ":/usr/sbin:/sbin"):
            missing(f"{program} is not installed")


def need_root():
    if os.geteuid():
        missing("this test needs root")


def iso(seconds):
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def epoch(text):
    return text and datetime.fromisoformat(text).timestamp()


def envelope(kind="sample", /, seconds=T0, version="0.19.0", producer="sonar", **attributes):
    attributes = {"time": iso(seconds), "cluster": "lab"} | attributes
    return {"meta": {"producer": producer, "version": version}, "data": {"type": kind, "attributes": attributes}}


def line_of(value):
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False).encode()


def sample(node="c1", seconds=T0, job=7, cmd="a.out", **more):
    jobs = [{"job": job, "user": "ann", "processes": [{"cmd": cmd, "pid": 5, "cpu_time": int(seconds) % 1000}]}]
    return line_of(envelope("sample", seconds, node=node, jobs=jobs, **more))


def drop(root, producer, name, *lines):
    """Deliver a spool file by the protocol."""
    directory = Path(root, "spool", producer)
    directory.mkdir(parents=True, exist_ok=True)
    (directory / f".{name}").write_bytes(b"".join(line + b"\n" for line in lines))
    return (directory / f".{name}").rename(directory / name)


def parts(root, kind="*"):
    return sorted(Path(root, "archive").glob(f"**/{kind}.*.jsonl.zst"))


def sealed(root, kind="*"):
    """The archive's lines as the zstd program gives them."""
    need("zstd")
    if not (found := parts(root, kind)):
        return []
    return subprocess.run(["zstd", "-dc", *found], capture_output=True, check=True).stdout.splitlines()


def spooled(root):
    return [path for path in Path(root, "spool").rglob("*") if not path.is_dir()]


def wait_for(condition, what, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"waited in vain for {what}"
        time.sleep(0.1)
    return result


def restore_ctrl_c():
    """Let SIGINT stop this process. A shell ignores it in background jobs."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def _kill_descendants(process):
    if process.poll() is None:
        for child in psutil.Process(process.pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                child.kill()


class Jobspool:
    """The command, with a root and a config of its own. `prefix` runs it somewhere else."""

    def __init__(self, directory, config='cluster = "lab"\n[slurm]\nenabled = false\n', prefix=()):
        self.root = directory / "root"
        self.config = directory / "jobspool.toml"
        self.config.write_text(config)
        self.prefix = list(prefix)
        self.started = []

    def configure(self, text):
        self.config.write_text(self.config.read_text() + text + "\n")

    def argv(self, command, *arguments):
        own = ["--root", self.root, "--config", self.config]
        return [str(word) for word in (*self.prefix, *COMMAND, command, *own, *arguments)]

    def __call__(self, *arguments, code=0, **options):
        if not self.prefix and warm.can_run(options):
            done = warm.run(self.argv(*arguments)[len(COMMAND) :], timeout=300, **options)
        else:
            done = subprocess.run(self.argv(*arguments), capture_output=True, timeout=300, **options)
        done.stderr = done.stderr.decode()
        assert "Traceback" not in done.stderr, done.stderr
        assert code is None or done.returncode == code, done.stderr
        return done

    def start(self, *arguments, **options):
        self.started.append(subprocess.Popen(self.argv(*arguments), **options))
        return self.started[-1]

    def stop_all(self):
        for process in self.started:
            if self.prefix:  # it may run the command as its child, which would outlive it
                _kill_descendants(process)
            process.kill()
            process.wait()

    def lines(self, *arguments):
        return self("cat", *arguments).stdout.splitlines()

    def rows(self, *arguments, code=0):
        return [json.loads(line) for line in self(*arguments, "--format", "json", code=code).stdout.splitlines()]

    def records(self, kind, *arguments):
        return self.rows("cat", "--type", kind, *arguments)
