"""Is it running, and what waits? Read from the heartbeats and the folders, so it needs no state."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime

from collector.config.site import Site
from spool.archive.journal import Journal, journalled_clusters
from spool.errors import JobspoolError, explain
from spool.hints import SUFFIXES, hint_of
from spool.merge.due import everything_due
from spool.producers import producers
from spool.query import Query
from spool.reader import read
from spool.records.decode import decode
from spool.records.heartbeat import Heartbeat, SourceResult
from spool.records.times import HOUR, hour_of, moment, rfc3339
from spool.rejected import list_rejected

_MOST_DETAILS = 20


@dataclass
class Row:
    item: str
    #: `ok`, `warning` or `failed`.
    state: str
    time: datetime | None
    count: int | None
    detail: str


def status(site: Site, now: float) -> Iterator[Row]:
    parts: dict[str, Callable[[Site, float], Iterator[Row]]] = {
        "collector": _sources,
        "archive": _archive,
        "spool": _spool,
        "rejected": _rejected,
    }
    for item, rows in parts.items():
        try:
            yield from rows(site, now)
        except PermissionError:
            yield Row(item, "warning", None, None, "this user may not read it")
        except (JobspoolError, OSError) as error:
            yield Row(item, "failed", None, None, explain(error))


def _latest_results(site: Site, clusters: frozenset[str]) -> dict[str, tuple[datetime, SourceResult]]:
    """Each source's last result, from the last two hours in which a collector ran."""
    latest: dict[str, tuple[datetime, SourceResult]] = {}
    newest_hour = None
    query = Query(frozenset({"heartbeat"}), clusters)
    for stored in read(site.store, query, site.reading_cluster, on_problem=lambda _: None, newest_hour_first=True):
        beat = decode(stored.line, Heartbeat)
        hour = hour_of(beat.time.timestamp())
        if newest_hour is not None and hour < newest_hour - 1:
            break
        if beat.role == "collector":
            newest_hour = newest_hour or hour
            for source in beat.sources:
                if source.name not in latest or latest[source.name][0] < beat.time:
                    latest[source.name] = beat.time, source
    return latest


def _sources(site: Site, now: float) -> Iterator[Row]:
    latest = _latest_results(site, frozenset({site.reading_cluster})) or _latest_results(site, frozenset())
    if not latest:
        yield Row("collector", "warning", None, None, "no pass has run yet; run `jobspool collect`")
    for name, (time, source) in latest.items():
        state, details = "ok" if source.ok else "failed", [*source.problems, source.note]
        if source.rejected:
            details.append(f"{source.rejected} rejected")
        if now - time.timestamp() > max(3 * (source.interval_seconds or HOUR / 3), 60):
            state, details = "failed" if state == "failed" else "warning", ["it has not run since", *details]
        yield Row(name, state, time.replace(microsecond=0), source.records, "; ".join(filter(None, details)))


def _archive(site: Site, now: float) -> Iterator[Row]:
    archive = site.store.archive.readable()
    for cluster in journalled_clusters(archive):
        journal = Journal(archive, cluster)
        if head := journal.head():
            entry = journal.entry(head)
            detail = f"commits of {cluster}; the last was to {entry.hour}"
            yield Row("archive", "ok", datetime.fromisoformat(entry.time), head, detail)


def _spool(site: Site, now: float) -> Iterator[Row]:
    ahead_hour = everything_due(now).ahead_hour
    hours: Counter[int | None] = Counter()
    problems: list[str] = []
    for producer in producers(site.store.spool.readable(), problems.append):
        for entry in producer.entries():
            if entry.name[0] == ".":
                continue
            if not entry.is_dir(follow_symlinks=False) and entry.name.endswith(SUFFIXES):
                hint = hint_of(entry.name)
                hours[hint.first_hour if hint else None] += 1
            elif len(problems) < _MOST_DETAILS:
                problems.append(
                    f"{producer.label(entry.name)} is not read: it is no file ending in {', '.join(SUFFIXES)}"
                )
    known = sorted(hour for hour in hours if hour is not None)
    oldest = f", the oldest from the hour of {rfc3339(known[0] * HOUR)}" if known else ""
    yield Row("spool", "ok", None, hours.total(), f"files wait to be sealed{oldest}")
    if ahead := [hour for hour in known if hour >= ahead_hour]:
        detail = "files are over a day ahead, and wait: is this clock or a node's wrong?"
        yield Row("spool", "warning", moment(ahead[0] * HOUR), sum(hours[hour] for hour in ahead), detail)
    yield from (Row("spool", "warning", None, None, problem) for problem in problems)


def _rejected(site: Site, now: float) -> Iterator[Row]:
    batches = list_rejected(site.store.rejected)
    total = sum(1 for batch in batches for _ in batch.refusals())
    yield Row(
        "rejected",
        "warning" if total else "ok",
        None,
        total,
        "pieces of input; `jobspool rejected` lists all" * bool(total),
    )
    latest = (refusal for batch in reversed(batches) for refusal in itertools.islice(batch.refusals(), _MOST_DETAILS))
    for refusal in itertools.islice(latest, _MOST_DETAILS):
        yield Row("rejected", "warning", datetime.fromisoformat(refusal.time), None, str(refusal))
