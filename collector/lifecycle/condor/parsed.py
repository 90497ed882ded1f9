"""An archived HTCondor event, parsed again from its raw text."""

from dataclasses import dataclass
from datetime import datetime

from collector.lifecycle.clock import Clock
from collector.lifecycle.condor import ad as ads
from collector.lifecycle.condor.eventlog import parse_event
from collector.lifecycle.condor.table import parse_slot, parse_table
from collector.times import LOCAL
from spool.records.event import Event
from spool.records.times import moment

#: Times that are closer than this count as equal, because only some logs write fractions of a second.
TOLERANCE_SECONDS = 2


@dataclass
class ParsedEvent:
    """An event record, with the attributes that were parsed from its raw text."""

    record: Event
    name: str
    time: datetime
    ad: ads.Ad


#: The events that one log has for one job.
History = list[ParsedEvent]


def parse_record(record: Event, clock: Clock, previous: ParsedEvent | None) -> ParsedEvent:
    """Parse a record's raw text. Raises ValueError.

    A configured time zone overrides the one that was assumed when the record was archived.
    """
    text = record.raw or "?"
    ad = parse_event(text)
    name = ads.event_name(ad)
    is_classic = text[0].isdigit()
    if is_classic and name in ("JOB_EVICTED", "JOB_TERMINATED"):
        ad |= parse_table(text)
    elif is_classic and name in ("EXECUTE", "NODE_EXECUTE") and (slot := parse_slot(text)):
        ad["ExecuteProps"] = slot
    time = record.time
    if record.zone and clock.name not in (LOCAL, record.zone):
        previous_seconds = previous.time.timestamp() if previous else None
        seconds, _ = clock.read(ad["EventTime"], previous_seconds, time.timestamp())
        time = moment(seconds)
    return ParsedEvent(record, name, time, ad)
