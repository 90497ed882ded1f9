"""Finding and reading slurm.conf on this machine, without running a Slurm command."""

import errno
import glob
import re
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from spool.text import TextEncodingError, decode_file

_USUAL_CONFIG_PATHS = (
    "/etc/slurm/slurm.conf",
    "/etc/slurm-llnl/slurm.conf",
    "/usr/local/etc/slurm.conf",
    "/run/slurm/conf/slurm.conf",
    "/var/spool/slurmd/conf-cache/slurm.conf",
    "/var/spool/slurm/d/conf-cache/slurm.conf",
)
_SETTING = re.compile(r'\b(\w+)\s*=\s*"?([^\s"]+)')
_INCLUDE = re.compile(r"\s*include\s+(\S{1,1024})", re.IGNORECASE)


def has_query_commands(environ: Mapping[str, str]) -> bool:
    """Return whether sacct and squeue are in PATH. With configless Slurm, they work without any slurm.conf."""
    return all(shutil.which(name, path=environ.get("PATH")) for name in ("sacct", "squeue"))


def find_config(environ: Mapping[str, str]) -> Path | None:
    """Return the path of slurm.conf. Return None if there is none, or if squeue is not in PATH."""
    squeue = shutil.which("squeue", path=environ.get("PATH"))
    if squeue is None:
        return None
    if configured_path := environ.get("SLURM_CONF"):
        return Path(configured_path)
    in_install_prefix = Path(squeue).resolve().parents[1] / "etc/slurm.conf"
    return next((path for path in (*map(Path, _USUAL_CONFIG_PATHS), in_install_prefix) if path.exists()), None)


def settings(config: Path, seen: set[Path] | None = None) -> dict[str, str]:
    """Return the settings in a config file and the files that it includes, with keys in lower case. Raises OSError."""
    found: dict[str, str] = {}
    seen = seen or set()
    if config.resolve() in seen:  # an Include pattern can match the file that contains it
        return found
    seen.add(config.resolve())
    for line in _read_text(config).splitlines():
        line = line.partition("#")[0]
        if match := _INCLUDE.match(line):
            if "\0" in line:  # not a valid path
                continue
            for path in sorted(glob.glob(str(config.parent / match[1]))):
                with suppress(PermissionError):  # the caller reports a setting that is missing as a result
                    found |= settings(Path(path), seen)
        else:
            found.update((key.lower(), value) for key, value in _SETTING.findall(line))
    return found


def _read_text(config: Path) -> str:
    """Return a file's text. Raises OSError, also if it cannot be decoded, so callers handle one kind of error."""
    try:
        return decode_file(config.read_bytes())
    except TextEncodingError as error:
        raise OSError(errno.EILSEQ, str(error), str(config)) from None


def cluster_name(config: Path) -> str | None:
    """Return ClusterName in lower case, as Slurm uses it. Raises OSError."""
    return settings(config).get("clustername", "").lower() or None
