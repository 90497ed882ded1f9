"""Whether this machine has Slurm, and what its cluster is called. No Slurm command is run."""

import glob
import re
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from spool.text import decode_file

_USUAL_PLACES = (
    "/etc/slurm/slurm.conf",
    "/etc/slurm-llnl/slurm.conf",
    "/usr/local/etc/slurm.conf",
    "/run/slurm/conf/slurm.conf",
    "/var/spool/slurmd/conf-cache/slurm.conf",
    "/var/spool/slurm/d/conf-cache/slurm.conf",
)
_SETTING = re.compile(r'\b(\w+)\s*=\s*"?([^\s"]+)')
_INCLUDE = re.compile(r"\s*include\s+(\S{1,1024})", re.IGNORECASE)


def find_config(environ: Mapping[str, str]) -> Path | None:
    """Slurm's config file, if its commands are on the path too."""
    squeue = shutil.which("squeue", path=environ.get("PATH"))
    if squeue is None:
        return None
    if named := environ.get("SLURM_CONF"):
        return Path(named)
    beside = Path(squeue).resolve().parents[1] / "etc/slurm.conf"
    return next((path for path in (*map(Path, _USUAL_PLACES), beside) if path.exists()), None)


def settings(config: Path, seen: set[Path] | None = None) -> dict[str, str]:
    """By their keys in lower case, with those of included files. Raises OSError."""
    found: dict[str, str] = {}
    seen = seen or set()
    if config.resolve() in seen:  # a pattern can match the file that it stands in
        return found
    seen.add(config.resolve())
    for line in decode_file(config.read_bytes()).splitlines():
        line = line.partition("#")[0]
        if match := _INCLUDE.match(line):
            for path in sorted(glob.glob(str(config.parent / match[1]))) if "\0" not in line else ():
                with suppress(PermissionError):  # what it would have told is then missed, and said to be
                    found |= settings(Path(path), seen)
        else:
            found.update((key.lower(), value) for key, value in _SETTING.findall(line))
    return found


def cluster_name(config: Path) -> str | None:
    """In lower case, as Slurm has it. Raises OSError."""
    return settings(config).get("clustername", "").lower() or None
