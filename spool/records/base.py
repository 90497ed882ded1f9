"""The envelope that every record shares, and the basic types inside it."""

from datetime import datetime
from typing import Annotated, Generic, TypeVar

from msgspec import Meta, Struct

#: Intake rejects a record with a larger whole number.
LARGEST_UINT = 2**64 - 1

Uint = Annotated[int, Meta(ge=0)]
#: A number that is stored in SQLite or incremented, and so is limited to 2**53.
BoundedUint = Annotated[int, Meta(ge=0, le=2**53)]
Ufloat = Annotated[float, Meta(ge=0)]
#: A parsed time with a zone.
Instant = Annotated[datetime, Meta(tz=True)]
#: A Sonar timestamp other than the record's `time`: RFC 3339 with a zone, or empty for unknown.
Timestamp = Annotated[str, Meta(pattern=r"^(?:\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d+)?(?:Z|[+-]\d\d:\d\d))?\Z")]


class RecordStruct(Struct, omit_defaults=True, gc=False):
    """A part of a record. Defaults are left out when it is written."""


class KVPair(RecordStruct):
    key: str = ""
    value: str = ""


class MetadataObject(RecordStruct):
    producer: str = ""
    version: str = ""
    format: Uint = 0
    attrs: list[KVPair] = []
    token: str = ""


class ErrorObject(RecordStruct):
    time: Timestamp = ""
    detail: str = ""
    cluster: str = ""
    node: str = ""


class Attributes(RecordStruct):
    """The fields that every record has. The subclasses are the record types."""

    time: Instant
    cluster: str = ""


class NodeAttributes(Attributes):
    """The fields of a record that may belong to a node. This is also the model for records of unknown types."""

    node: str = ""


A = TypeVar("A", bound=Attributes)


class Data(RecordStruct, Generic[A]):
    type: str
    attributes: A


class Envelope(RecordStruct, Generic[A]):
    meta: MetadataObject
    data: Data[A] | None = None
    errors: list[ErrorObject] | None = None
