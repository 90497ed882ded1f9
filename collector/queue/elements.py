"""Elements (units of work) of the CMS experiment's WorkQueue, and reading them from a file."""

from collections.abc import Callable, Iterator
from typing import Annotated, Literal, get_args

import msgspec

from spool.intake.unpack import unpack_in_memory
from spool.records.explain import explain_mismatch, short_json
from spool.text import UTF8_BOM, is_valid_text

ElementStatus = Literal[
    "Available", "Negotiating", "Acquired", "Running", "Done", "Failed", "CancelRequested", "Canceled"
]
STATUSES: tuple[ElementStatus, ...] = get_args(ElementStatus)
#: The statuses of work that has not started.
WAITING = ("Available", "Negotiating", "Acquired")

_Count = Annotated[int, msgspec.Meta(ge=0, le=2**53)] | Annotated[float, msgspec.Meta(ge=0, le=2**53)]
_Priority = Annotated[int, msgspec.Meta(ge=-(2**53), le=2**53)] | Annotated[float, msgspec.Meta(ge=-(2**53), le=2**53)]
#: For each block of data, the sites that have it.
_Locations = dict[str, list[str] | None] | None
#: A CouchDB document has the element under this key.
_COUCHDB_KEY = "WMCore.WorkQueue.DataStructs.WorkQueueElement.WorkQueueElement"


class Element(msgspec.Struct, gc=False):
    """One unit of work, with WorkQueue's field names. A null value means false or empty."""

    Status: ElementStatus
    Jobs: _Count
    Priority: _Priority | None = 0
    ChildQueueUrl: str | None = None
    SiteWhitelist: tuple[str, ...] | None = None
    SiteBlacklist: tuple[str, ...] | None = None
    Inputs: _Locations = None
    ParentData: _Locations = None
    PileupData: _Locations = None
    ParentFlag: bool | int | None = None
    NoInputUpdate: bool | int | None = None
    NoPileupUpdate: bool | int | None = None


class _ElementList(msgspec.Struct):
    elements: list[msgspec.Raw]


_decode = msgspec.json.Decoder(Element).decode


def _split_elements(data: bytes) -> Iterator[tuple[str, int, bytes | msgspec.Raw]]:
    """Split a file into undecoded elements, each with the unit (`line` or `element`) and number of its position.

    Raises ValueError for a list that is not valid JSON, because no part of it can then be trusted.
    """
    try:
        document = msgspec.json.decode(data, type=list[msgspec.Raw] | _ElementList)
    except msgspec.DecodeError as error:
        if data.lstrip().startswith(b"["):
            offset = str(error).rpartition("(byte ")[2].rstrip(")")  # msgspec gives it only in the message
            line = data.count(b"\n", 0, int(offset) if offset.isdigit() else len(data)) + 1
            raise ValueError(f"line {line}: {error}") from None
        lines = [data] if _is_json(data) else data.splitlines()
        return (("line", number, line) for number, line in enumerate(lines, 1) if line.strip())
    elements = document if isinstance(document, list) else document.elements
    return (("element", number, piece) for number, piece in enumerate(elements, 1))


def _is_json(data: bytes) -> bool:
    try:
        msgspec.json.decode(data, type=msgspec.Raw)
    except msgspec.DecodeError:
        return False
    return True


def read_elements(data: bytes, add_error: Callable[[str], None]) -> Iterator[Element]:
    """Yield the elements of a JSON list or of JSON Lines. An invalid element is reported and skipped.

    Raises ValueError or CorruptError if the whole file cannot be read.
    """
    try:
        data, truncation = unpack_in_memory(data)
        if not data.strip():
            raise ValueError("the file is empty. For a queue with no elements, write []")
        if 0 < data[:4].count(0) < 4:  # JSON in UTF-32 starts with some zero bytes
            raise ValueError("the file is not valid UTF-8. Save it as UTF-8")
        if truncation:
            add_error(truncation)
        pieces = _split_elements(data.removeprefix(UTF8_BOM))
    except MemoryError:
        raise ValueError("the file does not fit in memory") from None
    except RecursionError:
        raise ValueError("the JSON is nested too deeply") from None
    for unit, number, piece in pieces:
        try:
            yield _decode(piece)
        except (UnicodeDecodeError, msgspec.DecodeError, RecursionError):
            try:
                yield _decode_leniently(piece)
            except (ValueError, msgspec.DecodeError, RecursionError) as error:
                if _is_utf8(piece):
                    add_error(f"{unit} {number}: {error}")
                else:
                    add_error(f"{unit} {number} is not valid UTF-8. Save the file as UTF-8")


def _is_utf8(piece: bytes | msgspec.Raw) -> bool:
    return is_valid_text(bytes(piece).decode("utf-8", "surrogateescape"))


def _decode_leniently(piece: bytes | msgspec.Raw) -> Element:
    """Decode an element that is in a CouchDB document or has numbers as strings. Raises ValueError with the reason."""
    value = msgspec.json.decode(piece)
    value = value.get(_COUCHDB_KEY, value) if isinstance(value, dict) else value
    try:
        return msgspec.convert(value, Element, strict=False)
    except msgspec.ValidationError as error:
        if "$.Status" in str(error):
            raise ValueError(
                f"Status is {short_json(value['Status'])}, expected one of {', '.join(STATUSES)}"
            ) from None
        raise ValueError(explain_mismatch(error, value).replace("the record", "the element")) from None
