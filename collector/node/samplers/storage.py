"""Disks, and the clients of NFS and Lustre."""

import os
import re
from collections.abc import Iterator, Mapping
from typing import ClassVar

from collector.node.plugin import Metric
from collector.node.samplers.base import FileSampler, Reading, counter

_SECTOR_BYTES = 512  # in this file, whatever the disk's own
_DISK = [
    *(counter("reads_completed"), counter("reads_merged"), counter("read_bytes", "B"), counter("read_time", "s")),
    *(counter("writes_completed"), counter("writes_merged"), counter("written_bytes", "B"), counter("write_time", "s")),
    *(Metric("io_now"), counter("io_time", "s"), counter("io_time_weighted", "s")),
    *(counter("discards_completed"), counter("discards_merged"), counter("discarded_bytes", "B")),
    *(counter("discard_time", "s"), counter("flush_requests"), counter("flush_requests_time", "s")),
]
#: The first columns of each line of the NFS client's file. Version 4's later ones differ between kernels.
_NFS = {
    "rpc": ("rpc", "calls retransmissions auth_refreshes"),
    "proc3": (
        "v3",
        "- null getattr setattr lookup access readlink read write create mkdir symlink mknod remove rmdir rename "
        "link readdir readdirplus fsstat fsinfo pathconf commit",
    ),
    "proc4": (
        "v4",
        "- null read write commit open open_confirm open_noattr open_downgrade close setattr fsinfo renew "
        "setclientid setclientid_confirm lock lockt locku access getattr lookup lookup_root remove rename link "
        "symlink create pathconf statfs readlink readdir server_caps delegreturn getacl setacl",
    ),
}


class Diskstats(FileSampler):
    options: ClassVar[Mapping[str, str | None]] = {**FileSampler.options, "exclude": r"(ram|loop|fd)[0-9]+"}

    def readings(self) -> Iterator[Reading]:
        for _, _, device, *numbers in self.rows("/proc/diskstats"):
            for metric, number in zip(_DISK, map(int, numbers), strict=False):
                scale = _SECTOR_BYTES if metric.unit == "B" else 1
                yield metric, device, number / 1000 if metric.unit == "s" else number * scale


class Nfs(FileSampler):
    def readings(self) -> Iterator[Reading]:
        for line in self.machine.read_or_empty("/proc/net/rpc/nfs").splitlines():
            label, *numbers = line.split()
            prefix, names = _NFS.get(label, ("", ""))
            for name, number in zip(names.split(), numbers, strict=False):
                if name != "-":
                    yield counter(f"{prefix}_{name}"), "", int(number)


class Lustre(FileSampler):
    def readings(self) -> Iterator[Reading]:
        files = self.machine.glob("/proc/fs/lustre/llite/*/stats")
        if not files and self.machine.path("/sys/fs/lustre/llite").exists():
            os.listdir(self.machine.path("/sys/kernel/debug"))  # without root, fail rather than look idle
        mounts: list[str] = []
        for file in files or self.machine.glob("/sys/kernel/debug/lustre/llite/*/stats"):
            # The directory's name ends in an address, which changes with each mount.
            name = re.sub(r"-[0-9a-f]{8,}\Z", "", file.split("/")[-2])
            device = f"{name}.{mounts.count(name)}" if name in mounts else name
            mounts.append(name)
            for operation, count, *rest in self.rows(file):
                if rest[:2] == ["samples", "[bytes]"] and len(rest) >= 5:
                    yield counter(operation, "B"), device, int(rest[4])
                    yield counter(f"{operation.removesuffix('_bytes')}_calls"), device, int(count)
                elif rest[:1] == ["samples"]:
                    yield counter(operation), device, int(count)
