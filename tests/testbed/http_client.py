"""One HTTP request to a test's own server, sent exactly as given. Redirects are not followed."""

import http.client
import socket
from contextlib import closing
from email.message import Message
from pathlib import Path
from typing import NamedTuple


class Reply(NamedTuple):
    status: int
    headers: Message
    text: str


def request(server, target, headers=(), method="GET"):
    """`server` is a port on 127.0.0.1, or the path of a Unix socket."""
    is_unix = isinstance(server, Path)
    with closing(http.client.HTTPConnection("127.0.0.1", None if is_unix else server, timeout=60)) as connection:
        if is_unix:
            connection.sock = socket.socket(socket.AF_UNIX)
            connection.sock.connect(str(server))
        connection.request(method, target, headers=dict(headers))
        response = connection.getresponse()
        return Reply(response.status, response.headers, response.read().decode())
