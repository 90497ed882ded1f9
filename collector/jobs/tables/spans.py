"""Dividing the days of the query tables into spans, and writing the file of each span that has changed."""

import itertools
import random
from collections.abc import Iterator, Mapping
from contextlib import suppress
from operator import itemgetter

from collector.jobs.tables.catalog import Day, Span, read_catalog
from collector.jobs.tables.day_file import DayFile
from collector.jobs.tables.ledger import Ledger, day_of
from collector.jobs.tables.span_file import encode_span
from collector.summaries.published import directory_of, read_table_file, write_table_file
from spool.archive.tree import list_directory
from spool.control import stop_requested
from spool.errors import DamageError
from spool.store import Store

#: A span of several days has at most this many days and rows. The days are a power of two.
_MAX_DAYS, _MAX_ROWS = 256, 50_000


def write_spans(store: Store, ledger: Ledger, days: Mapping[tuple[str, int], Day], now: float) -> list[Span]:
    """Return the spans of the days. One with a damaged day's file is left out, until a later pass has replaced that.

    On a request to stop, the old spans are left to later passes too. One is written anyway, so that they get done.
    """
    catalog = read_catalog(store)
    reusable = {tuple(span.day_files): span for span in _intact(store, catalog.spans if catalog else [])}
    spans, yesterday, has_written_old = [], day_of(now) - 1, False
    for cluster, pairs in itertools.groupby(sorted(days), key=itemgetter(0)):
        of_cluster = {number: days[cluster, number] for _, number in pairs}
        for group in _groups(of_cluster, _MAX_DAYS, yesterday):
            is_old = max(group) < yesterday
            if span := reusable.get(tuple(day.file.name for day in group.values())):
                spans.append(span)
            elif not (is_old and has_written_old and stop_requested()):
                with suppress(FileNotFoundError, DamageError):
                    spans.append(_write_span(store, ledger, cluster, group))
                    has_written_old |= is_old
    return spans


def _groups(days: dict[int, Day], length: int, yesterday: int) -> Iterator[dict[int, Day]]:
    """Cut the days at the multiples of a length, and halve each part that is too large or not over.

    So a span stays the same when days are added or pruned elsewhere, and the days that still change are alone.
    """
    for number, pairs in itertools.groupby(days.items(), lambda pair: pair[0] // length):
        group = dict(pairs)
        is_over = (number + 1) * length <= yesterday
        if len(group) == 1 or (is_over and sum(day.count for day in group.values()) <= _MAX_ROWS):
            yield group
        else:
            yield from _groups(group, length // 2, yesterday)


def _write_span(store: Store, ledger: Ledger, cluster: str, days: dict[int, Day]) -> Span:
    files = [DayFile(read_table_file(store, day.file)) for day in days.values()]
    rows = (row for number in days for row in ledger.rows_of_day(cluster, number))
    return Span(
        cluster,
        write_table_file(store, "span", encode_span(files, rows)),
        count=sum(day.count for day in days.values()),
        first=min(day.first for day in days.values()),
        last=max(day.last for day in days.values()),
        day_files=[day.file.name for day in days.values()],
    )


def _intact(store: Store, spans: list[Span]) -> list[Span]:
    """Leave out the spans whose files are missing. One file is also read, so that damage is found in time."""
    present = set(list_directory(directory_of(store)))
    spans = [span for span in spans if span.file.name in present]
    if spans:
        checked = spans.pop(random.randrange(len(spans)))
        with suppress(OSError, DamageError):
            read_table_file(store, checked.file)
            spans.append(checked)
    return spans
