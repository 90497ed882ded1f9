"""`jobspool web`."""

import re
from pathlib import Path

import click

from collector.cli.exit_codes import DONE
from collector.cli.options import site_options, tz_option
from collector.config.site import Site
from collector.render.output import print_lines
from collector.web.loading import load_application
from spool.errors import UsageError

#: Path segments that need no quoting in a URL. None starts with a dot, because browsers resolve `.` and `..`.
_URL_PREFIX = re.compile(r"(/[\w~-][\w.~-]*)*/?", re.ASCII)


@click.command("web")
@click.option(
    "--port", type=click.IntRange(0, 65535), metavar="PORT", help="Port on 127.0.0.1. Default: any free port."
)
@click.option(
    "--socket",
    "socket_path",
    type=click.Path(path_type=Path, readable=False),
    metavar="PATH",
    help="Listen on this Unix socket instead, for a proxy that authenticates users. There is no token: "
    "everyone whom the proxy admits sees all that this account can read.",
)
@click.option(
    "--socket-group",
    metavar="GROUP",
    help="Group that may connect to the socket. Default: only this account may connect.",
)
@click.option("--url-prefix", metavar="PATH", help="Path at which the proxy shows the pages, such as /jobspool.")
@tz_option
@site_options()
def command(
    site: Site, port: int | None, socket_path: Path | None, socket_group: str | None, url_prefix: str | None
) -> int:
    """Browse jobs, nodes and usage in a web browser. The pages are read-only, and show what this account can read.

    It listens on 127.0.0.1, and prints a link with a secret token, and the ssh command for reaching it from another
    computer. Ctrl-C or SIGTERM stops it. docs/web-setup.md also describes proxies and Open OnDemand.

    Needs: pip install '.[web]'

    \b
    Examples:
      jobspool web
      jobspool web --port 8765
      jobspool web --socket /run/jobspool/web.sock --socket-group webproxy
    """
    if socket_path is not None and port is not None:
        raise UsageError("Use either --port or --socket, not both")
    if socket_path is None and (socket_group is not None or url_prefix is not None):
        raise UsageError("--socket-group and --url-prefix need --socket")
    if url_prefix and not _URL_PREFIX.fullmatch(url_prefix):
        raise UsageError(f"Invalid --url-prefix {url_prefix!r}. Use a path such as /jobspool or /tools/jobspool")

    application = load_application(site)
    from collector.web.server import serve_on_loopback, serve_on_socket

    if socket_path is None:
        serve_on_loopback(application, port or 0, print_lines)
    else:
        serve_on_socket(application, socket_path, socket_group, url_prefix or "", print_lines)
    return DONE
