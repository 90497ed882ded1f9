"""Queue documents to a STOMP broker, in MonIT's envelope."""

import re
import time

import msgspec

from collector.config.remotes import Publisher
from collector.publish.access import Access
from collector.publish.sink import Document, OutageError, TooLargeError
from collector.publish.stomp_line import Line
from collector.queue.documents import monit_documents
from spool.errors import explain
from spool.reader import Stored
from spool.records.decode import decode
from spool.records.queue import Queue
from spool.version import VERSION

#: Any other error may be the destination's or the account's, and must not cost a document.
_TOO_LARGE = re.compile(r"message size [0-9]+ is larger than|maximum (data length|frame size) was exceeded", re.I)


class StompSink:
    def __init__(self, publisher: Publisher, access: Access) -> None:
        self._publisher = publisher
        self._access = access
        self._line: Line | None = None
        self._broker = ""

    def documents(self, record: Stored, name: str) -> list[Document]:
        publisher, queue = self._publisher, decode(record.line, Queue)
        timestamp = int(queue.time.timestamp() * (1000 if publisher.timestamp_unit == "ms" else 1))
        metadata = {"producer": publisher.producer, "timestamp": timestamp, "type": publisher.document_type}
        return [
            Document(f"{name}-{place}", msgspec.json.encode({"payload": payload, "metadata": metadata}))
            for place, payload in enumerate(monit_documents(queue))
        ]

    def send(self, documents: list[Document]) -> None:
        publisher, waiting = self._publisher, {document.id: document for document in documents}
        deadline = time.monotonic() + publisher.timeout
        line = self._line or self._connect()
        line.deadline = deadline
        headers = {"producer": publisher.producer, "version": VERSION, "persistent": "true"}
        try:
            for document in documents:
                own = {"document-id": document.id, "receipt": document.id}
                line.protocol.send(publisher.destination, document.data, "application/json", headers | own)
            while waiting:
                if confirmed := waiting.pop(line.answer(), None):
                    confirmed.settled = True
        except OutageError as error:
            problem = f"{self._broker}: {line.last_words(error)}"
            self.close()
            # Singly, since those before the culprit arrive with no receipt, and halving would repeat them often.
            raise (TooLargeError(problem, 1) if _TOO_LARGE.search(problem) else OutageError(problem)) from None

    def _connect(self) -> Line:
        """Each broker gets a share of the timeout, so that one that hangs leaves time for the next, and to send."""
        publisher, problems = self._publisher, []
        for broker in sorted(publisher.brokers, key=self._broker.__ne__):  # the one that last answered first
            self._broker = broker
            deadline = time.monotonic() + publisher.timeout / (len(publisher.brokers) + 1)
            try:
                self._line = line = Line(broker, self._access.tls, publisher.vhost, deadline)
                line.protocol.connect(publisher.user, self._access.password, with_connect_command=True)
                line.answer()
                return line
            except (OSError, UnicodeError, OutageError) as error:
                problems.append(f"{broker}: {explain(error)}")
                self.close()
        raise OutageError("; ".join(problems))

    def close(self) -> None:
        line, self._line = self._line, None
        if line:
            line.close()
