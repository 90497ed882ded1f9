"""Fuzz targets for the small files in `state/` that have no checksum. One that cannot be decoded counts as missing."""

import shutil
from contextlib import suppress
from pathlib import Path

import msgspec

from collector.archive import digests
from collector.archive.reader import Archive
from collector.config.schema import Config
from collector.config.site import Site
from collector.export import targets
from collector.node.machine import Machine
from collector.node.record_samplers import NodeContext
from collector.node.samplers.kernel_log import Kmsg
from collector.polling.backoff import Backoff
from collector.self_service import account_readers
from slurm.errors import SlurmError
from spool.archive.history import history_id
from spool.merge.due import due_now
from spool.records.times import HOUR, hour_of
from tests.fuzz.oracles import saved, target
from tests.support import T0, line_of

_CURSORS = {"lab": [3, "0" * 64]}
_CONFIG = msgspec.convert({"cluster": "lab", "targets": {"a": {"to": "out"}}}, Config)


def _site_with(name, data):
    """Return a site whose `state/` has this file."""
    root = saved("site/archive/.lock", b"").parents[1]
    saved(f"site/state/{name}", data)
    return Site(_CONFIG, None, root, {})


@target(
    line_of({hour_of(T0) - 1: T0 - 5}),
    line_of({"id": "ab", "ends": _CURSORS}),
    line_of({"start": T0 - 5, "seconds": 60}),
    line_of({"target": "YWI=", "cursors": _CURSORS, "failures": 1, "failed_at": T0, "problems": ["a"]}),
    line_of({"time": T0 - 5, "accounts": {"coordinators": {"physics": ["ann"]}, "parents": {"physics": "root"}}}),
)
def state_json(data):
    schedule = due_now(_site_with("sealed.json", data).store, T0, 120)
    assert all(T0 - HOUR < sealed <= T0 for sealed in schedule.recently_sealed.values())
    assert isinstance(history_id(_site_with("history.json", data).store), str)
    backoff = Backoff(_site_with("slurm-backoff.json", data).store, 60)
    with suppress(SlurmError):
        backoff.check(T0)
    assert targets._load_progress(_site_with("export-a.json", data), "a").target
    answer = account_readers._recent_answer(_site_with("coordinators.json", data), T0)
    assert answer is None or T0 - HOUR < answer.time <= T0


_KIND = digests.DigestKind("kind", 1, list, frozenset(), None)


def _digests_seed():
    maker = digests.maker_of(Archive(Site(_CONFIG, None, Path("root"), {}).store, "lab"), _KIND)
    return msgspec.msgpack.encode(digests.DayFile(maker, hours={5: digests.CachedHour([1], digests.pack([7]))}))


@target(_digests_seed())
def digest_day(data):
    archive = Archive(_site_with("digests/lab/kind.19700101", data).store, "lab")
    file = digests.read_day(archive, _KIND, "lab", 0)
    assert file.maker == digests.maker_of(archive, _KIND)
    for hour in file.hours.values():
        assert isinstance(digests.unpack(hour.data, list), list | None)


_XID = b"3,7,5000000,-;NVRM: Xid (PCI:0000:01:00): 79, pid=9, GPU has fallen off the bus."


def _read_kernel_log(position, boot):
    """Return the number of faults that an agent with this saved position writes, and the position that it saves."""
    site = _site_with("kmsg.place", position)
    machine = Machine(saved("booted/proc/sys/kernel/random/boot_id", boot).parents[4], lambda: 1000)
    sampler = Kmsg(NodeContext("lab", "c1", None, machine, site), {"path": "/dev/kmsg"})
    report = sampler.take_entries(iter([_XID]))
    shutil.rmtree(site.store.outbox.path, ignore_errors=True)
    return report.records, (site.store.state.path / "kmsg.place").read_bytes()


@target(_read_kernel_log(b"", b"first")[1])
def kmsg_position(data):
    """After a reboot, a new fault is written whatever the saved position was."""
    records, _ = _read_kernel_log(data, b"0f5e1c2a-77d1-4be0")
    assert records >= 1
