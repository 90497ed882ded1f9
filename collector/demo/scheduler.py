"""Giving each generated job a start time, nodes and an ID.

Each job books the earliest time at which its resources are free for its whole run, as in conservative backfilling.
The stories book first, so that the seed cannot change them.
"""

from collections.abc import Iterable
from dataclasses import replace
from random import Random
from typing import NamedTuple

from collector.demo.attempt import Attempt
from collector.demo.cluster import NODES, Node
from collector.demo.job import ERROR, SUCCESS, Array, Job
from collector.demo.stories import STORIES
from collector.demo.workload import ordinary_jobs
from spool.records.times import HOUR

_FIRST_JOB_ID = 1001
#: Jobs are submitted this much earlier than they say, so that a whole number of hours is not the second of a poll.
_SUBMIT_OFFSET_SECONDS = 40
#: How long Slurm takes to start a job for which there is room.
_START_DELAY_SECONDS = 2
#: How long Slurm keeps a requeued job from starting again.
_REQUEUE_DELAY_SECONDS = 121


class Schedule(NamedTuple):
    attempts: list[Attempt]
    #: The first attempt of each story's job, by the story's key.
    by_story: dict[str, Attempt]


class _Booking(NamedTuple):
    start: int
    end: int
    cpus: int
    memory_gb: int
    gpus: list[int]

    def covers(self, time: int) -> bool:
        return self.start <= time < self.end


def make_schedule(now: int, seed: int) -> Schedule:
    """Schedule the stories and the ordinary jobs. Only the times depend on `now`."""
    random = Random(seed)
    scheduler = _Scheduler(now)
    story_jobs = [job for story in STORIES for job in (*story.others, story.job)]
    story_jobs.sort(key=lambda job: not job.allowed_nodes)  # a job that needs certain nodes chooses first
    first_attempts = {job: scheduler.submit(job) for job in story_jobs}
    to_requeue = [attempt for attempt in scheduler.attempts if attempt.job.steps_after_requeue]
    requeued = [(attempt, scheduler.requeue(attempt)) for attempt in to_requeue]
    for job in sorted(ordinary_jobs(random), key=lambda job: -job.submitted_hours_ago):
        scheduler.submit(job)
    _assign_ids(attempt for attempt in scheduler.attempts if not attempt.restarts)
    for first, second in requeued:
        second.job_id = first.job_id
    return Schedule(scheduler.attempts, {story.key: first_attempts[story.job] for story in STORIES})


def _assign_ids(attempts: Iterable[Attempt]) -> None:
    def time_of_id(attempt: Attempt) -> int:
        """A task gets an ID of its own when it starts. Only the last task keeps the array's ID."""
        return attempt.start if attempt.array and attempt is not attempt.array[-1] else attempt.submit

    for job_id, attempt in enumerate(sorted(attempts, key=time_of_id), _FIRST_JOB_ID):
        attempt.job_id = job_id


