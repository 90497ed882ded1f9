"""One statement of an explanation."""

from msgspec import Struct

from collector.jobs.runs import CONDOR_SOURCES, JobAttempt

#: The questions that statements answer.
ENDED, WAITED, SLOW = "ended", "waited", "slow"
_MAX_QUOTE_LENGTH = 200


class Statement(Struct):
    topic: str
    kind: str
    text: str
    #: The records that it is based on.
    evidence: str
    #: Whether the records show that the site caused it. False does not mean that the job did.
    site_fault: bool = False


def scheduler_evidence(run: JobAttempt) -> str:
    if run.source in CONDOR_SOURCES:
        return "the job's log"
    return f"Slurm's state {run.state}" if run.state else "the prolog and epilog"


def quoted(text: str) -> str:
    """Quote what a person wrote, cut if it is long."""
    return f'"{text}"' if len(text) <= _MAX_QUOTE_LENGTH else f'"{text[:_MAX_QUOTE_LENGTH]}..."'
