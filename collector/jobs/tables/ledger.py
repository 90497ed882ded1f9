"""What the collector remembers about each job in order to update its rows. Readers never open this database."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

import msgspec

from collector.config.schema import Config
from collector.jobs.attempt_usage import MARGIN_SECONDS
from collector.jobs.attempts import TimedRow, runs_of_job
from collector.jobs.pending_tasks import is_remainder, remove_tasks
from collector.jobs.rows import NEVER, AttemptRow
from collector.jobs.runs import REVOKED, JobAttempt, run_of
from collector.jobs.sonar_jobs import merged_rows
from collector.jobs.tables.day_file import encode_row
from collector.jobs.timeline import short_name
from collector.lifecycle.slurm_ids import superseded_ids
from collector.summaries.published import Damage
from spool.records.lifecycle import Lifecycle
from spool.records.sonar import JobsAttributes
from spool.records.times import DAY, HOUR, hour_of
from spool.state import CURSORS, State
from spool.text import path_text

#: `cluster` is always a full name, and `name` is the name in the records.
SCHEMA = f"""
-- The latest revision of each lifecycle, and the lifecycles that it supersedes.
CREATE TABLE lifecycle (name TEXT, id TEXT, generation INTEGER, revision INTEGER, hour INTEGER, cluster TEXT, job TEXT,
    run BLOB, array_job TEXT, array_task TEXT, PRIMARY KEY (name, id));
CREATE INDEX lifecycle_of_array ON lifecycle (cluster, array_job, hour, array_task) WHERE array_job IS NOT NULL;
CREATE INDEX lifecycle_of_job ON lifecycle (cluster, job);
CREATE TABLE supersedes (name TEXT, id TEXT, old_id TEXT, PRIMARY KEY (name, id, old_id)) WITHOUT ROWID;
CREATE INDEX superseded ON supersedes (name, old_id);
-- The rows of `jobs` records that are new, or that no lifecycle stands for.
CREATE TABLE slurm_row (cluster TEXT, job TEXT, hour INTEGER, row BLOB);
CREATE INDEX slurm_row_of_job ON slurm_row (cluster, job);
-- Where summaries name a job. `hours` has a bit for each hour of the day.
CREATE TABLE mention (cluster TEXT, job TEXT, day INTEGER, node TEXT, hours INTEGER,
    PRIMARY KEY (cluster, job, day, node)) WITHOUT ROWID;
-- The usage of an open job in all hours before `next_hour`.
CREATE TABLE checkpoint (cluster TEXT, job TEXT, next_hour INTEGER, data BLOB,
    PRIMARY KEY (cluster, job, next_hour));
-- The jobs whose rows lack the capacity of a node, and the hours of which some records could not be read.
CREATE TABLE unknown_node (cluster TEXT, node TEXT, job TEXT, PRIMARY KEY (cluster, node, job)) WITHOUT ROWID;
CREATE INDEX unknown_node_of_job ON unknown_node (cluster, job);
CREATE TABLE damaged (cluster TEXT, hour INTEGER, problem TEXT, tried REAL, PRIMARY KEY (cluster, hour));
-- The rows of the tables.
CREATE TABLE attempt (cluster TEXT, job TEXT, number INTEGER, begin REAL, first REAL, last REAL, nodes TEXT,
    follows_clock INTEGER, row BLOB);
