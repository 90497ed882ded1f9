"""The plain UTF-8 bytes of a file that may be compressed or in UTF-16. The content tells, not the name."""

import gzip
import io
import itertools
import zlib
from collections.abc import Iterator
from typing import BinaryIO

import zstandard

from spool.text import is_utf16, utf16_to_utf8

_CHUNK = 1 << 20
# zstandard's decompressobj has no bound on its output, and a kilobyte can hold 32 MiB.
_ZSTD_BITE = 1024
#: A bomb unpacks to over so many times its size, and to over so many bytes. What is held whole may have less.
_STREAMED, _HELD = (2000, 256 << 20), (500, 4 << 20)


class CutShortError(Exception):
    """The stream ends early. What came before is sound."""


class CorruptError(Exception):
    """Nothing that came from the stream can be trusted."""


def _zstd(file: BinaryIO) -> Iterator[bytes]:
    decompressor = zstandard.ZstdDecompressor()
    frame = None
    try:
        while block := file.read(_CHUNK):
            for start in range(0, len(block), _ZSTD_BITE):
                data = block[start : start + _ZSTD_BITE]
                while data:
                    frame = frame or decompressor.decompressobj()
                    yield frame.decompress(data)
                    data, frame = (frame.unused_data, None) if frame.eof else (b"", frame)
    except zstandard.ZstdError as error:
        raise CorruptError(f"the zstd data is damaged ({error})") from None
    if frame is not None:
        raise CutShortError("the zstd data is cut short")


def _gzip(file: BinaryIO) -> Iterator[bytes]:
    try:
        with gzip.GzipFile(fileobj=file) as stream:
            while chunk := stream.read1(_CHUNK):
                yield chunk
    except EOFError:
        raise CutShortError("the gzip data is cut short") from None
    except (gzip.BadGzipFile, zlib.error) as error:
        raise CorruptError(f"the gzip data is damaged ({error})") from None


def _unpacked(file: BinaryIO, head: bytes) -> Iterator[bytes] | None:
    if head.startswith(b"\x1f\x8b"):
        return _gzip(file)
    skippable = head[1:4] == b"\x2a\x4d\x18" and head[0] & 0xF0 == 0x50
    return _zstd(file) if skippable or head.startswith(b"\x28\xb5\x2f\xfd") else None


class Content:
    """A seekable file's content. A compressed file is tried whole first, since its checksum comes last.

    Raises CorruptError. `cut` says why the content ends early, if it does. With `verbatim`, offsets in the
    content are offsets in the file.
    """

    def __init__(self, file: BinaryIO, bomb: tuple[int, int] = _STREAMED) -> None:
        self.cut: str | None = None
        self.packed_size: int | None = None
        self._file = file
        self._first = file.read(_CHUNK)
        self._chunks: Iterator[bytes] | None = None
        if trial := _unpacked(file, self._first):
            self._try(trial, *bomb)
            file.seek(0)
            self._chunks = _unpacked(file, self._first)
            self._first = b""
            self._first = self.read(_CHUNK)
        if is_utf16(self._first):
            self._chunks = self._transcoded(self._first, self._chunks)
            self._first = b""
        self.verbatim = self._chunks is None

    def _try(self, chunks: Iterator[bytes], ratio: int, least_bytes: int) -> None:
        self.packed_size = self._file.seek(0, 2)
        limit = max(least_bytes, self.packed_size * ratio)
        self._file.seek(0)
        size = 0
        try:
            for chunk in chunks:
                size += len(chunk)
                if size > limit:
                    raise CorruptError(f"it unpacks to over {ratio} times its size; unpack it first")
        except CutShortError as error:
            self.cut = str(error)

    def _transcoded(self, first: bytes, rest: Iterator[bytes] | None) -> Iterator[bytes]:
        try:
            yield from utf16_to_utf8(itertools.chain([first], rest or iter(lambda: self._file.read(_CHUNK), b"")))
        except UnicodeDecodeError:
            self.cut = "the UTF-16 text is cut short"

    def read(self, size: int) -> bytes:
        """About `size` bytes, or none at the end."""
        if self._first:
            data, self._first = self._first, b""
            return data
        if self._chunks is None:
            return self._file.read(size)
        parts = []
        try:
            for chunk in self._chunks:
                parts.append(chunk)
                size -= len(chunk)
                if size <= 0:
                    break
        except CutShortError:
            pass  # the trial has set `cut`
        return b"".join(parts)


def whole_content(data: bytes) -> tuple[bytes, str | None]:
    """The content of a file held in memory, and why it ends early if it does. Raises CorruptError."""
    content = Content(io.BytesIO(data), _HELD)
    return data if content.verbatim else b"".join(iter(lambda: content.read(_CHUNK), b"")), content.cut
