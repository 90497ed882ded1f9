"""Turning the dumps among an import's files into `event` records."""

import codecs
import io
import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import BinaryIO

from collector.config.site import Site
from collector.formatting import counted
from collector.lifecycle.clock import Clock, clock_of
from collector.polling.records import imported_event_record
from slurm.dumps.columns import standard_name
from slurm.dumps.jobs import USED_COLUMNS, JobConverter
from slurm.dumps.recognise import DumpFormat, recognise
from slurm.dumps.rows import JOBCOMP, XDMOD, BadRow, DumpError, Line
from slurm.site import cluster_name
from slurm.states import LOST
from spool.intake.read import RejectionSink, read_range
from spool.intake.unpack import CorruptError, FileContent, content_head
from spool.records.names import CLUSTER, NAME_RULE
from spool.records.record import Record
from spool.text import UTF8_BOM, decode_text

log = logging.getLogger(__name__)

_CHUNK_BYTES = 1 << 20
#: The first bytes of the files of Excel and LibreOffice.
_WORKBOOK_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


class DumpReader:
    """Reads the dumps of one import. It is a `ForeignReader`."""

    def __init__(self, site: Site, timezone: str | None, columns: Sequence[str]) -> None:
        self._site = site
        self._columns = columns
        self._clock = clock_of(site, timezone)
        self._xdmod_clock = self._clock if timezone else Clock.named("UTC")
        self._own_names = site.config.all_cluster_names(site.cluster) | {_name_in_slurm(site)}
        #: The clusters of the jobs so far.
        self.clusters: set[str] = set()
        if unused := [name for name in columns if standard_name(name) not in USED_COLUMNS]:
            log.info("These columns are not used: %s", ", ".join(unused))

    def recognises(self, file: BinaryIO) -> bool:
        try:
            return self._format_of(file) is not None
        except DumpError:
            return True

    def records(self, file: BinaryIO, source: str, rejections: RejectionSink) -> Iterator[Record]:
        try:
            dump = self._format_of(file)
            assert dump is not None
            content = FileContent(file)
            yield from self._records_of_rows(dump, _lines(content), source, rejections)
            if content.truncation_reason:
                raise DumpError(content.truncation_reason)
        except (DumpError, CorruptError) as error:
            rejections.reject_file(str(error), read_range(file))

    def _format_of(self, file: BinaryIO) -> DumpFormat | None:
        """Raises DumpError."""
        head = content_head(file)
        if head.startswith(_WORKBOOK_STARTS):
            raise DumpError(
                "this is a spreadsheet or a zip file. Import the text that sacct printed, or save it as CSV"
            )
        return recognise([decode_text(line) for line in head.removeprefix(UTF8_BOM).splitlines()], self._columns)

    def _records_of_rows(
        self, dump: DumpFormat, lines: Iterator[Line], source: str, rejections: RejectionSink
    ) -> Iterator[Record]:
        clock = self._xdmod_clock if dump.name == XDMOD else self._clock
        converter = JobConverter(dump.name, clock.zone, self._site.config.slurm.sensitive_fields)
        clusters: dict[str, str] = {}
        counts: Counter[str] = Counter()
        for row in dump.rows(lines):
            try:
                if isinstance(row, BadRow):
                    raise ValueError(row.reason)
                job, name = converter.convert(row)
                if name not in clusters:
                    clusters[name] = self._cluster_of(name, names_so_far=list(clusters))
            except ValueError as error:
                rejections.reject(row.line, str(error), [row.text.encode()])
                continue
            job.accounted = dump.name != JOBCOMP
            counts["step" if job.step else "job"] += 1
            counts["unfinished"] += job.state == LOST and not job.step
            self.clusters.add(clusters[name])
            yield imported_event_record(clusters[name], job, dump.name, clock.name)
        _log_summary(source, dump, clock, sorted(set(clusters.values())), counts)

    def _cluster_of(self, name: str, names_so_far: list[str]) -> str:
        """Return the archive's name for the cluster that a row names. Raises ValueError."""
        site = self._site
        if site.cluster_option and name and any(names_so_far):
            raise ValueError(f"the dump has a second cluster, {name[:40]!r}. Import it without --cluster")
        if site.cluster_option or not name or name in self._own_names:
            return site.cluster
        if not CLUSTER.fullmatch(name):
            raise ValueError(f"invalid cluster name {name[:40]!r}. Use --cluster with {NAME_RULE}")
        return name


def _name_in_slurm(site: Site) -> str | None:
    """Return Slurm's name for this cluster. The config may give it another."""
    with suppress(OSError):
        return cluster_name(site.slurm_config) if site.slurm_config else None
    return None


def _lines(content: FileContent) -> Iterator[Line]:
    """Yield the lines of a file. If the file is truncated, its last line is left out, because that may be too."""
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder("utf-8-sig")("backslashreplace"), True)
    first_number, rest = 1, ""
    while chunk := content.read(_CHUNK_BYTES):
        *lines, rest = (rest + decoder.decode(chunk)).split("\n")
        yield from enumerate(lines, first_number)
        first_number += len(lines)
        if len(rest) > _CHUNK_BYTES:
            raise DumpError(f"line {first_number} is longer than any row of a dump, so reading stopped there")
    if not content.truncation_reason:
        yield first_number, (rest + decoder.decode(b"", final=True)).removesuffix("\n")


def _log_summary(source: str, dump: DumpFormat, clock: Clock, clusters: list[str], counts: Counter[str]) -> None:
    rows = f"{counted(counts['job'], 'job')} and {counted(counts['step'], 'step')}"
    owner = f" of cluster {', '.join(clusters)}" if clusters else ""
    log.info("%s: %s%s, in %s format. Time zone: %s", source, rows, owner, dump.name, clock.name)
    if counts["unfinished"]:
        log.info("%s: the end of %s is not in the dump", source, counted(counts["unfinished"], "job"))
