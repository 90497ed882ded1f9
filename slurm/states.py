"""Slurm's job states."""

#: States in which a run of a job is over, with sacct's codes for them.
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
#: Never add `S` for suspended: it makes slurmdbd read its whole job table. squeue shows those jobs.
RUNNING_CODE = "R"
#: In a federation, this cluster's copy of a job that another cluster runs.
REVOKED = "REVOKED"
WAITING = frozenset({"PENDING", "REQUEUE_FED", "REQUEUE_HOLD", "RESV_DEL_HOLD", "SPECIAL_EXIT"})
#: Ours, for a job that left the queue unseen and that accounting does not know.
LOST = "UNKNOWN"

PHASE_WAITING, PHASE_RUNNING, PHASE_LOST, PHASE_ENDED = range(4)
_PHASES = dict.fromkeys(WAITING, PHASE_WAITING) | {LOST: PHASE_LOST} | dict.fromkeys(ENDED, PHASE_ENDED)


def phase(state: str) -> int:
    """How far a run has come. It never goes back: a requeue is a new run, with a new submit time."""
    return _PHASES.get(state, PHASE_RUNNING)
