"""What the other records show around one attempt: of its nodes, their hardware, and its end."""

from msgspec import Struct

from collector.archive.reader import Archive, RecordReader
from collector.hardware.anonymous import without_processes
from collector.jobs.efficiency import EfficiencyCalculator
from collector.jobs.explain.ended import scheduler_causes
from collector.jobs.explain.slow import slow_causes
from collector.jobs.explain.statement import Statement
from collector.jobs.faults import faults_of, killed_own_process
from collector.jobs.figures import SAMPLES
from collector.jobs.gap_notes import GapExplainer
from collector.jobs.missing import why_missing
from collector.jobs.stats import JobStats
from spool.records.hardware import Hardware


class Circumstances(Struct, array_like=True):
    faults: list[Hardware]
    #: The faults that are known to have hit its processes.
    own_faults: list[Hardware]
    #: Why it ended according to its scheduler, and what held it up.
    end_causes: list[Statement]
    slow_causes: list[Statement]
    missing: list[str]


def circumstances_of(
    reader: RecordReader,
    calculator: EfficiencyCalculator,
    stats: JobStats,
    gaps: GapExplainer | None,
    staff_archive: Archive | None = None,
) -> Circumstances:
    """Read an attempt's circumstances. Without `gaps`, no samples are expected.

    Other jobs and their processes are named only with `staff_archive`. Without it, the job's owner may see it all.
    """
    faults = faults_of(reader, calculator)
    own_faults = [fault for fault in faults if killed_own_process(reader, calculator, fault)]
    if staff_archive is None:
        faults = [without_processes(fault) for fault in faults if fault.kind != "oom" or fault in own_faults]
        own_faults = list(map(without_processes, own_faults))
    run = calculator.run
    return Circumstances(
        faults=faults,
        own_faults=own_faults,
        end_causes=[] if run.source == SAMPLES else list(scheduler_causes(reader, run, stats.outcome)),
        slow_causes=list(slow_causes(calculator, staff_archive)) if stats.start_time else [],
        missing=why_missing(calculator, stats, gaps),
    )
