"""The catalog, which lists the files of the query tables."""

import zlib
from contextlib import suppress

from msgspec import Struct

from collector.archive.digests import pack, unpack
from collector.archive.reader import Archive
from collector.config.schema import Config
from collector.jobs.profile import Profile
from collector.jobs.tables.day_file import COLUMNS
from collector.summaries.published import CATALOG, DIRECTORY, Published, TableFile, directory_of
from spool.durable import write_file
from spool.store import Store
from spool.version import VERSION

#: Raise this when a change makes rows or the files of spans differ, so that tables from before it are built again.
_LAYOUT = 8


class Day(Struct, array_like=True, gc=False):
    """The attempts of one cluster that ended on one day, or those that have not ended."""

    cluster: str
    file: TableFile
    count: int
    #: The lowest `begin` of its rows, and the range of all their other times.
    begin: float
    first: float
    last: float


class Span(Struct, array_like=True):
    """The attempts of some days again, in the form from which a page of them is found quickly."""

    cluster: str
    file: TableFile
    count: int
    first: float
    last: float
    #: The names of the files that it was made from.
    day_files: list[str]


class Catalog(Struct):
    fingerprint: int
    published: Published
    days: list[Day]
    spans: list[Span] = []

    @property
    def has_all_spans(self) -> bool:
        return sum(len(span.day_files) for span in self.spans) == len(self.days)

    def file_names(self) -> set[str]:
        return {
            self.published.live.name,
            *(day.file.name for day in self.days),
            *(span.file.name for span in self.spans),
        }


def fingerprint_of(config: Config) -> int:
    """Return a number that changes with the release, the layout, the clusters' names and the config of energy."""
    names = sorted((alias, config.full_cluster_name(alias)) for alias in config.aliases)
    return zlib.crc32(repr((_LAYOUT, VERSION, COLUMNS, Profile.__struct_fields__, names, config.energy)).encode())


def read_catalog(store: Store) -> Catalog | None:
    """Return the catalog, or None if it is missing, unreadable or damaged."""
    with suppress(OSError):
        return unpack((directory_of(store) / CATALOG).read_bytes(), Catalog)
    return None


def current_catalog(archive: Archive) -> Catalog | None:
    """Return the catalog, unless it is of another release or config."""
    catalog = read_catalog(archive.store)
    return catalog if catalog and catalog.fingerprint == fingerprint_of(archive.config) else None


def write_catalog(store: Store, catalog: Catalog) -> None:
    write_file(store.state.subdirectory(DIRECTORY) / CATALOG, pack(catalog))
