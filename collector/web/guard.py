"""WSGI middleware that keeps other users and other web sites out of a server on the loopback interface.

A browser sends a host's cookies to all of its ports, so also to another user's server on the same login node. The pages
are therefore served under a secret path, and the cookie is valid only for that path.
"""

import hmac
import re
import secrets
from collections.abc import Iterable
from http import HTTPStatus
from urllib.parse import parse_qsl, quote, urlencode
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from collector.web.plain import PlainResponse

_TOKEN_PARAMETER = "token"
#: WSGI gives the bytes of a URL as text in this encoding.
_WSGI_ENCODING = "latin-1"
#: Any port is accepted, because `ssh -L` can forward from a different one.
_LOOPBACK_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:[0-9]{1,5})?", re.IGNORECASE)

_WRONG_HOST = PlainResponse(
    HTTPStatus.FORBIDDEN,
    "Invalid Host header. This server answers only at 127.0.0.1 and localhost.\n\n"
    "To reach it from another computer, use the ssh command that `jobspool web` printed.\n"
    "To put it behind a proxy, use `jobspool web --socket`.\n",
)
_NO_ACCESS = PlainResponse(
    HTTPStatus.FORBIDDEN,
    "Access denied: the token is missing or invalid.\n\n"
    "Open the whole link that `jobspool web` printed, including ?token=..., and allow cookies.\n"
    "The link changes each time that the command starts, so old links and bookmarks do not work.\n\n"
    "If you did not start this server, run `jobspool web` to get your own.\n",
)


class TokenGuard:
    """Passes a request to the application only if the browser has opened the link with the token."""

    def __init__(self, application: WSGIApplication) -> None:
        self._application = application
        self._token = secrets.token_hex(24)
        self._cookie = f"jobspool={secrets.token_hex(24)}"
        self._secret_path = f"/{secrets.token_hex(8)}"

    @property
    def login_path(self) -> str:
        """The path and the query of the link that gives access."""
        return f"/?{_TOKEN_PARAMETER}={self._token}"

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        if not _LOOPBACK_HOST.fullmatch(environ.get("HTTP_HOST", "")):  # DNS rebinding
            return _WRONG_HOST(environ, start_response)

        path = environ["PATH_INFO"]
        page_path = self._without_secret_path(path)
        query = parse_qsl(environ["QUERY_STRING"], keep_blank_values=True, encoding=_WSGI_ENCODING)
        tokens = [value for name, value in query if name == _TOKEN_PARAMETER]
        if _has_secret(tokens, self._token):
            return self._login_redirect(page_path or path, query)(environ, start_response)

        # Servers on other ports can add any cookies. Parsers fail on some, such as those that are not UTF-8.
        cookies = [cookie.strip() for cookie in environ.pop("HTTP_COOKIE", "").split(";")]
        if page_path is None or not _has_secret(cookies, self._cookie):
            return _NO_ACCESS(environ, start_response)
        return self._application(environ | {"SCRIPT_NAME": self._secret_path, "PATH_INFO": page_path}, start_response)

    def _without_secret_path(self, path: str) -> str | None:
        """Return the rest of the path, or None if it does not start with the secret path."""
        first_segment, _, rest = path.removeprefix("/").partition("/")
        return f"/{rest}" if _has_secret([f"/{first_segment}"], self._secret_path) else None

    def _login_redirect(self, page_path: str, query: list[tuple[str, str]]) -> PlainResponse:
        """Return a response that sets the cookie, and leads to the same page without the token.

        The target starts with the secret path and the rest is quoted, so it cannot name another host.
        """
        location = f"{self._secret_path}/{quote(page_path.lstrip('/'), encoding=_WSGI_ENCODING)}"
        if other_parameters := [(name, value) for name, value in query if name != _TOKEN_PARAMETER]:
            location += f"?{urlencode(other_parameters, encoding=_WSGI_ENCODING)}"
        # With Strict, the browser would withhold the cookie when the link is clicked in a web terminal.
        cookie = f"{self._cookie}; Path={self._secret_path}; HttpOnly; SameSite=Lax"
        return PlainResponse(HTTPStatus.SEE_OTHER, "", [("Location", location), ("Set-Cookie", cookie)])


def _has_secret(candidates: Iterable[str], secret: str) -> bool:
    """Return whether a candidate equals the secret. Each is compared in constant time."""
    return any(hmac.compare_digest(candidate.encode(errors="replace"), secret.encode()) for candidate in candidates)
