"""A connection to a STOMP broker, with deadlines and with the reason for each failure.

stomp.py encodes and parses the frames, but this module owns the socket. stomp.py's public `Connection` classes cannot
keep the delivery guarantees in docs/publish.md, because in version 9.0:

- Writing has no timeout. `timeout` applies only to connecting, so `send` blocks for as long as a broker does not read.
- When the broker closes a TLS connection, `on_disconnected` is not called and the I/O thread uses a full CPU.
- A failure to connect raises an exception without a cause. The reason, such as an invalid certificate, is only logged.
- `set_ssl` does not accept an `ssl.SSLContext`, and its `verify=False` turns off the check of the certificate chain
  together with that of the host name. But `check_host = false` must disable only the host name check.

So `StompConnection` subclasses `BaseTransport`. It implements the methods that stomp.py leaves to subclasses (`send`,
`receive` and `cleanup`), and it uses the attributes `running` and `vhost`. Those may change in a new major version, so
pyproject.toml allows only version 9.
"""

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
    raise UsageError(
        "Publishing to a STOMP broker needs stomp.py. In jobspool's source directory, run: pip install '.[stomp]'"
    ) from None

logging.getLogger("stomp.py").setLevel(logging.CRITICAL)
T = TypeVar("T")

#: How long to wait for more errors after the first one.
_MORE_ERRORS_SECONDS = 2
_RECEIVE_BYTES = 1 << 16
_POLL_MILLISECONDS = 100


class _ClosedError(OutageError):
    """The connection has ended, so no more replies will come."""


class StompConnection(BaseTransport):  # type: ignore[misc]
    """One connection to the broker at `HOST:PORT`. Raises OSError and OutageError."""

    def __init__(self, broker: str, tls: ssl.SSLContext | None, vhost: str | None, deadline: float) -> None:
        super().__init__(auto_decode=False)
        self.vhost = vhost
        self.running: bool
        #: The deadline for writes and for replies, on the clock of `time.monotonic`.
        self.deadline = deadline
        #: Receipt IDs and errors, in the order in which they came. A successful login is "".
        self._replies: queue.SimpleQueue[str | OutageError] = queue.SimpleQueue()
        self._socket_lock = threading.Lock()  # two threads must not use one TLS connection at the same time
        host, _, port = broker.replace("[", "").replace("]", "").rpartition(":")
        self._socket = socket.create_connection((host, int(port)), timeout=deadline - time.monotonic())
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if tls:
            self._socket = tls.wrap_socket(self._socket, server_hostname=host)
        self._socket.setblocking(False)
        self._protocol = Protocol11(self)
        self.set_listener("replies", self)
        self.start()

    def log_in(self, user: str | None, password: str | None) -> None:
        """Send the CONNECT frame, and wait until the broker accepts it."""
        self._protocol.connect(user, password, with_connect_command=True)
        self.next_reply()

    def send_json(self, destination: str | None, body: bytes, headers: dict[str, str]) -> None:
        """Send one message without waiting for its receipt. `next_reply` reports any failure."""
        self._protocol.send(destination, body, "application/json", headers)

    def next_reply(self) -> str:
        """Wait for the next reply and return its receipt ID. Raises OutageError for an error or a timeout."""
        try:
            reply = self._wait_for_reply(self.deadline)
        except queue.Empty:
            raise OutageError("timed out waiting for a reply from the broker") from None
        if isinstance(reply, OutageError):
            raise reply
        return reply

    def describe_failure(self, first_error: OutageError) -> str:
        """Return the first error and the distinct errors that follow it, as one line.

        RabbitMQ sends the real cause last, after a bare "Processing error" for each frame that followed the bad one.
        """
        errors = [first_error]
        deadline = min(self.deadline, time.monotonic() + _MORE_ERRORS_SECONDS)
        with suppress(queue.Empty):
            while not isinstance(errors[-1], _ClosedError):
                if isinstance(reply := self._wait_for_reply(deadline), OutageError):
                    errors.append(reply)
        return "; ".join(dict.fromkeys(map(str, errors)))

    def close(self) -> None:
        """Disconnect without waiting for the broker."""
        self.deadline = 0
        if self.running:
            self._protocol.send_frame("DISCONNECT")
        self.running = False

    def _wait_for_reply(self, deadline: float) -> str | OutageError:
        return self._replies.get(timeout=max(deadline - time.monotonic(), 0))

    # stomp.py calls the public methods below.

    def on_connected(self, frame: Any) -> None:
        self._replies.put("")

    def on_receipt(self, frame: Any) -> None:
        self._replies.put(frame.headers["receipt-id"])

    def on_error(self, frame: Any) -> None:
        parts = (frame.headers.get("message"), decode_text(frame.body))
        self._replies.put(OutageError(": ".join(filter(None, parts)) or "the broker sent an error with no message"))

    def on_disconnected(self) -> None:
        self._replies.put(_ClosedError("the broker closed the connection"))

    def send(self, encoded_frame: bytes) -> None:
        rest = memoryview(encoded_frame)
        # Do not raise. `next_reply` reports the failure, after the receipts of the messages that arrived.
        with suppress(OSError):
            while rest:
                sent_bytes = self._when_ready(self._socket.send, rest, select.POLLOUT)
                rest = rest[sent_bytes:]

    def receive(self) -> bytes:
        try:
            return self._when_ready(self._socket.recv, _RECEIVE_BYTES, select.POLLIN)
        except OSError as error:
            self._replies.put(OutageError(explain(error)))
            return b""

    def cleanup(self) -> None:
        with self._socket_lock:
            self._socket.close()

    def _when_ready(self, call: Callable[[Any], T], argument: object, event: int) -> T:
        """Call the socket's `send` or `recv` as soon as it does not block. Only a write has a deadline."""
        while self.running:
            poll = select.poll()
            with self._socket_lock:
                with suppress(BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError):
                    return call(argument)
                poll.register(self._socket, event)
            if event == select.POLLOUT and time.monotonic() > self.deadline:
                self.running = False  # part of a frame may have been sent, so the connection is unusable
                self._replies.put(OutageError("timed out sending to the broker, which has stopped reading"))
            poll.poll(_POLL_MILLISECONDS)
        raise ConnectionError("the connection is closed")
