"""Each stated limit, through the commands, under a cap on memory and CPU time."""

import functools
import gzip
import json
import random
import resource

import pytest
import zstandard

from tests.collector.jobs import generated_records as made
from tests.support import DATA, T0, drop, envelope, line_of, sample, sealed, spooled

MIB = 1 << 20
GOOD = [sample("before"), sample("then")]
ELEMENT = line_of({"Status": "Available", "Jobs": 3})
XID = b"[ 5.5] NVRM: Xid (PCI:0000:3b:00): 79, pid=12, name=a.out, fell off the bus"
slow = functools.partial(pytest.param, marks=pytest.mark.slow)


def capped(jobspool, *arguments, mib=400, seconds=20, **options):
    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (mib * MIB, mib * MIB))
        resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds))

    return jobspool(*arguments, preexec_fn=cap, **options)


def ingest(jobspool, way, data, **options):
    """Give the data to jobspool through the spool, with `import`, or as a followed file."""
    if way == "spool":
        drop(jobspool.root, "p", "a.jsonl").write_bytes(data)
        done = capped(jobspool, "collect", "--flush", **options)
    else:
        (path := jobspool.config.with_name("a.jsonl")).write_bytes(data)
        jobspool.configure(f'[follow]\nsonar = ["{path}"]' if way == "follow" else "")
        command = ("import", path) if way == "import" else ("collect", "--flush")
        done = capped(jobspool, *command, **options)
        assert path.read_bytes() == data
    assert not spooled(jobspool.root)
    return done


def rejected_data(jobspool):
    return sorted((path.read_bytes() for path in jobspool.root.glob("rejected/*.data")), key=len)


def between_good(line):
    return b"\n".join([GOOD[0], line, GOOD[1], b""])


def sample_of(size, **more):
    process = {"pid": 5, "cmd": "a.out", "exe": "/bin/" + "x" * 80, "cpu_time": 5, "resident_memory": 1000}
    count = size // (len(line_of(process)) + 1) - 5
    jobs = [{"job": 7, "user": "#", "processes": [process] * count}]
    line = line_of(envelope("sample", node="large", jobs=jobs, **more))
    return line.replace(b"#", b"u" * (size - len(line) + 1))


@pytest.mark.parametrize(
    ("way", "more"), [("spool", {}), slow("import", {}), slow("follow", {}), slow("spool", {"unknown": 1})]
)
def test_a_record_of_64_mib_is_archived_and_read(jobspool, way, more):
    large = sample_of(64 * MIB, **more)
    ingest(jobspool, way, between_good(large), mib=1000, seconds=60)
    assert sorted(sealed(jobspool.root, "sample")) == sorted([*GOOD, large])
    assert capped(jobspool, "cat", "--node", "large", "--type", "sample", mib=500).stdout == large + b"\n"


@pytest.mark.parametrize("way", ["spool", slow("import"), slow("follow")])
def test_a_record_one_byte_larger_is_rejected_and_the_others_are_archived(jobspool, way):
    large = sample_of(64 * MIB + 1)
    assert "limits.record_size" in ingest(jobspool, way, between_good(large), mib=1000, seconds=60, code=3).stderr
    assert (sealed(jobspool.root, "sample"), rejected_data(jobspool)) == (GOOD, [large + b"\n"])


@pytest.mark.slow
def test_a_record_that_cannot_be_parsed_in_memory_is_rejected(jobspool):
    dense = sample(parts="#").replace(b'"#"', b"[" + b"[]," * (8 * MIB) + b"[]]")
    assert "memory" in ingest(jobspool, "spool", between_good(dense), code=3, seconds=60).stderr
    assert (sealed(jobspool.root, "sample"), rejected_data(jobspool)) == (GOOD, [dense + b"\n"])


def nested(depth):
    return sample("deep", more="#").replace(b'"#"', b"[" * (depth - 3) + b"]" * (depth - 3))


@pytest.mark.parametrize("way", ["spool", slow("import"), slow("follow")])
def test_nesting_of_64_and_over(jobspool, way):
    deeper = [nested(65), nested(100_000)]
    done = ingest(jobspool, way, between_good(b"\n".join([nested(64), *deeper])), code=3)
    assert done.stderr.count("nested deeper than 64 levels (limits.nesting)") == 2
    assert sealed(jobspool.root, "sample") == [GOOD[0], nested(64), GOOD[1]]
    assert b"".join(rejected_data(jobspool)).split() == deeper


@pytest.mark.parametrize("names", ["r[1-1000]c[1-1000]", slow("c[1-1000000]")])
def test_a_host_list_of_a_million_names(jobspool, names):
    last = names.replace("[1-", "").replace("]", "")
    made.take(jobspool, sample(last), sample("other"))
    assert capped(jobspool, "cat", "--node", names, mib=600).stdout == sample(last) + b"\n"


@pytest.mark.parametrize("names", ["c[0-1000000]", "a[1-99999]b[1-99999]c[1-99999]"])
def test_a_longer_host_list_is_rejected_without_being_expanded(jobspool, names):
    assert "limits.host_names" in capped(jobspool, "cat", "--node", names, seconds=3, code=2).stderr


@pytest.mark.parametrize("hosts", ["c[1-999999999]", slow("c[1-1000000]")])
def test_a_job_on_a_vast_host_list_is_answered(jobspool, hosts):
    made.take(jobspool, made.attempt(7, 0, 600, hosts), *made.steady("c1", 7, 0, 600))
    row = json.loads(capped(jobspool, "job", 7, "--format", "json", mib=2000, seconds=150).stdout)
    assert (row["samples"], row["cpu_seconds"]) == (10, 600)


