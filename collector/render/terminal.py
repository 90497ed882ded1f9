"""What the output can do: its width, its colours and its time zone.

`rich` is imported only for a terminal or for text that is not ASCII, so that piped output starts quickly.
"""

import os
import re
import sys
from dataclasses import dataclass
from datetime import UTC, tzinfo
from typing import Self

_DEFAULT_WIDTH = 80
_STYLES = {
    "green": ("ok", "succeeded", "COMPLETED", "UP"),
    "cyan": ("running", "RUNNING"),
    "yellow": (
        *("warning", "pending", "cancelled", "requeued", "stray", "corrected"),
        *("PENDING", "CANCELLED", "PREEMPTED", "REQUEUED", "SUSPENDED", "DRAIN"),
    ),
    "red": (
        *("failed", "timeout", "damaged", "missing", "uncorrected", "fatal", "DOWN", "INACTIVE"),
        *("FAILED", "TIMEOUT", "OUT_OF_MEMORY", "NODE_FAIL", "BOOT_FAIL", "DEADLINE"),
    ),
}
_STYLE_OF_STATE = {state: style for style, states in _STYLES.items() for state in states}


@dataclass(frozen=True)
class Terminal:
    """The default is a pipe: no colour, and no limit on the width."""

    #: The zone in which times are shown. None is this machine's.
    zone: tzinfo | None = UTC
    width: int | None = None
    use_colour: bool = False

    @classmethod
    def of_stdout(cls, zone: tzinfo | None) -> Self:
        """Describe the standard output. As with `ps`, the variable COLUMNS sets the width of a pipe too."""
        if not sys.stdout.isatty():
            columns = os.environ.get("COLUMNS", "")
            return cls(zone, int(columns) if re.fullmatch("[1-9][0-9]{0,3}", columns) else None)
        from rich.console import Console

        console = Console(file=sys.stdout)
        return cls(
            zone, console.width or _DEFAULT_WIDTH, use_colour=console.color_system is not None and not console.no_color
        )

    def bold(self, text: str) -> str:
        return self._styled(text, "bold")

    def coloured(self, text: str, state: str) -> str:
        """Return the text in the colour of a state such as `ok` or `failed`."""
        return self._styled(text, _STYLE_OF_STATE.get(state))

    def _styled(self, text: str, style: str | None) -> str:
        if not (self.use_colour and style):
            return text
        from rich.color import ColorSystem
        from rich.style import Style

        return Style.parse(style).render(text, color_system=ColorSystem.STANDARD)

    def paragraph(self, text: str, first_prefix: str = "") -> list[str]:
        """Break text into lines that fit. The later lines are indented as far as the first one's prefix."""
        lines = wrap(text, self.width - len(first_prefix)) if self.width else [text]
        return [first_prefix + lines[0], *(" " * len(first_prefix) + line for line in lines[1:])]


#: Formats output for a pipe, in UTC.
PLAIN = Terminal()


def display_width(text: str) -> int:
    """Return how many columns of a terminal the text takes."""
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def wrap(text: str, width: int) -> list[str]:
    """Break text into lines at spaces, and inside a word only if that is wider than a line."""
    if display_width(text) <= width:
        return [text]
    from rich.console import Console
    from rich.text import Text

    return [line.plain.rstrip() for line in Text(text).wrap(Console(), max(width, 2), overflow="fold")]


def truncate(text: str, width: int) -> str:
    """Cut text that is too wide, and end it with an ellipsis."""
    if display_width(text) <= width:
        return text
    from rich.cells import set_cell_size

    ellipsis = "…" if supports_unicode() else "~"
    return set_cell_size(text, width - 1) + ellipsis


def encodable(text: str) -> str:
    """Return the text as it will be printed, with escapes for characters that the output's encoding lacks."""
    if text.isascii():
        return text
    encoding = sys.stdout.encoding or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)


def supports_unicode() -> bool:
    return "utf" in (sys.stdout.encoding or "").lower()
