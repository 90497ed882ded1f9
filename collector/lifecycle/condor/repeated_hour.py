"""Deciding which pass of the repeated hour a job's events are in, when daylight saving time ends. No I/O.

The reader of a log knows only the neighbouring entries. A fold also knows the length that HTCondor states for a run,
and the copies of an event in the job's other logs.
"""

import itertools
from collections.abc import Callable
from datetime import datetime

from collector.lifecycle.clock import JITTER_SECONDS, Clock
from collector.lifecycle.condor import ad as ads
from collector.lifecycle.condor.parsed import TOLERANCE_SECONDS, History, ParsedEvent
from collector.times import LOCAL
from spool.records.times import moment

#: How far the time between a run's events may be from its stated length. It includes the transfer of the output.
_LENGTH_TOLERANCE_SECONDS = 600

#: Returns the times that an event's timestamp can mean, in ascending order.
_PossibleTimes = Callable[[ParsedEvent], list[datetime]]


def correct_repeated_hour(histories: list[History], clock: Clock) -> None:
    """Move events to the other pass of the repeated hour, where the events of their job id show that they belong."""

    def possible_times(event: ParsedEvent) -> list[datetime]:
        zone = event.record.zone
        is_in_clock_zone = zone is not None and (clock.name != LOCAL or zone == LOCAL)
        other = clock.other_pass(event.time.timestamp()) if is_in_clock_zone else None
        return [event.time] if other is None else sorted([event.time, moment(other)])

    ambiguous = [event for history in histories for event in history if len(possible_times(event)) > 1]
    if not ambiguous:
        return
    for history in histories:
        _match_stated_lengths(history, possible_times)
    # An event is in the second pass only if there was evidence for that, so the later of two copies is right.
    for event in ambiguous:
        later = possible_times(event)[-1]
        other_histories = (history for history in histories if history[0].record.log != event.record.log)
        copies = (other for history in other_histories for other in history if other.name == event.name)
        if any(abs((copy.time - later).total_seconds()) < TOLERANCE_SECONDS for copy in copies):
            event.time = later


def _match_stated_lengths(history: History, possible_times: _PossibleTimes) -> None:
    start_index = None
    for index, event in enumerate(history):
        if event.name == "EXECUTE":
            start_index = index
        elif start_index is not None and (seconds := ads.number(event.ad, "TimeExecuteUsage")) is not None:
            if _match_length(history[start_index], event, seconds, possible_times):
                _keep_order(history, start_index, possible_times)
                _keep_order(history, index, possible_times)
            start_index = None


def _match_length(start: ParsedEvent, end: ParsedEvent, seconds: float, possible_times: _PossibleTimes) -> bool:
    """Move a run's start or end if that gives the run its stated length. Return whether one was moved."""

    def fits(start_time: datetime, end_time: datetime) -> bool:
        return abs((end_time - start_time).total_seconds() - seconds) <= _LENGTH_TOLERANCE_SECONDS

    if fits(start.time, end.time):
        return False
    for start_time, end_time in itertools.product(possible_times(start), possible_times(end)):
        if fits(start_time, end_time):
            start.time, end.time = start_time, end_time
            return True
    return False


def _keep_order(history: History, index: int, possible_times: _PossibleTimes) -> None:
    """Move the events that are on the wrong side of the event at `index`."""
    fixed_time = history[index].time
    for event in history[:index]:
        if (event.time - fixed_time).total_seconds() > JITTER_SECONDS:
            event.time = possible_times(event)[0]
    for event in history[index + 1 :]:
        if (fixed_time - event.time).total_seconds() > JITTER_SECONDS:
            event.time = possible_times(event)[-1]
