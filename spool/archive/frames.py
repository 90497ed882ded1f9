"""Records as checksummed zstd frames."""

import hashlib
import math
from collections.abc import Callable, Iterator

import zstandard

from spool.archive.manifest import Frame, Part
from spool.errors import DamageError

#: A record's time and its line.
Entry = tuple[float, bytes]

#: Groups below this share a frame, since a small frame compresses badly.
SHARED_BYTES = 64 << 10
#: Groups above this are cut, so that a reader can check a whole frame before it uses any of it.
FRAME_BYTES = 4 << 20


class Codec:
    """For one thread at a time."""

    def __init__(self) -> None:
        # Level 1's long minimum match suits digits: on samples it beats level 3 in size and in speed.
        self._compressor = zstandard.ZstdCompressor(level=1, write_checksum=True)
        self._decompressor = zstandard.ZstdDecompressor()

    def pack(self, entries: list[Entry], nodes: dict[str, int]) -> tuple[bytes, Frame]:
        times, lines = zip(*entries, strict=True)
        raw = b"\n".join((*lines, b""))
        data = self._compressor.compress(raw)
        return data, Frame(0, len(data), len(raw), math.floor(min(times)), math.ceil(max(times)), nodes)

    def unpack(self, data: bytes, frame: Frame) -> list[bytes]:
        """The frame's lines. Raises DamageError unless it is whole and as its manifest says."""
        if len(data) != frame.size:
            raise DamageError(f"the frame at byte {frame.offset} is cut short")
        try:
            header = zstandard.get_frame_parameters(data)
            if header.content_size != frame.raw_size or not header.has_checksum:
                raise zstandard.ZstdError("its header is not as the manifest says")
            lines = self._decompressor.decompress(data, allow_extra_data=False).split(b"\n")
        except zstandard.ZstdError as error:
            raise DamageError(f"the frame at byte {frame.offset} is damaged: {error}") from None
        if lines.pop() or len(lines) != sum(frame.nodes.values()):
            raise DamageError(f"the frame at byte {frame.offset} has not the records that the manifest lists")
        return lines


def frame_sized(entries: list[Entry]) -> Iterator[list[Entry]]:
    start = size = 0
    for index, (_, line) in enumerate(entries):
        if size and size + len(line) > FRAME_BYTES:
            yield entries[start:index]
            start, size = index, 0
        size += len(line) + 1
    if size:
        yield entries[start:]


class PartWriter:
    """Builds one part from the nodes' groups, in the order given."""

    def __init__(self, kind: str, write: Callable[[bytes], object], codec: Codec) -> None:
        self._part = Part(kind, 0, "", 0, [])
        self._write = write
        self._codec = codec
        self._hash = hashlib.sha256()
        self._shared: list[Entry] = []
        self._shared_nodes: dict[str, int] = {}
        self._shared_bytes = 0

    def add(self, node: str, entries: list[Entry], jobs: list[int] | None = None) -> None:
        size = sum(len(line) + 1 for _, line in entries)
        if size >= SHARED_BYTES:
            for some in frame_sized(entries):
                data, frame = self._codec.pack(some, {node: len(some)})
                frame.jobs = jobs
                self.add_frame(data, frame)
        elif entries:
            self._shared += entries
            self._shared_nodes[node] = len(entries)
            self._shared_bytes += size
            if self._shared_bytes >= 2 * SHARED_BYTES:
                self._close_shared()

    def add_frame(self, data: bytes, frame: Frame) -> None:
        self._close_shared()
        frame.offset = self._part.size
        self._write(data)
        self._hash.update(data)
        self._part.size += len(data)
        self._part.records += sum(frame.nodes.values())
        self._part.frames.append(frame)

    def _close_shared(self) -> None:
        entries, nodes = self._shared, self._shared_nodes
        if entries:
            self._shared, self._shared_nodes, self._shared_bytes = [], {}, 0
            self.add_frame(*self._codec.pack(entries, nodes))

    def finish(self) -> Part:
        self._close_shared()
        self._part.sha256 = self._hash.hexdigest()
        return self._part
