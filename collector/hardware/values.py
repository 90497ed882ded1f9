"""Numbers and names from other programs' output, made fit for a record."""

import math
import re

from collector.hardware.context import Context
from collector.hardware.locations import node_at
from spool.records.names import NODE

_WHOLE = re.compile(r"[+-]?[0-9]{1,18}|0[xX][0-9a-fA-F]{1,15}")
_REAL = re.compile(r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?")


def number(text: str) -> int | float | None:
    """None for what is no finite number. One that might not fit in 64 bits becomes a float."""
    text = text.strip()
    if _WHOLE.fullmatch(text):
        return int(text, 16 if "x" in text.lower() else 10)
    return float(text) if _REAL.fullmatch(text) and math.isfinite(float(text)) else None


def words(value: object) -> str:
    """A JSON string or number as text, and nothing for the rest. JSON can spell half a character; a record cannot."""
    return str(value).strip().encode(errors="backslashreplace").decode() if isinstance(value, str | int | float) else ""


def node_of(place: str, context: Context) -> str:
    """A cabinet or a switch is no node, so only what names no place at all belongs to the default one."""
    node = node_at(place, context.nodes) if place else context.node
    return node if NODE.fullmatch(node) else ""