def test_a_pass_keeps_to_its_budget_and_the_next_ones_take_the_rest(jobspool):
    lines = [sample(node, T0 + n, cmd="x" * 100_000) for node in ("followed", "spooled") for n in range(24)]
    (path := jobspool.config.with_name("grows.jsonl")).write_bytes(b"\n".join(lines[:24]) + b"\n")
    for n, line in enumerate(lines[24:]):
        drop(jobspool.root, "flood", f"{n:02}.jsonl", line)
    drop(jobspool.root, "quiet", "a.jsonl", GOOD[0])
    jobspool.configure(f'[limits]\npass_size = "1M"\n[follow]\nsonar = ["{path}"]')
    capped(jobspool, "collect")
    first = sealed(jobspool.root, "sample")
    assert GOOD[0] in first and 0 < len(set(first) & set(lines[:24])) < 24 and len(set(first) & set(lines[24:])) == 11
    capped(jobspool, "collect", "--flush")
    assert sorted(sealed(jobspool.root, "sample")) == sorted([GOOD[0], *lines])


@functools.cache
def bomb(packer, unit, mib):
    pack = zstandard.compress if packer == "zstd" else gzip.compress
    return pack(unit * (4 * MIB // len(unit))) * (mib // 4)


@pytest.mark.parametrize(
    ("way", "packer", "unit", "mib"),
    [
        ("spool", "zstd", b"\0", 1000),
        ("import", "gzip", b"a\n", 300),
        slow("import", "zstd", b"\0", 100_000),
        slow("spool", "gzip", b"a\n", 1000),
        slow("spool", "zstd", b"a\n", 248),
        slow("spool", "gzip", b"a", 1000),
        slow("spool", "gzip", b"{", 1000),
        slow("spool", "gzip", b"{}", 1000),
        slow("spool", "gzip", b"{}" * (MIB - 1) + b"\n", 1000),
        slow("spool", "gzip", b"a" * (MIB - 1) + b"\n", 1000),
    ],
    ids=lambda value: repr(value[:4]) + str(len(value)) if isinstance(value, bytes) else None,
)
def test_a_decompression_bomb_is_rejected_unchanged_and_does_not_fill_the_disk(jobspool, way, packer, unit, mib):
    if way == "spool":
        drop(jobspool.root, "other", "b.jsonl", GOOD[0])
    data = bomb(packer, unit, mib)
    assert "kept in rejected/" in ingest(jobspool, way, data, mib=600, seconds=60, code=3).stderr
    assert data in rejected_data(jobspool)
    assert sealed(jobspool.root, "sample") == (GOOD[:1] if way == "spool" else [])
    assert sum(path.stat().st_size for path in jobspool.root.glob("rejected/*")) < 32 * MIB


READERS = {
    "lifecycle": (("lifecycle",), (DATA / "condor/01-success/jobstate.log").read_bytes(), b"succeeded", 3),
    "hardware": (("hardware",), XID + b"\n", b"fatal", 3),
    "queue": (("queue", "--elements"), ELEMENT + b"\n", b"Available", 1),
}


@pytest.mark.parametrize(
    ("reader", "packer", "mib"),
    [
        ("lifecycle", "zstd", 248),
        ("hardware", "zstd", 1000),
        ("queue", "gzip", 1000),
        slow("lifecycle", "gzip", 1000),
        slow("queue", "zstd", 248),
    ],
)
def test_commands_that_read_files_reject_a_decompression_bomb(jobspool, tmp_path, reader, packer, mib):
    command, _, _, code = READERS[reader]
    (tmp_path / "bomb").write_bytes(bomb(packer, b"a\n", mib))
    assert "Decompress it first" in capped(jobspool, *command, tmp_path / "bomb", code=code).stderr


@pytest.mark.slow
@pytest.mark.parametrize("unit", [b"a\n", b"a"])
def test_hardware_streams_what_is_too_large_to_hold(jobspool, tmp_path, unit):
    (tmp_path / "log.gz").write_bytes(bomb("gzip", unit, 1000) + gzip.compress(b"\n" + XID))
    assert b"fell off the bus" in capped(jobspool, "hardware", tmp_path / "log.gz", mib=600, seconds=60).stdout


@pytest.mark.parametrize("reader", ["lifecycle", slow("queue")])
def test_a_file_that_must_fit_in_memory_and_does_not_is_rejected(jobspool, tmp_path, reader):
    """Random bytes keep the compression ratio under the limit."""
    command, good, _, code = READERS[reader]
    noise = gzip.compress(random.Random(1).randbytes(2 * MIB), 0)
    (tmp_path / "large.gz").write_bytes(gzip.compress(good) + bomb("gzip", b"a\n", 100) + noise)
    assert "does not fit in memory" in capped(jobspool, *command, tmp_path / "large.gz", mib=300, code=code).stderr


@pytest.mark.slow
@pytest.mark.parametrize("reader", READERS)
def test_a_compressed_file_just_under_the_size_limit_is_read(jobspool, tmp_path, reader):
    command, good, answer, _ = READERS[reader]
    (tmp_path / "junk.zst").write_bytes(zstandard.compress(good + b"a\n" * (2 * MIB - 1000)))
    done = capped(
        jobspool, *command, tmp_path / "junk.zst", mib=1000, seconds=60, code=0 if reader == "hardware" else 3
    )
    assert answer in done.stdout
