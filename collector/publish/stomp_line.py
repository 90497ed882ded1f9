"""One connection to a STOMP broker."""

import logging
import queue
import select
import socket
import ssl
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from collector.publish.sink import OutageError
from spool.errors import UsageError, explain
from spool.text import decode_text

try:
    from stomp.protocol import Protocol11
    from stomp.transport import BaseTransport
except ImportError:
    raise UsageError("STOMP needs stomp.py; in jobspool's clone, run: pip install '.[stomp]'") from None

logging.getLogger("stomp.py").setLevel(logging.CRITICAL)
T = TypeVar("T")

_CLOSED = "it closed the connection"
_LAST_WORDS_SECONDS = 2


class Line(BaseTransport):  # type: ignore[misc]
    """In place of stomp.py's own transport, which only logs why it could not connect, has no deadline for a write,
    and spins when the broker closes a TLS connection. Raises OSError and OutageError."""

    def __init__(self, broker: str, tls: ssl.SSLContext | None, vhost: str | None, deadline: float) -> None:
        super().__init__(auto_decode=False)
        self.vhost = vhost
        self.running: bool
        #: By `time.monotonic`, for writing and for answers.
        self.deadline = deadline
        self._answers: queue.SimpleQueue[str | OutageError] = queue.SimpleQueue()
        self._turn = threading.Lock()  # two threads must not be in one TLS connection at once
        host, _, port = broker.replace("[", "").replace("]", "").rpartition(":")
        self._socket = socket.create_connection((host, int(port)), deadline - time.monotonic())
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if tls:
            self._socket = tls.wrap_socket(self._socket, server_hostname=host)
        self._socket.setblocking(False)
        self.protocol = Protocol11(self)
        self.set_listener("answers", self)
        self.start()

    def answer(self) -> str:
        """The id of the next receipt, or nothing for the answer to logging in."""
        try:
            answer = self._answers.get(timeout=max(self.deadline - time.monotonic(), 0))
        except queue.Empty:
            raise OutageError("it has not answered in time") from None
        if isinstance(answer, OutageError):
            raise answer
        return answer

    def last_words(self, first: OutageError) -> str:
        """RabbitMQ gives the cause only after a bare "Processing error" for each frame that followed it."""
        words, deadline = {str(first): None}, min(self.deadline, time.monotonic() + _LAST_WORDS_SECONDS)
        with suppress(queue.Empty):
            while _CLOSED not in words:
                if isinstance(answer := self._answers.get(timeout=max(deadline - time.monotonic(), 0)), OutageError):
                    words[str(answer)] = None
        return "; ".join(words)

    def close(self) -> None:
        self.deadline = 0
        if self.running:
            self.protocol.send_frame("DISCONNECT")
        self.running = False

    # The rest is called by stomp.py.

    def on_connected(self, frame: Any) -> None:
        self._answers.put("")

    def on_receipt(self, frame: Any) -> None:
        self._answers.put(frame.headers["receipt-id"])

    def on_error(self, frame: Any) -> None:
        words = (frame.headers.get("message"), decode_text(frame.body))
        self._answers.put(OutageError(": ".join(filter(None, words)) or "it sent an error"))

    def on_disconnected(self) -> None:
        self._answers.put(OutageError(_CLOSED))

    def send(self, encoded_frame: bytes) -> None:
        rest = memoryview(encoded_frame)
        with suppress(OSError):  # the answers say why, after the receipts that still came
            while rest:
                rest = rest[self._when_ready(self._socket.send, rest, select.POLLOUT) :]

    def receive(self) -> bytes:
        try:
            return self._when_ready(self._socket.recv, 1 << 16, select.POLLIN)
        except OSError as error:
            self._answers.put(OutageError(explain(error)))
            return b""

    def cleanup(self) -> None:
        with self._turn:
            self._socket.close()

    def _when_ready(self, call: Callable[[Any], T], argument: object, event: int) -> T:
        while self.running:
            poll = select.poll()
            with self._turn:
                with suppress(BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError):
                    return call(argument)
                poll.register(self._socket, event)
            if event == select.POLLOUT and time.monotonic() > self.deadline:
                self.running = False  # half a frame may be out
                self._answers.put(OutageError("it has stopped reading"))
            poll.poll(100)
        raise ConnectionError("the connection is closed")
