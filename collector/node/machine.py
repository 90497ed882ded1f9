"""Access to `/proc`, `/sys` and the clock. With another root directory, samplers read recorded files instead."""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from spool.text import decode_text


@dataclass(frozen=True)
class Machine:
    root: Path = Path("/")
    #: The clock for measuring durations, in seconds.
    monotonic: Callable[[], float] = time.monotonic
    ticks_per_second: int = os.sysconf("SC_CLK_TCK")
    page_kb: int = os.sysconf("SC_PAGE_SIZE") // 1024

    def path(self, name: str) -> Path:
        return self.root / name.lstrip("/")

    def read(self, name: str) -> str:
        """Return the text of a file such as `/proc/meminfo`. Raises OSError."""
        return decode_text(self.path(name).read_bytes())

    def read_or_empty(self, name: str) -> str:
        try:
            return self.read(name)
        except OSError:
            return ""

    def glob(self, pattern: str) -> list[str]:
        """Return the matching names, sorted, in the form that `read` accepts."""
        return sorted(f"/{path.relative_to(self.root)}" for path in self.root.glob(pattern.lstrip("/")))

    def meminfo_kb(self) -> dict[str, int]:
        rows = (line.split() for line in self.read("/proc/meminfo").splitlines())
        return {name.rstrip(":"): int(values[0]) for name, *values in filter(None, rows) if values}
