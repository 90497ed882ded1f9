"""Splitting a stream into JSON values. They may be one per line, pretty-printed, concatenated, or in an array.

Nothing is parsed here. Text that is not a JSON value also becomes a piece, so that no input is dropped silently.
"""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from spool.text import UTF8_BOM

_CHUNK_BYTES = 1 << 20
_LONG_LINE_BYTES = 4 << 20
_LOOKAHEAD_BYTES = 256
#: Scanning stops at this depth, because counting brackets is slow. It is far above any allowed `limits.nesting`.
_MAX_SCANNED_DEPTH = 10_000

_OPEN_BRACE, _CLOSE_BRACKET, _QUOTE = b'{]"'

_SEPARATORS = re.compile(rb"(?:[\s\x00,\x1e]++|%b)*+" % UTF8_BOM)
_ARRAY_START = re.compile(rb"\[\s*+[{\]]")
_TEXT_BETWEEN_BRACKETS = re.compile(rb'(?:[^"{}\[\]]++|"(?:[^"\\\n]++|\\[^\n])*+")*+')
_RECORD_START = re.compile(rb'\{\s*+"(?:meta|data|errors)"\s*+:')
_NEXT_RECORD = re.compile(rb'\n\{|\{\s*+"meta"\s*+:')
_LINE_END = re.compile(rb"\n|\Z")
_ELEMENT_END = re.compile(rb"[\n,\]]|\Z")
_CONTINUATION_STARTS = (b" ", b"\t", b",", b"}", b"]", b'"')


class OversizedPiece(NamedTuple):
    """The position of a piece that exceeds the size limit. Its bytes are not kept in memory."""

    offset: int
    size: int


class Splitter:
    """Yields (line number, piece). A piece may have up to `max_bytes`.

    With `trust_lines`, a line that starts and ends with a brace is treated as one value without being scanned.
    """

    def __init__(self, read: Callable[[int], bytes], max_bytes: int, trust_lines: bool = True) -> None:
        self._read = read
        self._max_bytes = max_bytes
        self._trust_lines = trust_lines
        self._data = b""
        self._position = 0
        self._buffer_offset = 0
        self._line = 1
        self._in_array = False
        self._ended = False

    def __iter__(self) -> Iterator[tuple[int, bytes | OversizedPiece]]:
        while self._skip_separators():
            if self._trust_lines:  # the fast path for JSON Lines
                data, at = self._data, self._position
                while data[at] == _OPEN_BRACE:
                    end = data.find(b"\n", at, at + self._max_bytes)
                    if end < 0 or data[end - 1 : end + 2] != b"}\n{":
                        break
                    yield self._line, data[at:end]
                    self._line += 1
                    self._position = at = end + 1
            line = self._line
            piece = self._next_piece()
            if piece is not None:
                yield line, piece

    def _read_more(self) -> bool:
        """Read another chunk, and drop the bytes before the current position. Return False at the end of the stream."""
        if self._ended:
            return False
        buffered = len(self._data) - self._position
        chunk = self._read(max(_CHUNK_BYTES, min(buffered, self._max_bytes - buffered + _CHUNK_BYTES)))
        if not chunk:
            self._ended = True
            return False
        self._buffer_offset += self._position
        self._data, self._position = self._data[self._position :] + chunk, 0
        return True

    def _ensure_buffered(self, size: int) -> None:
        while len(self._data) - self._position < size and self._read_more():
            pass

    def _advance(self, end: int) -> None:
        self._line += self._data.count(b"\n", self._position, end)
        self._position = end

    def _skip_separators(self) -> bool:
        """Skip whitespace and other bytes between values. Return whether any input is left."""
        while True:
            self._ensure_buffered(_LOOKAHEAD_BYTES)
            end = _match_end(_SEPARATORS, self._data, self._position)
            if end == self._position:
                return end < len(self._data)
            self._advance(end)

    def _next_piece(self) -> bytes | OversizedPiece | None:
        """Return the next piece, or None after skipping the opening or closing bracket of an outer array."""
        self._ensure_buffered(_LOOKAHEAD_BYTES)
        first = self._data[self._position]
        if self._in_array:
            at_array_bracket = first == _CLOSE_BRACKET
        else:
            at_array_bracket = _ARRAY_START.match(self._data, self._position) is not None
        if at_array_bracket:
            self._in_array = not self._in_array
            self._position += 1
            return None
        if first == _OPEN_BRACE:
            size = self._line_size() or self._value_size()
        else:
            size = self._size_until(_ELEMENT_END if self._in_array else _LINE_END, 1)
        if size > self._max_bytes:
            return self._skip_oversize(size)
        piece = self._data[self._position : self._position + size]
        self._advance(self._position + size)
        return piece.rstrip()

    def _size_until(self, pattern: re.Pattern[bytes], size: int) -> int:
        """Return the piece's size up to the next match of `pattern`. The search starts after `size` bytes."""
        while True:
            match = pattern.search(self._data, self._position + size)
            assert match is not None
            size = match.start() - self._position
            if match[0] or size > self._max_bytes or not self._read_more():
                return size

    def _line_size(self) -> int:
        """Return the size of the current line if it looks like one complete value, or else 0."""
        if not self._trust_lines or self._in_array:
            return 0
        while (end := self._data.find(b"\n", self._position, self._position + _LONG_LINE_BYTES)) < 0:
            if len(self._data) - self._position >= _LONG_LINE_BYTES:
                return 0
            if not self._read_more():
                end = len(self._data)
                break
        size = end - self._position
        self._ensure_buffered(size + 2)
        end = self._position + size
        closed = self._data.endswith((b"}", b"}\r"), self._position, end)
        return size if closed and not self._data.startswith(_CONTINUATION_STARTS, end + 1) else 0

    def _value_size(self) -> int:
        """Return the size of the current value. An incomplete one ends with its line, or at the next record."""
        size = depth = 0
        while size <= self._max_bytes:
            at = _match_end(_TEXT_BETWEEN_BRACKETS, self._data, self._position + size)
            size = at - self._position
            string_is_incomplete = self._data.startswith(b'"', at) and self._data.find(b"\n", at) < 0
            if string_is_incomplete or len(self._data) - at < _LOOKAHEAD_BYTES:
                if string_is_incomplete and len(self._data) - self._position > self._max_bytes:
                    return len(self._data) - self._position
                if self._read_more():
                    continue
            if at == len(self._data):
                break
            byte = self._data[at]
            if byte == _QUOTE or depth > _MAX_SCANNED_DEPTH:
                return self._size_until(_LINE_END, size)
            if size and self._data[at - 1] in b"\n\0" and _RECORD_START.match(self._data, at):
                break
            depth += 1 if byte in b"{[" else -1
            size += 1
            if depth == 0:
                break
        return size

    def _skip_oversize(self, size: int) -> OversizedPiece:
        """Skip to the next line that starts with a brace, or to the next record."""
        start = self._buffer_offset + self._position
        self._advance(self._position + min(size, self._max_bytes))
        while not (match := _NEXT_RECORD.search(self._data, self._position)):
            self._advance(max(self._position, len(self._data) - _LOOKAHEAD_BYTES))
            if not self._read_more():
                break
        end = match.start() if match else len(self._data)
        self._advance(end)
        return OversizedPiece(start, self._buffer_offset + end - start)


def _match_end(pattern: re.Pattern[bytes], data: bytes, at: int) -> int:
    match = pattern.match(data, at)
    assert match is not None
    return match.end()
