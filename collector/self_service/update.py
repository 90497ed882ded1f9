"""One update of the self-service directories."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import cached_property, partial

from collector.archive.reader import Archive
from collector.config.site import Site
from collector.jobs.tables.handover import Handover, Item, JobKey, Progress
from collector.self_service.access import Access
from collector.self_service.cached_records import CachedRecords
from collector.self_service.content import UNKNOWN_UID, ContentMaker, OwnedJob
from collector.self_service.files import FORMAT, INDEX
from collector.self_service.ledger import SCHEMA, Ledger, Place
from collector.self_service.owners import Owner, UserOwner, directory_name
from collector.self_service.root import root_of
from collector.self_service.status import write_status
from collector.self_service.writer import DirectoryWriter, file_size
from spool.control import stop_requested
from spool.errors import explain
from spool.mounts import run_unless_hung
from spool.report import Report
from spool.state import State, with_state

_JOBS_PER_BATCH = 2000
#: Each pass compares this many directories with the ledger, besides those whose index has the wrong size.
_DIRECTORIES_TO_CHECK = 20
#: A value in the state file: the series of the handover.
_SERIES = "series"


def update_directories(site: Site, now: float | None = None) -> Report:
    """Correct who can read the directories, and write the jobs that have changed. Raises BusyError."""
    report, config, root = Report(), site.config.self_service, root_of(site)
    # The file is built again if its schema changes, and so also if any of these do.
    settings = FORMAT, str(root.path), config.access, config.other_clusters, site.cluster
    schema = f"{SCHEMA}\n-- {settings!a}\n"

    def work(state: State) -> Report:
        # The tables report the damage in the archive.
        archive = Archive.of(site, now=now).without_reporting()
        with ExitStack() as stack:
            _Update(archive, Access(site, report), state, report, stack).run()
        return report

    return run_unless_hung([root], lambda: with_state(site.store, "self-service", schema, work))


class _Update:
    def __init__(self, archive: Archive, access: Access, state: State, report: Report, stack: ExitStack) -> None:
        self._archive, self._access, self._state, self._report, self._stack = archive, access, state, report, stack
        self._ledger, self._handover = Ledger(state), Handover(archive.store)
        self._write_errors: set[str | None] = set()

    @cached_property
    def _maker(self) -> ContentMaker:
        records = self._stack.enter_context(CachedRecords(self._archive))
        return ContentMaker(self._archive, records, self._access.uid_of)

    def run(self) -> None:
        progress = None
        try:
            if series := self._join_series():
                self._check_directories()
                progress = self._write_changes(series)
                self._ask_for_stale_jobs()
        finally:  # access must end even if the jobs cannot be written
            self._state.rollback()
            self._ledger = Ledger(self._state)
            self._access.update(list(filter(self._is_current, self._ledger.index_sizes())))
        if progress is None:
            self._report.note = self._report.note or "more jobs are to come from the query tables"
        write_status(self._archive, self._access.root, self._state, progress)

    def _join_series(self) -> str | None:
        series = self._handover.join(self._state.get(_SERIES))
        if series != self._state.get(_SERIES):
            self._ledger.clear()
            self._state.execute("DELETE FROM value")
            self._state.put(_SERIES, series)
            self._state.commit()
        return series

    def _is_current(self, owner: Owner) -> bool:
        return not isinstance(owner, UserOwner) or self._access.uid_of(owner.name) == owner.uid

    def _check_directories(self) -> None:
        for number, (owner, index_size) in enumerate(self._ledger.index_sizes().items()):
            index = self._access.root / directory_name(owner) / INDEX
            if number < _DIRECTORIES_TO_CHECK or (self._is_current(owner) and file_size(index) != index_size):
                self._ledger.note_check(owner, self._archive.now)
                self._finish([self._edit(owner, DirectoryWriter.check)])

    def _write_changes(self, series: str) -> Progress | None:
        """Write the jobs in the handover. If no more remain, return how far the tables have got."""
        while True:
            items, progress = self._handover.oldest(series, _JOBS_PER_BATCH)
            if items:
                self._write_batch(items)
                self._handover.remove(series, items)
            if progress or not items:
                return progress
            if stop_requested():
                self._report.has_backlog = True
                return None

    def _write_batch(self, items: list[Item]) -> None:
        new_jobs = self._maker.by_owner({item.key: item.job for item in items})
        all_places = self._ledger.places_of(item.key for item in items)
        writers = []
        changed_keys: set[JobKey] = set()
        for owner in {*new_jobs, *all_places}:
            places = all_places.get(owner, {})
            jobs: dict[JobKey, OwnedJob | None] = dict.fromkeys(places) | new_jobs.get(owner, {})
            changes = {key: job for key, job in jobs.items() if _differs(job, places.get(key))}
            if not changes:
                continue
            if writer := self._edit(owner, partial(DirectoryWriter.change, jobs=changes, places=places)):
                writers.append(writer)
                changed_keys.update(changes)
            else:
                self._mark_stale(owner, changes, places)
        self._finish(writers)
        self._report.records += len(changed_keys)

    def _mark_stale(self, owner: Owner, changes: dict[JobKey, OwnedJob | None], places: dict[JobKey, Place]) -> None:
        for key, job in changes.items():
            bundle_id = places[key].bundle_id if key in places else None
            if job is None and bundle_id is None:
                self._ledger.remove(owner, key)
            else:
                self._ledger.place(owner, key, Place(bundle_id, checksum=None), is_stale=True)

    def _edit(self, owner: Owner, edit: Callable[[DirectoryWriter], None]) -> DirectoryWriter | None:
        """Edit an owner's directory, and return the writer. If that is not possible, change nothing in the ledger."""
        directory = self._access.prepare(owner)
        if directory is None:
            return None
        writer = DirectoryWriter(self._ledger, owner, directory)
        try:
            with self._ledger.all_or_nothing():
                edit(writer)
        except OSError as error:
            if error.strerror not in self._write_errors:
                self._write_errors.add(error.strerror)
                self._report.add_error(f"Cannot update a self-service directory: {explain(error)}")
            return None
        return writer

    def _finish(self, writers: Iterable[DirectoryWriter | None]) -> None:
        self._state.commit()
        for writer in filter(None, writers):
            writer.remove_old_files()

    def _ask_for_stale_jobs(self) -> None:
        """Ask the tables for the jobs that are missing from directories which can be written now."""
        keys = []
        for owner in self._ledger.owners_with_stale_jobs():
            if isinstance(owner, UserOwner) and owner.uid == UNKNOWN_UID:
                can_be_written = self._access.uid_of(owner.name) is not None
            else:
                can_be_written = self._access.prepare(owner) is not None
            if can_be_written and not self._write_errors:
                keys += self._ledger.take_stale_jobs(owner)
        self._handover.ask_again(keys)
        self._state.commit()


def _differs(job: OwnedJob | None, place: Place | None) -> bool:
    return job is None or place is None or place.checksum != job.stored.checksum()
