"""Grouping the events of one HTCondor job id into jobs. No I/O.

One id can belong to several jobs, because other pools use the same ids and a pool may restart its numbering. One job
can appear in several logs. The events that one log has for one job are called a *history* here.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import NamedTuple

from collector.lifecycle.clock import Clock
from collector.lifecycle.condor import ad as ads
from collector.lifecycle.condor.parsed import TOLERANCE_SECONDS, History, ParsedEvent, parse_record
from collector.lifecycle.condor.repeated_hour import correct_repeated_hour
from spool.records.event import Event
from spool.records.identity import entry_identity

_FINAL_EVENTS = ("JOB_TERMINATED", "JOB_ABORTED")


class _EventKey(NamedTuple):
    """Identifies the copies of one event in different logs."""

    second: int
    name: str
    #: Counts the events that have the same name in the same second.
    occurrence: int


@dataclass
class CondorJob:
    """One process of a job that was submitted once."""

    histories: list[History] = field(default_factory=list)
    #: The events of all histories, each once.
    events: list[ParsedEvent] = field(default_factory=list)

    @cached_property
    def job_id(self) -> str:
        """The id as `cluster.process`."""
        return ".".join((self.events[0].record.job_id or "").split(".")[:2])

    @property
    def attempt_ids(self) -> list[str]:
        """The attempt's id, followed by the ids that it may have had when fewer of its logs were known."""
        records = self.first_records
        return sorted({entry_identity(record.raw or "", record.log or "", record.rank).hex() for record in records})

    @property
    def first_records(self) -> list[Event]:
        """The first record of each history."""
        return [history[0].record for history in self.histories]

    @cached_property
    def node_name(self) -> str | None:
        return next(filter(None, (ads.node_name(event.ad) for event in self.events)), None)

    @property
    def own_log_record(self) -> Event | None:
        """A record from one of the job's own logs. Unlike the global log, those give the user and the workflow."""
        records = (record for record in self.first_records if record.workflow)
        return min(records, key=lambda record: record.workflow or "", default=None)

    @property
    def first_event(self) -> ParsedEvent:
        return self.histories[0][0]

    def matches(self, history: History) -> bool:
        """Return whether a history may describe this job."""
        event = history[0]
        seconds_after_first = (event.time - self.first_event.time).total_seconds()
        if event.name == "SUBMIT":
            is_same_host = _submit_host(event) == _submit_host(self.first_event)
            return is_same_host and abs(seconds_after_first) < TOLERANCE_SECONDS
        if seconds_after_first <= -TOLERANCE_SECONDS:
            return False
        end_times = (known.time for other in self.histories for known in other if known.name in _FINAL_EVENTS)
        end_time = next(end_times, None)
        is_after_end = end_time is not None and (event.time - end_time).total_seconds() >= TOLERANCE_SECONDS
        return not is_after_end or event.name == "POST_SCRIPT_TERMINATED"


def group_into_jobs(records: Iterable[Event], clock: Clock) -> list[CondorJob]:
    """Return the jobs that the event records of one job id describe. Invalid events are skipped."""

    def sort_key(history: History) -> tuple[bool, datetime, str]:
        """Put the histories that start with a submit first, so that the others can be matched to them."""
        first = history[0]
        return first.name != "SUBMIT", first.time, first.record.log or ""

    histories = list(_histories_of(records, clock))
    correct_repeated_hour(histories, clock)
    jobs: list[CondorJob] = []
    for history in sorted(histories, key=sort_key):
        if matching := [job for job in jobs if job.matches(history)]:
            latest = max(matching, key=lambda job: job.first_event.time)
            latest.histories.append(history)
        else:
            jobs.append(CondorJob([history]))
    for job in jobs:
        job.events = _merge_histories(job.histories)
    return jobs


def _submit_host(event: ParsedEvent) -> str:
    return ads.parse_address(ads.text(event.ad, "SubmitHost") or "").host


def _histories_of(records: Iterable[Event], clock: Clock) -> Iterator[History]:
    by_log: dict[str | None, list[History]] = defaultdict(list)
    distinct = {(record.log, record.raw, record.rank): record for record in records}
    for record in sorted(distinct.values(), key=lambda record: (record.position or 0, record.time)):
        histories = by_log[record.log]
        previous = histories[-1][-1] if histories else None
        try:
            event = parse_record(record, clock, previous)
        except ValueError:  # Any producer can spool an invalid event. The job's other events are still used.
            continue
        if event.name in ("SUBMIT", "PRESKIP") or not histories:
            histories.append([])
        histories[-1].append(event)
    return (history for histories in by_log.values() for history in histories)


def _with_keys(history: History) -> Iterator[tuple[_EventKey, ParsedEvent]]:
    counts: Counter[tuple[int, str]] = Counter()
    for event in history:
        second = int(event.time.timestamp())
        counts[second, event.name] += 1
        yield _EventKey(second, event.name, counts[second, event.name]), event


def _merge_histories(histories: list[History]) -> list[ParsedEvent]:
    """Return each event once, with the attributes of all its copies, in an order that is consistent with every log."""
    order: list[_EventKey] = []
    merged: dict[_EventKey, ParsedEvent] = {}
    longest_first = sorted(histories, key=lambda history: (-len(history), history[0].record.log or ""))
    for history in longest_first:
        index = 0
        for key, event in _with_keys(history):
            if known := merged.get(key):
                index = order.index(key)
                merged[key] = ParsedEvent(known.record, event.name, max(event.time, known.time), event.ad | known.ad)
            else:
                if index == 0 and order and order[0].name == "SUBMIT":  # Nothing comes before the submit.
                    index = 1
                while index < len(order) and order[index].second < key.second:
                    index += 1
                order.insert(index, key)
                merged[key] = event
            index += 1
    return [merged[key] for key in order]
