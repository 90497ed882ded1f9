"""Cutting a stream into JSON values: one a line, pretty-printed, back to back, or in an array.

Nothing is parsed here. What is no value comes out as a piece too, so that no byte is dropped unseen.
"""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

_CHUNK = 1 << 20
_LONG_LINE = 4 << 20
_LOOKAHEAD = 256
#: Far beyond any limit on nesting. Brackets are counted one by one, which is slow.
_HOPELESS_DEPTH = 10_000

_FILLER = re.compile(rb"(?:[\s\x00,\x1e]++|\xef\xbb\xbf)*+")
_ARRAY = re.compile(rb"\[\s*+[{\]]")
_PLAIN = re.compile(rb'(?:[^"{}\[\]]++|"(?:[^"\\\n]++|\\[^\n])*+")*+')
_RECORD_START = re.compile(rb'\{\s*+"(?:meta|data|errors)"\s*+:')
_RESUME = re.compile(rb'\n\{|\{\s*+"meta"\s*+:')
_LINE_END = re.compile(rb"\n|\Z")
_ELEMENT_END = re.compile(rb"[\n,\]]|\Z")
_CONTINUES = (b" ", b"\t", b",", b"}", b"]", b'"')


class Oversize(NamedTuple):
    """A piece beyond the size limit, of which only the place is known."""

    offset: int
    size: int


class Splitter:
    """Yields (line number, piece). With `trust_lines`, a line in braces is taken for one value unscanned."""

    def __init__(self, read: Callable[[int], bytes], limit: int, trust_lines: bool = True) -> None:
        self._read = read
        self._limit = limit
        self._trust_lines = trust_lines
        self._data = b""
        self._at = 0
        self._offset = 0
        self._line = 1
        self._in_array = False
        self._ended = False

    def __iter__(self) -> Iterator[tuple[int, bytes | Oversize]]:
        while self._skip_filler():
            if self._trust_lines:
                data, at = self._data, self._at
                while data[at] == 0x7B:
                    end = data.find(b"\n", at, at + self._limit)
                    if end < 0 or data[end - 1 : end + 2] != b"}\n{":
                        break
                    yield self._line, data[at:end]
                    self._line += 1
                    self._at = at = end + 1
            line = self._line
            piece = self._next_piece()
            if piece is not None:
                yield line, piece

    def _more(self) -> bool:
        """Read on, dropping what lies before `_at`."""
        if self._ended:
            return False
        held = len(self._data) - self._at
        chunk = self._read(max(_CHUNK, min(held, self._limit - held + _CHUNK)))
        if not chunk:
            self._ended = True
            return False
        self._offset += self._at
        self._data, self._at = self._data[self._at :] + chunk, 0
        return True

    def _have(self, size: int) -> None:
        while len(self._data) - self._at < size and self._more():
            pass

    def _advance(self, end: int) -> None:
        self._line += self._data.count(b"\n", self._at, end)
        self._at = end

    def _skip_filler(self) -> bool:
        while True:
            self._have(_LOOKAHEAD)
            end = _end(_FILLER, self._data, self._at)
            if end == self._at:
                return end < len(self._data)
            self._advance(end)

    def _next_piece(self) -> bytes | Oversize | None:
        self._have(_LOOKAHEAD)
        first = self._data[self._at]
        if (first == 0x5D) if self._in_array else _ARRAY.match(self._data, self._at):
            self._in_array = not self._in_array
            self._at += 1
            return None
        if first == 0x7B:
            size = self._whole_line() or self._value()
        else:
            size = self._until(_ELEMENT_END if self._in_array else _LINE_END, 1)
        if size > self._limit:
            return self._skip_oversize(size)
        piece = self._data[self._at : self._at + size]
        self._advance(self._at + size)
        return piece.rstrip()

    def _until(self, pattern: re.Pattern[bytes], size: int) -> int:
        """The piece's size up to the next match, from `size` on."""
        while True:
            match = pattern.search(self._data, self._at + size)
            assert match is not None
            size = match.start() - self._at
            if match[0] or size > self._limit or not self._more():
                return size

    def _whole_line(self) -> int:
        if not self._trust_lines or self._in_array:
            return 0
        while (end := self._data.find(b"\n", self._at, self._at + _LONG_LINE)) < 0:
            if len(self._data) - self._at >= _LONG_LINE:
                return 0
            if not self._more():
                end = len(self._data)
                break
        size = end - self._at
        self._have(size + 2)
        end = self._at + size
        closed = self._data.endswith((b"}", b"}\r"), self._at, end)
        return size if closed and not self._data.startswith(_CONTINUES, end + 1) else 0

    def _value(self) -> int:
        """The size of the value at `_at`. A torn one ends with its line, or where the next record starts."""
        size = depth = 0
        while size <= self._limit:
            at = _end(_PLAIN, self._data, self._at + size)
            size = at - self._at
            cut_string = self._data.startswith(b'"', at) and self._data.find(b"\n", at) < 0
            if cut_string or len(self._data) - at < _LOOKAHEAD:
                if cut_string and len(self._data) - self._at > self._limit:
                    return len(self._data) - self._at
                if self._more():
                    continue
            if at == len(self._data):
                break
            byte = self._data[at]
            if byte == 0x22 or depth > _HOPELESS_DEPTH:
                return self._until(_LINE_END, size)
            if size and self._data[at - 1] in b"\n\0" and _RECORD_START.match(self._data, at):
                break
            depth += 1 if byte in b"{[" else -1
            size += 1
            if depth == 0:
                break
        return size

    def _skip_oversize(self, size: int) -> Oversize:
        """Pass over everything up to the next line that starts with a brace, or the next record."""
        start = self._offset + self._at
        self._advance(self._at + min(size, self._limit))
        while not (match := _RESUME.search(self._data, self._at)):
            self._advance(max(self._at, len(self._data) - _LOOKAHEAD))
            if not self._more():
                break
        end = match.start() if match else len(self._data)
        self._advance(end)
        return Oversize(start, self._offset + end - start)


def _end(pattern: re.Pattern[bytes], data: bytes, at: int) -> int:
    match = pattern.match(data, at)
    assert match is not None
    return match.end()
