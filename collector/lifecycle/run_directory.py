"""Finding the logs in a DAGMan or Pegasus run directory."""

import glob
from collections.abc import Iterable
from pathlib import Path

from spool.follow.paths import expand

#: The logs of a DAG. Rotated copies are left out, because Pegasus writes their entries again when it restarts.
LOG_PATTERNS = ("*jobstate.log", "*nodes.log")


def log_files(paths: Iterable[Path]) -> list[Path]:
    """Return the paths, with each directory replaced by the logs in and below it. Sub-DAGs have subdirectories."""
    files: list[Path] = []
    for path in paths:
        if str(path) != "-" and path.is_dir():
            found = (
                Path(name) for pattern in LOG_PATTERNS for name in expand(f"{glob.escape(str(path))}/**/{pattern}")
            )
            files += filter(Path.is_file, found)
        else:
            files.append(path)
    return files
