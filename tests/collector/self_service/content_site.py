"""A collector with self-service directories and a clock that the test sets. Its users exist only in this process."""

import pwd

import zstandard

from collector.archive.reader import Archive
from collector.config.site import Site
from collector.jobs.selection import JobFilter
from collector.jobs.tables.update import update_tables
from collector.self_service.files import INDEX, STATUS, Index, Status, read_jobs, read_versioned
from collector.self_service.owners import UserOwner, directory_name
from collector.self_service.source import SelfServiceSource
from collector.self_service.update import update_directories
from collector.summaries.derive import update_summaries
from spool.batch import deliver
from spool.merge.merge import merge
from spool.query import Query
from spool.records.check import Checker
from spool.report import Report
from tests.support import T0

_real_getpwuid = pwd.getpwuid


class ContentSite:
    def __init__(self, directory, monkeypatch, uids=None, cluster="lab", access="owner"):
        self.directory, self.users, self.cluster = directory, directory / "users", cluster
        self.uids = uids or {"ann": 71001, "bob": 71002}
        self.now = T0 + 86400
        self.users.mkdir()
        self.users.chmod(0o711)
        (self.users / ".jobspool-self-service").touch()
        self.configure(f'access = "{access}"')
        monkeypatch.setattr(pwd, "getpwnam", lambda name: pwd.struct_passwd((name, "", self.uids[name], 0, "", "", "")))
        monkeypatch.setattr(pwd, "getpwuid", self._user_with_uid)

    def _user_with_uid(self, uid):
        names = [name for name in self.uids if self.uids[name] == uid]
        return pwd.getpwnam(names[0]) if names else _real_getpwuid(uid)

    def configure(self, lines):
        config = self.directory / "site.toml"
        config.write_text(
            f'cluster = "{self.cluster}"\n[slurm]\nenabled = false\n[self_service]\npath = "users"\n{lines}'
        )
        self.site = Site.find(self.directory / "root", config, None, {})
        self.store = self.site.store

    @property
    def archive(self):
        return Archive.of(self.site, now=self.now)

    def spool(self, *lines, producer="test"):
        deliver(self.store.spool, producer, map(Checker(self.cluster).check, lines))

    def collect(self, *lines, flush=True):
        """Do a pass, and return the report of the directories."""
        self.spool(*lines)
        merge(self.store, self.cluster, self.now, flush=flush, grace_seconds=120)
        update_summaries(self.archive, Report())
        update_tables(self.archive, Report(), in_any_case=True)
        return update_directories(self.site, self.now)

    def user(self, name):
        return UserOwner(name, self.uids[name])

    def path(self, owner):
        return self.users / directory_name(owner)

    def source(self, *owners):
        """What someone sees who can read these owners' directories."""
        status = read_versioned(self.users / STATUS, Status)
        return SelfServiceSource(self.site.config, self.users, status, directories=list(map(self.path, owners)))

    def rows(self, *owners, query=Query()):
        source = self.source(*owners)
        rows = list(source.listing(query, JobFilter()).jobs())
        assert not source.problems
        return rows

    def job_ids(self, *owners):
        return [row.job_id for row in self.rows(*owners)]

    def files(self):
        return {path: path.stat().st_mtime_ns for path in self.users.glob("*/*")}


def plain_content(directory):
    """All that a directory holds, decompressed. It must have no file that this does not read."""
    bundles = read_versioned(directory / INDEX, Index).bundles
    assert {path.name for path in directory.iterdir()} - {"accounts"} == {INDEX, *(bundle.name for bundle in bundles)}
    pieces = [zstandard.decompress((directory / INDEX).read_bytes())]
    for bundle in bundles:
        pieces.append(zstandard.decompress((directory / bundle.name).read_bytes()[: bundle.entries_size]))
        pieces += (zstandard.decompress(job.details) for job in read_jobs(directory, bundle))
    return b"".join(pieces)
