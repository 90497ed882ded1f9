"""Looking up Unix accounts, with a deadline.

The C library gives the same answer for a user who does not exist and for a user database that is down. So a missing
user is a reason to withhold access, but not to delete anything at once.
"""

import pwd
import time
from collections.abc import Callable

from spool.background import BackgroundCall
from spool.report import Report
from spool.text import path_text

_LOOKUP_TIMEOUT_SECONDS = 10
_TOTAL_TIMEOUT_SECONDS = 120


class UnixUsers:
    """The user database during one pass. After a timeout, no further user is found."""

    def __init__(self, report: Report) -> None:
        self._report = report
        self._uids: dict[str, int | None] = {}
        self._seconds_left: float = _TOTAL_TIMEOUT_SECONDS
        self._has_timed_out = False

    def uid_of(self, name: str) -> int | None:
        if name not in self._uids:
            entry = self._look_up(lambda: pwd.getpwnam(name))
            self._uids[name] = entry.pw_uid if entry else None
        return self._uids[name]

    def name_of(self, uid: int) -> str | None:
        entry = self._look_up(lambda: pwd.getpwuid(uid))
        return path_text(entry.pw_name) if entry else None

    def _look_up(self, find: Callable[[], pwd.struct_passwd]) -> pwd.struct_passwd | None:
        if self._has_timed_out:
            return None
        started = time.monotonic()
        try:
            return BackgroundCall(find).result(min(_LOOKUP_TIMEOUT_SECONDS, self._seconds_left))
        except (KeyError, ValueError):  # ValueError is for a name that contains a NUL character
            return None
        except TimeoutError:
            self._has_timed_out = True
            self._report.add_error(
                "The user database did not answer in time. "
                "Users who could not be looked up have no access to their self-service directories until it does"
            )
            return None
        finally:
            self._seconds_left -= time.monotonic() - started
