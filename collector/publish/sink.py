"""The interface between publishing and each kind of server."""

from dataclasses import dataclass
from typing import Protocol

from spool.errors import JobspoolError
from spool.reader import StoredRecord


class OutageError(JobspoolError):
    """The server cannot accept documents now. The documents are not the cause, so they are sent again later."""


class TooLargeError(JobspoolError):
    """The server rejects a batch because of its size. It does not say which document, if any, is too large."""

    def __init__(self, message: str, retry_batch_size: int) -> None:
        super().__init__(message)
        #: How many documents to send at a time in the next attempt.
        self.retry_batch_size = retry_batch_size


@dataclass
class Document:
    """One message or search document, encoded for its server."""

    id: str
    data: bytes
    #: Whether it has been accepted or permanently rejected.
    finished: bool = False
    #: The reason, if it was permanently rejected.
    rejection: str | None = None

    def reject(self, reason: str) -> None:
        self.finished = True
        self.rejection = reason


class Sink(Protocol):
    """A client for one kind of server."""

    def documents(self, record: StoredRecord, record_id: str) -> list[Document]:
        """Return a record's documents, with IDs derived from `record_id`. Raises msgspec.ValidationError."""

    def send(self, documents: list[Document]) -> None:
        """Send the documents and mark each as finished, connecting first if necessary.

        Raises OutageError or TooLargeError. Some of the documents may be finished even then.
        """

    def close(self) -> None:
        """Close the connection. Another thread may call this while `send` is blocked."""
