"""Which records are sent, and what happens after a failure. The server is a fake that fails on demand."""

import base64
import os
import socket
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import pytest

from collector.config.load import load
from collector.config.site import Site
from collector.publish.progress import unpublished
from collector.publish.send import send_new
from spool.control import stop_when
from spool.errors import UsageError
from tests.collector.publish.fake_search_server import fake_search_server, publisher
from tests.support import T0, drop, envelope, iso, line_of, parts, sample
from tests.testbed.receivers import certificates


@pytest.fixture
def server(jobspool):
    with fake_search_server() as running:
        jobspool.configure(publisher("os", url=running.url, types=["sample"]))
        yield running


def site_of(jobspool):
    return Site.find(jobspool.root, jobspool.config, None)


def send(jobspool, **options):
    site = site_of(jobspool)
    return send_new(site, "os", site.config.publishers["os"], **options)


def state_row_count(jobspool):
    with closing(sqlite3.connect(jobspool.root / "state/publish-os.db")) as state:
        return sum(state.execute(f"SELECT count(*) FROM {table}").fetchone()[0] for table in ("sent", "seen", "owed"))


def test_a_record_is_sent_once_and_its_id_is_deleted_after_sealing(jobspool, server):
    drop(jobspool.root, "n", "a.jsonl", sample("old"), sample("new", time.time()), sample("old"))
    assert send(jobspool).records == 2
    drop(jobspool.root, "n", "a.jsonl", sample("old"), sample("new2", time.time()))
    jobspool("collect")
    assert server.nodes() == ["new", "new2", "old"] and state_row_count(jobspool)
    drop(jobspool.root, "n", "b.jsonl", sample("late", T0 + 1))
    jobspool("collect", "--flush")
    assert server.nodes() == ["late", "new", "new2", "old"] and not state_row_count(jobspool)
    server.requests.clear()
    assert not send(jobspool).records and not server.requests


@pytest.mark.parametrize("status", [301, 400, 401, 403, 404, 429, 503, 200])
def test_a_request_that_fails_loses_nothing(jobspool, server, status):
    drop(jobspool.root, "n", "a.jsonl", sample())
    server.status = status
    report = send(jobspool)
    assert f"returned HTTP {status}" in report.problems[0] and not report.rejected
    assert all(path != "/elsewhere" for _, path, _ in server.requests)
    server.status = None
    assert send(jobspool).records == 1


@pytest.mark.parametrize("failure", [(429, "rejected_execution_exception"), (400, "validation_exception"), (403, "x")])
def test_only_the_items_that_may_yet_succeed_are_tried_again(jobspool, server, failure):
    jobspool("import", "-", input=b"\n".join(map(sample, ["bad", "good", "later"])))
    server.failures = {"bad": (400, "document_parsing_exception"), "later": failure}
    report = send(jobspool)
    assert (report.records, report.rejected) == (1, 1) and f"sample record of bad at {iso(T0)}" in report.problems[0]
    server.failures = {}
    assert not send(jobspool).problems and server.nodes() == ["good", "later"]


def test_a_pass_that_is_stopped_goes_on_from_its_last_batch(jobspool, server):
    jobspool("import", "-", input=b"\n".join(sample(f"c{n}") for n in range(2500)))
    with stop_when(lambda: bool(server.taken)):
        first = send(jobspool)
    assert (first.records, first.has_backlog, send(jobspool).records, len(server.taken)) == (1000, True, 1500, 2500)


