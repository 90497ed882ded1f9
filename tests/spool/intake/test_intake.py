import gzip
import io
import json
import random

import pytest
import zstandard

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


class Kept:
    def __init__(self):
        self.pieces = []

    def refuse(self, line, reason, data):
        self.pieces.append((line, reason, b"".join(data)))

    def refuse_file(self, reason, data):
        self.refuse(None, reason, data)


def take(data, **limits):
    kept = Kept()
    return [r.line for r in Intake("lab", Limits(**limits)).records(io.BytesIO(data), kept)], kept.pieces


SHAPES = {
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


@pytest.mark.parametrize("shape", SHAPES)
def test_every_shape_gives_the_same_records(shape):
    assert take(SHAPES[shape]) == (LINES, [])


@pytest.mark.parametrize("seed", range(40))
def test_pieces_do_not_depend_on_how_the_bytes_arrive(seed):
    rng = random.Random(seed)
    choices = [*LINES, *map(pretty, VALUES), SHAPES["array"], b"junk", LINES[0][:33], pretty(VALUES[1])[:90]]
    data = b"\n".join(rng.choices(choices, k=30))
    stream = io.BytesIO(data)
    trickled = list(split.Splitter(lambda _: stream.read(rng.randint(1, 300)), 1 << 20))
    assert trickled == list(split.Splitter(io.BytesIO(data).read, 1 << 20))


@pytest.mark.parametrize("whole", [LINES[1], pretty(VALUES[1])], ids=["line", "pretty"])
@pytest.mark.parametrize("glue", [b"\n", b""], ids=["then a line end", "then the next record"])
def test_a_record_torn_at_any_byte_costs_only_itself(whole, glue):
    for cut in range(1, len(whole) - 1):
        lines, kept = take(LINES[0] + b"\n" + whole[:cut] + glue + LINES[2] + b"\n" + LINES[4] + b"\n")
        assert lines == [LINES[0], LINES[2], LINES[4]], cut
        assert b"".join(b"".join(piece.split()) for _, _, piece in kept).strip(b",") == b"".join(
            whole[:cut].split()
        ).strip(b",")
        assert kept[0][0] == 2


@pytest.mark.parametrize("pack", [zstd, gzip.compress])
def test_a_cut_or_damaged_stream_is_never_taken_for_a_whole_one(pack):
    packed = pack(PLAIN)
    for cut in range(5, len(packed)):
        lines, kept = take(packed[:cut])
        assert lines == LINES[: len(lines)]
        assert kept[-1][2] == packed[:cut] and "cut short" in kept[-1][1]
    damaged = packed[:-5] + bytes([packed[-5] ^ 1]) + packed[-4:] if pack is not zstd else packed[:-1] + b"\0"
    assert take(damaged)[0] == []


@pytest.mark.parametrize("size", [2000, 3 << 20])
def test_a_record_over_the_limit_is_kept_whole_and_the_rest_goes_on(size):
    big = sample(cmd="x" * size)
    data = b"\n".join([LINES[0], big, LINES[1]])
    assert take(data, record_bytes=1000) == (LINES[:2], [(2, "a record of over 1000 bytes (limits.record_size)", big)])
    lines, kept = take(zstd(data), record_bytes=1000)
    assert (lines, [piece for _, _, piece in kept]) == (LINES[:2], [zstd(data)])
    assert take(data) == ([LINES[0], big, LINES[1]], [])


def test_a_decompression_bomb_is_refused_unread():
    bomb = zstd(b"a\n" * (8 << 20)) * 40
    lines, ((_, reason, piece),) = take(bomb)
    assert (lines, piece) == ([], bomb) and "times its size" in reason


@pytest.mark.parametrize("indent", [None, 2])
def test_an_oversize_element_costs_no_other_of_its_array(indent):
    values = [VALUES[0], json.loads(sample(cmd="x" * 5000)), *VALUES[1:]]
    lines, kept = take(pretty(values, indent), record_bytes=2000)
    assert (list(map(json.loads, lines)), len(kept)) == (VALUES, 1)
