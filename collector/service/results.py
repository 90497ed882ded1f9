"""Running one task so that its failure stops no other, and recording what it did."""

import logging
import time
from collections.abc import Callable, Iterable

from collector.config.site import Site
from collector.formatting import counted
from collector.health.sources import PRODUCER
from spool.batch import deliver
from spool.errors import BusyError, JobspoolError, explain
from spool.records.heartbeat import Heartbeat, SourceResult
from spool.records.record import make_record
from spool.records.times import moment
from spool.report import Report
from spool.text import path_text

log = logging.getLogger(__name__)

#: A task's reports, by the name under which `status` lists each.
Reports = dict[str, Report]


def run_guarded(name: str, work: Callable[[], Reports]) -> list[SourceResult]:
    """Run the work and return its results. An exception becomes a failed result, which has no count of records.

    Work that another process is doing already has no result.
    """
    started = time.monotonic()
    try:
        reports = work()
    except BusyError as error:
        log.info("%s", error)
        return []
    except (JobspoolError, OSError) as error:
        return [log_failure(name, explain(error))]
    except Exception as error:
        return [log_failure(name, f"internal error in jobspool: {explain(error)}", with_traceback=True)]
    return [result_of(source, report, time.monotonic() - started) for source, report in reports.items()]


def log_failure(name: str, cause: str, *, with_traceback: bool = False) -> SourceResult:
    """Log that a task failed as a whole, and return that as its result."""
    problem = f"{name} failed: {cause}"
    log.error("%s", problem, exc_info=with_traceback)
    return SourceResult(name, ok=False, problems=[path_text(problem)])


def result_of(name: str, report: Report, seconds: float) -> SourceResult:
    notes = [report.note] if report.note else []
    if report.has_backlog:
        notes.append("more input remains for the next pass")
    return SourceResult(
        name,
        ok=not report.problems,
        seconds=round(seconds, 3),
        records=report.records,
        duplicates=report.duplicates or None,
        rejected=report.rejected or None,
        problems=[path_text(problem) for problem in report.problems],
        note="; ".join(notes) or None,
        complete_until=None if report.complete_until is None else moment(int(report.complete_until)),
    )


def log_archived(records: int, duplicates: int) -> None:
    log.info("Archived %s, skipped %s", counted(records, "record"), counted(duplicates, "duplicate"))


def future_records_note(count: int) -> str:
    return f"{counted(count, 'record')} dated over a day in the future, and kept in the spool. Check the clocks"


def write_heartbeat(site: Site, results: Iterable[SourceResult]) -> None:
    heartbeat = Heartbeat(moment(time.time()), site.cluster, site.node, "collector", list(results))
    deliver(site.store.spool, PRODUCER, [make_record(heartbeat)])
