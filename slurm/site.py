"""Whether this machine has Slurm, and what its cluster is called. No Slurm command is run."""

import glob
import re
import shutil
from collections.abc import Mapping
from pathlib import Path

_USUAL_PLACES = (
    "/etc/slurm/slurm.conf",
    "/etc/slurm-llnl/slurm.conf",
    "/usr/local/etc/slurm.conf",
    "/run/slurm/conf/slurm.conf",
    "/var/spool/slurmd/conf-cache/slurm.conf",
    "/var/spool/slurm/d/conf-cache/slurm.conf",
)
_NAME = re.compile(r'(?:^|\s)ClusterName\s*=\s*"?([^\s"]+)', re.IGNORECASE)
_INCLUDE = re.compile(r"\s*include\s+(\S+)", re.IGNORECASE)


def find_config(environ: Mapping[str, str]) -> Path | None:
    """Slurm's config file, if its commands are on the path too."""
    squeue = shutil.which("squeue", path=environ.get("PATH"))
    if squeue is None:
        return None
    if named := environ.get("SLURM_CONF"):
        return Path(named)
    beside = Path(squeue).resolve().parents[1] / "etc/slurm.conf"
    return next((path for path in (*map(Path, _USUAL_PLACES), beside) if path.exists()), None)


def cluster_name(config: Path, depth: int = 0) -> str | None:
    """In lower case, as Slurm has it. Raises OSError."""
    name = None
    for line in config.read_text("utf-8-sig", "replace").splitlines():
        line = line.partition("#")[0]
        if match := _NAME.search(line):
            name = match[1].lower()
        elif name is None and depth < 8 and (match := _INCLUDE.match(line)):
            for path in sorted(glob.glob(str(config.parent / match[1]))):
                name = cluster_name(Path(path), depth + 1) or name
    return name
