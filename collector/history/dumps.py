"""Turning the dumps among an import's files into `event` records."""

import codecs
import io
import logging
import re
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import BinaryIO

from collector.archive.reader import Archive
from collector.config.site import Site
from collector.formatting import counted
from collector.history.clusters import ClusterChooser
from collector.history.events_by_job import EventsByJob
from collector.history.zones import ZoneCheck
from collector.lifecycle.clock import Clock, clock_of
from collector.polling.records import imported_event_record
from slurm.dumps.columns import unabbreviated
from slurm.dumps.jobs import USED_COLUMNS, JobConverter
from slurm.dumps.recognise import DumpFormat, recognise
from slurm.dumps.rows import JOBCOMP, XDMOD, BadRow, DumpError, Line
from slurm.dumps.stand_ins import FIRST_STAND_IN
from slurm.states import LOST
from spool.intake.read import RejectionSink, read_range
from spool.intake.unpack import CorruptError, FileContent, content_head
from spool.records.event import PolledJob
from spool.records.record import Record
from spool.records.times import moment
from spool.text import UTF8_BOM, decode_text

log = logging.getLogger(__name__)

_CHUNK_BYTES = 1 << 20
_DECOMPRESS = "Decompress it first. Only gzip and zstd are read"
#: What the content of some files that cannot be read starts with, and the reason.
_UNREADABLE_FORMATS = {
    rb"PK\x03\x04|\xd0\xcf\x11\xe0": (
        "this is a spreadsheet or a zip file. Import the text that sacct printed, or save it as CSV"
    ),
    rb"\xfd7zXZ\x00": f"this is an xz file. {_DECOMPRESS}",
    rb"BZh[1-9]": f"this is a bzip2 file. {_DECOMPRESS}",
    rb"(?s).{257}ustar(?:\x00|  \x00)": "this is a tar file. Extract it first",
}


class DumpReader:
    """Reads the dumps of one import. It is a `ForeignReader`. Each event is also added to `copies`."""

    def __init__(
        self, site: Site, timezone: str | None, columns: Sequence[str], copies: EventsByJob | None = None
    ) -> None:
        self._site = site
        self._copies = copies
        self._columns = columns
        self._clock = clock_of(site, timezone)
        self._xdmod_clock = self._clock if timezone else Clock.named("UTC")
        self._archive = Archive.of(site).without_reporting()
        self._cluster_chooser = ClusterChooser(site, self._archive)
        self._zone_check = ZoneCheck()
        self._skipped_files: set[str] = set()
        #: The clusters of the jobs so far.
        self.clusters = self._cluster_chooser.chosen
        if unused := [name for name in columns if unabbreviated(name) not in USED_COLUMNS]:
            log.info("These columns are not used: %s", ", ".join(unused))

    def recognises(self, file: BinaryIO) -> bool:
        try:
            return self._format_of(file) is not None
        except DumpError:
            return True

    def selects(self, file: BinaryIO, source: str) -> bool:
        try:
            return self._format_of(file) is not None
        except DumpError:
            self._skipped_files.add(source)
            return False

    def log_notes(self) -> None:
        """Log what is known only when all files have been imported."""
        if self._skipped_files:
            log.info(
                "Skipped %s that may hold jobs but cannot be read. To see why, import a file by its name: %s",
                counted(len(self._skipped_files), "file"),
                ", ".join(sorted(self._skipped_files)),
            )
        self._zone_check.warn_of_copies(self._archive)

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
        for start, reason in _UNREADABLE_FORMATS.items():
            if re.match(start, head):
                raise DumpError(reason)
        return recognise([decode_text(line) for line in head.removeprefix(UTF8_BOM).splitlines()], self._columns)

    def _records_of_rows(
        self, dump: DumpFormat, lines: Iterator[Line], source: str, rejections: RejectionSink
    ) -> Iterator[Record]:
        clock = self._xdmod_clock if dump.name == XDMOD else self._clock
        converter = JobConverter(dump.name, clock.zone, self._site.config.slurm.sensitive_fields)
        clusters: dict[str, str] = {}
        counts: Counter[str] = Counter()
        now = moment(time.time())
        for row in dump.rows(lines):
            try:
                if isinstance(row, BadRow):
                    raise ValueError(row.reason)
                job, name = converter.convert(row)
                if name not in clusters:
                    clusters[name] = self._cluster_chooser.choose(name)
            except DumpError:
                raise
            except ValueError as error:
                rejections.reject(row.line, str(error), [row.text.encode()])
                continue
            job.accounted = dump.name != JOBCOMP
            if job.step:
                counts["step"] += 1
            else:
                _count_job(job, counts)
                self._zone_check.add(clusters[name], clock.name, job)
            record = imported_event_record(clusters[name], job, dump.name, clock.name, now)
            if self._copies:
                self._copies.add(job.job_id, record.line)
            yield record
        _log_summary(source, dump, clock, sorted(set(clusters.values())), counts)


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


def _count_job(job: PolledJob, counts: Counter[str]) -> None:
    counts["job"] += 1
    if job.state == LOST and not job.end:
        counts["unfinished"] += 1
    if job.job_id >= FIRST_STAND_IN:
        counts["stand-in"] += 1
    if not (job.allocated_resources or job.allocated_cpus) and (
        job.elapsed_seconds or job.start not in (None, job.end)
    ):
        counts["no allocation"] += 1


def _log_summary(source: str, dump: DumpFormat, clock: Clock, clusters: list[str], counts: Counter[str]) -> None:
    rows = f"{counted(counts['job'], 'job')} and {counted(counts['step'], 'step')}"
    owner = f" of cluster {', '.join(clusters)}" if clusters else ""
    log.info("%s: %s%s, in %s format. Time zone: %s", source, rows, owner, dump.name, clock.name)
    if counts["unfinished"]:
        log.info("%s: the end of %s is not in the dump", source, counted(counts["unfinished"], "job"))
    if counts["no allocation"]:
        log.warning(
            "%s: no column gives the allocation of %s, so the core hours are those of the request, or unknown. "
            "A dump needs AllocTRES, NCPUS or CPUTimeRAW for that",
            source,
            counted(counts["no allocation"], "job"),
        )
    if counts["stand-in"]:
        log.warning(
            "%s: there is no JobIDRaw, so %s got stand-in job ids. A task that is also known only from Sonar, "
            "or from a jobcomp file without submit times, counts twice",
            source,
            counted(counts["stand-in"], "array task"),
        )
