"""Queue documents through a real RabbitMQ."""

import json
import os
import shutil
import socket
import time

import pytest

from tests.collector.publish.fake_search_server import publisher, spool_queue
from tests.support import T0, shared, wait_for
from tests.testbed.receivers import running_broker


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    with running_broker(tmp_path_factory.mktemp("broker")) as running:
        yield running


def plain(broker, destination, **more):
    login = {"user": broker.user, "password_file": broker.directory / "password"}
    return {"brokers": [f"127.0.0.1:{broker.port}"], "tls": False, "destination": destination} | login | more


def payloads(messages):
    return [body["payload"] for _, body in messages]


def test_every_document_arrives_across_a_restart(jobspool, broker):
    jobspool.configure("[merge]\ninterval = 1\n" + publisher("mq", **plain(broker, "/queue/restart")))
    broker.declare("restart")
    now = int(time.time())
    wanted = spool_queue(jobspool.root, T0) + spool_queue(jobspool.root, now)
    jobspool("publish")
    broker.kill()
    try:
        wanted += spool_queue(jobspool.root, now + 1, ["RAL"]) + spool_queue(jobspool.root, T0 + 1, ["late"])
        assert "Connection refused" in jobspool("publish", code=1).stderr
        jobspool("collect", code=3)
        assert {row["item"]: row["state"] for row in jobspool.rows("status", code=None)}["publish:mq"] == "failed"
    finally:
        broker.start()
    service = jobspool.start("serve")
    wait_for(
        lambda: {row["item"]: row["state"] for row in jobspool.rows("status", code=None)}["publish:mq"] == "ok",
        "the service to publish",
    )
    service.terminate()
    assert service.wait(30) == 0
    jobspool("collect", "--flush")
    # The service may have been stopped between sending and noting that. It then sends those documents again.
    messages = list(
        {headers["document-id"]: (headers, body) for headers, body in broker.drain("/queue/restart")}.values()
    )
    assert sorted(map(json.dumps, payloads(messages))) == sorted(map(json.dumps, wanted))
    shutil.rmtree(jobspool.root / "state")
    jobspool("publish")
    first, again = (sorted(h["document-id"] for h, _ in some) for some in (messages, broker.drain("/queue/restart")))
    assert first == again


def test_a_url_and_a_client_certificate_give_monits_envelope(jobspool, broker):
    wanted, directory = spool_queue(jobspool.root, 1_700_000_000), broker.directory
    url, client = (
        f"stomp+ssl://127.0.0.1:{broker.tls_port}/queue/tls",
        ["--cert-file", "client.pem", "--key-file", "client.key"],
    )
    assert "certificate verify failed" in jobspool("publish", url, *client, cwd=directory, code=1).stderr
    assert f":{broker.tls_port}: " in jobspool("publish", url, "--ca-file", "ca.pem", cwd=directory, code=1).stderr
    for _ in range(2):
        jobspool("publish", url, "--ca-file", "ca.pem", *client, cwd=directory)
    messages = broker.drain("/queue/tls")
    assert payloads(messages) == wanted
    recorded = json.loads(shared("data/recorded/workqueue/envelope.json").read_text())
    (headers,) = [headers for headers, body in messages if body == recorded["body"]]
    assert (headers["producer"], headers["persistent"]) == (recorded["stomp_headers"]["producer"], "true")
    assert headers["version"]


def test_the_hosts_name_is_checked_unless_the_config_says_not(jobspool, broker):
    wanted = spool_queue(jobspool.root, T0)
    files = {"ca_file": "ca.pem", "cert_file": "client.pem", "key_file": "client.key"}
    keys = {key: broker.directory / name for key, name in files.items()} | {"destination": "/queue/host"}
    keys |= {
        "brokers": [f"localhost:{broker.tls_port}"],
        "producer": "fox",
        "document_type": "q",
        "timestamp_unit": "ms",
    }
    jobspool.configure(publisher("strict", **keys) + publisher("lax", **keys, check_host=False))
    assert "Hostname mismatch" in jobspool("publish", code=3).stderr
    metadata = {"producer": "fox", "type": "q", "timestamp": T0 * 1000}
    assert [body for _, body in broker.drain("/queue/host")] == [{"payload": p, "metadata": metadata} for p in wanted]


def test_a_wrong_password_or_destination_loses_nothing_and_shows_no_secret(jobspool, broker):
    wanted, keys = spool_queue(jobspool.root, T0), plain(broker, "/queue/password", password_env="WORD")
    del keys["password_file"]
    jobspool.configure(publisher("mq", **keys) + publisher("astray", **plain(broker, "/exchange/none/x")))
    for _ in range(2):
        output = jobspool("collect", "--flush", env=os.environ | {"WORD": "hunter2"}, code=3).stderr
        assert "Access refused" in output and "no exchange 'none'" in output and "not be retried" not in output
    output += jobspool("cat").stdout.decode()
    assert "hunter2" not in output and broker.password not in output
    jobspool("publish", "mq", env=os.environ | {"WORD": broker.password})
    assert payloads(broker.drain("/queue/password")) == wanted


def test_a_silent_broker_is_skipped_and_an_oversized_message_blocks_no_others(jobspool, broker):
    wanted = spool_queue(jobspool.root, T0, ["a", "m" * broker.most_bytes, "z"])
    with socket.create_server(("127.0.0.1", 0)) as silent:
        keys = plain(broker, "/queue/large", timeout=3)
        keys["brokers"].insert(0, f"127.0.0.1:{silent.getsockname()[1]}")
        jobspool.configure(publisher("mq", **keys))
        assert jobspool("publish", code=3).stderr.count("was rejected and will not be retried") == 4
        assert "sent 0 records" in jobspool("publish").stderr
    arrived = {headers["document-id"]: body["payload"] for headers, body in broker.drain("/queue/large")}
    assert list(arrived.values()) == [payload for payload in wanted if len(payload.get("site_name", "")) < 9]
