"""WorkQueue's elements, and reading a file of them."""

from collections.abc import Callable, Iterator
from typing import Annotated, Literal, get_args

import msgspec

from spool.intake.unpack import whole_content
from spool.records.explain import explain_mismatch, shown
from spool.text import UTF8_BOM

State = Literal["Available", "Negotiating", "Acquired", "Running", "Done", "Failed", "CancelRequested", "Canceled"]
STATUSES: tuple[State, ...] = get_args(State)
#: Work that has not started.
WAITING = STATUSES[:3]

_Count = Annotated[int, msgspec.Meta(ge=0, le=2**53)] | Annotated[float, msgspec.Meta(ge=0, le=2**53)]
_Priority = Annotated[int, msgspec.Meta(ge=-(2**53), le=2**53)] | Annotated[float, msgspec.Meta(ge=-(2**53), le=2**53)]
#: The sites that have each block of data.
_Locations = dict[str, list[str] | None] | None
#: CouchDB's documents hold the element under its class's name.
_CLASS = "WMCore.WorkQueue.DataStructs.WorkQueueElement.WorkQueueElement"


class Element(msgspec.Struct, gc=False):
    """A null is false, or empty."""

    Status: State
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


class _Listing(msgspec.Struct):
    elements: list[msgspec.Raw]


_decode = msgspec.json.Decoder(Element).decode


def _pieces(data: bytes) -> Iterator[tuple[str, int, bytes | msgspec.Raw]]:
    """Raises ValueError for a list that is not JSON, since nothing in it can then be trusted."""
    try:
        whole = msgspec.json.decode(data, type=list[msgspec.Raw] | _Listing)
    except msgspec.DecodeError as error:
        if data.lstrip().startswith(b"["):
            at = str(error).rpartition("(byte ")[2].rstrip(")")
            line = data.count(b"\n", 0, int(at) if at.isdigit() else len(data)) + 1
            raise ValueError(f"line {line}: {error}") from None
        lines = [data] if _is_json(data) else data.splitlines()
        return (("line", number, line) for number, line in enumerate(lines, 1) if line.strip())
    return (("element", n, piece) for n, piece in enumerate(whole if isinstance(whole, list) else whole.elements, 1))


def _is_json(data: bytes) -> bool:
    try:
        msgspec.json.decode(data, type=msgspec.Raw)
    except msgspec.DecodeError:
        return False
    return True


def read_elements(data: bytes, complain: Callable[[str], None]) -> Iterator[Element]:
    """From a JSON list or JSON Lines. A bad element costs only itself. Raises ValueError and CorruptError."""
    try:
        data, cut = whole_content(data)
        if not data.strip():
            raise ValueError("it is empty; a queue with no elements is []")
        if cut:
            complain(cut)
        pieces = _pieces(data.removeprefix(UTF8_BOM))
    except MemoryError:
        raise ValueError("it does not fit in memory") from None
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    for unit, number, piece in pieces:
        try:
            yield _decode(piece)
        except UnicodeDecodeError:
            complain(f"{unit} {number} is not valid UTF-8. Save the file as UTF-8")
        except (msgspec.DecodeError, RecursionError):
            try:
                yield _unwrapped(piece)
            except (ValueError, msgspec.DecodeError, RecursionError) as error:
                complain(f"{unit} {number}: {error}")


def _unwrapped(piece: bytes | msgspec.Raw) -> Element:
    value = msgspec.json.decode(piece)
    value = value.get(_CLASS, value) if isinstance(value, dict) else value
    try:
        return msgspec.convert(value, Element, strict=False)
    except msgspec.ValidationError as error:
        if "$.Status" in str(error):
            raise ValueError(f"Status is {shown(value['Status'])}, expected one of {', '.join(STATUSES)}") from None
        raise ValueError(explain_mismatch(error, value).replace("the record", "the element")) from None
