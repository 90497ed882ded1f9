"""`hardware` on a kernel log in which 1 line of 100 reports a fault, beside `grep -E`."""

import random
import time
from pathlib import Path

from bench.generate import START
from bench.measure import best, jobspool, show

_OTHERS = (
    'audit: type=1400 audit({n}.123:{n}): apparmor="ALLOWED" operation="open" name="/proc/{n}/stat" pid={n}',
    "Lustre: fs-OST00{n}-osc-ffff9c: Connection restored to 10.1.0.4@o2ib (at 10.1.0.4@o2ib)",
    "LustreError: {n}:0:(file.c:4822:ll_inode_revalidate_fini()) fs: revalidate FID error: rc = -4",
    "a.out[{n}]: segfault at 0 ip 00007f{n} sp 00007ffd{n} error 4 in libc.so.6",
    "EXT4-fs (loop0): mounted filesystem with ordered data mode. Quota mode: none.",
    "mlx5_core 0000:3b:00.0 ib0: Link up",
)
_FAULTS = (
    "NVRM: Xid (PCI:0000:9b:00): 31, pid={n}, name=python, Ch 00000008, intr 10000000. MMU Fault",
    "mce: [Hardware Error]: CPU 0: Machine Check: 0 Bank 7: cc00418000010091\nmce: [Hardware Error]: TSC 0 ADDR {n}\n"
    "mce: [Hardware Error]: PROCESSOR 0:406f1 TIME 1700000200 SOCKET 0 APIC 0",
    "pcieport 0000:00:1c.0: AER: PCIe Bus Error: severity=Corrected, type=Data Link Layer, (Transmitter ID)\n"
    "pcieport 0000:00:1c.0: AER: device [8086:a33c] error status/mask=00001000/00002000",
)
_PATTERN = "Hardware Error|EDAC |PCIe Bus Error|status/mask=|NVRM: Xid|oom-kill|Killed process|HWERR"


def _write(path: Path, entries: int) -> None:
    rng = random.Random(1)
    with path.open("w") as file:
        for n in range(entries):
            prefix = time.strftime(f"%b %e %T c{n % 50} kernel: [{n / 10:12.6f}] ", time.gmtime(START + n // 10))
            text = rng.choice(_FAULTS if n % 200 == 0 else _OTHERS).format(n=n)
            file.writelines(f"{prefix}{line}\n" for line in text.split("\n"))


def run(directory: Path) -> None:
    for name, entries in (("small", 400_000), ("large", 4_000_000)):
        _write(directory / name, entries)
    small, large = (
        best(jobspool(directory, "hardware", directory / name, "--format", "json")) for name in ("small", "large")
    )
    grep = best(["sh", "-c", f"LC_ALL=C grep -E '{_PATTERN}' {directory}/large >{directory}/found"])
    show(
        "jobspool hardware, with its start-up",
        (directory / "large").stat().st_size / 1e6 / large.cpu_seconds,
        "MB/CPU s",
    )
    show("speed, against grep -E", grep.cpu_seconds / large.cpu_seconds, "times")
    show("peak memory", large.peak_mib, "MiB")
    show("peak memory, against a tenth of the log", large.peak_mib / small.peak_mib, "times", most=1.1)
