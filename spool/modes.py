"""What a file's mode, and the modes of the directories above it, allow every user."""

import stat
from pathlib import Path


def closed_parent(path: Path) -> Path | None:
    """Return the highest directory above a path that other users cannot pass through, if any. Raises OSError."""
    parents = reversed(path.resolve().parents)
    return next((parent for parent in parents if not parent.stat().st_mode & stat.S_IXOTH), None)


def is_world_readable(path: Path) -> bool:
    """Return whether every user can reach and read a file. Raises OSError."""
    return bool(path.stat().st_mode & stat.S_IROTH) and closed_parent(path) is None
