"""Asking sacct and squeue for one job, or for the jobs of a few users. The poll asks for all jobs instead."""

import re
from collections.abc import Collection
from contextlib import suppress

from slurm import values
from slurm.backend import Answer
from slurm.commands import Commands
from slurm.errors import SlurmError
from slurm.rows import SACCT_COLUMNS, AddError, Row
from slurm.states import ENDED
from spool.records.event import PolledJob

_JOB_ID = re.compile(r"([0-9]+)(?:[_+]([0-9]+))?")
#: Slurm's numbers have 32 bits, and the highest ones have special meanings.
_FIRST_SPECIAL_NUMBER = 0xFFFFFFF0
#: sacct splits `--name` at commas, and gives quotes and backslashes a meaning.
_SEARCHABLE_NAME = re.compile(r"[^,'\"\\\x00-\x1f]+")


def is_possible_id(job_id: str) -> bool:
    """Return whether Slurm can have a job with this ID.

    No other ID may reach sacct. It cuts a number to 32 bits, and for 0 it lists jobs that were not asked for.
    """
    match = _JOB_ID.fullmatch(job_id)
    return bool(match and int(match[1]) and max(map(int, match.groups("0"))) < _FIRST_SPECIAL_NUMBER)


def is_searchable_name(name: str) -> bool:
    """Return whether sacct can select the jobs with this name."""
    return _SEARCHABLE_NAME.fullmatch(name) is not None


class SelectedJobs(Commands):
    """Each method makes one query, and raises SlurmError if it fails. A user is a name or a uid."""

    _sacct_columns = (*SACCT_COLUMNS, "TotalCPU")

    def _from_sacct(self, row: Row, add_error: AddError) -> PolledJob:
        """Make user and system time add up to TotalCPU. Each alone is cut to whole seconds."""
        job = super()._from_sacct(row, add_error)
        if job.user_cpu_seconds is not None and job.system_cpu_seconds is not None:
            with suppress(ValueError):
                if values.seconds(row["TotalCPU"]) == job.user_cpu_seconds + job.system_cpu_seconds + 1:
                    job.user_cpu_seconds += 1
        return job

    def queue_of_jobs(self, job_ids: Collection[str], users: Collection[str] = ()) -> Answer[PolledJob]:
        """Return what slurmctld has of these jobs, which may be nothing. `users` can narrow that."""
        whose = [f"--user={','.join(users)}"] if users else []
        try:
            return self._squeue(f"--jobs={','.join(job_ids)}", *whose)
        except SlurmError as error:
            if "Invalid job id" not in str(error):
                raise
            return Answer()

    def queue_of_users(self, users: Collection[str]) -> Answer[PolledJob]:
        return self._squeue(f"--user={','.join(users)}")

    def accounted_of_jobs(self, job_ids: Collection[str], users: Collection[str] = ()) -> Answer[PolledJob]:
        """Return every run of at most MAX_IDS_PER_QUERY jobs, with all their steps. `users` can narrow that."""
        return self._sacct("-j", ",".join(job_ids), users=users)

    def ended_of_users(self, users: Collection[str], start: int, end: int, name: str | None) -> Answer[PolledJob]:
        """Return the runs that ended in a time window, with the steps that overlap it. `name` can narrow that."""
        selection = ["-s", ",".join(ENDED.values()), "-S", f"uts{max(start, 1)}", "-E", f"uts{end}"]
        if name:
            selection.append(f"--name={name}")
        return self._sacct(*selection, users=users)
