"""Reading the files of a cgroup. A file that this kernel does not have, or that has no valid value, gives None."""

import errno
import os
import re

#: The file does not exist, its cgroup was removed while it was open, or it is a pressure file and PSI is turned off.
_ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.ENODEV, errno.EOPNOTSUPP)
_MAX_FILE_BYTES = 1 << 14
#: No counter gets this high. It is the result of an underflow, or how cgroup v1 writes "no limit".
_IMPOSSIBLE = 1 << 62
_CPU_LIST = re.compile(rb"[0-9]+(?:[-,][0-9]+)*")


def read_file(path: str) -> bytes:
    """Return the content of a file, or nothing if it is absent. Raises OSError if, for example, access is denied."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            return os.read(descriptor, _MAX_FILE_BYTES)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno in _ABSENT:
            return b""
        raise


def subdirectories(path: str) -> list[os.DirEntry[str]]:
    """Return the cgroups directly below a cgroup, or none if it is absent. Raises OSError like `read_file`."""
    try:
        with os.scandir(path) as entries:
            return [entry for entry in entries if entry.is_dir(follow_symlinks=False)]
    except OSError as error:
        if error.errno in _ABSENT:
            return []
        raise


def parse_number(text: bytes) -> int | None:
    """Return the whole number that is all of the text. `max` gives None."""
    try:
        number = int(text)
    except ValueError:
        return None
    return number if 0 <= number < _IMPOSSIBLE else None


def read_number(path: str) -> int | None:
    return parse_number(read_file(path))


def named_number(text: bytes, name: bytes) -> int | None:
    """Return the number in the line `NAME NUMBER` of a file such as `memory.stat`."""
    rest = (b"\n" + text).partition(b"\n" + name + b" ")[2]
    return parse_number(rest.partition(b"\n")[0])


def read_cpu_list(path: str) -> str | None:
    text = read_file(path).strip()
    return text.decode() if _CPU_LIST.fullmatch(text) else None


def to_kb(size_bytes: int | None) -> int | None:
    return None if size_bytes is None else size_bytes >> 10


def to_seconds(count: int | None, per_second: int) -> float | None:
    return None if count is None else round(count / per_second, 3)
