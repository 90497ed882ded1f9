"""The directories of an installation, and the size limits for its input."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from spool.durable import make_directory
from spool.errors import JobspoolError

_MODES = {"outbox": 0o2770, "spool": 0o2770, "archive": 0o2750, "rejected": 0o700, "state": 0o2710}


@dataclass(frozen=True)
class Directory:
    """One of the five top directories.

    One that is `moved` out of the root must contain a marker file. That tells an empty directory from a missing mount.
    """

    role: str
    path: Path
    moved: bool = False

    @property
    def mode(self) -> int:
        return _MODES[self.role]

    @property
    def marker(self) -> Path:
        return self.path / f".jobspool-{self.role}"

    def readable(self) -> Path:
        """Return the path, which may not exist yet. Raises JobspoolError if the marker is missing."""
        if self.moved and not self.marker.exists():
            if self.path.exists():
                advice = f"If this is the right {self.role} directory, run: touch {self.marker}"
            else:
                advice = "The directory does not exist. To see how to create it, run `jobspool setup` again"
            raise JobspoolError(f"{self.path} has no {self.marker.name}: is its file system mounted? {advice}")
        return self.path

    def exists(self) -> bool:
        return self.readable().exists()

    def writable(self) -> Path:
        """Like `readable`, but create the directory if necessary."""
        make_directory(self.readable(), self.mode)
        return self.path

    def subdirectory(self, name: str) -> Path:
        """Return a subdirectory, and create it if necessary. It is group-writable only if this directory is."""
        directory = self.writable()
        if not (directory / name).is_dir():
            make_directory(directory / name, self.mode & (directory.stat().st_mode | 0o2750))
        return directory / name


@dataclass(frozen=True)
class Limits:
    record_bytes: int = 64 << 20
    nesting: int = 64
    #: How much one pass reads from one producer or one followed file.
    pass_bytes: int = 1 << 30


@dataclass(frozen=True)
class Store:
    outbox: Directory
    spool: Directory
    archive: Directory
    rejected: Directory
    state: Directory
    limits: Limits = field(default_factory=Limits)

    @classmethod
    def at(cls, root: Path, moved: dict[str, Path] | None = None, limits: Limits | None = None) -> Self:
        """Return the store under `root`. `moved` maps roles to the directories that are somewhere else."""
        paths = {role: root / role for role in _MODES} | (moved or {})
        directories = {role: Directory(role, path, moved=path != root / role) for role, path in paths.items()}
        return cls(**directories, limits=limits or Limits())
