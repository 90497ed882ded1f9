"""Writing the files of the query tables from the ledger."""

import random
from contextlib import suppress

import msgspec

from collector.config.schema import Config
from collector.jobs.tables.catalog import Catalog, Day, Span, fingerprint_of, read_catalog, write_catalog
from collector.jobs.tables.day_file import DayFile, encode_file
from collector.jobs.tables.ledger import Ledger
from collector.summaries.published import CATALOG, LEASE, Published, directory_of, read_table_file, write_table_file
from spool.archive.tree import list_directory
from spool.errors import DamageError
from spool.state import State
from spool.store import Store

#: Each pass reads this many of the files, so that damage is found and fixed within some hours.
_FILES_TO_CHECK = 8


def write_days(store: Store, state: State, ledger: Ledger) -> None:
    """Write the file of each day whose rows have changed, or whose file is missing or damaged."""
    to_write = {*state.execute("SELECT cluster, day FROM dirty_day"), *_days_with_bad_files(store, state)}
    for cluster, day in sorted(to_write):
        if rows := list(ledger.rows_of_day(cluster, day)):
            data = encode_file(rows)
            column = DayFile(data).column
            entry = Day(
                cluster,
                write_table_file(store, "jobs", data),
                count=len(rows),
                begin=min(column("begin")),
                first=min(column("first") + column("held_from")),
                last=max(column("last") + column("held_until")),
            )
            state.execute("REPLACE INTO day VALUES (?, ?, ?)", (cluster, day, msgspec.msgpack.encode(entry)))
        else:
            state.execute("DELETE FROM day WHERE cluster = ? AND day = ?", (cluster, day))
    state.execute("DELETE FROM dirty_day")


def written_days(state: State) -> dict[tuple[str, int], Day]:
    rows = state.execute("SELECT cluster, day, entry FROM day")
    return {(cluster, day): msgspec.msgpack.decode(entry, type=Day) for cluster, day, entry in rows}


def _days_with_bad_files(store: Store, state: State) -> list[tuple[str, int]]:
    days, present = written_days(state), set(list_directory(directory_of(store)))
    bad = [key for key, day in days.items() if day.file.name not in present]
    for key in random.sample(list(days), min(len(days), _FILES_TO_CHECK)):
        try:
            read_table_file(store, days[key].file)
        except (OSError, DamageError):
            bad.append(key)
    return bad


def publish(store: Store, config: Config, state: State, published: Published, spans: list[Span]) -> None:
    """Replace the catalog. The files of the one before stay until next time, for readers that have just opened it."""
    before = read_catalog(store)
    catalog = Catalog(fingerprint_of(config), published, list(written_days(state).values()), spans)
    write_catalog(store, catalog)
    kept = {CATALOG, LEASE, *catalog.file_names(), *(before.file_names() if before else ())}
    for name in set(list_directory(directory_of(store))) - kept:
        with suppress(FileNotFoundError):
            (directory_of(store) / name).unlink()
