"""Every target, by name."""

from tests.fuzz import of_answers, of_dumps, of_hardware, of_job_logs, of_node, of_settings, of_slurm, of_spool  # noqa: F401
from tests.fuzz.oracles import TARGETS

__all__ = ["TARGETS"]
