"""Other Debian releases and conda-forge's packages, for servers and versions that the host lacks."""

import subprocess
from pathlib import Path

from tests.support import need, need_root

ROOTS = Path("/var/tmp/jobspool-roots")


def conda_root(name, *arguments):
    root = ROOTS / name
    if not any(root.glob("conda-meta/*.json")):
        need("micromamba")
        ROOTS.mkdir(exist_ok=True)
        command = ["micromamba", "create", "-y", "-p", root, "-c", "conda-forge", *arguments]
        done = subprocess.run(command, capture_output=True, text=True, timeout=900)
        assert done.returncode == 0, done.stderr[-3000:]
    return root


def debian_root(name, suite, *packages):
    need_root()
    need("debootstrap")
    root = ROOTS / name
    ROOTS.mkdir(exist_ok=True)
    done = subprocess.run(
        [Path(__file__).with_name("mkroot.sh"), suite, root, *packages], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-3000:]
    return root
