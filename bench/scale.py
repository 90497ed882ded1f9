"""The merge beside rsyslog, on one core and on two, at 10,000 nodes, and with one sample a file. Also `import`."""

import os
import shutil
import subprocess
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import psutil

from bench.generate import START, Node
from bench.measure import Cost, best, jobspool, measure, merge_command, peak_mib_with_children, show
from spool.hints import FileNameHint, hinted_name
from spool.merge.merge import merge
from spool.records.times import hour_of
from spool.store import Store

_NODES = int(os.environ.get("BENCH_NODES", 10_000))
_RSYSLOG = """
global(workDirectory="{out}" maxMessageSize="256k")
module(load="builtin:omfile" compression.driver="zstd")
module(load="imfile" mode="inotify")
input(type="imfile" file="{spool}/*/*.jsonl" tag="s" ruleset="archive" reopenOnTruncate="off")
template(name="line" type="string" string="%rawmsg%\\n")
template(name="hourly" type="string" string="{out}/%$year%%$month%%$day%%$hour%.jsonl.zst")
ruleset(name="archive") {{
  action(type="omfile" dynaFile="hourly" template="line" zipLevel="3" ioBufferSize="1m" flushOnTXEnd="off")
}}
"""


def _write_node(task: tuple[Path, int, bool]) -> int:
    """Its files have an agent's names."""
    spool, number, apart = task
    node, hint = Node(number, 1), FileNameHint(hour_of(START), hour_of(START), frozenset({"sample"}))
    (spool / node.name).mkdir(parents=True)
    files = node.hour() if apart else [b"".join(node.hour())]
    return sum((spool / node.name / hinted_name(hint)).write_bytes(data) for data in files)


def _fill(spool: Path, nodes: int, apart: bool = False) -> float:
    with ProcessPoolExecutor() as pool:
        return sum(pool.map(_write_node, [(spool, number, apart) for number in range(nodes)], chunksize=50)) / 1e6


def _fresh(spool: Path, prefix: Sequence[str | Path] = ()) -> list[str | Path]:
    """The command that seals a new copy of the spool."""
    shutil.rmtree(root := spool.parent / "root", ignore_errors=True)
    shutil.copytree(spool, root / "spool", copy_function=os.link)
    os.sync()
    return [*prefix, *merge_command(root)]


def _on_cores(cores: int) -> list[str]:
    return ["taskset", "-c", ",".join(map(str, sorted(os.sched_getaffinity(0))[:cores]))]


def _merged(spool: Path, cores: int) -> Cost:
    costs = [measure(_fresh(spool, _on_cores(cores))) for _ in range(3)]
    return Cost(min(cost.cpu_seconds for cost in costs), min(cost.wall_seconds for cost in costs), 0)


def _import_wall_seconds(files: Path, cores: int) -> float:
    times = []
    for _ in range(3):
        shutil.rmtree(root := files.parent / "root", ignore_errors=True)
        root.mkdir()
        times.append(measure([*_on_cores(cores), *jobspool(root, "import", files)]).wall_seconds)
    return min(times)


def _waiting_pass_seconds(spool: Path) -> float:
    """Return the CPU time of a pass during the hour of the spool's files, when none of them is due."""
    _fresh(spool)
    times = []
    for _ in range(3):
        started = time.process_time()
        merge(Store.at(spool.parent / "root"), "bench", START)
        times.append(time.process_time() - started)
    return min(times)


def _rsyslog_seconds(spool: Path) -> float:
    """It has no end, so it is stopped when it has gone quiet, and its output is then counted."""
    shutil.rmtree(out := spool.parent / "rsyslog", ignore_errors=True)
    out.mkdir()
    (out / "conf").write_text(_RSYSLOG.format(out=out, spool=spool))
    program = shutil.which("rsyslogd", path=f"{os.environ['PATH']}:/usr/sbin") or "rsyslogd"
    process, used = psutil.Popen([program, "-n", "-f", str(out / "conf"), "-i", str(out / "pid")]), -1.0
    while (now := sum(process.cpu_times()[:2])) > used + 0.01:
        used = now
        time.sleep(1)
    process.terminate()
    process.wait()
    count = f"zstd -l {out}/*.zst >/dev/null && zstd -dc {out}/*.zst | wc -l"  # the first refuses gzip
    lines = int(subprocess.check_output(["sh", "-c", count]))
    if lines != 60 * len(os.listdir(spool)):
        raise SystemExit(f"rsyslog wrote {lines} lines")
    return float(used)


def _calls_a_file(spool: Path) -> float:
    """Of every kind that names a file or a descriptor, less those of a pass with nothing to do."""
    files, counts = sum(1 for _ in spool.glob("*/*")), []
    command = _fresh(spool, ["strace", "-fqc", "-e", "trace=%file,%desc", "-o", log := spool.parent / "calls"])
    for _ in range(2):
        measure(command)
        counts.append(int(log.read_text().splitlines()[-1].split()[3]))
    return (counts[0] - counts[1]) / files


def run(directory: Path) -> None:
    few, many, apart = directory / "few", directory / "many", directory / "apart"
    megabytes, tenth = _fill(few, _NODES // 10), _merged(few, 2)
    peer = min(_rsyslog_seconds(few) for _ in range(3))
    show(f"{_NODES // 10:,} nodes", megabytes / tenth.cpu_seconds, "MB/CPU s")
    show("rsyslog on the same files", megabytes / peer, "MB/CPU s")
    show("speed, against rsyslog", peer / tenth.cpu_seconds, "times", least=1.5)
    show("the same on one core, with no workers", peer / _merged(few, 1).cpu_seconds, "times")
    show(f"{_NODES:,} nodes", _fill(many, _NODES), "MB")
    one, two = _merged(many, 1), _merged(many, 2)
    show("elapsed, on two cores", two.wall_seconds, "s")
    show("speed on two cores, against one", one.wall_seconds / two.wall_seconds, "times", least=1.6)
    show("CPU time, against a tenth of the nodes", two.cpu_seconds / tenth.cpu_seconds, "times", most=12)
    show("peak memory, workers included", peak_mib_with_children(_fresh(many)), "MiB", most=300)
    import_speedup = _import_wall_seconds(many, 1) / _import_wall_seconds(many, 2)
    show("import on two cores, against one", import_speedup, "times")
    shutil.rmtree(many)
    megabytes = _fill(apart, _NODES // 10, apart=True)
    show(f"one sample a file, {_NODES // 10:,} nodes", megabytes / _merged(apart, 2).cpu_seconds, "MB/CPU s")
    show("its peak memory, workers included", peak_mib_with_children(_fresh(apart)), "MiB")
    show("its system calls on files", _calls_a_file(apart), "a file")
    listing = best(["find", apart, "-false"]).cpu_seconds
    show("a pass before they are due, CPU time against find", _waiting_pass_seconds(apart) / listing, "times")
