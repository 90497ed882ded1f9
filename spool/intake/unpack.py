"""Reading a file as UTF-8 bytes, even if it is compressed or in UTF-16. The format is detected from the content."""

import gzip
import io
import itertools
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import BinaryIO, NamedTuple

import zstandard

from spool.text import UTF16_WITHOUT_BOM, is_utf16, looks_like_utf16_without_bom, utf16_to_utf8

_CHUNK_BYTES = 1 << 20
_HEAD_BYTES = 1 << 16
# zstandard's decompressobj does not limit its output, and one kilobyte of input can expand to 32 MiB.
_ZSTD_INPUT_BYTES = 1024


class _ExpansionLimit(NamedTuple):
    """A file that expands beyond both of these is rejected as a decompression bomb."""

    ratio: int
    size_bytes: int


_STREAMING_LIMIT = _ExpansionLimit(ratio=2000, size_bytes=256 << 20)
_IN_MEMORY_LIMIT = _ExpansionLimit(ratio=500, size_bytes=4 << 20)


class _TruncatedError(Exception):
    """The stream ends early. The data before that point is valid."""


class CorruptError(Exception):
    """The file is damaged or cannot be decoded, so none of its content can be used."""


def _zstd(file: BinaryIO) -> Iterator[bytes]:
    decompressor = zstandard.ZstdDecompressor()
    frame = None
    try:
        while block := file.read(_CHUNK_BYTES):
            for start in range(0, len(block), _ZSTD_INPUT_BYTES):
                data = block[start : start + _ZSTD_INPUT_BYTES]
                while data:
                    frame = frame or decompressor.decompressobj()
                    yield frame.decompress(data)
                    if not frame.eof:
                        break
                    data = frame.unused_data
                    frame = None
    except zstandard.ZstdError as error:
        raise CorruptError(f"the zstd data is damaged ({error})") from None
    if frame is not None:
        raise _TruncatedError("the zstd data is truncated")


def _gzip(file: BinaryIO) -> Iterator[bytes]:
    try:
        with gzip.GzipFile(fileobj=file) as stream:
            while chunk := stream.read1(_CHUNK_BYTES):
                yield chunk
    except EOFError:
        raise _TruncatedError("the gzip data is truncated") from None
    except (gzip.BadGzipFile, zlib.error) as error:
        raise CorruptError(f"the gzip data is damaged ({error})") from None


def _decompressed(file: BinaryIO, head: bytes) -> Iterator[bytes] | None:
    """Return the decompressed chunks of a file that starts with `head`, or None if it is not compressed."""
    if head.startswith(b"\x1f\x8b"):
        return _gzip(file)
    is_skippable_zstd_frame = head[1:4] == b"\x2a\x4d\x18" and head[0] & 0xF0 == 0x50
    if is_skippable_zstd_frame or head.startswith(b"\x28\xb5\x2f\xfd"):
        return _zstd(file)
    return None


class FileContent:
    """The content of a seekable file. Raises CorruptError.

    A compressed file is first decompressed once as a test, because its checksum is at the end.
    """

    def __init__(self, file: BinaryIO, limit: _ExpansionLimit = _STREAMING_LIMIT) -> None:
        #: Why the content ends early, or None if it is complete.
        self.truncation_reason: str | None = None
        #: The file's size, or None if it is not compressed.
        self.compressed_size: int | None = None
        self._file = file
        self._first = file.read(_CHUNK_BYTES)
        self._chunks: Iterator[bytes] | None = None
        if chunks := _decompressed(file, self._first):
            self._test_decompression(chunks, limit)
            file.seek(0)
            self._chunks = _decompressed(file, self._first)
            self._first = b""
            self._first = self.read(_CHUNK_BYTES)
        if looks_like_utf16_without_bom(self._first):
            raise CorruptError(UTF16_WITHOUT_BOM)
        if is_utf16(self._first):
            self._chunks = self._converted_from_utf16(self._first, self._chunks)
            self._first = b""
        #: Whether the content is the file's own bytes, so that offsets in the two are the same.
        self.verbatim = self._chunks is None

    def _test_decompression(self, chunks: Iterator[bytes], limit: _ExpansionLimit) -> None:
        self.compressed_size = self._file.seek(0, io.SEEK_END)
        max_bytes = max(limit.size_bytes, self.compressed_size * limit.ratio)
        self._file.seek(0)
        size = 0
        try:
            for chunk in chunks:
                size += len(chunk)
                if size > max_bytes:
                    raise CorruptError(
                        f"the file expands to more than {limit.ratio} times its size. Decompress it first"
                    )
        except _TruncatedError as error:
            self.truncation_reason = str(error)

    def _converted_from_utf16(self, first: bytes, rest: Iterator[bytes] | None) -> Iterator[bytes]:
        rest = rest or iter(lambda: self._file.read(_CHUNK_BYTES), b"")
        try:
            yield from utf16_to_utf8(itertools.chain([first], rest))
        except UnicodeDecodeError:
            self.truncation_reason = "the UTF-16 text is truncated"

    def read(self, size: int) -> bytes:
        """Return about `size` bytes, or no bytes at the end."""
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
        except _TruncatedError:
            pass  # the test decompression has already set `truncation_reason`
        return b"".join(parts)


def content_head(file: BinaryIO) -> bytes:
    """Return the start of a file's content, and go back to the start of the file. This does not look for damage."""
    head = file.read(_HEAD_BYTES)
    file.seek(0)
    if chunks := _decompressed(file, head):
        head = b""
        with suppress(CorruptError, _TruncatedError):
            for chunk in chunks:
                head += chunk
                if len(head) >= _HEAD_BYTES:
                    break
        file.seek(0)
    head = head[:_HEAD_BYTES]
    return head.decode("utf-16", "replace").encode() if is_utf16(head) else head


def unpack_in_memory(data: bytes) -> tuple[bytes, str | None]:
    """Return the content of a file that is in memory, and why it ends early if it does. Raises CorruptError."""
    content = FileContent(io.BytesIO(data), _IN_MEMORY_LIMIT)
    if not content.verbatim:
        data = b"".join(iter(lambda: content.read(_CHUNK_BYTES), b""))
    return data, content.truncation_reason
