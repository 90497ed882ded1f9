"""Keeping users' text from acting on a terminal."""


def printable(text: str) -> str:
    r"""Control characters and the like are spelt out, as in `\x1b`."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
