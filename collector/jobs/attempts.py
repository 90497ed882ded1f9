"""Finding the attempts in `lifecycle` records, or in `jobs` records for the jobs that have none."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime

from collector.config.schema import Config
from collector.jobs.pending_tasks import is_remainder, remove_tasks
from collector.jobs.runs import REVOKED_STATE, JobAttempt, order_of, revoke, run_of
from collector.lifecycle.current import map_current_attempts
from spool.records.lifecycle import Lifecycle
from spool.records.sonar import JobsAttributes, SlurmJob
from spool.records.times import DAY, hour_of

KINDS = frozenset({"jobs", "lifecycle"})
MODELS: tuple[type[JobsAttributes | Lifecycle], ...] = (JobsAttributes, Lifecycle)

#: How far a hook's time may lie outside its run.
_SKEW_SECONDS = 300

#: A cluster's full name and a job ID.
_JobKey = tuple[str, str | None]
#: A row of a `jobs` record, with that record's time.
TimedRow = tuple[datetime, SlurmJob]


class _RowsWithoutLifecycle:
    """Keeps the rows of `jobs` records that no polled lifecycle stands for. An ID can be used by several jobs."""

    def __init__(self) -> None:
        self.rows: dict[_JobKey, list[TimedRow]] = defaultdict(list)
        self._last_lifecycle_time: dict[_JobKey, float] = {}

    def add_lifecycle(self, key: _JobKey, began: float, time: float) -> None:
        self._last_lifecycle_time[key] = time
        if of_earlier_jobs := [pair for pair in self.rows.pop(key, ()) if pair[0].timestamp() < began - DAY]:
            self.rows[key] = of_earlier_jobs

    def add_row(self, key: _JobKey, time: datetime, row: SlurmJob) -> None:
        last_time = self._last_lifecycle_time.get(key)
        if last_time is None or self._is_of_later_job(key, time, row, last_time + DAY):
            self.rows[key].append((time, row))

    def _is_of_later_job(self, key: _JobKey, time: datetime, row: SlurmJob, not_before: float) -> bool:
        if time.timestamp() < not_before:
            return False
        from collector.jobs.sonar_jobs import epoch_seconds

        if row.job_step or not row.submit_time:  # it belongs to the job of the rows before it
            return key in self.rows and self.rows[key][-1][0].timestamp() >= not_before
        return (epoch_seconds(row.submit_time) or 0) >= not_before


def runs_of(
    config: Config,
    records: Iterable[JobsAttributes | Lifecycle],
    wanted: Callable[[JobAttempt], bool],
    whole: bool = False,
) -> list[JobAttempt]:
    """Return the wanted attempts in the order in which they began. Cluster aliases are replaced by the full name."""
    unmatched = _RowsWithoutLifecycle()
    #: The time of the last record that says that a job is revoked.
    revoked: dict[_JobKey, float] = {}
    #: For each array, the hour of the last lifecycle of each task that has one of its own.
    task_hours: dict[_JobKey, dict[int, int]] = defaultdict(dict)

    def note_state(key: _JobKey, state: str | None, time: datetime) -> None:
        if state == REVOKED_STATE:
            revoked[key] = max(revoked.get(key, 0), time.timestamp())

    def lifecycles() -> Iterator[Lifecycle]:
        for record in records:
            cluster = config.full_cluster_name(record.cluster)
            if isinstance(record, Lifecycle):
                note_state((cluster, record.job_id), record.state, record.time)
                if record.source == "slurm" and record.state:
                    unmatched.add_lifecycle((cluster, record.job_id), record.begin.timestamp(), record.time.timestamp())
                if record.array_job_id and record.array_task_id is not None:
                    task_hours[cluster, str(record.array_job_id)][record.array_task_id] = hour_of(
                        record.time.timestamp()
                    )
                yield record
            else:
                for row in record.slurm_jobs:
                    key = cluster, str(row.job_id)
                    note_state(key, row.job_state, record.time)
                    unmatched.add_row(key, record.time, row)

    def keep(attempt: Lifecycle) -> JobAttempt | None:
        run = run_of(attempt, config.full_cluster_name(attempt.cluster), whole)
        return run if run.job_id and wanted(run) else None

    runs = list(filter(None, map_current_attempts(lifecycles(), keep)))
    for run in filter(is_remainder, runs):
        hours = task_hours[run.cluster, run.job_id]
        remove_tasks(run, (index for index, hour in hours.items() if hour >= hour_of(run.begin)))
    return _completed(config, runs, unmatched, revoked, keep)


def runs_of_job(
    config: Config, cluster: str, job_id: str, runs: list[JobAttempt], rows: list[TimedRow], *, whole: bool
) -> tuple[list[JobAttempt], list[TimedRow]]:
    """Return the attempts of one job ID, as `runs_of` does, from its current lifecycles and its rows.

    Also return the rows that are still needed, because no lifecycle stands for them.
    """
    key, unmatched = (cluster, job_id), _RowsWithoutLifecycle()
    polled = sorted((run for run in runs if run.source == "slurm" and run.state), key=lambda run: -run.latest)
    for time, row in sorted(rows, key=lambda pair: pair[0]):
        while polled and polled[-1].latest < time.timestamp():
            earlier = polled.pop()
            unmatched.add_lifecycle(key, earlier.begin, earlier.latest)
        unmatched.add_row(key, time, row)
    for run in reversed(polled):
        unmatched.add_lifecycle(key, run.begin, run.latest)
    needed = unmatched.rows.get(key, [])
    revoking = [pair for pair in rows if pair[1].job_state == REVOKED_STATE and pair not in needed]
    times = [time.timestamp() for time, row in rows if row.job_state == REVOKED_STATE]
    times += [run.latest for run in runs if run.state == REVOKED_STATE]
    revoked: dict[_JobKey, float] = {key: max(times)} if times else {}
    completed = _completed(config, runs, unmatched, revoked, lambda attempt: run_of(attempt, cluster, whole))
    return completed, needed + revoking


def _completed(
    config: Config,
    runs: list[JobAttempt],
    unmatched: _RowsWithoutLifecycle,
    revoked: dict[_JobKey, float],
    keep: Callable[[Lifecycle], JobAttempt | None],
) -> list[JobAttempt]:
    """Add the attempts that are known only from rows, and remove those that are there twice."""
    if config.aliases:
        runs = _latest_under_any_name(runs)
    if unmatched.rows:
        from collector.jobs.sonar_jobs import attempts_of_rows

        while unmatched.rows:
            (cluster, _), rows = unmatched.rows.popitem()
            runs += filter(None, map(keep, attempts_of_rows(rows, cluster)))
    # A revoked job's earlier records can have another submit time, and then look like an attempt that still waits.
    for run in runs:
        if run.outcome == "pending" and run.latest <= (time := revoked.get((run.cluster, run.job_id), -1)):
            revoke(run, time)
    runs = _without_doubles_from_hooks(runs)
    return sorted(runs, key=order_of)


def _latest_under_any_name(runs: list[JobAttempt]) -> list[JobAttempt]:
    """Keep the latest state of each attempt. Revisions are numbered separately under each of a cluster's names."""
    by_time = sorted(runs, key=lambda run: run.latest)
    return list({(run.cluster, run.source, run.job_id, run.name, run.begin): run for run in by_time}.values())


def _without_doubles_from_hooks(runs: list[JobAttempt]) -> list[JobAttempt]:
    """Drop the attempts that are known only from hooks, if another source has the same run.

    That happens if the scheduler's data is in `jobs` records only, or under another of the cluster's names.
    """
    from_hooks = {(run.cluster, run.job_id) for run in runs if run.source == "slurm" and run.state is None}
    polled: dict[_JobKey, list[JobAttempt]] = defaultdict(list)
    for run in runs:
        if run.state and (run.cluster, run.job_id) in from_hooks:
            polled[run.cluster, run.job_id].append(run)

    def is_double(run: JobAttempt) -> bool:
        others = polled.get((run.cluster, run.job_id), ()) if run.state is None else ()
        return any(
            other.begin - _SKEW_SECONDS <= run.begin <= (other.end or run.begin) + _SKEW_SECONDS for other in others
        )

    return [run for run in runs if not is_double(run)]
