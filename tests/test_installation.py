"""The project as it is installed."""

import json
import os
import subprocess
import sys

import pytest

from tests.support import REPO, need


@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=pytest.mark.slow)])
def test_an_installation_outside_the_checkout_works(tmp_path, source):
    def run(*command):
        environment = os.environ | {"JOBSPOOL_ROOT": str(tmp_path / "root"), "JOBSPOOL_CONFIG": "jobspool.toml"}
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    if source == "wheel":
        run(sys.executable, "-m", "pip", "wheel", "--no-deps", REPO)
        (target,) = tmp_path.glob("*.whl")
    else:
        need("git")
        if not (REPO / ".git").exists():
            pytest.skip("this is no git checkout")
        target = f"git+file://{REPO}"
    run(sys.executable, "-m", "venv", "--without-pip", "venv")
    run(sys.executable, "-m", "pip", "--python", "venv/bin/python", "install", "--no-compile", target)
    (tmp_path / "jobspool.toml").write_text("[slurm]\nenabled = false\n")
    run("venv/bin/jobspool", "sample")
    run("venv/bin/jobspool", "collect", "--flush")
    kinds = {json.loads(line)["data"]["type"] for line in run("venv/bin/jobspool", "cat").splitlines()}
    assert kinds >= {"sample", "sysinfo", "heartbeat"}
    assert (
        run("venv/bin/python", "-c", "import jobspool; print(next(jobspool.Archive().records('sample'))['type'])")
        == "sample\n"
    )
    assert list(tmp_path.glob("venv/lib/*/site-packages/jobspool/py.typed"))
    assert list(tmp_path.glob("venv/lib/*/site-packages/collector/conf/jobspool.toml"))

    run("venv/bin/jobspool", "setup", "--into", "etc", "--ondemand")
    request = "application({'REQUEST_METHOD': 'GET'}, lambda status, headers: None)[0].decode()"
    page = run("etc/ondemand/bin/python", "-c", f"from jobspool.wsgi import application; print({request})")
    assert "pip install '.[web]'" in page
