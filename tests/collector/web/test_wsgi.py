"""`jobspool.wsgi`, and the Open OnDemand app that `setup` writes around it."""

import pwd
import re
import stat
import subprocess
import sys

import psutil
import pytest
from werkzeug.test import Client

from collector.web.loading import LazyApplication
from tests.support import COMMAND, drop, need, need_root, sample, wait_for
from tests.testbed import apache
from tests.testbed.http_client import request

PREFIX = "/pun/sys/jobspool"


def run(*arguments, **options):
    return subprocess.run([*COMMAND, *arguments], capture_output=True, text=True, check=True, **options).stdout


@pytest.mark.parametrize(
    ("text", "cause"),
    [("clustre = 'lab'", "clustre"), ("timezone = '<b>'", "timezone"), (None, "No such file")],
)
def test_an_invalid_config_gives_a_plain_page_until_it_is_fixed(jobspool, monkeypatch, text, cause):
    monkeypatch.setenv("JOBSPOOL_CONFIG", str(jobspool.config))
    monkeypatch.setenv("JOBSPOOL_ROOT", str(jobspool.root))
    drop(jobspool.root, "c1", "a.jsonl", sample())
    valid = jobspool.config.read_text()
    jobspool.config.unlink()
    if text:
        jobspool.config.write_text(text)
    client = Client(LazyApplication())
    page = client.get("/")
    assert (page.status_code, page.mimetype) == (500, "text/plain")
    assert str(jobspool.config) in page.text and cause in page.text

    jobspool.config.write_text(valid)
    assert client.get(environ_overrides={"SCRIPT_NAME": PREFIX, "PATH_INFO": ""}).status_code == 200


def test_setup_writes_an_app_that_all_can_read_even_with_awkward_paths(tmp_path):
    need("shellcheck")
    into = tmp_path / "o'dd $HOME"
    arguments = ["setup", "--into", into, "--root", tmp_path / "root", "--cluster", "lab"]
    assert "ondemand" not in run(*arguments)
    assert "/var/www/ood/apps/sys/jobspool" in run(*arguments, "--ondemand", umask=0o077)
    app = into / "ondemand"
    modes = {str(path.relative_to(app)): stat.S_IMODE(path.stat().st_mode) for path in [app, *app.rglob("*")]}
    assert modes == {".": 0o755, "bin": 0o755, "bin/python": 0o755, "manifest.yml": 0o644, "passenger_wsgi.py": 0o644}

    subprocess.run(["shellcheck", "--severity=warning", app / "bin/python"], check=True)
    program = "import os, sys; from passenger_wsgi import application; print(sys.prefix, os.environ['JOBSPOOL_CONFIG'])"
    printed = subprocess.check_output([app / "bin/python", "-B", "-c", program], cwd=app, env={}, text=True)
    assert printed == f"{sys.prefix} {into}/jobspool.toml\n"


@pytest.mark.slow
def test_the_app_runs_in_passenger_under_a_prefix_as_an_unprivileged_user():
    need_root()
    with apache.public_directory() as directory:
        root, config, app = directory / "root", directory / "etc/jobspool.toml", directory / "sys-jobspool"
        run("demo", "--root", root)
        run("setup", "--into", config.parent, "--config", root / "jobspool.toml", "--ondemand")
        subprocess.run(["cp", "-rpT", config.parent / "ondemand", app], check=True)
        subprocess.run(["chown", "-R", apache.USER, root], check=True)
        valid = config.read_text()
        config.write_text("clustre = 'lab'\n")

        passenger = apache.passenger_config(directory, app, PREFIX)
        with apache.running_apache(directory, ["alias", "passenger"], passenger) as port:
            page = request(port, PREFIX)
            assert page.status == 500
            assert page.text.startswith(f"jobspool cannot start.\n\n{config}") and "clustre" in page.text

            config.write_text(valid)
            page = request(port, PREFIX)
            assert page.status == 200
            links = set(re.findall(r'(?:href|src)="(/[^"?#]*)', page.text))
            assert {f"{PREFIX}/jobs", f"{PREFIX}/nodes", f"{PREFIX}/usage"} <= links
            assert any(re.fullmatch(rf"{PREFIX}/jobs/\d+", link) for link in links)
            assert {link: request(port, link).status for link in links} == dict.fromkeys(links, 200)

            children = psutil.Process().children(recursive=True)
            (loader,) = [child for child in children if child.cmdline()[-1].endswith("wsgi-loader.py")]
            assert loader.uids().effective == pwd.getpwnam(apache.USER).pw_uid

            config.write_text("clustre = 'lab'\n")
            assert request(port, PREFIX).status == 200
            (app / "tmp").mkdir()
            (app / "tmp/restart.txt").touch()
            wait_for(lambda: "clustre" in request(port, PREFIX).text, "the restart")
