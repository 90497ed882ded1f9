"""One update of the self-service directories."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from functools import cached_property, partial
from pathlib import Path

from collector.archive.reader import Archive
from collector.config.site import Site
from collector.jobs.tables.handover import Handover, Item, JobKey, Progress
from collector.self_service.access import Access
from collector.self_service.cached_records import CachedRecords
from collector.self_service.content import UNKNOWN_UID, ContentMaker, OwnedJob
from collector.self_service.files import FORMAT, INDEX
from collector.self_service.ledger import SCHEMA, Ledger, Place, Repair, WriteError
from collector.self_service.owners import Owner, UserOwner, directory_name
from collector.self_service.root import account_to_run_as, root_of
from collector.self_service.status import is_filled, note_filled, write_status
from collector.self_service.writer import DirectoryWriter
from spool.control import stop_requested
from spool.errors import explain
from spool.mounts import run_unless_hung
from spool.records.times import HOUR
from spool.report import Report
from spool.state import State, with_state
from spool.text import path_text

#: Each batch writes a bundle and an index for each of its owners, and that is most of the cost.
_JOBS_PER_BATCH = 5000
#: Each pass compares this many directories with the ledger, besides those whose index has the wrong size.
_DIRECTORIES_TO_CHECK = 20
#: The pause before an owner's stale jobs are asked for a second time. It doubles each time, up to the longest.
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 300, 4 * HOUR
#: A value in the state file: the series of the handover.
_SERIES = "series"


def update_directories(site: Site, now: float | None = None) -> Report:
    """Correct who can read the directories, and write the jobs that have changed. Raises BusyError."""
    report, config, root = Report(), site.config.self_service, root_of(site)
    if account := run_unless_hung([root], lambda: account_to_run_as(root)):
        return Report(note=f"skipped, because only {account} can update {root.path}")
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
        self._reported_causes: set[str] = set()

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
                if progress and progress.has_all_jobs:
                    note_filled(self._state)
                self._ask_for_stale_jobs()
        finally:  # access must end even if the jobs cannot be written
            self._state.rollback()
            self._ledger = Ledger(self._state)
            stale_owners = self._ledger.open_repairs().keys()
            owners = list(filter(self._is_current, self._ledger.index_sizes().keys() | stale_owners))
            self._access.update(owners, knows_all_owners=is_filled(self._state))
        if progress is None or not progress.has_all_jobs:
            self._add_note("more jobs are to come from the query tables")
        self._note_other_uids(stale_owners)
        has_stale_jobs = any(map(self._awaits_jobs, stale_owners))
        write_status(self._archive, self._access.root, self._state, progress, has_stale_jobs)

    def _add_note(self, note: str) -> None:
        self._report.note = f"{self._report.note}; {note}" if self._report.note else note

    def _note_other_uids(self, stale_owners: Iterable[Owner]) -> None:
        users = (owner for owner in stale_owners if isinstance(owner, UserOwner) and owner.uid != UNKNOWN_UID)
        if names := {user.name for user in users if self._access.uid_of(user.name) not in (None, user.uid)}:
            self._add_note(
                f"Users who cannot see some jobs, because those ran under another uid: {len(names)}, "
                f"such as {min(names)!r}"
            )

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

    def _awaits_jobs(self, owner: Owner) -> bool:
        """Return whether an owner's stale jobs belong in some directory now."""
        if isinstance(owner, UserOwner) and owner.uid == UNKNOWN_UID:
            return self._access.uid_of(owner.name) is not None
        return self._is_current(owner)

    def _check_directories(self) -> None:
        for number, (owner, index_size) in enumerate(self._ledger.index_sizes().items()):
            index = self._access.root / directory_name(owner) / INDEX
            if number < _DIRECTORIES_TO_CHECK or (self._is_current(owner) and not _has_size(index, index_size)):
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
            self._ledger.note_error(owner, _write_error(error))
            self._report_error(_write_error(error))
            return None
        return writer

    def _report_error(self, error: WriteError) -> None:
        if error.cause not in self._reported_causes:
            self._reported_causes.add(error.cause)
            self._report.add_error(f"Cannot update a self-service directory: {error.message}")

    def _finish(self, writers: Iterable[DirectoryWriter | None]) -> None:
        self._state.commit()
        for writer in filter(None, writers):
            try:
                writer.remove_old_files()
            except OSError as error:
                self._report_error(_write_error(error))

    def _ask_for_stale_jobs(self) -> None:
        """Ask the tables for the jobs that are missing from directories which can be written now."""
        keys = []
        for owner, repair in self._ledger.open_repairs().items():
            if not self._awaits_jobs(owner):
                continue
            if self._can_be_written(owner, repair) and not _is_paused(repair, self._archive.now):
                keys += self._ledger.stale_jobs(owner)
                self._ledger.note_request(owner, self._archive.now)
            if repair.error:
                self._report_error(repair.error)
        self._handover.ask_again(keys)
        self._state.commit()

    def _can_be_written(self, owner: Owner, repair: Repair) -> bool:
        if isinstance(owner, UserOwner) and owner.uid == UNKNOWN_UID:  # the jobs will go to the owner with the uid
            return True
        if repair.error:  # trying a write is much cheaper than computing the jobs in vain
            return self._edit(owner, DirectoryWriter.write_index) is not None
        return self._access.prepare(owner) is not None


def _write_error(error: OSError) -> WriteError:
    return WriteError(str(error.strerror), path_text(explain(error)))


def _is_paused(repair: Repair, now: float) -> bool:
    if not repair.requests:
        return False
    pause_seconds = min(_FIRST_PAUSE_SECONDS << (repair.requests - 1), _LONGEST_PAUSE_SECONDS)
    return 0 <= now - repair.last_request_time < pause_seconds


def _has_size(path: Path, size: int) -> bool:
    with suppress(OSError):
        return path.stat().st_size == size
    return False


def _differs(job: OwnedJob | None, place: Place | None) -> bool:
    return job is None or place is None or place.checksum != job.stored.checksum()
