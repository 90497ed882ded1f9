"""The samplers `diskstats`, `nfs` and `lustre`: local disks, and the NFS and Lustre clients."""

import os
import re
from collections.abc import Iterator, Mapping
from typing import ClassVar, NamedTuple

from collector.node.plugin import Metric
from collector.node.samplers.base import FileSampler, MetricValue, counter

#: /proc/diskstats counts sectors of this size, whatever the disk's own sector size is.
_SECTOR_BYTES = 512
_DISK_COLUMNS = [
    counter("reads_completed"),
    counter("reads_merged"),
    counter("read_bytes", "B"),
    counter("read_time", "s"),
    counter("writes_completed"),
    counter("writes_merged"),
    counter("written_bytes", "B"),
    counter("write_time", "s"),
    Metric("io_now"),
    counter("io_time", "s"),
    counter("io_time_weighted", "s"),
    counter("discards_completed"),
    counter("discards_merged"),
    counter("discarded_bytes", "B"),
    counter("discard_time", "s"),
    counter("flush_requests"),
    counter("flush_requests_time", "s"),
]


class _NfsColumns(NamedTuple):
    metric_prefix: str
    #: Separated by spaces. A column named `-` is skipped.
    names: str


#: The first columns of each line of /proc/net/rpc/nfs. The later columns of version 4 differ between kernels.
_NFS_COLUMNS = {
    "rpc": _NfsColumns("rpc", "calls retransmissions auth_refreshes"),
    "proc3": _NfsColumns(
        "v3",
        "- null getattr setattr lookup access readlink read write create mkdir symlink mknod remove rmdir rename "
        "link readdir readdirplus fsstat fsinfo pathconf commit",
    ),
    "proc4": _NfsColumns(
        "v4",
        "- null read write commit open open_confirm open_noattr open_downgrade close setattr fsinfo renew "
        "setclientid setclientid_confirm lock lockt locku access getattr lookup lookup_root remove rename link "
        "symlink create pathconf statfs readlink readdir server_caps delegreturn getacl setacl",
    ),
}


class Diskstats(FileSampler):
    options: ClassVar[Mapping[str, str | None]] = {**FileSampler.options, "exclude": r"(ram|loop|fd)[0-9]+"}

    def read_values(self) -> Iterator[MetricValue]:
        for _, _, device, *numbers in self.read_rows("/proc/diskstats"):
            for metric, number in zip(_DISK_COLUMNS, map(int, numbers), strict=False):
                if metric.unit == "B":
                    yield MetricValue(metric, number * _SECTOR_BYTES, device)
                elif metric.unit == "s":
                    yield MetricValue(metric, number / 1000, device)
                else:
                    yield MetricValue(metric, number, device)


class Nfs(FileSampler):
    def read_values(self) -> Iterator[MetricValue]:
        for line in self.machine.read_or_empty("/proc/net/rpc/nfs").splitlines():
            label, *numbers = line.split()
            if columns := _NFS_COLUMNS.get(label):
                for name, number in zip(columns.names.split(), numbers, strict=False):
                    if name != "-":
                        yield MetricValue(counter(f"{columns.metric_prefix}_{name}"), int(number))


class Lustre(FileSampler):
    def read_values(self) -> Iterator[MetricValue]:
        files = self.machine.glob("/proc/fs/lustre/llite/*/stats")
        if not files and self.machine.path("/sys/fs/lustre/llite").exists():
            # Without root this raises PermissionError. The glob below would report no Lustre mounts instead.
            os.listdir(self.machine.path("/sys/kernel/debug"))
        mounts: list[str] = []
        for file in files or self.machine.glob("/sys/kernel/debug/lustre/llite/*/stats"):
            # The directory's name ends in a kernel address. Remove that, because it changes with each mount.
            name = re.sub(r"-[0-9a-f]{8,}\Z", "", os.path.basename(os.path.dirname(file)))
            device = f"{name}.{mounts.count(name)}" if name in mounts else name
            mounts.append(name)
            for operation, count, *rest in self.read_rows(file):
                match rest:
                    case ["samples", "[bytes]", _minimum, _maximum, total_bytes, *_]:
                        yield MetricValue(counter(operation, "B"), int(total_bytes), device)
                        yield MetricValue(counter(f"{operation.removesuffix('_bytes')}_calls"), int(count), device)
                    case ["samples", *_]:
                        yield MetricValue(counter(operation), int(count), device)
