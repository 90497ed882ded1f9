"""What a server must do to be published to."""

from dataclasses import dataclass
from typing import Protocol

from spool.errors import JobspoolError
from spool.reader import Stored


class OutageError(JobspoolError):
    """The server takes nothing now, through no fault of the documents."""


class TooLargeError(JobspoolError):
    """The server will not take so much at once. It does not say which document, if any, is to blame."""

    def __init__(self, problem: str, advised_count: int) -> None:
        super().__init__(problem)
        self.advised_count = advised_count


@dataclass
class Document:
    id: str
    data: bytes
    #: Whether the server has had its last word on it.
    settled: bool = False
    refusal: str | None = None


class Sink(Protocol):
    def documents(self, record: Stored, name: str) -> list[Document]:
        """Their ids come from the record's `name`. Raises msgspec.ValidationError."""

    def send(self, documents: list[Document]) -> None:
        """Settle each, or raise OutageError or TooLargeError. It connects when it must."""

    def close(self) -> None:
        """Also from another thread, while a `send` hangs."""
