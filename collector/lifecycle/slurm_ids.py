"""The ids of the lifecycles of Slurm jobs."""

from slurm.dumps.stand_ins import stand_in_id
from spool.records.identity import digest
from spool.records.lifecycle import Lifecycle


def slurm_attempt_id(job_id: int, submit: int) -> str:
    return digest(f"slurm {job_id} {submit}".encode()).hex()


def superseded_ids(attempt: Lifecycle) -> list[str]:
    """Return the lifecycles that this one replaces. An array task also replaces its copy with a stand-in job id.

    That copy is not in `supersedes`, because it can be imported long after this record was written.
    """
    if not attempt.array_job_id or not attempt.submit_time:
        return attempt.supersedes
    job_id = stand_in_id(attempt.array_job_id, attempt.array_task_id, attempt.array_tasks)
    if attempt.job_id == str(job_id):
        return attempt.supersedes
    return [*attempt.supersedes, slurm_attempt_id(job_id, int(attempt.submit_time.timestamp()))]