def test_a_damaged_hour_holds_up_no_other_and_is_sent_once_restored(jobspool, server):
    jobspool("import", "-", input=sample("first") + b"\n" + sample("second", T0 + 3600))
    part = parts(jobspool.root)[0]
    part.rename(jobspool.root / "aside")
    assert len(send(jobspool).problems) == 1 and server.nodes() == ["second"]
    assert [unpublished(site_of(jobspool))("lab", T0 // 3600 + n, "sample") for n in (0, 1)] == [True, False]
    (jobspool.root / "aside").rename(part)
    assert not send(jobspool).problems and server.nodes() == ["first", "second"] and not state_row_count(jobspool)


def test_pruning_waits_for_a_publisher(jobspool, server):
    jobspool.configure('[prune.keep]\ndefault = "1d"')
    jobspool("import", "-", input=sample() + b"\n" + line_of(envelope("sysinfo", node="c1")))
    server.status = 503
    jobspool("collect", code=3)
    jobspool("prune")
    assert parts(jobspool.root, "sample") and not parts(jobspool.root, "sysinfo")
    server.status = None
    send(jobspool)
    (jobspool.root / "state/pruned").unlink()
    jobspool("collect")
    assert server.nodes() == ["c1"] and not parts(jobspool.root, "sample")


def test_a_range_is_sent_again_but_never_beyond_the_publishers_selection(jobspool, server):
    jobspool.configure(f"start = {iso(T0 + 1)}")
    jobspool("import", "-", input=b"\n".join(sample(f"c{n}", T0 + n) for n in range(3)))
    send(jobspool)
    jobspool("publish", "os", "--from", iso(T0), "--to", iso(T0 + 2))
    assert server.nodes() == ["c1", "c1", "c2"] and len(dict(server.taken)) == 2
    assert "None of these publishers" in jobspool("publish", "--type", "hook", code=2).stderr
    jobspool.configure('index_prefix = "new"')
    assert send(jobspool).records == 2


def test_a_failing_publisher_times_out_and_does_not_affect_the_others(jobspool, server):
    drop(jobspool.root, "n", "a.jsonl", sample())
    with socket.create_server(("127.0.0.1", 0)) as silent:
        jobspool.configure(publisher("silent", url=f"http://127.0.0.1:{silent.getsockname()[1]}", timeout=1))
        jobspool.configure(publisher("keyless", url=server.url, api_key_file="absent"))
        jobspool("collect", code=3)
    rows = {row["item"]: row for row in jobspool.rows("status", code=None)}
    assert (rows["publish:os"]["state"], rows["publish:os"]["count"]) == ("ok", 1)
    assert "timed out" in rows["publish:silent"]["detail"] and "No such file" in rows["publish:keyless"]["detail"]


@pytest.mark.parametrize(
    ("login", "header"),
    [
        (["--user", "ann", "--password-env", "WORD"], "Basic " + base64.b64encode(b"ann:hunter2").decode()),
        (["--api-key-env", "WORD"], "ApiKey hunter2"),
    ],
)
def test_secrets_go_over_tls_and_are_not_shown_when_the_server_quotes_them(jobspool, tmp_path, login, header):
    drop(jobspool.root, "n", "a.jsonl", sample())
    options = {"cwd": certificates(tmp_path), "env": os.environ | {"WORD": "hunter2"}}
    with fake_search_server(tmp_path) as server:
        command = ["publish", server.url, *login, "--cert-file", "client.pem", "--key-file", "client.key", "--ca-file"]
        assert "verify failed" in jobspool(*command, "stranger.pem", **options, code=1).stderr and not server.requests
        server.status = 401
        stderr = jobspool(*command, "ca.pem", **options, code=1).stderr
        assert "***" in stderr and header.split()[1] not in stderr
        server.status = None
        jobspool(*command, "ca.pem", **options)
        assert server.nodes() == ["c1"] and {sent for _, _, sent in server.requests} == {header}


def test_a_search_servers_name_is_checked_unless_the_config_says_not(jobspool, tmp_path):
    drop(jobspool.root, "n", "a.jsonl", sample())
    with fake_search_server(certificates(tmp_path)) as server:
        keys = {"ca_file": "ca.pem", "cert_file": "client.pem", "key_file": "client.key"}
        jobspool.configure(publisher("os", url=f"https://localhost:{server.server_port}", **keys))
        assert "mismatch" in send(jobspool).problems[0]
        jobspool.configure("check_host = false")
        assert send(jobspool).records == 1


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({}, "either brokers or url"),
        ({"url": "https://ann:hunter2@search.invalid"}, "Do not put a user or password"),
        ({"url": "https://search.invalid/?key=hunter2"}, "Invalid url"),
        ({"url": "https://search.invalid", "password": "hunter2"}, "Did you mean publishers.os.password_"),
        ({"url": "https://search.invalid", "user": "ann"}, "user must be set together"),
        ({"url": "http://search.invalid", "ca_file": "ca.pem"}, "need TLS"),
        ({"brokers": ["mq.invalid:99999"], "destination": "/topic/a"}, "HOST:PORT"),
        ({"brokers": ["mq.invalid:1"]}, "must be set together"),
        ({"brokers": ["mq.invalid:1"], "destination": "/topic/a", "types": ["sample"]}, "only queue records"),
    ],
)
def test_a_wrong_publisher_is_explained_without_its_secret(jobspool, keys, message):
    jobspool.configure(publisher("os", **keys))
    with pytest.raises(UsageError, match=message) as caught:
        load(jobspool.config)
    assert "hunter2" not in str(caught.value)


def test_the_command_has_no_default_server_and_repeats_no_password(jobspool):
    assert "Give a URL" in jobspool("publish", code=2).stderr
    for url in ("https://ann:hunter2@127.0.0.1", "ann:hunter2@127.0.0.1"):
        assert "hunter2" not in jobspool("publish", url, code=2).stderr


@pytest.mark.parametrize(("module", "extra"), [("stomp", "stomp"), ("urllib3", "opensearch")])
def test_a_missing_extra_is_named(jobspool, server, module, extra):
    url = server.url.replace("http", "stomp") + "/queue/a" if module == "stomp" else server.url
    script = f"import sys; sys.modules[{module!r}] = None; from collector.cli.main import main; main()"
    done = subprocess.run([sys.executable, "-c", script, *jobspool.argv("publish", url)[3:]], capture_output=True)
    assert done.returncode == 2 and f"pip install '.[{extra}]'".encode() in done.stderr
