"""Converting numbers, text and node names from other programs' output into values that a record can hold."""

import math
import re
from typing import Any

from collector.hardware.context import Context
from collector.hardware.locations import node_at
from spool.records.names import NODE

#: A terminal's escape sequence that sets a colour.
COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_INTEGER = re.compile(r"[+-]?[0-9]{1,18}|0[xX][0-9a-fA-F]{1,15}")
_REAL = re.compile(r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?")


def number(text: str) -> int | float | None:
    """Parse a finite number, or return None. An integer that might not fit in 64 bits becomes a float."""
    text = text.strip()
    if _INTEGER.fullmatch(text):
        return int(text, 16 if "x" in text.lower() else 10)
    return float(text) if _REAL.fullmatch(text) and math.isfinite(float(text)) else None


def scalar_text(value: object) -> str:
    """Return a JSON string or number as text, and "" for any other value.

    A lone surrogate is escaped, because JSON input can contain one and a record cannot.
    """
    if not isinstance(value, str | int | float):
        return ""
    return str(value).strip().encode(errors="backslashreplace").decode()


def json_object(value: object) -> dict[str, Any]:
    """Return the value if it is a JSON object, and otherwise an empty object."""
    return value if isinstance(value, dict) else {}


def node_for_location(location: str, context: Context) -> str:
    """Return the node that a location belongs to, or "" for a location such as a cabinet or a switch.

    The context's default node is used only if there is no location at all.
    """
    node = node_at(location, context.nodes) if location else context.node
    return node if NODE.fullmatch(node) else ""
