"""Real SFTP and S3 servers on 127.0.0.1, and what a client needs to reach them."""

import getpass
import json
import os
import secrets
import shutil
import socket
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from tests.support import need, wait_for
from tests.testbed.roots import conda_root


@dataclass
class Server:
    #: A destination is this, and a path.
    url: str = ""
    options: list = field(default_factory=list)
    environ: dict = field(default_factory=dict)
    secrets: list = field(default_factory=list)
    port: int = 0


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def ssh_key(path):
    """Make a pair, and give the public half."""
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", path], check=True)
    return Path(f"{path}.pub").read_text()


@contextmanager
def running_daemon(command, directory, port):
    log = directory / "server.log"
    with log.open("wb") as file:
        environ = {"PATH": os.environ["PATH"], "HOME": str(directory)}
        process = subprocess.Popen(command, cwd=directory, env=environ, stdout=file, stderr=file)

    def listens():
        assert process.poll() is None, log.read_text()[-3000:]
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    try:
        wait_for(listens, f"{command[0]} to listen")
        yield
    finally:
        process.kill()
        process.wait()


@contextmanager
def running_sshd(directory, forward_to_port=None):
    need("sshd", "ssh-keygen", "rclone")
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(0o755, exist_ok=True)  # which root's sshd insists on
    (port,) = free_ports(1)
    (directory / "known_hosts").write_text(f"[127.0.0.1]:{port} {ssh_key(directory / 'host')}")
    ssh_key(directory / "client")
    forwarding = f"PermitOpen 127.0.0.1:{forward_to_port}" if forward_to_port else "DisableForwarding yes"
    (directory / "sshd_config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {directory}/host\nAuthorizedKeysFile {directory}/client.pub\n"
        f"PidFile none\nStrictModes no\nAuthenticationMethods publickey\n{forwarding}\n"
        # Without PAM, an account that has no password counts as locked.
        f"UsePAM {'no' if os.geteuid() else 'yes'}\n"
        "Subsystem sftp internal-sftp\nForceCommand internal-sftp\n"
    )
    sshd = shutil.which("sshd", path=os.environ["PATH"] + ":/usr/sbin:/sbin")
    with running_daemon([sshd, "-D", "-e", "-f", directory / "sshd_config"], directory, port):
        yield Server(
            f"sftp://{getpass.getuser()}@127.0.0.1:{port}",
            ["--ssh-key", directory / "client", "--known-hosts", directory / "known_hosts"],
            secrets=(directory / "client").read_text().splitlines()[1:-2],
            port=port,
        )


@contextmanager
def running_s3(directory):
    """The key id with a `w` before it may use the bucket `exports`, and may create none."""
    need("rclone")
    key, secret = secrets.token_hex(10), secrets.token_hex(20)
    credentials = [{"accessKey": key, "secretKey": secret}]
    identity = {"name": "test", "credentials": credentials, "actions": ["Admin", "Read", "Write", "List"]}
    writer = {"name": "writer", "credentials": [{"accessKey": f"w{key}", "secretKey": secret}]}
    writer["actions"] = [f"{action}:exports" for action in ("Read", "Write", "List")]
    (directory / "s3.json").write_text(json.dumps({"identities": [identity, writer]}))
    names = [f"{part}.port{grpc}" for part in ("s3", "master", "volume", "filer") for grpc in ("", ".grpc")]
    ports = free_ports(len(names))
    with tempfile.TemporaryDirectory(prefix="jobspool-") as sockets:  # whose paths must be short
        command = [
            conda_root("seaweedfs", "seaweedfs") / "bin/weed",
            "server",
            f"-dir={directory}",
            "-ip=127.0.0.1",
            "-ip.bind=127.0.0.1",
        ]
        command += ["-master.telemetry=false", "-master.volumeSizeLimitMB=64", "-volume.max=50"]
        command += ["-s3", f"-s3.config={directory}/s3.json", "-s3.port.iceberg=0"]
        command += [f"-{part}.localSocket={sockets}/{part}" for part in ("s3", "filer")]
        command += [f"-{name}={port}" for name, port in zip(names, ports, strict=True)]
        with running_daemon(command, directory, ports[0]):
            yield Server(
                "s3://exports",
                ["--endpoint", f"http://127.0.0.1:{ports[0]}"],
                {"AWS_ACCESS_KEY_ID": key, "AWS_SECRET_ACCESS_KEY": secret, "AWS_EC2_METADATA_DISABLED": "true"},
                [key, secret],
                ports[0],
            )
