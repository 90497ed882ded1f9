"""Computing the rows of some dirty jobs. An open job continues from its checkpoint, so its hours are read only once."""

import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

import msgspec
from msgspec import Struct

from collector.archive.reader import Archive
from collector.jobs.attempt_usage import MARGIN_SECONDS, AttemptUsage
from collector.jobs.figures import SAMPLES
from collector.jobs.rows import AttemptRow, RowMaker
from collector.jobs.runs import JobAttempt
from collector.jobs.scan import SKEW_SECONDS, Scan
from collector.jobs.tables.handover import ComputedJob, JobKey
from collector.jobs.tables.ledger import Ledger
from collector.jobs.timeline import short_name
from collector.summaries.live import SealedAndLive
from spool.control import stop_requested
from spool.records.times import DAY, HOUR, hour_of

#: A row can change with the time alone until this long after its attempt, because samples may be on their way.
_SETTLING_SECONDS = MARGIN_SECONDS


class _Checkpoint(Struct, array_like=True):
    signature: int
    usages: list[AttemptUsage]


_decode_checkpoint = msgspec.msgpack.Decoder(_Checkpoint).decode


def _signature(runs: Iterable[JobAttempt], next_hour: int) -> int:
    """Return a checksum of all that the usage before an hour depends on. A later end changes nothing in it."""
    facts = [
        (run.begin, run.user, run.uid, run.start, None if run.start and _is_open_at(run, next_hour) else run.end)
        + ((run.hosts, run.allocated, run.gpu_indexes, run.periods) if run.start else ())
        for run in runs
        if run.source == "slurm"
    ]
    return zlib.crc32(msgspec.json.encode(facts))


def _is_open_at(run: JobAttempt, hour: int) -> bool:
    return run.end is None or run.end + SKEW_SECONDS >= hour * HOUR


def _has_energy_after_end(checkpoint: _Checkpoint, runs: list[JobAttempt], next_hour: int) -> bool:
    """Return whether an attempt was given energy as if it ran on, although it ended just before the checkpoint."""
    ended = {run.begin for run in runs if run.end is not None and run.end < next_hour * HOUR}
    return any(usage.energy and usage.run.end is None and usage.run.begin in ended for usage in checkpoint.usages)


