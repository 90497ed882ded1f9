"""Looking up the user names that are written into records."""

import functools
import pwd
import time

from spool.records.times import HOUR
from spool.text import path_text


def user_name(uid: int) -> str:
    """Return a user's name, or `_user_UID`. It is cached for only an hour, in case the user database was down."""
    return _look_up(uid, int(time.monotonic() // HOUR))


@functools.lru_cache(maxsize=4096)
def _look_up(uid: int, hour: int) -> str:
    try:
        return path_text(pwd.getpwuid(uid).pw_name)
    except KeyError:
        return f"_user_{uid}"


def spellings(name: str) -> list[str]:
    """Return the names under which a Unix user can appear. slurmdbd stores names in lower case by default."""
    return list(dict.fromkeys([name, name.lower()]))
