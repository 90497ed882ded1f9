"""Creating the application for a server, with clear errors. This module needs no library of the `web` extra."""

import logging
import threading
from collections.abc import Iterable
from http import HTTPStatus
from importlib.util import find_spec
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from collector.config.site import Site
from collector.web.plain import PlainResponse
from spool.errors import JobspoolError, UsageError, explain

log = logging.getLogger(__name__)

_LIBRARIES = ("cachetools", "flask", "plotly", "waitress")


def load_application(site: Site) -> WSGIApplication:
    """Return the application. Raises UsageError if the `web` extra is missing or the time zone is invalid."""
    if missing := [name for name in _LIBRARIES if find_spec(name) is None]:
        raise UsageError(
            f"The web view needs libraries that are not installed: {', '.join(missing)}. "
            "In jobspool's source directory, run: pip install '.[web]'"
        )
    from collector.web.app import create_app

    _ = site.zone  # raises now, and not on each page
    return create_app(site)


class LazyApplication:
    """A WSGI application that finds the site at its first request, as a command without options does.

    If that fails, the response gives the reason, and the next request tries again.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._application: WSGIApplication | None = None

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        # Flask would redirect the bare prefix to an absolute URL, whose scheme and host may be wrong behind a proxy.
        environ["PATH_INFO"] = environ.get("PATH_INFO") or "/"
        try:
            application = self._load_once()
        except (JobspoolError, OSError) as error:
            log.error("jobspool cannot start: %s", explain(error))
            text = f"jobspool cannot start.\n\n{explain(error)}\n\nSend this message to your administrator.\n"
            application = PlainResponse(HTTPStatus.INTERNAL_SERVER_ERROR, text)
        return application(environ, start_response)

    def _load_once(self) -> WSGIApplication:
        with self._lock:
            if self._application is None:
                self._application = load_application(Site.find(root=None, config_path=None, cluster=None))
            return self._application
