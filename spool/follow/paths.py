"""Finding the files that match a pattern, and their rotated copies."""

import glob
import os
import re
from collections.abc import Iterator
from contextlib import suppress

_ROTATION_SUFFIX = r"[.-](?:[0-9]+|old|[0-9]{8}T[0-9]{6})"
_ROTATED_LOG = re.compile(rf"(.*[Ll]og){_ROTATION_SUFFIX}", re.DOTALL)


def expand(pattern: str) -> Iterator[str]:
    """Yield the paths that match a glob pattern. `**` follows no symbolic link, because a user could make a loop."""
    start, recursive, rest = pattern.partition("/**")
    if not recursive:
        yield from sorted(glob.glob(pattern))
        return
    for top in sorted(glob.glob(start or "/")):
        for directory, directories, _ in os.walk(top):
            directories[:] = sorted(name for name in directories if name[0] != ".")
            yield from expand(glob.escape(directory) + (rest if rest.startswith("/") else f"/*{rest}"))


def unrotated(path: str) -> str:
    """Return a log's path without its rotation suffix: `jobstate.log` for `jobstate.log.000`."""
    match = _ROTATED_LOG.fullmatch(path)
    return match[1] if match else path


def rotated_files(path: str, inode: int | None) -> list[str]:
    """Return the rotated copies in the directory of `path`, oldest first. They match by name or by its old `inode`."""
    directory, name = os.path.split(path)
    rotated = re.compile(re.escape(name) + _ROTATION_SUFFIX)
    found = []
    with suppress(OSError), os.scandir(directory) as entries:
        for entry in entries:
            if entry.name != name and (rotated.fullmatch(entry.name) or entry.inode() == inode):
                with suppress(OSError):
                    found.append((entry.stat().st_mtime_ns, entry.path))
    return [path for _, path in sorted(found)]