CREATE INDEX attempt_of_job ON attempt (cluster, job);
CREATE INDEX attempt_by_end ON attempt (cluster, last);
CREATE INDEX attempt_following_clock ON attempt (follows_clock) WHERE follows_clock;
-- The jobs whose rows must be computed again, with the first hour that has changed.
-- Then the days whose files must be written again, and the written ones.
CREATE TABLE dirty_job (cluster TEXT, job TEXT, hour INTEGER, PRIMARY KEY (cluster, job)) WITHOUT ROWID;
CREATE INDEX dirty_job_by_hour ON dirty_job (cluster, hour);
CREATE TABLE dirty_day (cluster TEXT, day INTEGER, PRIMARY KEY (cluster, day)) WITHOUT ROWID;
CREATE TABLE day (cluster TEXT, day INTEGER, entry BLOB, PRIMARY KEY (cluster, day)) WITHOUT ROWID;
-- The spool files whose scheduler records have been read.
CREATE TABLE seen (name BLOB PRIMARY KEY) WITHOUT ROWID;
{CURSORS}
"""
_MARK_DIRTY = (
    "INSERT INTO dirty_job VALUES (?, ?, ?) ON CONFLICT (cluster, job) DO UPDATE SET hour = min(hour, excluded.hour)"
)
_ADD_MENTION = """
INSERT INTO mention VALUES (?, ?, ?, ?, ?)
ON CONFLICT (cluster, job, day, node) DO UPDATE SET hours = hours | excluded.hours
"""
_CURRENT_RUNS = """
SELECT run FROM lifecycle WHERE cluster = ? AND job = ?
AND NOT EXISTS (SELECT 1 FROM supersedes WHERE supersedes.name = lifecycle.name AND old_id = lifecycle.id)
ORDER BY lifecycle.rowid
"""
_TASKS_OF_ARRAY = "SELECT array_task FROM lifecycle WHERE cluster = ? AND array_job = ? AND hour >= ?"

#: Besides its newest checkpoint, a job keeps the first one of each of this many blocks of hours.
_EARLIER_CHECKPOINTS, _CHECKPOINT_HOURS = 3, 4

_encode = msgspec.json.encode
_decode_run = msgspec.json.Decoder(JobAttempt).decode
_decode_row = msgspec.json.Decoder(TimedRow).decode


class Mention(NamedTuple):
    hour: int
    node: str


def day_of(last: float) -> int:
    """Return the day under which a row is filed."""
    return int(last // DAY)


def of_first_cluster(jobs: list[tuple[str, str]]) -> tuple[str, list[str]]:
    """Return the first job's cluster and the IDs of all jobs that have it, because a batch has one cluster."""
    cluster = jobs[0][0] if jobs else ""
    return cluster, [job_id for of_cluster, job_id in jobs if of_cluster == cluster]


