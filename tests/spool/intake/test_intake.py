"""Reading records from files in every accepted format, and rejecting what is invalid."""

import gzip
import io
import itertools
import json

import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

from spool.intake import split
from spool.intake.read import Intake
from spool.store import Limits
from tests.support import T0, sample

LINES = [sample(f"c{n}", T0 + n, cmd=cmd) for n, cmd in enumerate(["a", 'q"}{[\\', "é\u2028", '{"meta":', "z"])]
PLAIN = b"\n".join(LINES) + b"\n"
VALUES = [json.loads(line) for line in LINES]


def pretty(value, indent=2):
    return json.dumps(value, indent=indent, ensure_ascii=False).encode()


def zstd(data):
    return zstandard.ZstdCompressor(write_checksum=True).compress(data)


class CollectedRejections:
    def __init__(self):
        self.pieces = []

    def reject(self, line, reason, data):
        self.pieces.append((line, reason, b"".join(data)))

    def reject_file(self, reason, data):
        self.reject(None, reason, data)


def read_records(data, **limits):
    kept = CollectedRejections()
    return [r.line for r in Intake("lab", Limits(**limits)).records(io.BytesIO(data), kept)], kept.pieces


FORMATS = {
    "plain": PLAIN,
    "no final newline": PLAIN[:-1],
    "crlf": PLAIN.replace(b"\n", b"\r\n"),
    "cr": PLAIN.replace(b"\n", b"\r"),
    "bom": b"\xef\xbb\xbf" + PLAIN,
    "blank lines": b"\n \n" + PLAIN.replace(b"\n", b"  \n\n\t"),
    "nul bytes": PLAIN.replace(b"\n", b"\n\0\0\0"),
    "back to back": b"".join(LINES),
    "pretty": b"\n".join(map(pretty, VALUES)),
    "pretty, unindented": b"".join(pretty(value, 0) for value in VALUES),
    "array": b"[" + b",".join(LINES) + b"]",
    "array of lines": b"[\n" + b",\n".join(LINES) + b"\n]\n",
    "pretty array": pretty(VALUES),
    "utf-16": PLAIN.decode().encode("utf-16"),
    "gzip": gzip.compress(PLAIN[:200]) + gzip.compress(PLAIN[200:]),
    "zstd": zstd(PLAIN[:200]) + zstd(PLAIN[200:]),
    "gzip of utf-16": gzip.compress(PLAIN.decode().encode("utf-16")),
}


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_the_same_records(name):
    assert read_records(FORMATS[name]) == (LINES, [])


def test_only_plain_valid_lines_take_the_fast_path():
    intake = Intake("lab", Limits())
    accepted = {name: [r.line for r in records] for name in FORMATS if (records := intake.valid_lines(FORMATS[name]))}
    assert accepted == {"plain": LINES, "no final newline": LINES}
    assert intake.valid_lines(PLAIN + b"{}\n") == []


@pytest.mark.parametrize("pack", [bytes, zstd])
def test_a_record_may_have_exactly_the_size_limit(pack):
    data = pack(LINES[0] + b"\n")
    assert read_records(data, record_bytes=len(LINES[0])) == ([LINES[0]], [])
    assert read_records(data, record_bytes=len(LINES[0]) - 1)[0] == []


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_utf16_without_a_bom_is_rejected_whole_with_the_cause(encoding, pack):
    data = pack(PLAIN.decode().encode(encoding))
    reason = "the file looks like UTF-16 text without a byte order mark (BOM). Convert it to UTF-8"
    assert read_records(data) == ([], [(None, reason, data)])


def test_leading_nul_bytes_are_not_mistaken_for_utf16():
    for count in range(1, 10):
        assert read_records(b"\0" * count + PLAIN) == (LINES, [])


PARTS = [*LINES, *map(pretty, VALUES), FORMATS["array"], b"junk", LINES[0][:33], pretty(VALUES[1])[:90]]


@given(st.lists(st.sampled_from(PARTS), min_size=10, max_size=30), st.lists(st.integers(1, 300), min_size=1))
def test_pieces_do_not_depend_on_how_the_bytes_arrive(parts, read_sizes):
    data = b"\n".join(parts)
    stream, sizes = io.BytesIO(data), itertools.cycle(read_sizes)
    trickled = list(split.Splitter(lambda _: stream.read(next(sizes)), 1 << 20))
    assert trickled == list(split.Splitter(io.BytesIO(data).read, 1 << 20))


@pytest.mark.parametrize("whole", [LINES[1], pretty(VALUES[1])], ids=["line", "pretty"])
@pytest.mark.parametrize("glue", [b"\n", b""], ids=["then a line end", "then the next record"])
def test_a_record_truncated_at_any_byte_does_not_affect_its_neighbours(whole, glue):
    for cut in range(1, len(whole) - 1):
        lines, kept = read_records(LINES[0] + b"\n" + whole[:cut] + glue + LINES[2] + b"\n" + LINES[4] + b"\n")
        assert lines == [LINES[0], LINES[2], LINES[4]], cut
        assert b"".join(b"".join(piece.split()) for _, _, piece in kept).strip(b",") == b"".join(
            whole[:cut].split()
        ).strip(b",")
        assert kept[0][0] == 2


@pytest.mark.parametrize("pack", [zstd, gzip.compress])
def test_a_truncated_or_damaged_stream_is_detected(pack):
    packed = pack(PLAIN)
    for cut in range(5, len(packed)):
        lines, kept = read_records(packed[:cut])
        assert lines == LINES[: len(lines)]
        assert kept[-1][2] == packed[:cut] and "truncated" in kept[-1][1]
    damaged = packed[:-5] + bytes([packed[-5] ^ 1]) + packed[-4:] if pack is not zstd else packed[:-1] + b"\0"
    assert read_records(damaged)[0] == []


@pytest.mark.parametrize("size", [2000, 3 << 20])
def test_an_oversized_record_is_rejected_and_the_rest_is_read(size):
    big = sample(cmd="x" * size)
    data = b"\n".join([LINES[0], big, LINES[1]])
    reason = "the record is larger than 1000 bytes (limits.record_size)"
    assert read_records(data, record_bytes=1000) == (LINES[:2], [(2, reason, big)])
    lines, kept = read_records(zstd(data), record_bytes=1000)
    assert (lines, [piece for _, _, piece in kept]) == (LINES[:2], [zstd(data)])
    assert read_records(data) == ([LINES[0], big, LINES[1]], [])


def test_a_decompression_bomb_is_rejected():
    bomb = zstd(b"a\n" * (8 << 20)) * 40
    lines, ((_, reason, piece),) = read_records(bomb)
    assert (lines, piece) == ([], bomb) and "times its size" in reason


@pytest.mark.parametrize("indent", [None, 2])
def test_an_oversized_element_does_not_affect_the_rest_of_its_array(indent):
    values = [VALUES[0], json.loads(sample(cmd="x" * 5000)), *VALUES[1:]]
    lines, kept = read_records(pretty(values, indent), record_bytes=2000)
    assert (list(map(json.loads, lines)), len(kept)) == (VALUES, 1)
