"""Machines of the test cluster that run jobspool from virtual environments, and a witness of what they write."""

import re
import shlex
import subprocess
import sys
import threading
from contextlib import suppress

import psutil

USER, READERS = "daemon", "games"


def install(venv, source):
    """Start `pip install`, and return its process. A missing virtual environment is created first."""
    if not venv.exists():
        subprocess.run([sys.executable, "-m", "venv", venv], check=True, umask=0o022)
    return subprocess.Popen([venv / "bin/pip", "install", "-q", source], umask=0o022)


class Host:
    """One machine: its installation, the files that `setup` wrote for it, and its services."""

    def __init__(self, cluster, name, venv):
        self.cluster, self.name = cluster, name
        self.program = venv / "bin/jobspool"
        self.into, self.root = cluster.directory / name / "etc", cluster.directory / name / "var"
        self.config = self.into / "jobspool.toml"
        self.log = cluster.directory / f"{name}.log"
        self.as_service = cluster.as_user(USER)
        self.services = {}

    def setup(self, *arguments):
        command = [*self.cluster.beside, self.program, "setup", "--into", self.into, *arguments]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    def configure(self, table, *lines):
        text = self.config.read_text()
        assert f"\n[{table}]\n" in text
        self.config.write_text(text.replace(f"\n[{table}]\n", "\n".join([f"\n[{table}]", *lines, ""])))

    def __call__(self, command, *arguments):
        """Run a command as the service account, and return its lines."""
        words = [*self.as_service, self.program, command, "--config", self.config, *arguments]
        done = subprocess.run(words, capture_output=True, timeout=300)
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout.splitlines()

    def unit_command(self, unit):
        """Return the command that systemd would run for the installed unit."""
        text = (self.into / f"jobspool-{unit}.service").read_text()
        assert f"\nUser={USER}\n" in text
        environment = [word for line in re.findall(r"(?m)^Environment=(.*)", text) for word in shlex.split(line)]
        return [*self.as_service, "env", "-i", *environment, *shlex.split(re.search(r"(?m)^ExecStart=(.*)", text)[1])]

    def start(self, unit):
        node = ["--node", self.name] if unit == "agent" else []
        with self.log.open("a") as log:
            self.services[unit] = subprocess.Popen([*self.unit_command(unit), *node], stdout=log, stderr=log)

    def stop(self, unit):
        process = self.services.pop(unit)
        assert process.poll() is None, self.log.read_text()
        (service,) = psutil.Process(process.pid).children()  # nsenter passes no signal on
        service.terminate()
        assert process.wait(120) in (0, 3), self.log.read_text()

    def restart(self, unit):
        self.stop(unit)
        self.start(unit)


class Witness:
    """Keeps every line that it sees in the outboxes and the spool, without using jobspool's code."""

    def __init__(self, directories):
        self.lines = set()
        self._directories = directories
        self._seen = set()
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._watch)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._thread.join()

    def _watch(self):
        while not self._stop.wait(0.2):
            for directory in self._directories:
                with suppress(FileNotFoundError):
                    for path in set(directory.rglob("[!.]*.jsonl")) - self._seen:
                        self.lines.update(path.read_bytes().splitlines())
                        self._seen.add(path)
