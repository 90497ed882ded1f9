"""The rules for names that are used in paths, and making untrusted text safe to print."""

import re

CLUSTER = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,252}")
NODE = re.compile(r"[A-Za-z0-9_][A-Za-z0-9._-]{0,252}")
KIND = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}")

NAME_RULE = "letters, digits, '.', '_' and '-', starting with a letter or digit"


def shortened(name: str, max_length: int) -> str:
    """Shorten a name that is too long for a file name. The result ends with a hash after `~`, which no name has."""
    if len(name) <= max_length:
        return name
    import hashlib  # it loads OpenSSL, which would cost the node agent 4 MiB

    ending = "~" + hashlib.sha256(name.encode()).hexdigest()[:16]
    return name[: max_length - len(ending)] + ending


def printable(text: str) -> str:
    r"""Escape unprintable characters, as in `\x1b`, so that they cannot control a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
