"""The weekly mail to the users who wasted the most."""

import heapq
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta, tzinfo
from typing import NamedTuple

from collector.config.notify import Digest, DigestOfPartition
from collector.formatting import amount
from collector.jobs.listing import list_jobs
from collector.jobs.stats import JobStats
from collector.notify.addresses import address_of_user
from collector.notify.context import Context, is_covered
from collector.notify.message import Kind, Message, key_of
from collector.render.job_tables import JOBS
from collector.render.sections import bullet_lines, inside_section, section_lines
from collector.render.table import table_lines
from spool.control import stop_requested
from spool.query import Query
from spool.records.names import printable
from spool.records.times import HOUR

#: The digest is due this long after the week's end, on Monday morning.
_DUE_AFTER_SECONDS = 8 * HOUR
#: If a digest could not be sent, or fewer users than allowed got one, the week is read again after this long.
_CHECK_INTERVAL_SECONDS = 6 * HOUR
_LISTED_JOBS = 5
_FIELDS = ("full_id", "name", "run_seconds", "cores", "cpu_efficiency", "gpu_efficiency")
_COLUMNS = [column for column in JOBS if column.field in (*_FIELDS, "wasted_core_hours", "wasted_gpu_hours")]


class _Week(NamedTuple):
    monday: date
    start: float
    end: float


@dataclass
class _Waste:
    """What one user's inefficient jobs left unused."""

    core_hours: float = 0
    gpu_hours: float = 0
    #: The sum of each job's waste divided by the threshold of its partition. From 1 on, the user gets a digest.
    score: float = 0
    #: The jobs with the highest scores.
    worst: list[tuple[float, JobStats]] = field(default_factory=list)

    def add(self, rule: Digest, row: JobStats) -> None:
        own = rule.partitions.get(row.partition or "", DigestOfPartition())
        if row.allocated_gpus or row.gpus:
            hours = _wasted(row.used_gpu_hours, row.wasted_gpu_hours, own.gpu_below_percent or rule.gpu_below_percent)
            self.gpu_hours += hours
            score = hours / (own.min_wasted_gpu_hours or rule.min_wasted_gpu_hours)
        else:
            hours = _wasted(row.used_core_hours, row.wasted_core_hours, own.cpu_below_percent or rule.cpu_below_percent)
            self.core_hours += hours
            score = hours / (own.min_wasted_core_hours or rule.min_wasted_core_hours)
        if score:
            self.score += score
            self.worst = heapq.nlargest(_LISTED_JOBS, [*self.worst, (score, row)], key=lambda pair: pair[0])

    def text(self) -> str:
        totals = {"core-hours": self.core_hours, "GPU-hours": self.gpu_hours}
        return " and ".join(f"{amount(hours)} {unit}" for unit, hours in totals.items() if hours)


def _wasted(used_hours: float | None, wasted_hours: float | None, below_percent: float) -> float:
    """Return the wasted hours of a job whose measured efficiency is below the limit, and otherwise zero."""
    if used_hours is None or wasted_hours is None:
        return 0
    return wasted_hours if 100 * used_hours < below_percent * (used_hours + wasted_hours) else 0


def _last_week(now: float, zone: tzinfo | None) -> _Week:
    today = datetime.fromtimestamp(now - _DUE_AFTER_SECONDS, zone).date()
    monday = today - timedelta(days=today.weekday() + 7)
    start, end = (datetime.combine(day, time(), zone).timestamp() for day in (monday, monday + timedelta(days=7)))
    return _Week(monday, start, end)


def digest_messages(context: Context) -> Iterator[Message]:
    rule, ledger = context.config.digest, context.ledger
    week = _last_week(context.now, context.site.zone)
    # A backfill can change who wasted the most. The week's digests are still no more than `max_users`.
    remaining = rule.max_users - ledger.count_sent(Kind.DIGEST, context.now - week.end - _DUE_AFTER_SECONDS + 1)
    if remaining <= 0 or not context.may_list_jobs("digest", _CHECK_INTERVAL_SECONDS):
        return
    by_user: dict[str, _Waste] = defaultdict(_Waste)
    for row in list_jobs(context.archive, Query(clusters=context.clusters, start=week.start, end=week.end)):
        if row.user and (row.wasted_core_hours or row.wasted_gpu_hours) and is_covered(rule, row):
            by_user[row.user].add(rule, row)
    for user, waste in heapq.nlargest(rule.max_users, by_user.items(), key=lambda item: item[1].score):
        key, address = key_of("digest", week.monday, user), address_of_user(context.config, user)
        if waste.score >= 1 and address and remaining > 0 and ledger.is_due(key):
            remaining -= 1
            yield _message(context, week, user, waste, address, key)
            if stop_requested():
                ledger.repeat_check("digest")
                return


def _message(context: Context, week: _Week, user: str, waste: _Waste, address: str, key: str) -> Message:
    rows = [row for _, row in waste.worst]
    text = context.templates.fill(
        "digest",
        user=printable(user),
        week=week.monday.isoformat(),
        waste=waste.text(),
        table="\n".join(table_lines(rows, _COLUMNS, context.terminal)),
        advice="\n".join(_advice_lines(context, user, rows)),
        job=rows[0].full_id,
    )
    return Message(Kind.DIGEST, address, text.subject, text.body, [key], user)


def _advice_lines(context: Context, user: str, rows: list[JobStats]) -> Iterator[str]:
    """Yield what to request instead, for the worst job of each name."""
    first_of_name = {row.name: row for row in reversed(rows)}
    sections = {}
    for row in (row for row in rows if first_of_name[row.name] is row):
        end = row.end_time.timestamp() + 1 if row.end_time else math.inf
        for job in context.jobs_of_owner(user, row.full_id, end, row.attempt)[:1]:
            lines = job.suggestion.lines if job.suggestion else []
            reasons = job.suggestion.reasons if job.suggestion else [advice.text for advice in job.advice]
            heading = f"{'What to request' if lines else 'Advice'} for jobs like {row.full_id} ({row.name})"
            sections[heading] = lines + bullet_lines(reasons, inside_section(context.terminal))
    return section_lines(sections, context.terminal)
