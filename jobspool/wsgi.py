"""The web view for Passenger or another WSGI server, as `jobspool.wsgi:application`. See docs/web-setup.md.

It has no login. Whoever can send it a request sees all that the process's Unix account can read.
"""

from wsgiref.types import WSGIApplication

from collector.web.loading import LazyApplication

__all__ = ["application"]

application: WSGIApplication = LazyApplication()
