"""Which files a pattern names, and what they are called once rotated."""

import glob
import os
import re
from collections.abc import Iterator
from contextlib import suppress

_ROTATED = r"[.-](?:[0-9]+|old|[0-9]{8}T[0-9]{6})"
_ROTATED_LOG = re.compile(rf"(.*[Ll]og){_ROTATED}", re.DOTALL)


def expand(pattern: str) -> Iterator[str]:
    """As a shell would, but `**` enters no linked directory: a user could make a loop."""
    start, deep, rest = pattern.partition("/**")
    if not deep:
        yield from sorted(glob.glob(pattern))
        return
    for top in sorted(glob.glob(start or "/")):
        for directory, directories, _ in os.walk(top):
            directories[:] = sorted(name for name in directories if name[0] != ".")
            yield from expand(glob.escape(directory) + (rest if rest.startswith("/") else f"/*{rest}"))


def unrotated(path: str) -> str:
    """`jobstate.log` for `jobstate.log.000`."""
    match = _ROTATED_LOG.fullmatch(path)
    return match[1] if match else path


def rotations(path: str, inode: int | None) -> list[str]:
    """The files beside `path` that it was rotated to, by their names or its former inode. Oldest first."""
    directory, name = os.path.split(path)
    rotated = re.compile(re.escape(name) + _ROTATED)
    found = []
    with suppress(OSError), os.scandir(directory) as entries:
        for entry in entries:
            if entry.name != name and (rotated.fullmatch(entry.name) or entry.inode() == inode):
                with suppress(OSError):
                    found.append((entry.stat().st_mtime_ns, entry.path))
    return [path for _, path in sorted(found)]
