"""Changes that a fuzzer of bytes is slow to find: odd values in the right places, and long repeats."""

import re

_TIME = rb"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:\.\d+)?(?:Z|[+-]\d\d:\d\d)?"
_ODD = {
    re.compile(_TIME): b"0001-01-01T00:00:00+23:59 0001-01-01T00:00:00Z 1969-12-31T23:59:59Z 1970-01-01T00:00:00Z "
    b"9999-12-31T23:59:59-23:59 9999-12-31T23:59:59.999999Z 9999-12-30T23:59:59Z 2025-02-30T00:00:00Z "
    b"2025-06-15T15:00:00.000001Z 2025-06-15T15:59:59Z 2025-06-15T16:00:00Z 2025-06-14T15:00:00Z",
    re.compile(
        rb"\d+(?:\.\d+)?"
    ): b"0 1 -1 0.5 60 4294967296 9007199254740993 9223372036854775807 18446744073709551615 "
    b"18446744073709551616 1e308 1e-320 1e999 nan inf \xc2\xb2 \xd9\xa3 " + b"9" * 30 + b" " + b"9" * 400,
    re.compile(rb'"[^"\n]*"'): rb'"" null [] {} true 0 "\ud800" "\u0000" "[" "1"',
}
_WORD = re.compile(rb'"[^"\n]*"|\w+')
_MEMBER = re.compile(rb'"\w+": ?(?:"[^"]*"|[^,{}\[\]]+|\[[^\[\]]*\]|\{[^{}]*\}),?')
STRETCH_BYTES = 60_000


def _put(data, match, new):
    return data[: match.start()] + new + data[match.end() :]


def with_odd_value(data, rng):
    """Or with one of its own words, lines or JSON members in the place of another, or left out."""
    pattern = rng.choice([*_ODD, *_ODD, _WORD, _MEMBER, re.compile(rb".*\n")])
    if not (found := list(pattern.finditer(data))):
        return data
    match, other = rng.choice(found), rng.choice(found)[0]
    return _put(data, match, rng.choice(_ODD[pattern].split() if pattern in _ODD else [b"", other, other + match[0]]))


def stretched(data, rng):
    """With a short run repeated so often that a quadratic parser shows itself, and perhaps spoilt after that."""
    at = rng.randrange(len(data))
    run = rng.choice([data[at : at + rng.choice((1, 1, 2, 3, 5, 8, 13, 30))], bytes([rng.choice(b" \t\n[({<1a,")])])
    rest = rng.choice([data[at:], b"\x01" + data[at:], b"\n" + data[at:].partition(b"\n")[2], b""])
    return data[:at] + run * (STRETCH_BYTES // len(run)) + rest
