"""A small site that runs the real code: two nodes, a head node and its standby, and workflows that write logs."""

import math
import os
import re
from collections import Counter
from pathlib import Path

from collector.archive.reader import Archive
from collector.config.site import Site
from collector.export.receive import Receiver
from collector.export.storage import DirectoryStorage
from collector.jobs.listing import list_jobs
from collector.jobs.many_jobs import computed_rows
from collector.jobs.tables.reader import Tables
from collector.lifecycle.clock import Clock
from collector.lifecycle.current import current
from collector.lifecycle.derive import derive
from collector.lifecycle.rebuild import Rebuild
from collector.node.outbox import Outbox
from collector.service.collect import collect
from spool.errors import JobspoolError, fail
from spool.index import mentions
from spool.query import Query
from spool.records.check import Checker
from spool.records.decode import decode
from spool.records.lifecycle import Lifecycle
from spool.ship import ship
from spool.store import Store
from tests.faults.observer import Observer, decompressed_lines, parsed, require, visible_files
from tests.support import envelope, epoch, iso, line_of, sample

NODES = ("c1", "c2")
MOUNTS = ("spool", "archive", "rejected")
_CONFIG = """
cluster = "lab"
node = "{node}"
folders = {{ spool = "disk/spool", archive = "disk/archive", rejected = "disk/rejected" }}
slurm.enabled = false
follow.logs = ["logs/*/jobstate.log"]
prune.keep = {{ sample = "3h" }}
targets.out.to = "disk/{export}"
"""
#: The outbox limits. Node c2 reaches its limit after a few failed shipments.
_CAP_BYTES = {"c1": 1 << 20, "c2": 5 * 4096}


def write_unsynced(path, data, draft=None):
    """Write a file without syncing it, as a shell script does."""
    with open(os.open(draft or path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o640), "wb") as file:
        file.write(data)
    if draft:
        draft.rename(path)


