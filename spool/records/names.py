"""Names that become paths, and text that comes from outside."""

import hashlib
import re

CLUSTER = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,252}")
NODE = re.compile(r"[A-Za-z0-9_][A-Za-z0-9._-]{0,252}")
KIND = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}")

NAME_RULE = "letters, digits, '.', '_' and '-', starting with a letter or digit"


def shortened(name: str, most_length: int) -> str:
    """Cut a name that is too long for a file name, and end it with `~` and a digest, which no real name has."""
    if len(name) <= most_length:
        return name
    ending = "~" + hashlib.sha256(name.encode()).hexdigest()[:16]
    return name[: most_length - len(ending)] + ending


def printable(text: str) -> str:
    r"""Control characters and the like are spelt out, as in `\x1b`, so that they act on no terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
