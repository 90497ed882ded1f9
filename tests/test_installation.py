"""The project as it is installed."""

import json
import os
import re
import subprocess
import sys

import pytest

from tests.support import REPO, need
from tests.testbed.http_client import request
from tests.testbed.roots import conda_root

#: The oldest supported Python, and the newest one.
PYTHONS = ["3.11", "3.15"]


class Installation:
    """A new virtual environment in a directory outside the checkout, in which the commands also run."""

    def __init__(self, directory, python, source, extras=""):
        self.directory = directory
        self.environment = os.environ | {"JOBSPOOL_ROOT": str(directory / "root"), "JOBSPOOL_CONFIG": "jobspool.toml"}
        self.environment.pop("PYTHONPATH", None)
        (directory / "jobspool.toml").write_text("[slurm]\nenabled = false\n")
        requirement = f"jobspool{extras} @ {self._url(source)}"
        if python == sys.executable:  # borrowing pip saves several seconds
            self.run(python, "-m", "venv", "--without-pip", "venv")
            self.run(python, "-m", "pip", "--python", "venv/bin/python", "install", "--no-compile", requirement)
        else:
            self.run(python, "-m", "venv", "venv")
            self.run("venv/bin/pip", "install", requirement)

    def _url(self, source):
        if source == "wheel":
            self.run(sys.executable, "-m", "pip", "wheel", "--no-deps", REPO)
            (wheel,) = self.directory.glob("*.whl")
            return wheel.as_uri()
        need("git")
        if not (REPO / ".git").exists():
            pytest.skip("this is no git checkout")
        return f"git+file://localhost{REPO}"  # with extras, pip 23 needs a host

    def run(self, *command):
        done = subprocess.run(command, cwd=self.directory, env=self.environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        assert command[0] != "venv/bin/jobspool" or not re.search(r"Traceback|\w+Warning", done.stderr), done.stderr
        return done.stdout

    def check_sample_and_collect(self):
        self.run("venv/bin/jobspool", "sample")
        self.run("venv/bin/jobspool", "collect", "--flush")
        kinds = {json.loads(line)["data"]["type"] for line in self.run("venv/bin/jobspool", "cat").splitlines()}
        assert kinds >= {"sample", "sysinfo", "heartbeat"}


def test_a_wheel_without_extras_works_outside_the_checkout(tmp_path):
    installation = Installation(tmp_path, sys.executable, "wheel")
    installation.check_sample_and_collect()
    run = installation.run
    assert (
        run("venv/bin/python", "-c", "import jobspool; print(next(jobspool.Archive().records('sample'))['type'])")
        == "sample\n"
    )
    assert list(tmp_path.glob("venv/lib/*/site-packages/jobspool/py.typed"))
    assert list(tmp_path.glob("venv/lib/*/site-packages/collector/conf/jobspool.toml"))

    run("venv/bin/jobspool", "setup", "--into", "etc", "--ondemand")
    call = "application({'REQUEST_METHOD': 'GET'}, lambda status, headers: None)[0].decode()"
    page = run("etc/ondemand/bin/python", "-c", f"from jobspool.wsgi import application; print({call})")
    assert "pip install '.[web]'" in page


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
@pytest.mark.parametrize("version", PYTHONS)
def test_the_main_commands_work_on_the_oldest_and_the_newest_python(tmp_path, version, source):
    is_own_version = sys.version.startswith(f"{version}.")
    python = sys.executable if is_own_version else conda_root(f"python-{version}", f"python={version}") / "bin/python"
    installation = Installation(tmp_path, python, source, "[web]")
    run = installation.run
    assert run("venv/bin/python", "--version").startswith(f"Python {version}.")
    installation.check_sample_and_collect()

    run("venv/bin/jobspool", "demo", "--root", "demo")
    demo = ["--root", "demo", "--config", "demo/jobspool.toml"]
    job = run("venv/bin/jobspool", "jobs", *demo, "--name", "ocean_mesh", "-o", "job", "--format", "csv").split()[-1]
    report = run("venv/bin/jobspool", "job", *demo, job)
    assert "ocean_mesh" in report and "Allocated" in report

    command = ["venv/bin/jobspool", "web", *demo]
    with subprocess.Popen(
        command, cwd=tmp_path, env=installation.environment, stdout=subprocess.PIPE, text=True
    ) as web:
        try:
            links = (re.search(r"http://127\.0\.0\.1:(\d+)(/\?token=\w+)", line) for line in web.stdout)
            check_pages(*next(filter(None, links)).groups(), job)
        finally:
            web.terminate()
    assert web.returncode == 0


def check_pages(port, login_path, job):
    """Log in, and fetch the front page, a job's page, and the scripts and style sheets of that."""
    login = request(int(port), login_path)
    cookie = {"Cookie": login.headers["Set-Cookie"].partition(";")[0]}

    def fetch(path):
        reply = request(int(port), path, cookie)
        assert reply.status == 200, path
        return reply.text

    front_page = login.headers["Location"]
    assert "generated-demo" in fetch(front_page)
    page = fetch(f"{front_page}jobs/{job}")
    assets = re.findall(r'(?:href|src)="([^"]+\.(?:css|js)[^"]*)"', page)
    assert "ocean_mesh" in page and assets and all(map(fetch, assets))