class _Scheduler:
    def __init__(self, now: int) -> None:
        self.attempts: list[Attempt] = []
        self._now = now
        self._bookings: dict[str, list[_Booking]] = {node.name: [] for node in NODES}

    def submit(self, job: Job) -> Attempt:
        """Schedule a job, and return its attempt. For an array, return the first task."""
        submit = self._now - round(job.submitted_hours_ago * HOUR) - _SUBMIT_OFFSET_SECONDS
        if job.array:
            return self._submit_array(job, job.array, submit)
        attempt = Attempt(job, submit, eligible=submit)
        if job.held_hours:
            attempt.eligible += round(job.held_hours * HOUR)
            attempt.reason = "JobHeldUser"
        if job.depends_on:
            attempt.depends_on = next(other for other in self.attempts if other.job.name == job.depends_on)
            attempt.eligible = attempt.depends_on.end
            attempt.reason = "Dependency"
        return self._place(attempt, attempt.eligible)

    def requeue(self, ended: Attempt) -> Attempt:
        """Schedule the attempt that follows this one."""
        steps = ended.job.steps_after_requeue
        job = replace(ended.job, steps=steps, steps_after_requeue=(), exit=SUCCESS, batch_exit=None, allowed_nodes=())
        eligible = ended.end + _REQUEUE_DELAY_SECONDS
        return self._place(Attempt(job, ended.end, eligible, reason="BeginTime", restarts=1), eligible)

    def _submit_array(self, job: Job, array: Array, submit: int) -> Attempt:
        (step,) = job.steps
        random = Random(job.submitted_hours_ago)
        tasks: list[Attempt] = []
        for index in range(array.size):
            task_step = replace(step, minutes=step.minutes * random.uniform(0.7, 1.3))
            if index in array.failing_tasks:
                task_step = replace(task_step, minutes=task_step.minutes / 3, exit=ERROR)
            task_job = replace(job, steps=(task_step,), exit=task_step.exit)
            ends = sorted(task.end for task in tasks)
            eligible = ends[-array.limit] if index >= array.limit else submit
            task = Attempt(task_job, submit, eligible, reason="JobArrayTaskLimit", array=tasks, array_task_id=index)
            previous_start = tasks[-1].start if tasks else submit
            tasks.append(self._place(task, max(eligible, previous_start - _START_DELAY_SECONDS)))
        return tasks[0]

    def _place(self, attempt: Attempt, not_before: int) -> Attempt:
        """Find the attempt's start and nodes, and book them."""
        job = attempt.job
        nodes = [node for node in NODES if node.partition == job.partition]
        if job.allowed_nodes:
            nodes = [node for node in nodes if node.name in job.allowed_nodes]
        earliest = not_before + _START_DELAY_SECONDS
        ends = {booking.end for node in nodes for booking in self._bookings[node.name] if booking.end > earliest}
        # After the last booking every node is free, so one of these times fits.
        for start in sorted({earliest, *ends}):
            attempt.start = start
            free = {node: gpus for node in nodes if (gpus := self._find_room(node, attempt)) is not None}
            if len(free) >= job.node_count:
                break
        chosen = self._choose_nodes(list(free), attempt)
        for node in chosen:
            attempt.gpus_by_node[node.name] = free[node]
            self._bookings[node.name].append(_Booking(attempt.start, attempt.end, job.cpus, job.memory_gb, free[node]))
        if job.outage:
            failed = chosen[-1]
            self._bookings[failed.name].append(_Booking(attempt.end, attempt.outage_end, failed.cpus, 0, []))
        self.attempts.append(attempt)
        return attempt

    def _choose_nodes(self, candidates: list[Node], attempt: Attempt) -> list[Node]:
        """Prefer the fullest nodes, to keep whole nodes free. Choose among equals at random, to spread the failures."""

        def allocated_cpus(node: Node) -> int:
            return sum(booking.cpus for booking in self._bookings[node.name] if booking.covers(attempt.start))

        Random(len(self.attempts)).shuffle(candidates)
        candidates.sort(key=allocated_cpus, reverse=True)
        return sorted(candidates[: attempt.job.node_count], key=lambda node: node.name)

    def _find_room(self, node: Node, attempt: Attempt) -> list[int] | None:
        """Return the GPUs that the attempt would get on this node, or None if it does not fit."""
        job, start, end = attempt.job, attempt.start, attempt.outage_end
        overlapping = [booking for booking in self._bookings[node.name] if booking.start < end and start < booking.end]
        # The node's use rises only when a booking starts.
        for time in {max(booking.start, start) for booking in overlapping}:
            current = [booking for booking in overlapping if booking.covers(time)]
            if sum(booking.cpus for booking in current) + job.cpus > node.cpus:
                return None
            if sum(booking.memory_gb for booking in current) + job.memory_gb > node.memory_gb:
                return None
        taken = {index for booking in overlapping for index in booking.gpus}
        free = [index for index in range(node.gpus) if index not in taken]
        return free[: job.gpus] if len(free) >= job.gpus else None
