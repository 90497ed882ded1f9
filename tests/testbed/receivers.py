"""A real RabbitMQ and a real OpenSearch on 127.0.0.1, with certificates for them."""

import json
import os
import pwd
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import stomp
import urllib3

from tests.support import missing, need, wait_for
from tests.testbed.roots import ROOTS, conda_root
from tests.testbed.servers import free_ports

#: The one on the path insists on the system's own account and directories.
RABBITMQ = Path("/usr/lib/rabbitmq/bin/rabbitmq-server")
OPENSEARCH = ROOTS / "opensearch"


def certificates(directory):
    """ca.pem, which signs server.pem for 127.0.0.1 and client.pem for the user `client`; and stranger.pem."""
    need("openssl")
    signed = ["-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"]
    for name, more in {
        "ca": ["-addext", "keyUsage=keyCertSign"],
        "stranger": [],
        "server": [*signed, "-addext", "subjectAltName=IP:127.0.0.1"],
        "client": signed,
    }.items():
        command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "2", "-subj", f"/CN={name}"]
        command += ["-keyout", f"{name}.key", "-out", f"{name}.pem", *more]
        subprocess.run(command, cwd=directory, capture_output=True, check=True)
    return directory


@contextmanager
def _group(command, directory, environ, ports, **options):
    """These servers start helpers, so the whole process group is ended."""
    log = directory / f"{Path(command[0]).name}.log"
    environ = {"PATH": os.environ["PATH"], "HOME": str(directory), "LANG": "C.UTF-8"} | environ
    with log.open("wb") as file:
        process = subprocess.Popen(
            command,
            cwd=directory,
            env=environ,
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=file,
            start_new_session=True,
            **options,
        )

    def listens(port):
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    def is_up():
        assert process.poll() is None, log.read_text()[-3000:]
        return all(map(listens, ports))

    try:
        wait_for(is_up, f"{command[0]} to listen", 180)
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        wait_for(lambda: not any(map(listens, ports)), f"{command[0]} to end")


class Broker:
    """`port` takes the password. `tls_port` needs a client certificate, which can also stand for the password."""

    user = "client"
    most_bytes = 20_000

    def __init__(self, directory):
        self.directory, self.password = certificates(directory), secrets.token_hex(12)
        self.port, self.tls_port, self.mapper_port, self._node_port = free_ports(4)
        self._running = ExitStack()
        (directory / "password").write_text(self.password + "\n")
        (directory / "plugins").write_text("[rabbitmq_stomp].")
        (directory / "rabbitmq.conf").write_text(
            f"listeners.tcp = none\nstomp.listeners.tcp.1 = 127.0.0.1:{self.port}\n"
            f"stomp.listeners.ssl.1 = 127.0.0.1:{self.tls_port}\nssl_options.cacertfile = {directory}/ca.pem\n"
            f"ssl_options.certfile = {directory}/server.pem\nssl_options.keyfile = {directory}/server.key\n"
            "ssl_options.verify = verify_peer\nssl_options.fail_if_no_peer_cert = true\n"
            "stomp.ssl_cert_login = true\nssl_cert_login_from = common_name\n"
            f"default_user = {self.user}\ndefault_pass = {self.password}\nmax_message_size = {self.most_bytes}\n"
            "distribution.listener.interface = 127.0.0.1\n"
        )

    def start(self):
        paths = {"CONFIG_FILE": "rabbitmq.conf", "ENABLED_PLUGINS_FILE": "plugins", "MNESIA_BASE": "data"}
        paths |= {"LOG_BASE": "log", "CONF_ENV_FILE": "none", "ADVANCED_CONFIG_FILE": "none.config"}
        environ = {f"RABBITMQ_{name}": str(self.directory / path) for name, path in paths.items()} | {
            "RABBITMQ_NODENAME": "jobspool@localhost",
            "RABBITMQ_DIST_PORT": str(self._node_port),
            "RABBITMQ_LOGS": "-",
            "ERL_EPMD_PORT": str(self.mapper_port),
            "ERL_EPMD_ADDRESS": "127.0.0.1",
            "ERL_AFLAGS": "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}",
        }
        ports = [self.port, self.tls_port]
        self._process = self._running.enter_context(_group([RABBITMQ], self.directory, environ, ports))

    def kill(self):
        self._running.close()

    def declare(self, name):
        """Create a queue, then stop the broker cleanly and start it again.

        A broker that is killed can forget a queue that it has just made, with its confirmed messages.
        That can happen even if the queue is already in Mnesia's log.
        """
        self.drain(f"/queue/{name}")
        self._process.terminate()
        self._process.wait(120)
        self.kill()
        self.start()

    def drain(self, destination):
        """Every message of a queue, as its headers and its body."""
        frames, listener = [], stomp.ConnectionListener()
        listener.on_message = frames.append
        client = stomp.Connection([("127.0.0.1", self.port)])
        client.set_listener("", listener)
        client.connect(self.user, self.password, wait=True)
        client.send(destination, "end")
        client.subscribe(destination, "all")
        wait_for(lambda: frames and frames[-1].body == "end", "the queue's end")
        client.disconnect(receipt="bye")
        return [(frame.headers, json.loads(frame.body)) for frame in frames[:-1]]


