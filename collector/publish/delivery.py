"""Getting records to a publisher's server in batches, and learning which of them are done with."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import NamedTuple

import msgspec

from collector.config.remotes import Publisher
from collector.config.site import Site
from collector.publish.access import Access
from collector.publish.sink import Document, OutageError, Sink, TooLargeError
from spool.background import BackgroundCall
from spool.control import stop_requested
from spool.reader import Stored
from spool.records.decode import seconds_of
from spool.records.identity import digest, identity, time_is_identity
from spool.records.times import hour_of, rfc3339
from spool.report import Report

_BATCH_DOCUMENTS, _BATCH_BYTES = 1000, 4 << 20
#: So that a sink's own account of a timeout comes first.
_GRACE_SECONDS = 1


@dataclass
class Published(Report):
    """`records` are those that the server took whole, and `rejected` the documents that it refused."""

    documents: int = 0


class StoppedError(Exception):
    """The pass's time is up."""


class Parcel(NamedTuple):
    name: bytes
    record: Stored
    documents: list[Document]


def name_of(record: Stored) -> bytes:
    """What came from a log has its identity only within its cluster, node and hour."""
    hour = "" if time_is_identity(record.kind) else hour_of(seconds_of(record.line))
    return digest(f"{record.cluster}/{record.kind}/{record.node}/{hour}/".encode() + identity(record.kind, record.line))


def _sink(publisher: Publisher, access: Access) -> Sink:
    if publisher.brokers:
        from collector.publish.stomp_sink import StompSink

        return StompSink(publisher, access)
    from collector.publish.search_sink import SearchSink

    return SearchSink(publisher, access)


class Delivery(AbstractContextManager["Delivery"]):
    """An outage or a stop ends its block, and goes into the report. Raises UsageError."""

    def __init__(self, site: Site, label: str, publisher: Publisher) -> None:
        self.report = Published()
        self._label = label
        self._timeout_seconds = publisher.timeout
        self._access = Access(site, publisher)
        self._sink = _sink(publisher, self._access)

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> bool:
        self._sink.close()
        if isinstance(error, OutageError):
            self.report.add_error(f"{self._label}: {self._access.censored(str(error))}")
        self.report.behind = isinstance(error, StoppedError)
        return isinstance(error, OutageError | StoppedError)

    def deliver(
        self,
        records: Iterable[Stored],
        is_done: Callable[[bytes], bool] = lambda _: False,
        note_done: Callable[[list[Parcel]], None] = lambda _: None,
    ) -> None:
        """If it returns, the server has taken or refused each for good."""
        for batch in self._batches(records, is_done):
            try:
                self._send_in_time([document for parcel in batch for document in parcel.documents])
            finally:
                done = [parcel for parcel in batch if all(document.settled for document in parcel.documents)]
                self._count(done)
                note_done(done)

    def _batches(self, records: Iterable[Stored], is_done: Callable[[bytes], bool]) -> Iterator[list[Parcel]]:
        batch: dict[bytes, Parcel] = {}
        count = size = 0
        for record in records:
            if stop_requested():
                raise StoppedError
            if (name := name_of(record)) in batch or is_done(name):
                continue
            try:
                documents = self._sink.documents(record, name.hex())
            except msgspec.ValidationError as error:  # it was archived before its type was known
                documents = [Document(name.hex(), b"", settled=True, refusal=str(error))]
            batch[name] = Parcel(name, record, documents)
            count, size = count + len(documents), size + sum(len(document.data) for document in documents)
            if count >= _BATCH_DOCUMENTS or size >= _BATCH_BYTES:
                yield list(batch.values())
                batch, count, size = {}, 0, 0
        if batch:
            yield list(batch.values())

    def _send_in_time(self, documents: list[Document]) -> None:
        """A socket's timeout covers neither a name's look-up nor an answer that trickles."""
        if not (waiting := [document for document in documents if not document.settled]):
            return
        try:
            BackgroundCall(lambda: self._sink.send(waiting)).result(self._timeout_seconds + _GRACE_SECONDS)
        except TimeoutError:
            raise OutageError(f"a batch was not taken within {self._timeout_seconds:g} s (timeout)") from None
        except TooLargeError as error:
            if len(waiting) == 1:
                waiting[0].settled, waiting[0].refusal = True, str(error)
            else:
                for start in range(0, len(waiting), error.advised_count):
                    self._send_in_time(waiting[start : start + error.advised_count])

    def _count(self, done: list[Parcel]) -> None:
        for _, record, documents in done:
            refused = [document for document in documents if document.refusal]
            self.report.records += not refused
            self.report.rejected += len(refused)
            self.report.documents += len(documents) - len(refused)
            for document in refused:
                self.report.add_error(
                    f"{self._label}: document {document.id}, from the {record.kind} record of "
                    f"{record.node or record.cluster} at {rfc3339(seconds_of(record.line))}, is refused and will not "
                    f"be tried again: {self._access.censored(document.refusal or '')}"
                )
