"""Slurm's job states."""

#: The states that end a run of a job, each with its code for `sacct --state`.
ENDED = {
    "BOOT_FAIL": "BF",
    "CANCELLED": "CA",
    "COMPLETED": "CD",
    "DEADLINE": "DL",
    "FAILED": "F",
    "NODE_FAIL": "NF",
    "OUT_OF_MEMORY": "OOM",
    "PREEMPTED": "PR",
    "REQUEUED": "RQ",
    "RESIZING": "RS",
    "REVOKED": "RV",
    "TIMEOUT": "TO",
}
#: Never add `S` for suspended: it makes slurmdbd scan its whole job table. squeue shows suspended jobs.
RUNNING_CODE = "R"
#: In a federation, the state of this cluster's copy of a job that another cluster runs.
REVOKED = "REVOKED"
#: The state of an accounting row that ended because the job was resized. The job continues in a new row.
RESIZING = "RESIZING"
WAITING = frozenset({"PENDING", "REQUEUE_FED", "REQUEUE_HOLD", "RESV_DEL_HOLD", "SPECIAL_EXIT"})
#: jobspool's own state for a job that left the queue without a known end, and that accounting does not have.
LOST = "UNKNOWN"

PHASE_WAITING, PHASE_RUNNING, PHASE_LOST, PHASE_ENDED = range(4)
_PHASES = dict.fromkeys(WAITING, PHASE_WAITING) | {LOST: PHASE_LOST} | dict.fromkeys(ENDED, PHASE_ENDED)


def phase(state: str) -> int:
    """Return the phase of a state. A run never goes back a phase: a requeue is a new run, with a new submit time."""
    return _PHASES.get(state, PHASE_RUNNING)
