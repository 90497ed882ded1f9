"""The text that tells what the demo contains, and which commands to try."""

import shlex
from collections.abc import Iterator
from pathlib import Path

from collector.demo.cluster import CLUSTER, HISTORY_SECONDS, NODES
from collector.demo.fill import CONFIG_NAME
from collector.demo.scheduler import Schedule
from collector.demo.stories import STORIES
from collector.formatting import counted
from spool.records.times import DAY


def summary_lines(schedule: Schedule, root: Path, now: int) -> Iterator[str]:
    attempts = schedule.attempts
    users = {attempt.job.user for attempt in attempts}
    job_count = len({attempt.job_id for attempt in attempts})
    running_count = sum(attempt.is_running(now) for attempt in attempts)
    pending_count = sum(attempt.start > now for attempt in attempts)
    yield f"Created the cluster {CLUSTER} in {root}."
    yield "All of its data is generated. Nothing was measured, and its users do not exist."
    yield (
        f"It has {counted(HISTORY_SECONDS // DAY, 'day')} of history, {counted(len(NODES), 'node')}, "
        f"{counted(len(users), 'user')} and {counted(job_count, 'job')} "
        f"({running_count} running, {pending_count} pending)."
    )
    yield "Nothing keeps collecting, so `coverage` and `status` soon report that the samples have stopped."
    yield ""
    yield "Jobs to look at:"
    ids = {key: attempt.array_job_id or attempt.job_id for key, attempt in schedule.by_story.items()}
    for story in STORIES:
        yield f"  {ids[story.key]}  {story.description}"
    yield ""
    yield "Commands to try:"
    for command in (
        f"job {ids['serial']}",
        f"job {ids['node_failure']}",
        "jobs --by account",
        "jobs --sort -wasted --limit 10",
        "queue --at now",
        "coverage --gaps",
        "hardware",
        "nodes",
        f"node {schedule.by_story['node_failure'].nodes[-1]} --from 2d",
        "status",
        "report --html demo.html",
    ):
        yield f"  jobspool {command} --root {shlex.quote(str(root))}"
    yield ""
    yield f"If this machine has its own jobspool config, add --config {shlex.quote(str(root / CONFIG_NAME))}"
