"""Checks the durability guarantees from outside jobspool, with plain reads, `json` and the zstd program."""

import json
import os
import subprocess
from collections import Counter
from pathlib import Path

from spool.archive.verify import Verifier
from spool.query import Query
from tests.support import epoch

_ARCHIVE_ATTRIBUTES = ("files", "sealed", "pruned", "_pruned_files", "_notices")


class BrokenGuaranteeError(AssertionError):
    pass


def require(condition, what, *details):
    if not condition:
        raise BrokenGuaranteeError(f"{what}: {str(details)[:800]}")


def visible_files(*directories):
    walks = (step for directory in directories for step in os.walk(directory))
    return sorted(f"{top}/{name}" for top, _, names in walks for name in names if name[0] != ".")


def decompressed_lines(paths):
    if not paths:
        return []
    done = subprocess.run(["zstd", "-dc", *paths], capture_output=True)
    require(done.returncode == 0, "unreadable", done.stderr)
    return done.stdout.splitlines()


def parsed(line):
    data = json.loads(line)["data"]
    return data["type"], data["attributes"]


def _identity(line):
    kind, attributes = parsed(line)
    return (attributes["raw"], attributes.get("rank", 0)) if kind == "event" else line


class Observer:
    """Checks the files after every step, so that a later `prune` cannot hide a loss."""

    def __init__(self, archive, waiting_directories):
        self._archive = archive
        self._waiting_directories = waiting_directories
        #: Samples and hook records: all that were made, and those of them that must not be lost.
        self.offered, self.acknowledged = set(), set()
        #: Each line of the followed logs, with its rank among its equals.
        self.logged = set()
        #: All that was ever sealed: the files, and the records by their identity.
        self.files, self.sealed = {}, {}
        self.pruned = set()
        self._pruned_files, self._gone, self._notices = set(), set(), set()
        self.dropped = set()
        #: The identities of the records that were sealed after a backup which was then restored.
        self.rolled_back = set()

    def snapshot(self):
        """Return what is known about the archive, to be stored with a backup."""
        return {name: getattr(self, name).copy() for name in _ARCHIVE_ATTRIBUTES}

    def roll_back(self, snapshot):
        """Expect that a restore loses what was sealed after its backup, and nothing else."""
        self.rolled_back |= self.sealed.keys() - snapshot["sealed"].keys()
        vars(self).update({name: value.copy() for name, value in snapshot.items()})
        self.acknowledged &= self.sealed.keys() | self._waiting()

    def check_exported(self, lines):
        there = Counter(map(_identity, lines))
        require(self.sealed.keys() <= there.keys(), "lost on the way to the target", self.sealed.keys() - there.keys())
        known = self.sealed.keys() | self.rolled_back
        extra = [key for key, count in there.items() if count > 1 or key not in known]
        require(not extra, "invented or doubled at the target", extra)

    def _waiting(self):
        return {
            line for path in visible_files(*self._waiting_directories) for line in Path(path).read_bytes().splitlines()
        }

    def scan_archive(self):
        """Record the newly sealed files, and return the paths that exist. This can be called at any moment."""
        if not (self._archive / ".jobspool-archive").exists():
            return set()
        files = {path: Path(path).read_bytes() for path in visible_files(self._archive / "lab")}
        new = {path: data for path, data in files.items() if path not in self.files}
        changed = [path for path, data in files.items() if self.files.get(path, data) != data]
        require(not changed, "changed", changed)
        self.files |= new
        for line in decompressed_lines([path for path in new if path.endswith(".zst")]):
            self._note_sealed(line)
        for path in (path for path in new if path.endswith(".json")):
            manifest = json.loads(new[path])
            if tombstone := manifest.get("pruned"):
                self.pruned |= {(manifest["hour"], kind) for kind in tombstone["types"]}
                self._pruned_files |= {f"{os.path.dirname(path)}/{name}" for name in tombstone["files"]}
        for marker in self._archive.glob("lab/*/*/*/*/.pruned.*"):  # of a prune that had no room for a tombstone
            name = marker.name.removeprefix(".pruned.").removesuffix(".tmp")
            self.pruned.add(("/".join(marker.parts[-5:-1]), name.partition(".")[0]))
            self._pruned_files.add(f"{marker.parent}/{name}")
        return files.keys()

    def check_after_step(self):
        """Check that nothing is lost. Call this only between steps."""
        present = self.scan_archive()
        self._gone = self.files.keys() - present - self._pruned_files
        # A power cut can undo the last renames of a commit, which the next pass does again.
        undone = [path for path in self._gone if not self._is_staged(Path(path))]
        require(not undone, "lost sealed files", undone)
        self._check_no_record_lost()

    def _is_staged(self, path):
        return any(staged.read_bytes() == self.files[str(path)] for staged in path.parent.glob(f".*.{path.name}.tmp"))

    def _note_sealed(self, line):
        identity, (kind, attributes) = _identity(line), parsed(line)
        require(identity not in self.sealed, "doubled", line)
        require(kind not in ("sample", "hook") or line in self.offered, "invented", line)
        require(kind != "event" or identity in self.logged, "invented", line)
        self.sealed[identity] = line
        if attributes.get("dropped"):
            self._notices.add(line)

    def is_pruned(self, line):
        kind, attributes = parsed(line)
        return (attributes["time"][:13].replace("-", "/").replace("T", "/"), kind) in self.pruned

    def _check_no_record_lost(self):
        waiting = self._waiting()
        lines = {line for line in self.acknowledged - self.sealed.keys() - waiting if not self.is_pruned(line)}
        absent = list(map(parsed, lines))
        notices = [parsed(line)[1] for line in self._notices | {line for line in waiting if _is_notice(line)}]
        for (node, kind), count in Counter((attributes["node"], kind) for kind, attributes in absent).items():
            reported = [
                loss for one in notices if one["node"] == node for loss in one["dropped"] if loss["type"] == kind
            ]
            times = [epoch(one["time"]) for its_kind, one in absent if (one["node"], its_kind) == (node, kind)]
            covered = all(any(epoch(loss["first"]) <= at <= epoch(loss["last"]) for loss in reported) for at in times)
            require(covered and count <= sum(loss["records"] for loss in reported), "lost", node, kind, times, reported)
        self.dropped |= lines

    def verify(self):
        findings = list(Verifier(self._archive, Query()).findings())
        require(not findings, "verify is not clean", findings)

    def check_final_state(self):
        """Check the state after passes with no faults have sealed everything."""
        self.check_after_step()
        self.verify()
        require(not self._gone, "lost sealed files", self._gone)
        waiting = [
            path for path in visible_files(*self._waiting_directories) if "/_collector/" not in path
        ]  # the last heartbeat
        require(not waiting, "stuck", waiting)
        require(self.logged <= self.sealed.keys(), "lost log entries", self.logged - self.sealed.keys())


def _is_notice(line):
    return b'"dropped":[{' in line and line.endswith(b"}}}")
