"""A throw-away virtual machine with real systemd, cgroups, Slurm, NFS and a disk that can lose power.

It is Debian 13 under QEMU's emulation, with no network. Slurm's cgroups exist only inside it.
"""

import json
import os
import shutil
import socket
import subprocess
import tempfile
import uuid
from contextlib import contextmanager
from pathlib import Path

from tests.support import REPO, need, wait_for
from tests.testbed.roots import debian_root

SCRIPTS = Path(__file__).parent / "vm"
PACKAGES = (
    "systemd systemd-sysv udev dbus libpam-systemd kmod e2fsprogs initramfs-tools linux-image-amd64 "
    "slurmctld slurmd slurmdbd slurm-client munge mariadb-server nfs-kernel-server acl nfs4-acl-tools "
    "python3-venv procps iproute2 tzdata zstd"
)
#: Release 0.1.0, which the guest has in /opt/jobspool-0.1.
FIRST_RELEASE = "d12d70db943eb6dc58ffcfb47290846f26c0a3e9"
_CERTIFICATES = "/etc/ssl/certs/ca-certificates.crt"
_QEMU = (
    "qemu-system-x86_64 -accel tcg -machine q35 -cpu Nehalem -smp 2 -m 3G -nodefaults -nic none -display none "
    "-kernel vmlinuz -initrd initrd -drive file=disk.qcow2,if=virtio -device virtio-rng-pci "
    "-device virtio-serial-pci -device virtserialport,chardev=runner,name=runner "
    "-chardev socket,id=runner,path=runner.sock,server=on,wait=off -serial file:console.log "
    "-monitor unix:monitor.sock,server=on,wait=off"
)
_KERNEL = "root=/dev/vda rw console=ttyS0 quiet mitigations=off nokaslr nowatchdog init_on_alloc=0 apparmor=0 audit=0"


def _inside(root, script):
    enter = 'mount -t proc proc "$0/proc"; mount --rbind /dev "$0/dev"; exec chroot "$0" "$@"'
    variables = ["PATH=/usr/bin:/usr/sbin", f"PIP_CERT={_CERTIFICATES}"]
    variables += [f"{name}={os.environ[name]}" for name in ("PIP_INDEX_URL", "HTTPS_PROXY") if name in os.environ]
    command = ["unshare", "-m", "sh", "-c", enter, root, "env", "-i", *variables, "bash", "-ec", script]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]


def _install(root):
    """Do the first commands of the deployment guide, which would take minutes under emulation."""
    for path in ("/etc/hosts", "/etc/resolv.conf", "/etc/nsswitch.conf", _CERTIFICATES):
        Path(f"{root}{path}").parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, f"{root}{path}")
    shutil.rmtree(root / "usr/src/jobspool", ignore_errors=True)
    shutil.copytree(REPO, root / "usr/src/jobspool", ignore=shutil.ignore_patterns(".*", "tests", "var", "__pycache__"))
    _inside(root, "id jobspool || useradd --system jobspool")
    _inside(
        root, "cd /usr/src/jobspool; python3 -m venv /opt/jobspool && /opt/jobspool/bin/pip install -q '.[html,sql]'"
    )
    if not (root / "opt/jobspool-0.1/bin/jobspool").exists():
        subprocess.run(["git", "archive", "-o", root / "usr/src/first.tar", FIRST_RELEASE], cwd=REPO, check=True)
        _inside(root, "python3 -m venv /opt/jobspool-0.1; /opt/jobspool-0.1/bin/pip install -q /usr/src/first.tar")


def _build(directory):
    root = debian_root("vm", "trixie", *PACKAGES.split())
    _install(root)
    shutil.copy(SCRIPTS / "runner.py", root / "usr/local/sbin")
    _inside(root, (SCRIPTS / "configure.sh").read_text())
    shutil.copy(next(root.glob("boot/vmlinuz-*")), directory / "vmlinuz")
    shutil.copy(next(root.glob("boot/initrd.img-*")), directory / "initrd")
    subprocess.run(["mkfs.ext4", "-q", "-d", root, "base.img", "6G"], cwd=directory, check=True)
    overlay = ["qemu-img", "create", "-q", "-f", "qcow2", "-F", "raw", "-b", "base.img", "disk.qcow2"]
    subprocess.run(overlay, cwd=directory, check=True)


class Machine:
    def __init__(self, directory):
        self.directory = directory
        self.qemu = None

    def boot(self):
        """Returns once systemd has started everything."""
        (self.directory / "runner.sock").unlink(missing_ok=True)
        self.qemu = subprocess.Popen([*_QEMU.split(), "-append", _KERNEL], cwd=self.directory)
        wait_for((self.directory / "runner.sock").exists, "QEMU")
        self.run("systemctl is-system-running --wait", code=None, seconds=900)

    def cut_power(self):
        """What the guest's kernel has not written to its disk is lost."""
        if self.qemu:
            self.qemu.kill()
            self.qemu.wait()

    def monitor(self, command):
        """Give a command to QEMU's monitor, and wait for its next prompt."""
        with socket.socket(socket.AF_UNIX) as channel:
            channel.settimeout(60)
            channel.connect(str(self.directory / "monitor.sock"))
            channel.sendall(command.encode() + b"\n")
            answer = b""
            while answer.count(b"(qemu) ") < 2 and (chunk := channel.recv(1 << 16)):
                answer += chunk

    def run(self, script, code=0, seconds=600):
        """Run a script as root. Returns its output and errors together."""
        request = {"id": uuid.uuid4().hex, "script": script}
        with socket.socket(socket.AF_UNIX) as channel:
            channel.settimeout(seconds)
            channel.connect(str(self.directory / "runner.sock"))
            channel.sendall(json.dumps(request).encode() + b"\n")
            answer = json.loads(next(line for line in channel.makefile("rb") if request["id"].encode() in line))
        assert code is None or answer["code"] == code, f"{script}\nexited with {answer['code']}:\n{answer['output']}"
        return answer["output"].strip()


@contextmanager
def running_machine():
    need("qemu-system-x86_64", "qemu-img", "mkfs.ext4", "git")
    with tempfile.TemporaryDirectory(prefix="jobspool-vm-", dir="/var/tmp") as directory:
        _build(Path(directory))
        machine = Machine(Path(directory))
        try:
            machine.boot()
            yield machine
        finally:
            machine.cut_power()
