"""Comparing a site's files with those that `setup` would write now, and replacing those that the site has not edited.

`setup` adds the checksum of each file that it writes to a list. A file whose checksum is in that list is unedited.
"""

import difflib
import hashlib
import os
import stat
from collections.abc import Iterator
from enum import Enum
from pathlib import Path

from collector.config.site import Site
from collector.setup.directories import make_public_directory
from collector.setup.files import EXECUTABLES, is_unit
from collector.setup.first_release import is_from_first_release
from spool.durable import Draft, write_file
from spool.records.names import printable
from spool.text import decode_text

CHECKSUMS = "setup-checksums.txt"
#: Where the administrator copies the units. `setup` only reads this directory.
SYSTEMD_DIRECTORY = Path("/etc/systemd/system")


class FileState(Enum):
    MISSING = "is missing"
    CURRENT = "is up to date"
    #: As an earlier run of `setup` wrote it, with another release or other settings.
    OUTDATED = "is out of date"
    EDITED = "has local changes"


class InstalledFiles:
    """The files in the directory of `--into`. `texts` has what `setup` would write now, by relative path."""

    def __init__(self, site: Site, directory: Path, texts: dict[str, str]) -> None:
        self.directory = directory
        self._site = site
        self._texts = texts
        try:
            self._checksum_lines = decode_text((directory / CHECKSUMS).read_bytes()).splitlines()
        except FileNotFoundError:
            self._checksum_lines = []

    def states(self) -> dict[str, FileState]:
        return {name: self._state(self.directory, name) for name in self._texts}

    def systemd_states(self) -> dict[str, FileState]:
        """Return the state of each unit that has a copy in systemd's directory."""
        copied = [name for name in self._texts if is_unit(name) and os.path.lexists(SYSTEMD_DIRECTORY / name)]
        return {name: self._state(SYSTEMD_DIRECTORY, name) for name in copied}

    def write(self, refresh: bool) -> Iterator[str]:
        """Write the missing files, and with `refresh` the outdated ones. Yield a line about each file."""
        for name, state in self.states().items():
            path = self.directory / name
            data = self._texts[name].encode()
            if state is FileState.MISSING:
                make_public_directory(path.parent)
                self._add_checksum(name, data)
                write_file(path, data, 0o755 if name in EXECUTABLES else 0o644, inherit_owner=False)
                yield f"Wrote    {path}"
            elif state is FileState.OUTDATED and refresh:
                self._add_checksum(name, data)
                _replace_content(path, data)
                yield f"Updated  {path}"
            elif state is FileState.CURRENT:
                yield f"Kept     {path}"
            else:
                yield f"Kept     {path}, which {state.value}"

    def differences(self) -> Iterator[str]:
        """Yield the state of each file that is not up to date, and a unified diff to the new text."""
        for name, state in self.states().items():
            yield from self._difference(self.directory, name, state)
        for name, state in self.systemd_states().items():
            copy = SYSTEMD_DIRECTORY / name
            if state is not FileState.CURRENT and _content(copy) == _content(self.directory / name):
                yield f"{copy} is the same as {self.directory / name}\n"
            else:
                yield from self._difference(SYSTEMD_DIRECTORY, name, state)

    def _difference(self, directory: Path, name: str, state: FileState) -> Iterator[str]:
        if state is FileState.CURRENT:
            return
        path = directory / name
        yield f"{path} {state.value}"
        if (content := _content(path)) is not None:
            old_lines = decode_text(content).removesuffix("\n").split("\n")
            new_lines = self._texts[name].splitlines()
            for line in difflib.unified_diff(old_lines, new_lines, str(path), f"{name} (new)", lineterm=""):
                yield "\t".join(map(printable, line.split("\t")))
        yield ""

    def _state(self, directory: Path, name: str) -> FileState:
        path = directory / name
        if not os.path.lexists(path):
            return FileState.MISSING
        content = _content(path)
        text = self._texts[name]
        if content == text.encode():
            return FileState.CURRENT
        if content is None or path.is_symlink():  # the site has made the link, and manages what it points to
            return FileState.EDITED
        if _checksum_line(name, content) in self._checksum_lines:
            return FileState.OUTDATED
        if is_from_first_release(self._site, name, decode_text(content), text):
            return FileState.OUTDATED
        return FileState.EDITED

    def _add_checksum(self, name: str, data: bytes) -> None:
        """Record a file before it is written. Earlier checksums stay, because systemd may still have an older copy."""
        line = _checksum_line(name, data)
        if line not in self._checksum_lines:
            self._checksum_lines.append(line)
            text = "\n".join(self._checksum_lines) + "\n"
            write_file(self.directory / CHECKSUMS, text.encode(), 0o644, inherit_owner=False)


def _checksum_line(name: str, data: bytes) -> str:
    return f"{hashlib.sha256(data).hexdigest()}  {name}"


def _content(path: Path) -> bytes | None:
    """Return a regular file's content. Return None for anything else, such as a unit that systemd has masked."""
    return path.read_bytes() if path.is_file() else None


def _replace_content(path: Path, data: bytes) -> None:
    """Replace a file atomically, and keep its owner, group and mode."""
    status = path.stat()
    with Draft(path.parent, stat.S_IMODE(status.st_mode), inherit_owner=False) as draft:
        os.chown(draft.path, status.st_uid, status.st_gid)
        draft.write(data)
        draft.publish(path.name)
