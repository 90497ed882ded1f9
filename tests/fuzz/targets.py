"""Every target, by name."""

from tests.fuzz import (  # noqa: F401
    of_answers,
    of_dumps,
    of_hardware,
    of_job_logs,
    of_node,
    of_notices,
    of_requests,
    of_settings,
    of_slurm,
    of_spool,
    of_state,
)
from tests.fuzz.oracles import TARGETS

__all__ = ["TARGETS"]