class Installation:
    """jobspool writes everything under `disk/`. Each method, except the checks, does the work of one process."""

    def __init__(self, directory, rng, clock):
        self.disk, self._directory, self._rng, self._clock = directory / "disk", directory, rng, clock
        for role in MOUNTS:
            (self.disk / role).mkdir()
            write_unsynced(self.disk / role / f".jobspool-{role}", b"")
        self.sites = {}
        #: The target's destinations. The last is in use.
        self.exports = []
        self.start_new_destination()
        outboxes = [site.store.outbox.path for site in self.sites.values()]
        self.observer = Observer(self.disk / "archive", [self.disk / "spool", *outboxes])
        self._agents = {}
        self._unsynced_hooks = {}
        self._serial = 0
        self._steps = {}
        self._junk = set()

    def start_new_destination(self):
        self.exports.append(f"export{len(self.exports) or ''}")
        for node in (*NODES, "head", "standby"):
            (self._directory / f"{node}.toml").write_text(_CONFIG.format(node=node, export=self.exports[-1]))
            self.sites[node] = Site.find(self.disk / node, self._directory / f"{node}.toml", None, {})
            self.sites[node].store.outbox.writable()

    def served_destination(self):
        """Return the target's destination once the archive has recorded it. Until then, an unmount is undetectable."""
        note = self.disk / "archive/_targets/out.json"
        is_served = note.exists() and f'/{self.exports[-1]}","clusters":["lab"]' in note.read_text()
        return self.disk / self.exports[-1] if is_served else None

    def _next(self):
        self._serial += 1
        return self._serial

    def sample(self, node):
        fresh = Outbox(self.sites[node].store, "lab", node, _CAP_BYTES[node]), []
        outbox, unwritten = self._agents.pop(node, fresh)  # an agent that dies forgets both
        line = sample(node, self._clock(), job=7, cmd=f"run{self._next()}")
        self.observer.offered.add(line)
        outbox.write([Checker("lab", 64).check(line)])
        if outbox.problem is None:
            self.observer.acknowledged.update([*unwritten, line])
        self._agents[node] = outbox, [*unwritten, line] if outbox.problem else []

    def hook(self, node):
        serial, now, outbox = self._next(), self._clock(), self.sites[node].store.outbox.path
        hook = self._rng.choice(["prolog", "epilog"])
        line = line_of(envelope("hook", now, "0.1.0", "jobspool", node=node, hook=hook, job_id=str(serial)))
        hour = "".join(filter(str.isdigit, iso(now)))[:10]
        path = outbox / f"{hour}-hook-{int(now * 1e6)}{serial:016d}.jsonl"
        self.observer.offered.add(line)
        write_unsynced(path, line + b"\n", outbox / f".draft-{serial}")
        self._unsynced_hooks[path] = line

    def ship(self, node):
        ship(self.sites[node].store, node)

    def deliver(self):
        """Act as another program that writes to the spool: a new record, a duplicate and an invalid line."""
        serial, directory = self._next(), self.disk / "spool"
        if not (directory / ".jobspool-spool").exists():
            return
        junk, line = b"junk %d" % serial, sample("c9", self._clock() - self._rng.randrange(9000), cmd=f"run{serial}")
        again = self._rng.choice(sorted(self.observer.acknowledged) or [line])
        self.observer.offered.add(line)
        write_unsynced(directory / f"{serial}.jsonl", b"\n".join([line, junk, again, b""]), directory / ".new")
        self.observer.acknowledged.add(line)
        self._junk.add(junk)

    def log(self):
        """Log the next events of a DAG node. The log is on another machine, so faults never truncate it."""
        flow, job = self._rng.choice("ab"), self._next()
        events = self._steps.get(flow) or [
            f"N{job} {event}"
            for event in (f"SUBMIT {job}.0", f"EXECUTE {job}.0", f"JOB_TERMINATED {job}.0", "JOB_SUCCESS 0")
        ]
        count = self._rng.randint(1, 4)
        self._append(flow, events[:count])
        self._steps[flow] = events[count:]

    def end_logs(self):
        while self._steps:
            self._append(*self._steps.popitem())

    def _append(self, flow, events):
        path = self._directory / "logs" / flow / "jobstate.log"
        path.parent.mkdir(parents=True, exist_ok=True)
        for event in events:
            text = f"{self._clock.now} {event} local - 1"
            for rank in range(1 + ("EXECUTE" in event)):  # two equal lines stay two
                with path.open("a") as file:
                    file.write(text + "\n")
                self.observer.logged.add((text, rank))
        os.utime(path, (self._clock.now,) * 2)

    def collect(self, node="head", flush=False):
        """Run one pass of the collector, and return its problems."""
        try:
            problems = [text for result in collect(self.sites[node], flush, None, None) for text in result.problems]
        except (OSError, JobspoolError) as error:
            problems = [str(error)]
        require(not any("internal error in jobspool" in text for text in problems), "a pass broke", problems)
        return problems

    def note_shipped_hooks(self):
        """The hook does not sync, so its record is guaranteed only after `ship` has taken it."""
        for path in [path for path in self._unsynced_hooks if not path.exists()]:
            self.observer.acknowledged.add(self._unsynced_hooks.pop(path))

    def reboot(self):
        self._agents = {}
        for path, line in self._unsynced_hooks.items():
            if path.exists() and path.read_bytes() == line + b"\n":
                self.observer.acknowledged.add(line)
        self._unsynced_hooks = {}

    def drain(self):
        self.end_logs()
        for node in self.sites:
            self.ship(node)
        self.collect(flush=True)
        self.observer.check_after_step()
        problems = self.collect(flush=True)
        require(not problems, "an undisturbed pass failed", problems)

    def rebuild_lifecycles(self):
        derive(self.sites["head"].store, "lab", self._clock(), Clock(), rebuild=Rebuild(0, math.inf))

    def check_final_state(self):
        observer = self.observer
        observer.check_final_state()
        kept = b"\n".join(Path(path).read_bytes() for path in visible_files(self.disk / "rejected")).split(b"\n")
        require(self._junk <= set(kept), "lost refusals", self._junk - set(kept))
        self._check_lifecycles()
        self._check_index()
        self._check_tables()
        elsewhere = Store.at(self._directory / "elsewhere")
        storages = [DirectoryStorage(self.disk / name) for name in self.exports]
        problems = [
            text for storage in storages for text in Receiver(elsewhere, storage, {}, self._clock()).run().problems
        ]
        there = decompressed_lines([path for path in visible_files(elsewhere.archive.path) if path.endswith(".zst")])
        require(not problems, "the export is not whole", problems)
        observer.check_exported(there)

    def _check_lifecycles(self):
        lines = [line for line in self.observer.sealed.values() if parsed(line)[0] == "lifecycle"]
        told = Counter(re.sub(rb'"revision":[0-9]+', b"", line) for line in lines)
        require(len(told) == len(lines), "doubled under a new revision", told.most_common(1))
        attempts = current(decode(line, Lifecycle) for line in lines)
        found = sorted((one.name, one.outcome) for one in attempts if one.source == "jobstate")
        wanted = sorted({(text.split()[1], "succeeded") for text, _ in self.observer.logged})
        require(found == wanted, "wrong lifecycles", found, wanted)

    def _check_tables(self):
        archive = Archive.of(self.sites["head"], now=self._clock())
        require(Tables.open(archive, Query()), "there are no query tables")
        listed, computed = list(list_jobs(archive, Query())), [row.stats for row in computed_rows(archive, Query())]
        require(listed == computed, "wrong query tables", [row for row in listed if row not in computed])

    def _check_index(self):
        parts = [path for path in visible_files(self.disk / "archive") if "/sample." in path]
        samples = [parsed(line)[1] for line in decompressed_lines(parts) if not self.observer.is_pruned(line)]
        wanted = {(epoch(one["time"]) // 3600, one["node"]) for one in samples}
        found = mentions(self.sites["head"].store, Query(frozenset({"sample"}), job="7"), "lab", fail)
        unknown = wanted - {(mention.hour, mention.node) for mention in found}
        require(not unknown, "the index lacks samples", unknown)
