"""Reading a whole file of hardware errors or sensor readings. The format is detected from the content."""

import importlib
import io
import itertools
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO, Self, cast

from collector.config.site import Site
from collector.hardware.context import Context, Reader
from collector.hardware.fault_record import record_of
from collector.hardware.gather import faults_in
from collector.hardware.locations import node_map
from collector.hardware.registers import Decoder
from collector.hardware.repeated_hour import FirstHourRecords
from collector.lifecycle.clock import clock_of
from spool.errors import UsageError, explain
from spool.intake.unpack import CorruptError, FileContent, unpack_in_memory
from spool.records.base import NodeAttributes
from spool.records.hardware import Hardware
from spool.text import UTF8_BOM, decode_text, path_text

#: The modules that implement `Reader`, in the order in which they are tried. Any other file is read as a kernel log.
READERS = ("xids", "redfish", "mlxlink", "sedc", "ipmi")
#: The field `log` of a fault that was read from a file.
FILE_LOG = "file"
_CHUNK_BYTES = 1 << 18
#: How much of a file is used to detect its format.
_HEAD_BYTES = 1 << 16


def _find_reader(head: bytes) -> Reader | None:
    """Return the reader for a file that starts with these bytes, or None if the file is a log."""
    text = decode_text(head[:_HEAD_BYTES].removeprefix(UTF8_BOM))
    for name in READERS:
        reader = cast(Reader, importlib.import_module(f"collector.hardware.{name}"))
        if reader.recognises(text):
            return reader
    return None


def _chunks_of_whole_lines(content: FileContent, first_chunk: bytes, max_line_bytes: int) -> Iterator[bytes]:
    """Yield the content in chunks that end at a line end. A line longer than `max_line_bytes` is split."""
    lines_end_with_cr = b"\n" not in first_chunk.rstrip(b"\n") and b"\r" in first_chunk
    rest = b""
    for chunk in itertools.chain([first_chunk], iter(lambda: content.read(_CHUNK_BYTES), b"")):
        data = rest + (chunk.replace(b"\r", b"\n") if lines_end_with_cr else chunk)
        end = data.rfind(b"\n") + 1
        if not end and len(data) > max_line_bytes:
            end = len(data)
        rest = data[end:]
        yield data[:end]
    yield rest


def _without_no_break_spaces(data: bytes) -> bytes:
    """Replace no-break spaces, which a log has if it was copied from a ticket or a web page."""
    # A search for one byte is much faster than a replacement that finds nothing.
    return data.replace(b"\xc2\xa0", b" ") if b"\xa0" in data else data


@dataclass
class HardwareFileReader:
    """Reads hardware files with a site's register maps, lists of names and defaults."""

    decoder: Decoder
    context: Context
    max_line_bytes: int
    first_hour: FirstHourRecords | None = None

    @classmethod
    def of(cls, site: Site, context: Context, maps: Iterable[Path] = (), names: Iterable[Path] = ()) -> Self:
        """Load the maps and lists of names in the site's config, and then those given here. Raises UsageError."""
        config = site.config.hardware
        decoder = Decoder([*map(site.path, config.maps), *maps])
        instance = cls(decoder, context, site.store.limits.record_bytes, FirstHourRecords(site, context.clock))

        def raise_error(message: str) -> None:
            raise UsageError(message)

        for path in (*map(site.path, config.names), *names):
            if is_names_file(path):
                list(instance.read(path, raise_error))  # fills `context.names`
            elif nodes := _read_node_map(path):
                context.nodes |= nodes
            else:
                raise UsageError(
                    f"{path}: invalid list of names. Use a CSV file of Xids, a dump of SEDC scan IDs, "
                    "a Redfish message registry, or lines with a node name and its cname or xname"
                )
        return instance

    def is_archived_elsewhere(self, record: NodeAttributes) -> bool:
        """Return whether a record must not be archived, because the archive has it under another hour."""
        return self.first_hour is not None and isinstance(record, Hardware) and self.first_hour.has(record)

    def read(self, path: Path, add_error: Callable[[str], None]) -> Iterator[NodeAttributes]:
        """Yield the records in a file, and pass its errors to `add_error`. The path `-` means standard input."""
        name = path_text(path)
        try:
            with ExitStack() as stack:
                file: BinaryIO = sys.stdin.buffer if str(path) == "-" else stack.enter_context(path.open("rb"))
                if file.seekable():
                    modified = os.fstat(file.fileno()).st_mtime
                else:
                    modified = time.time()
                    copy = stack.enter_context(tempfile.TemporaryFile())
                    shutil.copyfileobj(file, copy)
                    copy.seek(0)
                    file = copy
                context = replace(self.context, modified=modified, add_error=lambda text: add_error(f"{name} {text}"))
                content = FileContent(file)
                yield from self._records(content, context)
                if content.truncation_reason:
                    add_error(f"{name}: {content.truncation_reason}")
        except OSError as error:
            add_error(path_text(explain(error)))
        except (ValueError, CorruptError) as error:
            add_error(f"{name}: {error}")

    def _records(self, content: FileContent, context: Context) -> Iterator[NodeAttributes]:
        first_chunk = content.read(_CHUNK_BYTES).removeprefix(UTF8_BOM)
        chunks = _chunks_of_whole_lines(content, first_chunk, self.max_line_bytes)
        if reader := _find_reader(first_chunk):
            lines = (decode_text(line) for chunk in chunks for line in io.BytesIO(chunk))
            yield from reader.read(lines, context)
        else:
            for fault in faults_in(map(_without_no_break_spaces, chunks), context):
                yield record_of(fault, self.decoder, context, FILE_LOG)


def _read_node_map(path: Path) -> dict[str, str]:
    """Return the node names in a file by cname or xname. Raises UsageError if the file is damaged."""
    try:
        data, truncation = unpack_in_memory(path.read_bytes())
    except CorruptError as error:
        raise UsageError(f"{path}: {error}") from None
    if truncation:
        raise UsageError(f"{path}: {truncation}")
    return node_map(decode_text(data).splitlines())


def is_names_file(path: Path) -> bool:
    """Return whether a file lists the names of Xids, SEDC scan IDs or Redfish messages.

    The result for a pipe is False, because a pipe cannot be read twice.
    """
    if not path.is_file():
        return False
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    try:
        head, _ = unpack_in_memory(head)
    except CorruptError:
        return False
    reader = _find_reader(head)
    return reader is not None and reader.lists_names(decode_text(head.removeprefix(UTF8_BOM)))


def site_file_reader(site: Site, node: str = "", timezone: str | None = None) -> HardwareFileReader:
    """Return a file reader that uses only the site's config. Raises UsageError."""
    return HardwareFileReader.of(site, Context(site.cluster, node, clock_of(site, timezone)))
