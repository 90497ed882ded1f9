"""Job ids for the array tasks of a dump without `JobIDRaw`. A task's own id does not follow from `123_4`."""

import re

#: Far above Slurm's ids, which have 32 bits. A stand-in has 15 digits, which a spreadsheet still keeps.
FIRST_STAND_IN = 10**14
#: The higher bits of a job id number the cluster in a federation.
_LOCAL_IDS = 2**26
#: Slurm's largest index is 4,000,000.
_INDEXES = 10**7
#: An index in a list such as `1-9:2,12%4`, which also has a stride and a limit.
_INDEX = re.compile(r"(?<![0-9:%])[0-9]{1,7}")


def stand_in_id(array_job_id: int, task_id: int | None, tasks: str | None) -> int:
    """Return the id for one task, or for the `tasks` that have not started. As in Slurm, those have the last one's."""
    index = max(map(int, _INDEX.findall(tasks or "")), default=0) if task_id is None else task_id
    return FIRST_STAND_IN + array_job_id % _LOCAL_IDS * _INDEXES + index
