"""Sending queue documents to a STOMP broker, in MonIT's envelope."""

import re
import time

import msgspec

from collector.config.remotes import Publisher
from collector.publish.credentials import Credentials
from collector.publish.sink import Document, OutageError, TooLargeError
from collector.publish.stomp_connection import StompConnection
from collector.queue.documents import monit_documents
from spool.errors import explain
from spool.reader import StoredRecord
from spool.records.decode import decode
from spool.records.queue import Queue
from spool.version import VERSION

#: STOMP has no error codes, so an oversized message is recognised by the broker's text. Any other error may be caused
#: by the destination or the account, and must not make jobspool drop a document.
_TOO_LARGE = re.compile(r"message size [0-9]+ is larger than|maximum (data length|frame size) was exceeded", re.I)


class StompSink:
    """The `Sink` for STOMP brokers. It uses one of the publisher's brokers at a time."""

    def __init__(self, publisher: Publisher, credentials: Credentials) -> None:
        self._publisher = publisher
        self._credentials = credentials
        self._connection: StompConnection | None = None
        self._current_broker = ""

    def documents(self, record: StoredRecord, record_id: str) -> list[Document]:
        publisher = self._publisher
        queue = decode(record.line, Queue)
        units_per_second = 1000 if publisher.timestamp_unit == "ms" else 1
        timestamp = int(queue.time.timestamp() * units_per_second)
        metadata = {"producer": publisher.producer, "timestamp": timestamp, "type": publisher.document_type}
        return [
            Document(f"{record_id}-{position}", msgspec.json.encode({"payload": payload, "metadata": metadata}))
            for position, payload in enumerate(monit_documents(queue))
        ]

    def send(self, documents: list[Document]) -> None:
        publisher = self._publisher
        deadline = time.monotonic() + publisher.timeout
        connection = self._connection or self._connect()
        connection.deadline = deadline
        unconfirmed = {document.id: document for document in documents}
        common_headers = {"producer": publisher.producer, "version": VERSION, "persistent": "true"}
        try:
            for document in documents:
                headers = common_headers | {"document-id": document.id, "receipt": document.id}
                connection.send_json(publisher.destination, document.data, headers)
            while unconfirmed:
                if confirmed := unconfirmed.pop(connection.next_reply(), None):
                    confirmed.finished = True
        except OutageError as error:
            message = f"{self._current_broker}: {connection.describe_failure(error)}"
            self.close()
            if _TOO_LARGE.search(message):
                # Retry one at a time. The messages before the oversized one arrive without a receipt, so halving
                # the batch would duplicate them many times.
                raise TooLargeError(message, retry_batch_size=1) from None
            raise OutageError(message) from None

    def _connect(self) -> StompConnection:
        """Connect to the first broker that accepts the login, starting with the one that was used last.

        Each broker gets only a share of the timeout. So one that hangs leaves time for the others, and for sending.
        """
        publisher = self._publisher
        seconds_per_broker = publisher.timeout / (len(publisher.brokers) + 1)
        errors = []
        for broker in sorted(publisher.brokers, key=lambda broker: broker != self._current_broker):
            self._current_broker = broker
            deadline = time.monotonic() + seconds_per_broker
            try:
                connection = StompConnection(broker, self._credentials.tls, publisher.vhost, deadline)
                self._connection = connection  # before the login, so that `close` can interrupt it
                connection.log_in(publisher.user, self._credentials.password)
                return connection
            except (OSError, UnicodeError, OutageError) as error:
                errors.append(f"{broker}: {explain(error)}")
                self.close()
        raise OutageError("; ".join(errors))

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection.close()
