"""Reading a whole file of any kind that tells of hardware. The content says which."""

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
from typing import Any, BinaryIO, Self

from collector.config.site import Site
from collector.hardware.context import Context
from collector.hardware.faults import record_of
from collector.hardware.gather import faults_in
from collector.hardware.locations import node_map
from collector.hardware.registers import Decoder
from collector.lifecycle.clock import clock_of
from spool.errors import UsageError, explain
from spool.intake.unpack import Content, CorruptError, whole_content
from spool.records.base import NodeAttributes
from spool.text import UTF8_BOM, decode_text, path_text

#: Each is a `Reader`. What none of them claims is a log.
READERS = ("xids", "redfish", "mlxlink", "sedc", "ipmi")
FILE_LOG = "file"
_CHUNK, _HEAD = 1 << 18, 1 << 16


def _reader(head: bytes) -> Any:
    text = decode_text(head[:_HEAD].removeprefix(UTF8_BOM))
    modules = (importlib.import_module(f"collector.hardware.{name}") for name in READERS)
    return next((module for module in modules if module.claims(text)), None)


def _whole_lines(content: Content, first: bytes, most_bytes: int) -> Iterator[bytes]:
    """Stretches that end where a line does. A line that is longer than `most_bytes` is cut."""
    rest, old_mac = b"", b"\n" not in first.rstrip(b"\n") and b"\r" in first
    for chunk in itertools.chain([first], iter(lambda: content.read(_CHUNK), b"")):
        data = rest + (chunk.replace(b"\r", b"\n") if old_mac else chunk)
        end = data.rfind(b"\n") + 1 or (len(data) if len(data) > most_bytes else 0)
        rest = data[end:]
        yield data[:end]
    yield rest


@dataclass
class Decoding:
    """A site's maps and names, and what its files leave unsaid."""

    decoder: Decoder
    context: Context
    most_bytes: int

    @classmethod
    def of(cls, site: Site, context: Context, maps: Iterable[Path] = (), names: Iterable[Path] = ()) -> Self:
        """Raises UsageError."""
        config = site.config.hardware
        decoding = cls(Decoder([*map(site.path, config.maps), *maps]), context, site.store.limits.record_bytes)

        def refuse(problem: str) -> None:
            raise UsageError(problem)

        for path in (*map(site.path, config.names), *names):
            if is_names(path):
                list(decoding.read(path, refuse))
            elif found := _nodes_in(path):
                context.nodes |= found
            else:
                refuse(f"{path} is no list of Xids, SEDC scan ids, Redfish messages, or nodes and their places")
        return decoding

    def read(self, path: Path, complain: Callable[[str], None]) -> Iterator[NodeAttributes]:
        """`-` is the standard input."""
        name = path_text(path)
        try:
            with ExitStack() as stack:
                file: BinaryIO = sys.stdin.buffer if str(path) == "-" else stack.enter_context(path.open("rb"))
                modified = os.fstat(file.fileno()).st_mtime if file.seekable() else time.time()
                if not file.seekable():
                    shutil.copyfileobj(file, file := stack.enter_context(tempfile.TemporaryFile()))
                    file.seek(0)
                context = replace(self.context, modified=modified, complain=lambda text: complain(f"{name} {text}"))
                content = Content(file)
                yield from self._records(content, context)
                if content.cut:
                    complain(f"{name}: {content.cut}")
        except OSError as error:
            complain(path_text(explain(error)))
        except (ValueError, CorruptError) as error:
            complain(f"{name}: {error}")

    def _records(self, content: Content, context: Context) -> Iterator[NodeAttributes]:
        first = content.read(_CHUNK).removeprefix(UTF8_BOM)
        stretches = _whole_lines(content, first, self.most_bytes)
        if reader := _reader(first):
            lines = (decode_text(line) for data in stretches for line in io.BytesIO(data))
            yield from reader.read(lines, context)
            return
        # What is pasted from a ticket or a web page has no-break spaces.
        # A log that was pasted from a page has no-break spaces. Looking for one byte is much the quicker.
        plain = (data.replace(b"\xc2\xa0", b" ") if b"\xa0" in data else data for data in stretches)
        for fault in faults_in(plain, context):
            yield record_of(fault, self.decoder, context, FILE_LOG)


def _nodes_in(path: Path) -> dict[str, str]:
    try:
        data, cut = whole_content(path.read_bytes())
    except CorruptError as error:
        cut = str(error)
    if cut:
        raise UsageError(f"{path}: {cut}")
    return node_map(decode_text(data).splitlines())


def is_names(path: Path) -> bool:
    """A pipe cannot be looked at twice, and so is none."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        head = file.read(_HEAD)
    try:
        head = whole_content(head)[0]
    except CorruptError:
        return False
    reader = _reader(head)
    return hasattr(reader, "is_names") and bool(reader.is_names(decode_text(head.removeprefix(UTF8_BOM))))


def site_decoding(site: Site, node: str = "", timezone: str | None = None) -> Decoding:
    return Decoding.of(site, Context(site.cluster, node, clock_of(site, timezone)))
