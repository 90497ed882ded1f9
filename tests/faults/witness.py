"""The design's promises, checked from outside: with plain reads, `json` and the zstd program."""

import json
import os
import subprocess
from collections import Counter
from pathlib import Path

from spool.archive.verify import Verifier
from spool.query import Query
from tests.support import epoch

_OF_THE_ARCHIVE = ("files", "sealed", "pruned", "_pruned_files", "_notices")


class BrokenPromiseError(AssertionError):
    pass


def promise(kept, what, *details):
    if not kept:
        raise BrokenPromiseError(f"{what}: {str(details)[:800]}")


def visible(*directories):
    walks = (step for directory in directories for step in os.walk(directory))
    return sorted(f"{top}/{name}" for top, _, names in walks for name in names if name[0] != ".")


def unpacked(paths):
    if not paths:
        return []
    done = subprocess.run(["zstd", "-dc", *paths], capture_output=True)
    promise(done.returncode == 0, "unreadable", done.stderr)
    return done.stdout.splitlines()


def parsed(line):
    data = json.loads(line)["data"]
    return data["type"], data["attributes"]


def _identity(line):
    kind, attributes = parsed(line)
    return (attributes["raw"], attributes.get("rank", 0)) if kind == "event" else line


class Witness:
    """It looks after every step, so that a later `prune` cannot cover up a loss."""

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
        """What it knows of the archive, to go with a backup."""
        return {name: getattr(self, name).copy() for name in _OF_THE_ARCHIVE}

    def roll_back(self, snapshot):
        """A restore loses what was sealed after its backup, and nothing else."""
        self.rolled_back |= self.sealed.keys() - snapshot["sealed"].keys()
        vars(self).update({name: value.copy() for name, value in snapshot.items()})
        self.acknowledged &= self.sealed.keys() | self._waiting()

    def check_exported(self, lines):
        there = Counter(map(_identity, lines))
        promise(self.sealed.keys() <= there.keys(), "lost on the way to the target", self.sealed.keys() - there.keys())
        known = self.sealed.keys() | self.rolled_back
        extra = [key for key, count in there.items() if count > 1 or key not in known]
        promise(not extra, "invented or doubled at the target", extra)

    def _waiting(self):
        return {line for path in visible(*self._waiting_directories) for line in Path(path).read_bytes().splitlines()}

    def glance(self):
        """Take in what is newly sealed, at any moment. Returns the paths that are there."""
        if not (self._archive / ".jobspool-archive").exists():
            return set()
        files = {path: Path(path).read_bytes() for path in visible(self._archive / "lab")}
        new = {path: data for path, data in files.items() if path not in self.files}
        changed = [path for path, data in files.items() if self.files.get(path, data) != data]
        promise(not changed, "changed", changed)
        self.files |= new
        for line in unpacked([path for path in new if path.endswith(".zst")]):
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

    def look(self):
        """Between two steps."""
        present = self.glance()
        self._gone = self.files.keys() - present - self._pruned_files
        # A power cut can undo the last renames of a commit, which the next pass does again.
        undone = [path for path in self._gone if not self._is_staged(Path(path))]
        promise(not undone, "lost sealed files", undone)
        self._account()

    def _is_staged(self, path):
        return any(staged.read_bytes() == self.files[str(path)] for staged in path.parent.glob(f".*.{path.name}.tmp"))

    def _note_sealed(self, line):
        identity, (kind, attributes) = _identity(line), parsed(line)
        promise(identity not in self.sealed, "doubled", line)
        promise(kind not in ("sample", "hook") or line in self.offered, "invented", line)
        promise(kind != "event" or identity in self.logged, "invented", line)
        self.sealed[identity] = line
        if attributes.get("dropped"):
            self._notices.add(line)

    def is_pruned(self, line):
        kind, attributes = parsed(line)
        return (attributes["time"][:13].replace("-", "/").replace("T", "/"), kind) in self.pruned

    def _account(self):
        waiting = self._waiting()
        lines = {line for line in self.acknowledged - self.sealed.keys() - waiting if not self.is_pruned(line)}
        absent = list(map(parsed, lines))
        notices = [parsed(line)[1] for line in self._notices | {line for line in waiting if _is_notice(line)}]
        for (node, kind), count in Counter((attributes["node"], kind) for kind, attributes in absent).items():
            told = [loss for one in notices if one["node"] == node for loss in one["dropped"] if loss["type"] == kind]
            times = [epoch(one["time"]) for its_kind, one in absent if (one["node"], its_kind) == (node, kind)]
            covered = all(any(epoch(loss["first"]) <= at <= epoch(loss["last"]) for loss in told) for at in times)
            promise(covered and count <= sum(loss["records"] for loss in told), "lost", node, kind, times, told)
        self.dropped |= lines

    def verify(self):
        findings = list(Verifier(self._archive, Query()).findings())
        promise(not findings, "verify is not clean", findings)

    def look_at_rest(self):
        """Once undisturbed passes have sealed everything."""
        self.look()
        self.verify()
        promise(not self._gone, "lost sealed files", self._gone)
        waiting = [
            path for path in visible(*self._waiting_directories) if "/_collector/" not in path
        ]  # the last heartbeat
        promise(not waiting, "stuck", waiting)
        promise(self.logged <= self.sealed.keys(), "lost log entries", self.logged - self.sealed.keys())


def _is_notice(line):
    return b'"dropped":[{' in line and line.endswith(b"}}}")
