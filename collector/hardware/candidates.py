"""Finding the lines of a log that may report a fault, without parsing every line."""

import string
from collections.abc import Iterator

#: Every line that the kernel writes for a parser in `faults.py` or `notices.py` contains one of these.
_MARKERS = (
    # Machine checks, EDAC and firmware
    b"Hardware Error]",
    b"Hardware error]",
    b"Hardware event. This",
    b"EDAC ",
    b"MCE",
    b"Machine check",
    b"Machine Check E",
    b"CMCI ",
    # PCIe
    b"PCIe Bus Error",
    b"status/mask=",
    b"aer_mask",
    b"aer_uncor_severity",
    b"AER: ",
    b"DPC: ",
    b"EEH: ",
    # GPUs and Cray
    b"NVRM: ",
    b"SXid",
    b"HWERR[",
    # Out of memory
    b"=CONSTRAINT_",
    b"invoked oom-killer",
    b"ut of memory",
    b"Out of Memory",
    b"Killed process",
    b"Task in /",
    b"Tasks in /",
    # Memory pages
    b"Memory failure",
    b"Memory error",
    b"hardware memory",
    b"Soft-offlin",
    b"Soft offlin",
    b"soft offline",
    b"soft_offline",
    # Faults that are not decoded
    b"correctable hardware",
    b"ECC",
    b"NMI",
    b"SError",
    b"Kernel panic - not syncing",
    b"I/O error",
    b"I/O Error",
    b"critical medium error",
    b"critical target error",
)
#: The outline of a text is what remains of it if only these rare characters are kept.
_OUTLINE_CHARACTERS = f"{string.ascii_uppercase}fhklmwy_\n".encode()
_OTHER_CHARACTERS = bytes(set(range(256)) - set(_OUTLINE_CHARACTERS))
_MAX_LINE_BYTES = 4096
#: A search for one byte is faster than a search for a marker, if that byte is less frequent than one in this many.
_BYTES_PER_RARE_BYTE = 2000


def _outline(text: bytes) -> bytes:
    return text.translate(None, _OTHER_CHARACTERS)


_MARKERS_WITH_OUTLINES = [(marker, _outline(marker)) for marker in _MARKERS]


def has_marker(line: bytes) -> bool:
    """Return whether one line may report a fault."""
    return any(marker in line for marker in _MARKERS)


def candidate_lines(data: bytes) -> Iterator[tuple[int, bytes]]:
    """Yield the offset and the bytes of each line that contains a marker, in order.

    A marker can be in the data only if its outline is in that of a line. A log has few distinct outlines, so most
    markers cost no pass over the data. In CPython 3.11, `rfind` is faster here than `find` or a regular expression.
    """
    outline = _outline(data)
    distinct_outlines = b"\n".join(set(outline.split(b"\n")))
    starts: set[int] = set()
    for marker, marker_outline in _MARKERS_WITH_OUTLINES:
        if marker_outline in distinct_outlines:
            first_byte = marker[:1]
            is_rare = first_byte.isupper() and outline.count(first_byte) * _BYTES_PER_RARE_BYTE < len(data)
            starts.update(_starts_of_lines_with(marker, data, search_for=first_byte if is_rare else marker))
    for start in sorted(starts):
        yield start, line_at(data, start)


def _starts_of_lines_with(marker: bytes, data: bytes, search_for: bytes) -> Iterator[int]:
    """Yield the offset of each line that has the marker, last first. `search_for` is the marker or its start."""
    position = len(data)
    while (position := data.rfind(search_for, 0, position)) >= 0:
        if data.startswith(marker, position):
            position = data.rfind(b"\n", 0, position) + 1
            yield position


def line_at(data: bytes, start: int) -> bytes:
    """Return the line that starts at this offset. A very long line is cut."""
    return data[start : start + _MAX_LINE_BYTES].partition(b"\n")[0]