@contextmanager
def running_broker(directory):
    need("epmd")
    if not RABBITMQ.exists():
        missing("rabbitmq-server is not installed")
    broker = Broker(directory)
    # Erlang would start a port mapper that listens everywhere, and stays.
    with _group(
        ["epmd", "-address", "127.0.0.1", "-port", str(broker.mapper_port)], directory, {}, [broker.mapper_port]
    ):
        try:
            broker.start()
            yield broker
        finally:
            broker.kill()


class Search:
    def __init__(self, port):
        self.url = f"http://127.0.0.1:{port}"

    def ask(self, method, path, body=None):
        response = urllib3.request(method, f"{self.url}/{path}", json=body, timeout=120)
        assert response.status < 300, response.data
        return response.json()

    def find(self, indices, query=None, **more):
        self.ask("POST", "_refresh")
        return self.ask("POST", f"{indices}/_search", {"query": query or {"match_all": {}}, "size": 10_000} | more)

    def sources(self, indices, query=None):
        return [hit["_source"] for hit in self.find(indices, query)["hits"]["hits"]]


def _opensearch_home():
    home = conda_root(OPENSEARCH.name, "opensearch") / "libexec/opensearch"
    (home / "plugins").mkdir(exist_ok=True)  # which the package lacks, and the server's user may not make
    return home


@contextmanager
def running_search():
    """With no log-in and no TLS, as this build lacks the security plugin."""
    home, (port, transport) = _opensearch_home(), free_ports(2)
    with tempfile.TemporaryDirectory(prefix="jobspool-") as name:  # pytest's directories are closed to other users
        directory, account = Path(name), {}
        config = shutil.copytree(home / "config", directory / "config")
        (config / "opensearch.yml").write_text(
            f"network.host: 127.0.0.1\nhttp.port: {port}\ntransport.port: {transport}\ndiscovery.type: single-node\n"
            f"path.data: {directory}/data\npath.logs: {directory}/logs\nhttp.max_content_length: 8mb\n"
            "cluster.routing.allocation.disk.threshold_enabled: false\n"
        )
        options = (config / "jvm.options").read_text()
        (config / "jvm.options").write_text(options.replace("=logs/", f"={directory}/"))
        if os.geteuid() == 0:  # which it refuses to run as
            nobody = pwd.getpwnam("nobody")
            account = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            for path in (directory, *directory.rglob("*")):
                os.chown(path, nobody.pw_uid, nobody.pw_gid)
        environ = {"OPENSEARCH_PATH_CONF": str(config), "OPENSEARCH_TMPDIR": name}
        environ |= {"OPENSEARCH_JAVA_HOME": str(OPENSEARCH / "lib/jvm"), "OPENSEARCH_JAVA_OPTS": "-Xms512m -Xmx512m"}
        with _group([home / "bin/opensearch"], directory, environ, [port], **account):
            (search := Search(port)).ask("GET", "_cluster/health?wait_for_status=yellow&timeout=100s")
            yield search
