"""Turning bytes into text. Text is UTF-8, or UTF-16 if a file starts with its byte order mark (BOM)."""

import codecs
import io
import re
from collections.abc import Iterable, Iterator

from spool.errors import UsageError

UTF8_BOM = codecs.BOM_UTF8
UTF16_WITHOUT_BOM = "the file looks like UTF-16 text without a byte order mark (BOM). Convert it to UTF-8"

#: Four ASCII characters in UTF-16, in either byte order.
_ASCII_IN_UTF16 = re.compile(rb"(?:[\t\n\r -~]\0){4}|(?:\0[\t\n\r -~]){4}")


class TextEncodingError(UsageError, ValueError):
    """A file cannot be decoded."""


def decode_text(data: bytes) -> str:
    r"""Decode a program's output or a line of a log. A byte that is not UTF-8 is written out, as in `\xff`."""
    return data.decode("utf-8", "backslashreplace")


def decode_file(data: bytes, name: str = "") -> str:
    """Decode a whole file that a person wrote, without its BOM and with `\\n` for every kind of line end.

    A byte that is not UTF-8 becomes a lone surrogate, as in a file name. So it does no harm in a comment, and
    `is_valid_text` finds it in a value. Raises TextEncodingError for UTF-16 that is invalid or has no BOM. Its message
    starts with the file's `name`, if that is given.
    """
    prefix = f"{name}: " if name else ""
    if looks_like_utf16_without_bom(data):
        raise TextEncodingError(prefix + UTF16_WITHOUT_BOM)
    encoding = "utf-16" if is_utf16(data) else "utf-8-sig"
    try:
        return io.TextIOWrapper(io.BytesIO(data), encoding, "surrogateescape").read()
    except UnicodeDecodeError as error:
        raise TextEncodingError(
            f"{prefix}the UTF-16 text is invalid ({error.reason}). Save the file as UTF-8"
        ) from None


def first_invalid_byte(data: bytes) -> int | None:
    """Return the offset of the first byte that is not valid UTF-8, or None if all are valid."""
    try:
        data.decode()
    except UnicodeDecodeError as error:
        return error.start
    return None


def is_valid_text(text: str) -> bool:
    """Return whether text from `decode_file` or the command line was valid UTF-8."""
    return not any("\ud800" <= character <= "\udfff" for character in text)


def decode_log_entry(data: bytes) -> str:
    """Decode one entry of a job log as UTF-8, or else as Latin-1.

    An event's identity is a hash of this text, so the rule must never change.
    """
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data.decode("latin-1")


def path_text(path: object) -> str:
    """Return a path as text that JSON can hold, whatever bytes its name has."""
    return decode_text(str(path).encode("utf-8", "surrogateescape"))


def is_utf16(head: bytes) -> bool:
    """Return whether a file that starts with these bytes is UTF-16."""
    return head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))


def looks_like_utf16_without_bom(head: bytes) -> bool:
    """Return whether text starts like UTF-16 with no BOM. Use this only to explain an error, never to decode."""
    return _ASCII_IN_UTF16.match(head) is not None


def utf16_to_utf8(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Convert a stream. Raises UnicodeDecodeError at its end if that is in the middle of a character."""
    for text in codecs.iterdecode(chunks, "utf-16", "surrogatepass"):
        yield text.encode("utf-8", "surrogatepass")
