"""Running the application in waitress: for one person on the loopback interface, or for a proxy on a Unix socket."""

import getpass
import logging
import signal
import socket
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from wsgiref.types import WSGIApplication

from waitress.server import create_server

from collector.web.guard import TokenGuard
from collector.web.listeners import LOOPBACK, loopback_listener, unix_listener

Announce = Callable[[Iterable[str]], None]

_THREADS = 4
#: No page takes a body. Waitress stores one before the guard sees the request, so any user could fill $TMPDIR.
_MAX_BODY_BYTES = 64 * 1024


def serve_on_loopback(application: WSGIApplication, port: int, announce: Announce) -> None:
    """Serve those who have the token, until SIGINT or SIGTERM. `announce` gets the lines that say how to connect."""
    guard = TokenGuard(application)
    with _until_stopped(), loopback_listener(port) as listener:
        announce(_connection_instructions(listener.getsockname()[1], guard.login_path))
        _serve(guard, listener)


def serve_on_socket(
    application: WSGIApplication, path: Path, group: str | None, url_prefix: str, announce: Announce
) -> None:
    """Serve a proxy, without a token, until SIGINT or SIGTERM."""
    with _until_stopped(), unix_listener(path, group) as listener:
        announce([f"Listening on {path}", "Everyone whom the proxy admits sees all that this account can read."])
        _serve(
            application,
            listener,
            url_prefix=url_prefix,
            trusted_proxy="localhost",  # waitress's name for any client of a Unix socket
            trusted_proxy_headers={"x-forwarded-host", "x-forwarded-proto"},
        )


@contextmanager
def _until_stopped() -> Iterator[None]:
    """Make SIGTERM act like Ctrl-C, and make both end the block without an error."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        yield


def _serve(application: WSGIApplication, listener: socket.socket, **settings: Any) -> None:
    # Readers log notices for each request, and waitress warns whenever a request waits for a thread.
    logging.getLogger().setLevel(logging.WARNING)
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)
    server = create_server(
        application, sockets=[listener], threads=_THREADS, max_request_body_size=_MAX_BODY_BYTES, **settings
    )
    server.run()


def _connection_instructions(port: int, login_path: str) -> list[str]:
    return [
        "Open this link in a browser. Keep it secret: it shows all that you can read.",
        "",
        f"    http://{LOOPBACK}:{port}{login_path}",
        "",
        "If the browser is on another computer, first run this there:",
        "",
        f"    ssh -N -L {port}:{LOOPBACK}:{port} {_ssh_destination()}",
        "",
        f"If port {port} is in use there, change the first {port}, and the link's port.",
        "Press Ctrl-C to stop.",
    ]


def _ssh_destination() -> str:
    try:
        return f"{getpass.getuser()}@{socket.gethostname()}"
    except (KeyError, OSError):  # the uid has no name, as in some containers
        return socket.gethostname()
