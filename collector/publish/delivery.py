"""Sending records to a publisher's server in batches, and tracking which of them are finished."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import NamedTuple

import msgspec

from collector.config.remotes import Publisher
from collector.config.site import Site
from collector.publish.credentials import Credentials
from collector.publish.sink import Document, OutageError, Sink, TooLargeError
from spool.background import BackgroundCall
from spool.control import stop_requested
from spool.reader import StoredRecord
from spool.records.decode import seconds_of
from spool.records.identity import digest, duplicates_have_same_time, identity
from spool.records.times import hour_of, rfc3339
from spool.report import Report

_BATCH_DOCUMENTS = 1000
_BATCH_BYTES = 4 << 20
#: Added to the timeout of a batch, so that the sink can report its own, more specific timeout error first.
_GRACE_SECONDS = 1


@dataclass
class PublishReport(Report):
    """The result of a pass. `records` counts fully accepted records, and `rejected` counts rejected documents."""

    #: The number of accepted documents.
    documents: int = 0


class StoppedError(Exception):
    """The pass was asked to stop, for example because it reached its time limit."""


class OutgoingRecord(NamedTuple):
    """A record with the documents that are sent for it."""

    id: bytes
    record: StoredRecord
    documents: list[Document]


def record_id_of(record: StoredRecord) -> bytes:
    """Return the ID from which a record's document IDs are derived. It is stored, so the rule must never change.

    The identity of a record from a log is unique only within its cluster, node and hour, so the ID includes those.
    """
    hour = "" if duplicates_have_same_time(record.kind) else hour_of(seconds_of(record.line))
    return digest(f"{record.cluster}/{record.kind}/{record.node}/{hour}/".encode() + identity(record.kind, record.line))


def _make_sink(publisher: Publisher, credentials: Credentials) -> Sink:
    """Return the publisher's sink. It is imported only now, because each sink needs an optional dependency."""
    if publisher.brokers:
        from collector.publish.stomp_sink import StompSink

        return StompSink(publisher, credentials)
    from collector.publish.search_sink import SearchSink

    return SearchSink(publisher, credentials)


class Delivery(AbstractContextManager["Delivery"]):
    """Sends records to one publisher. Raises UsageError if its credentials or its library cannot be loaded.

    An outage or a stop request ends the `with` block without an exception, and is recorded in `report`.
    """

    def __init__(self, site: Site, label: str, publisher: Publisher) -> None:
        self.report = PublishReport()
        self._label = label
        self._timeout_seconds = publisher.timeout
        self._credentials = Credentials(site, publisher)
        self._sink = _make_sink(publisher, self._credentials)

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> bool:
        self._sink.close()
        if isinstance(error, OutageError):
            self.report.add_error(f"{self._label}: {self._credentials.redact(str(error))}")
        self.report.has_backlog = isinstance(error, StoppedError)
        return isinstance(error, OutageError | StoppedError)

    def deliver(
        self,
        records: Iterable[StoredRecord],
        was_sent: Callable[[bytes], bool] = lambda _: False,
        on_finished: Callable[[list[OutgoingRecord]], None] = lambda _: None,
    ) -> None:
        """Send records. If this returns, the server has accepted or permanently rejected every document.

        A record is skipped if `was_sent` is true for its ID. `on_finished` gets the finished records of each batch,
        even if the rest of the batch failed.
        """
        for batch in self._batches(records, was_sent):
            try:
                self._send_with_timeout([document for outgoing in batch for document in outgoing.documents])
            finally:
                finished = [outgoing for outgoing in batch if all(document.finished for document in outgoing.documents)]
                self._add_to_report(finished)
                on_finished(finished)

    def _batches(
        self, records: Iterable[StoredRecord], was_sent: Callable[[bytes], bool]
    ) -> Iterator[list[OutgoingRecord]]:
        batch: dict[bytes, OutgoingRecord] = {}
        document_count = batch_bytes = 0
        for record in records:
            if stop_requested():
                raise StoppedError
            record_id = record_id_of(record)
            if record_id in batch or was_sent(record_id):
                continue
            try:
                documents = self._sink.documents(record, record_id.hex())
            except msgspec.ValidationError as error:  # the record was archived before its type was known
                documents = [Document(record_id.hex(), b"", finished=True, rejection=str(error))]
            batch[record_id] = OutgoingRecord(record_id, record, documents)
            document_count += len(documents)
            batch_bytes += sum(len(document.data) for document in documents)
            if document_count >= _BATCH_DOCUMENTS or batch_bytes >= _BATCH_BYTES:
                yield list(batch.values())
                batch = {}
                document_count = batch_bytes = 0
        if batch:
            yield list(batch.values())

    def _send_with_timeout(self, documents: list[Document]) -> None:
        """Send the unfinished documents, in smaller batches if the server requires that.

        The sink runs in a thread, because a socket timeout limits neither a DNS lookup nor a very slow response.
        """
        if not (pending := [document for document in documents if not document.finished]):
            return
        try:
            BackgroundCall(lambda: self._sink.send(pending)).result(self._timeout_seconds + _GRACE_SECONDS)
        except TimeoutError:
            raise OutageError(
                f"a batch timed out after {self._timeout_seconds:g} s. Check the server, or increase `timeout`"
            ) from None
        except TooLargeError as error:
            if len(pending) == 1:
                pending[0].reject(str(error))
            else:
                for start in range(0, len(pending), error.retry_batch_size):
                    self._send_with_timeout(pending[start : start + error.retry_batch_size])

    def _add_to_report(self, finished: list[OutgoingRecord]) -> None:
        for outgoing in finished:
            record = outgoing.record
            rejected = [document for document in outgoing.documents if document.rejection]
            if not rejected:
                self.report.records += 1
            self.report.rejected += len(rejected)
            self.report.documents += len(outgoing.documents) - len(rejected)
            for document in rejected:
                self.report.add_error(
                    f"{self._label}: document {document.id} (from the {record.kind} record of "
                    f"{record.node or record.cluster} at {rfc3339(seconds_of(record.line))}) was rejected and will not "
                    f"be retried: {self._credentials.redact(document.rejection or '')}"
                )
