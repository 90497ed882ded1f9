"""A publisher's secret and certificates, read anew for each pass so that they can be rotated."""

import base64
import ssl
from collections.abc import Iterator
from contextlib import contextmanager

from collector.config.remotes import Publisher
from collector.config.site import Site
from spool.errors import UsageError, explain
from spool.text import decode_file


class Access:
    """Raises UsageError."""

    def __init__(self, site: Site, publisher: Publisher) -> None:
        self.password = _secret(site, "password", publisher.password_file, publisher.password_env)
        self.api_key = _secret(site, "api_key", publisher.api_key_file, publisher.api_key_env)
        self.basic = self.password and base64.b64encode(f"{publisher.user}:{self.password}".encode()).decode()
        self.tls = _context(site, publisher) if publisher.uses_tls else None

    def censored(self, text: str) -> str:
        """A server's words as one short line. They may quote what it was sent."""
        for secret in filter(None, (self.basic, self.password, self.api_key)):
            text = text.replace(secret, "***")
        return " ".join(text.split())[:500]


@contextmanager
def _reading(key: str, file: str | None) -> Iterator[None]:
    try:
        yield
    except ssl.SSLError:
        raise UsageError(f"{key} {file} is not PEM, or its key is missing, another's, or has a passphrase") from None
    except OSError as error:
        raise UsageError(f"{key} {file}: {error.strerror or explain(error)}") from None


def _secret(site: Site, key: str, file: str | None, variable: str | None) -> str | None:
    if file:
        with _reading(f"{key}_file", file):
            text = decode_file(site.path(file).read_bytes())
        text = "\n".join(line for line in text.split("\n") if line.strip())
        if text != text.strip():
            raise UsageError(f"{key}_file {file} has a space at its start or end; if that is meant, use {key}_env")
    elif variable:
        text = site.environ.get(variable, "")
    else:
        return None
    if not text or not text.isprintable() or (key == "api_key" and not text.isascii()):
        holder = f"{key}_file {file}" if file else f"the variable that {key}_env names"
        raise UsageError(f"{holder} must hold one line of text" if text else f"{holder} holds nothing")
    return text


def _context(site: Site, publisher: Publisher) -> ssl.SSLContext:
    ca, cert, key = (
        file and str(site.path(file)) for file in (publisher.ca_file, publisher.cert_file, publisher.key_file)
    )
    with _reading("ca_file", ca):
        context = ssl.create_default_context(cafile=ca)
    context.check_hostname = publisher.check_host
    if cert:
        with _reading("cert_file", f"{cert} with key_file {key}" if key else cert):
            context.load_cert_chain(cert, key, password="")  # or OpenSSL would ask at the terminal
    return context
