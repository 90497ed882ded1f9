"""Compressing records into zstd frames with checksums, and writing frames into a part."""

import hashlib
import io
import math
from collections.abc import Callable, Iterator

import zstandard

from spool.archive.manifest import Frame, Part
from spool.errors import DamageError

#: A record's time in seconds since the epoch, and its JSON line. It is a plain tuple for speed.
Entry = tuple[float, bytes]

#: A group is the records of one node. Smaller groups share a frame, because a small frame compresses badly.
SHARED_BYTES = 64 << 10
#: Larger groups are split into several frames, so that a reader can check a whole frame before it uses any of it.
FRAME_BYTES = 4 << 20


class Codec:
    """Compresses and decompresses frames. It is not thread-safe."""

    def __init__(self) -> None:
        # Level 1 has a long minimum match, which suits digits. On samples it is both smaller and faster than level 3.
        self._compressor = zstandard.ZstdCompressor(level=1, write_checksum=True)
        self._decompressor = zstandard.ZstdDecompressor()

    def pack(self, entries: list[Entry], nodes: dict[str, int]) -> tuple[bytes, Frame]:
        """Compress entries into one frame. Return its bytes and its description for the manifest."""
        times, lines = zip(*entries, strict=True)
        raw = b"\n".join((*lines, b""))
        data = self._compressor.compress(raw)
        first, last = math.floor(min(times)), math.ceil(max(times))
        return data, Frame(offset=0, size=len(data), raw_size=len(raw), first=first, last=last, nodes=nodes)

    def unpack(self, data: bytes, frame: Frame) -> list[bytes]:
        """Return the frame's lines. Raises DamageError if it is incomplete or does not match the manifest."""
        if len(data) != frame.size:
            raise DamageError(f"the frame at byte {frame.offset} is truncated")
        try:
            header = zstandard.get_frame_parameters(data)
            if header.content_size != frame.raw_size or not header.has_checksum:
                raise zstandard.ZstdError("its header does not match the manifest")
            text = self._decompressor.decompress(data, allow_extra_data=False)
        except zstandard.ZstdError as error:
            raise DamageError(f"the frame at byte {frame.offset} is damaged: {error}") from None
        lines = [line[:-1] for line in io.BytesIO(text)]  # on long lines, this is much faster than `split`
        if text[-1:] not in (b"", b"\n") or len(lines) != sum(frame.nodes.values()):
            raise DamageError(f"the frame at byte {frame.offset} has a different number of records than the manifest")
        return lines


def frame_sized(entries: list[Entry]) -> Iterator[list[Entry]]:
    """Split entries into lists of at most FRAME_BYTES. A larger record gets a list of its own."""
    start = size = 0
    for index, (_, line) in enumerate(entries):
        if size and size + len(line) > FRAME_BYTES:
            yield entries[start:index]
            start, size = index, 0
        size += len(line) + 1
    if size:
        yield entries[start:]


class PartWriter:
    """Writes one part from the records of each node, in the order in which they are added."""

    def __init__(self, kind: str, write: Callable[[bytes], object], codec: Codec) -> None:
        self._part = Part(type=kind, size=0, sha256="", records=0, frames=[])
        self._write = write
        self._codec = codec
        self._hash = hashlib.sha256()
        self._shared: list[Entry] = []
        self._shared_nodes: dict[str, int] = {}
        self._shared_bytes = 0

    def add(self, node: str, entries: list[Entry], jobs: list[int] | None = None) -> None:
        size = sum(len(line) + 1 for _, line in entries)
        if size >= SHARED_BYTES:
            for frame_entries in frame_sized(entries):
                data, frame = self._codec.pack(frame_entries, {node: len(frame_entries)})
                frame.jobs = jobs
                self.add_frame(data, frame)
        elif entries:
            self._shared += entries
            self._shared_nodes[node] = len(entries)
            self._shared_bytes += size
            if self._shared_bytes >= 2 * SHARED_BYTES:
                self._write_shared_frame()

    def add_frame(self, data: bytes, frame: Frame) -> None:
        self._write_shared_frame()
        frame.offset = self._part.size
        self._write(data)
        self._hash.update(data)
        self._part.size += len(data)
        self._part.records += sum(frame.nodes.values())
        self._part.frames.append(frame)

    def _write_shared_frame(self) -> None:
        entries, nodes = self._shared, self._shared_nodes
        if entries:
            self._shared, self._shared_nodes, self._shared_bytes = [], {}, 0
            self.add_frame(*self._codec.pack(entries, nodes))

    def finish(self) -> Part:
        self._write_shared_frame()
        self._part.sha256 = self._hash.hexdigest()
        return self._part
