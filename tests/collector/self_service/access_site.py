"""A site whose self-service directories are kept by a collector that is not root, and read by real uids."""

import os
import pwd
import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path

from collector.config.site import Site
from collector.self_service.access import Access
from collector.self_service.checks import check_self_service
from collector.self_service.owners import UserOwner, directory_name
from collector.self_service.visible import visible_directories
from spool.durable import write_file
from spool.report import Report
from tests.support import need_root
from tests.testbed.users import UserDatabase

UIDS = {"ann": 71001, "bob": 71002, "cy": 71003, "Dan": 71004}
ANN, BOB, CY = (UserOwner(name, UIDS[name]) for name in ("ann", "bob", "cy"))
SERVICE_USER = "daemon"
SERVICE_UID = pwd.getpwnam(SERVICE_USER).pw_uid


class AccessSite:
    def __init__(self, directory):
        self.directory = directory
        self.root = directory / "users"
        self.config = directory / "jobspool.toml"
        self.users = UserDatabase(directory, UIDS)
        self.environ = {}
        for path in (self.root, directory / "var"):
            path.mkdir()
            os.chown(path, SERVICE_UID, SERVICE_UID)
        self.mark_root()
        self.configure()

    def mark_root(self):
        self.root.chmod(0o711)
        (self.root / ".jobspool-self-service").touch()

    def configure(self, lines=""):
        """Write the config, with these lines under [self_service]."""
        self.config.write_text(f'cluster = "lab"\nroot = "var"\n[self_service]\npath = "users"\n{lines}\n')
        self.config.chmod(0o644)

    def load(self):
        return Site.find(None, self.config, None, self.environ)

    def as_service(self, function):
        return self.users.run_as(SERVICE_UID, function)

    def publish(self, owners):
        """Do a pass in this process: write a file for each owner who has none, and update. Return the report."""
        report = Report()
        access = Access(self.load(), report)
        for owner in owners:
            directory = access.prepare(owner)
            if directory and not (directory / "jobs").exists():
                write_file(directory / "jobs", b"jobs", 0o644)
        access.update(owners)
        return report

    def run_pass(self, *owners):
        return self.as_service(lambda: self.publish(owners))

    def path(self, owner):
        return self.root / directory_name(owner)

    def can_read(self, uid, owner):
        """Whether the kernel lets this uid read the owner's file. The directory's listing must agree."""

        def attempt():
            results = {
                _succeeds((self.path(owner) / "jobs").read_bytes),
                _succeeds(lambda: os.listdir(self.path(owner))),
            }
            assert len(results) == 1
            return results.pop()

        return self.users.run_as(uid, attempt)

    def readers(self, owner):
        return {name for name, uid in UIDS.items() if self.can_read(uid, owner)}

    def visible(self, uid):
        return self.users.run_as(uid, lambda: visible_directories(self.root))

    def doctor(self, first=lambda: None):
        """The findings that are not ok, each as its state and its text. `first` runs in the same process."""
        findings = self.as_service(lambda: first() or check_self_service(self.load()))
        assert findings
        return [f"{finding.state}: {finding.detail} {finding.advice}" for finding in findings if finding.state != "ok"]


def _succeeds(function):
    try:
        function()
    except (PermissionError, FileNotFoundError):
        return False
    return True


@contextmanager
def access_site():
    need_root()
    directory = Path(tempfile.mkdtemp(prefix="jobspool-", dir="/var/tmp"))  # pytest's own directory is private
    directory.chmod(0o755)
    try:
        yield AccessSite(directory)
    finally:
        shutil.rmtree(directory)
