"""Other Debian releases, for servers and versions that the host's lacks."""

import subprocess
from pathlib import Path

from tests.support import need, need_root


def debian_root(name, suite, *packages):
    need_root()
    need("debootstrap")
    root = Path("/var/tmp/jobspool-roots", name)
    root.parent.mkdir(exist_ok=True)
    done = subprocess.run(
        [Path(__file__).with_name("mkroot.sh"), suite, root, *packages], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-3000:]
    return root
