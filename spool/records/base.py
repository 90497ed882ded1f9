"""The envelope that every record shares, and the basic types inside it."""

from datetime import datetime
from typing import Annotated, Generic, TypeVar

from msgspec import Meta, Struct

#: Intake refuses a larger whole number.
LARGEST_UINT = 2**64 - 1

Uint = Annotated[int, Meta(ge=0)]
#: For numbers that are stored in SQLite, or counted on from.
Serial = Annotated[int, Meta(ge=0, le=2**53)]
Ufloat = Annotated[float, Meta(ge=0)]
Instant = Annotated[datetime, Meta(tz=True)]
#: Sonar's timestamps below the record's own: RFC 3339 with a zone, or empty for unknown.
Timestamp = Annotated[str, Meta(pattern=r"^(?:\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d+)?(?:Z|[+-]\d\d:\d\d))?\Z")]


class Wire(Struct, omit_defaults=True, gc=False):
    """A part of a record. Defaults are left out when it is written."""


class KVPair(Wire):
    key: str = ""
    value: str = ""


class MetadataObject(Wire):
    producer: str = ""
    version: str = ""
    format: Uint = 0
    attrs: list[KVPair] = []
    token: str = ""


class ErrorObject(Wire):
    time: Timestamp = ""
    detail: str = ""
    cluster: str = ""
    node: str = ""


class Attributes(Wire):
    """What every record has. Its subclasses are the record types."""

    time: Instant
    cluster: str = ""


class NodeAttributes(Attributes):
    """A record of a type that may belong to a node, and of which nothing more is known."""

    node: str = ""


A = TypeVar("A", bound=Attributes)


class Data(Wire, Generic[A]):
    type: str
    attributes: A


class Envelope(Wire, Generic[A]):
    meta: MetadataObject
    data: Data[A] | None = None
    errors: list[ErrorObject] | None = None
