"""Reading the mail server's password and the webhooks' URLs. They are read for each pass, so they can be changed."""

import re

from collector.config.site import Site
from spool.errors import UsageError, explain
from spool.text import decode_file

_URL = re.compile(r"https?://(?:[A-Za-z0-9._-]+|\[[0-9A-Fa-f:.]+\])(?::[0-9]{1,5})?(?:[/?][!-~]*)?")


def read_secret(site: Site, key: str, file: str) -> str:
    """Return the one line of a file. Raises UsageError, whose message never has the secret."""
    try:
        text = decode_file(site.path(file).read_bytes(), f"{key} {file}").strip("\n")
    except OSError as error:
        raise UsageError(f"Cannot read {key}: {explain(error)}") from None
    if not (text and text.isprintable() and text.isascii()):
        raise UsageError(f"{key} {file} must contain one line of printable ASCII text")
    return text


def webhook_keys(site: Site) -> list[str]:
    """Return the config keys of the webhooks that are set. Records and messages name a webhook only by its key."""
    return [key for key in ("webhook", "webhook_file") if getattr(site.config.notify.admins, key)]


def webhook_url(site: Site, key: str) -> str:
    """Raises UsageError."""
    value: str = getattr(site.config.notify.admins, key)
    url = (read_secret(site, f"notify.admins.{key}", value) if key == "webhook_file" else value).strip()
    if not _URL.fullmatch(url):
        raise UsageError(f"Invalid URL in notify.admins.{key}. Use https://HOST[:PORT][/PATH], or http for no TLS")
    return url