class Ledger:
    """Every change to what a job's rows depend on marks the job as dirty. Adding a record twice does no harm."""

    def __init__(self, state: State, config: Config) -> None:
        self._state = state
        self._config = config
        #: Whether the jobs' reports are needed too, and not only their rows.
        self.keeps_details = bool(config.self_service.path)

    def add_lifecycle(self, record: Lifecycle) -> None:
        state, name, hour = self._state, record.cluster, hour_of(record.time.timestamp())
        cluster, key = self._config.full_cluster_name(name), (name, record.id)
        known = state.execute("SELECT generation, revision, job, run FROM lifecycle WHERE name = ? AND id = ?", key)
        *version, job_id, run = known.fetchone() or (-1, -1, None, None)
        if version > [record.generation, record.revision]:
            return
        new_run = _encode(run_of(record, cluster, whole=self.keeps_details))
        if run == new_run and version == [record.generation, record.revision]:
            return
        is_task = record.array_job_id and record.array_task_id is not None
        array_job, array_task = (str(record.array_job_id), str(record.array_task_id)) if is_task else (None, None)
        state.execute(
            "REPLACE INTO lifecycle VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (*key, record.generation, record.revision, hour, cluster, record.job_id, new_run, array_job, array_task),
        )
        job_ids = {job_id, record.job_id, array_job, *self._replace_superseded(name, record.id, superseded_ids(record))}
        self.mark_dirty(cluster, filter(None, job_ids), hour)

    def _replace_superseded(self, name: str, lifecycle_id: str, old_ids: list[str]) -> Iterator[str | None]:
        """Save which lifecycles one supersedes. Yield the jobs of those for which that changes."""
        state, key = self._state, (name, lifecycle_id)
        before = {old_id for (old_id,) in state.execute("SELECT old_id FROM supersedes WHERE name = ? AND id = ?", key)}
        if changed := before.symmetric_difference(old_ids):
            state.execute("DELETE FROM supersedes WHERE name = ? AND id = ?", key)
            state.executemany("INSERT INTO supersedes VALUES (?, ?, ?)", [(*key, old_id) for old_id in set(old_ids)])
        for old_id in changed:
            for (job_id,) in state.execute("SELECT job FROM lifecycle WHERE name = ? AND id = ?", (name, old_id)):
                yield job_id

    def add_rows(self, record: JobsAttributes) -> None:
        cluster, hour = self._config.full_cluster_name(record.cluster), hour_of(record.time.timestamp())
        rows = [(cluster, str(row.job_id), hour, _encode((record.time, row))) for row in record.slurm_jobs]
        self._state.executemany("INSERT INTO slurm_row VALUES (?, ?, ?, ?)", rows)
        self.mark_dirty(cluster, {job_id for _, job_id, _, _ in rows}, hour)

    def add_mentions(self, cluster: str, hour: int, node: str, job_ids: Iterable[str]) -> None:
        day, hour_of_day = divmod(hour, 24)
        self._state.executemany(_ADD_MENTION, [(cluster, job_id, day, node, 1 << hour_of_day) for job_id in job_ids])

    def mark_dirty(self, cluster: str, job_ids: Iterable[str], hour: int) -> None:
        self._state.executemany(_MARK_DIRTY, [(cluster, job_id, hour) for job_id in job_ids])

    def note_new_usage(self, cluster: str, first_hours: Mapping[str, int]) -> None:
        """Note for each of some jobs the first hour whose summaries have changed."""
        changes = [(cluster, job_id, hour) for job_id, hour in first_hours.items()]
        self._state.executemany(_MARK_DIRTY, changes)
        self._state.executemany("DELETE FROM checkpoint WHERE cluster = ? AND job = ? AND next_hour > ?", changes)

    def attempts_in(self, cluster: str, first_hour: int, last_hour: int) -> Iterator[tuple[str, range, list[str]]]:
        """Yield the job ID, the hours and the nodes of each attempt that depends on summaries of these hours."""
        rows = self._state.execute(
            "SELECT job, first, last, nodes FROM attempt WHERE cluster = ? AND last >= ? AND first < ? AND nodes != ''",
            (cluster, first_hour * HOUR - MARGIN_SECONDS, (last_hour + 1) * HOUR + MARGIN_SECONDS),
        )
        for job_id, first, last, nodes in rows:
            hours = range(hour_of(first - MARGIN_SECONDS), min(hour_of(last + MARGIN_SECONDS), last_hour) + 1)
            yield job_id, hours, nodes.split(",")

    def forget(self, table: str, cluster: str, hours: set[int]) -> None:
        """Remove the pruned hours from the table `lifecycle` or `slurm_row`."""
        self._state.create_function("is_pruned", 1, hours.__contains__)
        condition = f"FROM {table} WHERE cluster = ? AND hour <= ? AND is_pruned(hour)"
        parameters = cluster, max(hours)
        job_ids = [job_id for (job_id,) in self._state.execute(f"SELECT job {condition}", parameters)]
        if table == "lifecycle":
            for name, lifecycle_id in self._state.execute(f"SELECT name, id {condition}", parameters).fetchall():
                job_ids += self._replace_superseded(name, lifecycle_id, [])
        self.mark_dirty(cluster, filter(None, job_ids), max(hours))
        self._state.execute(f"DELETE {condition}", parameters)

    def forget_mentions(self, cluster: str, hours: set[int]) -> None:
        """Remove the mentions of pruned hours. All at once, because a statement scans the table."""
        pruned_bits: dict[int, int] = defaultdict(int)
        for hour in hours:
            pruned_bits[hour // 24] |= 1 << hour % 24
        if pruned_bits:
            self._state.create_function("kept", 2, lambda day, bits: bits & ~pruned_bits.get(day, 0))
            condition, parameters = "cluster = ? AND day BETWEEN ? AND ?", (cluster, min(pruned_bits), max(pruned_bits))
            self._state.execute(f"UPDATE mention SET hours = kept(day, hours) WHERE {condition}", parameters)
            self._state.execute(f"DELETE FROM mention WHERE {condition} AND NOT hours", parameters)

    def mark_running_dirty(self) -> None:
        self._state.execute(
            "INSERT OR IGNORE INTO dirty_job SELECT cluster, job, first / 3600 FROM attempt WHERE follows_clock"
        )

    def dirty_jobs(self, count: int, before_hour: float) -> tuple[str, list[str]]:
        """Return some jobs of one cluster: those with the newest changes before an hour."""
        query = "SELECT cluster, job FROM dirty_job WHERE hour < ? ORDER BY cluster DESC, hour DESC LIMIT ?"
        return of_first_cluster(self._state.execute(query, (before_hour, count)).fetchall())

    def count_dirty(self) -> int:
        return int(self._state.execute("SELECT count(*) FROM dirty_job").fetchone()[0])

    def runs_of(self, cluster: str, job_id: str) -> list[JobAttempt]:
        """Return a job's attempts, except revoked ones. This also removes the rows that are no longer needed."""
        state, key = self._state, (cluster, job_id)
        runs = [_decode_run(run) for (run,) in state.execute(_CURRENT_RUNS, key)]
        for run in filter(is_remainder, runs):
            tasks = state.execute(_TASKS_OF_ARRAY, (*key, hour_of(run.begin)))
            remove_tasks(run, (int(index) for (index,) in tasks))
        stored = state.execute("SELECT row FROM slurm_row WHERE cluster = ? AND job = ? ORDER BY rowid", key)
        rows = [_decode_row(row) for (row,) in stored]
        runs, needed = runs_of_job(self._config, cluster, job_id, runs, rows, whole=self.keeps_details)
        if len(needed := merged_rows(needed)) < len(rows):
            state.execute("DELETE FROM slurm_row WHERE cluster = ? AND job = ?", key)
            state.executemany(
                "INSERT INTO slurm_row VALUES (?, ?, ?, ?)",
                [(*key, hour_of(time.timestamp()), _encode((time, row))) for time, row in needed],
            )
        return [run for run in runs if run.outcome != REVOKED]

    def mentions_of(self, cluster: str, job_id: str, first_hour: int) -> list[Mention]:
        rows = self._state.execute(
            "SELECT day, node, hours FROM mention WHERE cluster = ? AND job = ? AND day >= ?",
            (cluster, job_id, first_hour // 24),
        )
        return [
            Mention(24 * day + hour, node)
            for day, node, hours in rows
            for hour in range(max(first_hour - 24 * day, 0), hours.bit_length())
            if hours >> hour & 1
        ]

    def checkpoints_of(self, cluster: str, job_id: str) -> Iterator[tuple[int, bytes]]:
        """Yield a job's checkpoints with their next hours, newest first."""
        query = "SELECT next_hour, data FROM checkpoint WHERE cluster = ? AND job = ? ORDER BY next_hour DESC"
        return iter(self._state.execute(query, (cluster, job_id)))

    def save_checkpoint(self, cluster: str, job_id: str, next_hour: int, data: bytes) -> None:
        """Add a checkpoint. A few earlier ones stay, so that a late sample does not cost a job all of its hours."""
        state, key = self._state, (cluster, job_id)
        rows = state.execute("SELECT next_hour FROM checkpoint WHERE cluster = ? AND job = ?", key)
        hours = sorted((hour for (hour,) in rows), reverse=True)
        first_of_blocks = {hour // _CHECKPOINT_HOURS: hour for hour in hours}.values()
        kept = [hour for hour in first_of_blocks if hour < next_hour][:_EARLIER_CHECKPOINTS]
        state.executemany(
            "DELETE FROM checkpoint WHERE cluster = ? AND job = ? AND next_hour = ?",
            [(*key, hour) for hour in hours if hour not in kept],
        )
        state.execute("INSERT INTO checkpoint VALUES (?, ?, ?, ?)", (*key, next_hour, data))

    def remove_checkpoints(self, cluster: str, job_id: str, from_hour: int = 0) -> None:
        query = "DELETE FROM checkpoint WHERE cluster = ? AND job = ? AND next_hour >= ?"
        self._state.execute(query, (cluster, job_id, from_hour))

    def note_unknown_nodes(self, cluster: str, job_id: str, nodes: Iterable[str]) -> None:
        self._state.execute("DELETE FROM unknown_node WHERE cluster = ? AND job = ?", (cluster, job_id))
        self._state.executemany(
            "INSERT INTO unknown_node VALUES (?, ?, ?)", [(cluster, node, job_id) for node in nodes]
        )

    def note_known_nodes(self, cluster: str, is_known: Callable[[str], bool]) -> None:
        """Mark the jobs as dirty that lacked the capacity of a node which is now known."""
        nodes = self._state.execute("SELECT DISTINCT node FROM unknown_node WHERE cluster = ?", (cluster,)).fetchall()
        for node in filter(is_known, (node for (node,) in nodes)):
            jobs = self._state.execute("SELECT job FROM unknown_node WHERE cluster = ? AND node = ?", (cluster, node))
            self.mark_dirty(cluster, [job_id for (job_id,) in jobs], 0)

    def note_damage(self, cluster: str, hour: int, problem: object, now: float) -> None:
        self._state.execute("REPLACE INTO damaged VALUES (?, ?, ?, ?)", (cluster, hour, path_text(str(problem)), now))

    def note_repair(self, cluster: str, hour: int) -> None:
        self._state.execute("DELETE FROM damaged WHERE cluster = ? AND hour = ?", (cluster, hour))

    def damaged_hours(self) -> list[Damage]:
        """Return the hours of which some records could not be read, with the one that was tried longest ago first."""
        return [
            Damage(*row) for row in self._state.execute("SELECT cluster, hour, problem FROM damaged ORDER BY tried")
        ]

    def replace_rows(self, cluster: str, job_id: str, rows: list[AttemptRow], follows_clock: bool) -> None:
        """Save a job's rows, and mark it as done."""
        state, key = self._state, (cluster, job_id)
        state.execute("DELETE FROM dirty_job WHERE cluster = ? AND job = ?", key)
        old = state.execute("SELECT last, row FROM attempt WHERE cluster = ? AND job = ?", key).fetchall()
        new = [(row.last, encode_row(row)) for row in rows]
        days = {day_of(last) for last, _ in set(old).symmetric_difference(new)}
        state.executemany("INSERT OR IGNORE INTO dirty_day VALUES (?, ?)", [(cluster, day) for day in days])
        if old:
            state.execute("DELETE FROM attempt WHERE cluster = ? AND job = ?", key)
        for row, (_, data) in zip(rows, new, strict=True):
            has_samples = row.stats.source in ("slurm", "samples") and row.stats.start_time
            nodes = ",".join(map(short_name, row.stats.nodes)) if has_samples else ""
            number = min(row.stats.attempt or 0, int(NEVER))
            state.execute(
                "INSERT INTO attempt VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
                (*key, number, row.begin, row.first, row.last, nodes, follows_clock, data),
            )

    def rows_of_day(self, cluster: str, day: int) -> Iterator[bytes]:
        """Yield a day's rows, in the order in which the attempts began."""
        start, end = (NEVER, 2 * NEVER) if day == day_of(NEVER) else (day * DAY, (day + 1) * DAY)
        rows = self._state.execute(
            "SELECT row FROM attempt WHERE cluster = ? AND last >= ? AND last < ? "
            "ORDER BY begin, length(job), job, number",
            (cluster, start, end),
        )
        return (row for (row,) in rows)

    def clusters_following_clock(self) -> set[str]:
        return {cluster for (cluster,) in self._state.execute("SELECT cluster FROM attempt WHERE follows_clock")}

    def count_ended_after(self, time: float) -> int:
        """Return the number of attempts that are open or have ended since a time."""
        clusters = [cluster for (cluster,) in self._state.execute("SELECT DISTINCT cluster FROM day")]
        query = "SELECT count(*) FROM attempt WHERE cluster = ? AND last > ?"
        return sum(self._state.execute(query, (cluster, time)).fetchone()[0] for cluster in clusters)
