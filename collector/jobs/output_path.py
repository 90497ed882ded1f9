"""The file that a batch job's output went to."""

import posixpath
import re

from spool.records.lifecycle import Lifecycle

#: A pattern of `sbatch --output`, such as `%j` or `%4a`. The number is a width, to which zeros are added.
_PATTERN = re.compile(r"%([0-9]?)(.)")


def expand_output_path(job: Lifecycle) -> str | None:
    """Return the path with the patterns replaced whose values are known. Slurm often shows them as they were given."""
    path = job.output_path
    if job.het_job_offset:  # only the first component runs the script
        return None
    if not path or "\\" in path:  # a backslash turns the patterns off
        return path
    numbers = {"j": job.job_id, "A": job.array_job_id or job.job_id, "a": job.array_task_id}
    names = {"u": job.user, "x": job.name, "%": "%"}

    def replacement(match: re.Match[str]) -> str:
        width, letter = match.groups()
        if (number := numbers.get(letter)) is not None:
            return str(number).zfill(int(width or 0))
        return names.get(letter) or match[0]

    return posixpath.join(job.work_directory or "", _PATTERN.sub(replacement, path))