class Batch:
    """`boundary_of` gives for a job the first hour that may still change, which its checkpoint must not include."""

    def __init__(
        self, archive: Archive, ledger: Ledger, cluster: str, job_ids: list[str], boundary_of: Callable[[str], int]
    ) -> None:
        self._archive, self._ledger, self._cluster, self._job_ids = archive, ledger, cluster, job_ids
        self._scan = Scan(archive.config, cluster, only=set(job_ids), keep_points=ledger.keeps_details)
        #: The results, if the ledger keeps details.
        self.computed: dict[JobKey, ComputedJob] = {}
        self._last_hour = hour_of(archive.now + DAY)
        #: The first and the last hour of each range that must be read, and the nodes that name a job in each hour.
        self._ranges: list[tuple[int, int]] = []
        self._naming_nodes: dict[int, set[str]] = defaultdict(set)
        #: The jobs that may get a new checkpoint, by the hour before which it is taken.
        self._boundaries: dict[int, list[str]] = defaultdict(list)
        self._next_hours: dict[str, int] = {}
        for job_id in job_ids:
            next_hour = self._next_hours[job_id] = self._add_job(job_id)
            if (boundary := boundary_of(job_id)) > next_hour:
                self._boundaries[boundary].append(job_id)

    def _add_job(self, job_id: str) -> int:
        """Add a job to the scan, and return the first hour that it needs."""
        runs = self._ledger.runs_of(self._cluster, job_id)
        next_hour, usages = self._restored(job_id, runs) or (0, [AttemptUsage(run) for run in runs])
        for usage in usages:
            self._scan.add(usage, next_hour)
            run = usage.run
            if run.source == "slurm" and run.start:
                self._add_range(max(hour_of(run.start - MARGIN_SECONDS), next_hour), usage)
            elif usage.timelines.by_short_name:
                self._add_range(next_hour, usage)
        may_have_started = any(run.source == "slurm" and not (run.start or run.end) for run in runs)
        mentions = self._ledger.mentions_of(self._cluster, job_id, next_hour)
        for hour, node in mentions:
            self._naming_nodes[hour].add(node)
        for hour in {mention.hour for mention in mentions}:
            self._ranges.append((hour, self._last_hour if may_have_started else hour + 1))
        return next_hour

    def _add_range(self, first_hour: int, usage: AttemptUsage) -> None:
        self._ranges.append((first_hour, hour_of(min(usage.watched_until(), self._last_hour * HOUR))))

    def _restored(self, job_id: str, runs: list[JobAttempt]) -> tuple[int, list[AttemptUsage]] | None:
        """Return the next hour and the usages of a job's newest valid checkpoint."""
        for next_hour, data in self._ledger.checkpoints_of(self._cluster, job_id):
            checkpoint = _decode_checkpoint(data)
            is_same = checkpoint.signature == _signature(runs, next_hour)
            if is_same and not _has_energy_after_end(checkpoint, runs, next_hour):
                break
        else:
            self._ledger.remove_checkpoints(self._cluster, job_id)
            return None
        self._ledger.remove_checkpoints(self._cluster, job_id, from_hour=next_hour + 1)
        of_slurm = (run for run in runs if run.source == "slurm")
        for usage in checkpoint.usages:
            usage.share_timelines()
            usage.run = usage.run if usage.run.source == SAMPLES else next(of_slurm)
        return next_hour, checkpoint.usages + [AttemptUsage(run) for run in runs if run.source != "slurm"]

    def compute(self, summaries: SealedAndLive, maker: RowMaker, may_stop_before: float) -> bool:
        """Read the summaries, and save the jobs' rows and checkpoints.

        On request it stops at an hour before `may_stop_before`, saves how far it got, and returns False.
        """
        for hour in self._hours(summaries):
            self._save_checkpoints(until_hour=hour)
            self._read_hour(summaries, hour)
            if hour < may_stop_before and stop_requested():
                for job_id in (job_id for job_id, next_hour in self._next_hours.items() if next_hour <= hour):
                    self._save_checkpoint(job_id, hour + 1)
                return False
        self._save_checkpoints(until_hour=self._last_hour)
        rows: dict[str, list[AttemptRow]] = defaultdict(list)
        unknown_nodes: dict[str, set[str]] = defaultdict(set)
        usages: dict[str, list[AttemptUsage]] = defaultdict(list)
        for usage in self._scan.finish():
            if self._ledger.keeps_details:
                usages[usage.run.job_id].append(usage)
            rows[usage.run.job_id].append(maker.row_of(usage))
            unknown_nodes[usage.run.job_id] |= maker.unknown_nodes
        for job_id in self._job_ids:
            is_recent = any(row.held_until > self._archive.now - _SETTLING_SECONDS for row in rows[job_id])
            follows_clock = is_recent or any(row.stats.outcome == "running" for row in rows[job_id])
            self._ledger.replace_rows(self._cluster, job_id, rows[job_id], follows_clock)
            self._ledger.note_unknown_nodes(self._cluster, job_id, unknown_nodes[job_id])
            if self._ledger.keeps_details:
                self.computed[self._cluster, job_id] = ComputedJob(
                    rows=rows[job_id],
                    uids=[usage.run.uid for usage in usages[job_id]],
                    usages=usages[job_id],
                    window=maker.window_of(self._cluster),
                    follows_clock=follows_clock,
                )
        return True

    def _read_hour(self, summaries: SealedAndLive, hour: int) -> None:
        problem_before = self._archive.last_problem
        self._scan.begin_hour(hour)
        self._scan.read_hour(summaries.of_hour(self._cluster, hour, self._wanted_nodes(hour)))
        if self._archive.last_problem is not problem_before:
            self._ledger.note_damage(self._cluster, hour, self._archive.last_problem, self._archive.now)

    def _wanted_nodes(self, hour: int) -> Callable[[str], bool]:
        naming, watched = self._naming_nodes.get(hour, ()), self._scan.watchers_by_node
        return lambda node: node in naming or short_name(node) in watched

    def _hours(self, summaries: SealedAndLive) -> Iterator[int]:
        """Yield the hours of all ranges in order, each once."""
        next_hour = 0
        for start, end in sorted(self._ranges):
            first, last = max(start, next_hour), min(end, self._last_hour)
            if first <= last:
                yield from summaries.hours(self._cluster, first, last)
                next_hour = last + 1

    def _save_checkpoints(self, until_hour: int) -> None:
        for boundary in [boundary for boundary in self._boundaries if boundary <= until_hour]:
            for job_id in self._boundaries.pop(boundary):
                usages = self._scan.by_id.get(job_id, [])
                begun = (usage for usage in usages if usage.run.start or usage.timelines.by_short_name)
                if any(usage.watched_until() > (boundary - 1) * HOUR for usage in begun):
                    self._save_checkpoint(job_id, boundary)
                else:
                    self._ledger.remove_checkpoints(self._cluster, job_id)

    def _save_checkpoint(self, job_id: str, next_hour: int) -> None:
        usages = self._scan.by_id.get(job_id, [])
        checkpoint = _Checkpoint(_signature((usage.run for usage in usages), next_hour), usages)
        with suppress(OverflowError):  # a number of over 64 bits; the job is then read from its start each time
            self._ledger.save_checkpoint(self._cluster, job_id, next_hour, msgspec.msgpack.encode(checkpoint))
