"""Reading the small JSON files under `state/`. They are caches, so a damaged one counts as missing."""

from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import msgspec

T = TypeVar("T")

#: What msgspec raises for damaged data. ValueError includes its own DecodeError, and UnicodeDecodeError.
DECODE_ERRORS = (ValueError, RecursionError)


def read_state_file(path: Path, model: type[T]) -> T | None:
    """Return a file's content, or None if it is missing, unreadable or damaged."""
    with suppress(OSError, *DECODE_ERRORS):
        return msgspec.json.decode(path.read_bytes(), type=model)
    return None
