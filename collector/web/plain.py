"""Plain-text responses, for requests that do not reach the pages. They need no library of the `web` extra."""

from collections.abc import Iterable
from http import HTTPStatus
from wsgiref.types import StartResponse, WSGIEnvironment

_HEADERS = (
    ("Content-Type", "text/plain; charset=utf-8"),
    ("Cache-Control", "no-store"),
    ("Content-Security-Policy", "default-src 'none'; frame-ancestors 'none'"),
    ("Referrer-Policy", "no-referrer"),
    ("X-Content-Type-Options", "nosniff"),
)


class PlainResponse:
    """A WSGI application that answers with a fixed text."""

    def __init__(self, status: HTTPStatus, text: str, headers: Iterable[tuple[str, str]] = ()) -> None:
        self._status = f"{status.value} {status.phrase}"
        self._body = text.encode(errors="backslashreplace")
        self._headers = [*_HEADERS, *headers, ("Content-Length", str(len(self._body)))]

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        start_response(self._status, list(self._headers))
        return [] if environ["REQUEST_METHOD"] == "HEAD" else [self._body]
