"""Loading a publisher's password, API key and certificates. They are read for each pass, so they can be rotated."""

import base64
import ssl
from collections.abc import Iterator
from contextlib import contextmanager

from collector.config.remotes import Publisher
from collector.config.site import Site
from spool.errors import UsageError, explain
from spool.text import decode_file

_MAX_MESSAGE_CHARACTERS = 500


class Credentials:
    """The secrets and the TLS settings of one publisher. Raises UsageError."""

    def __init__(self, site: Site, publisher: Publisher) -> None:
        self.password = _read_secret(site, "password", publisher.password_file, publisher.password_env)
        self.api_key = _read_secret(site, "api_key", publisher.api_key_file, publisher.api_key_env)
        #: The user and the password, encoded for HTTP basic authentication.
        self.basic_auth = None
        if self.password:
            self.basic_auth = base64.b64encode(f"{publisher.user}:{self.password}".encode()).decode()
        self.tls = _tls_context(site, publisher) if publisher.uses_tls else None

    def redact(self, text: str) -> str:
        """Return a server's message as one short line without secrets. A server may quote what it was sent."""
        for secret in filter(None, (self.basic_auth, self.password, self.api_key)):
            text = text.replace(secret, "***")
        return " ".join(text.split())[:_MAX_MESSAGE_CHARACTERS]


@contextmanager
def _file_errors(key: str, file: str | None) -> Iterator[None]:
    """Convert an error in reading a file into a UsageError that names the file's config key."""
    try:
        yield
    except ssl.SSLError:
        raise UsageError(
            f"Cannot load {key} {file}. Use PEM format. "
            "A client certificate also needs its matching private key, without a passphrase"
        ) from None
    except OSError as error:
        raise UsageError(f"Cannot read {key} {file}: {error.strerror or explain(error)}") from None


def _read_secret(site: Site, key: str, file: str | None, variable: str | None) -> str | None:
    """Return the secret in a file or an environment variable, or None if neither is configured."""
    if file:
        origin = f"{key}_file {file}"
        with _file_errors(f"{key}_file", file):
            text = decode_file(site.path(file).read_bytes(), origin)
        text = "\n".join(line for line in text.split("\n") if line.strip())
        if text != text.strip():
            raise UsageError(
                f"{origin} starts or ends with a space. Remove it, or use {key}_env if it is part of the secret"
            )
    elif variable:
        # The name is not shown, because the secret itself may have been given in its place by mistake.
        origin = f"The environment variable named by {key}_env"
        text = site.environ.get(variable, "")
    else:
        return None
    if not text:
        raise UsageError(f"{origin} is empty" if file else f"{origin} is empty or not set")
    if not text.isprintable():
        raise UsageError(f"{origin} must contain one line of printable text")
    if key == "api_key" and not text.isascii():
        raise UsageError(f"{origin} must contain only ASCII characters")
    return text


def _tls_context(site: Site, publisher: Publisher) -> ssl.SSLContext:
    ca_file, cert_file, key_file = (
        file and str(site.path(file)) for file in (publisher.ca_file, publisher.cert_file, publisher.key_file)
    )
    with _file_errors("ca_file", ca_file):
        context = ssl.create_default_context(cafile=ca_file)
    context.check_hostname = publisher.check_host
    if cert_file:
        with _file_errors("cert_file", f"{cert_file} with key_file {key_file}" if key_file else cert_file):
            # Without a password, OpenSSL would prompt for one at the terminal.
            context.load_cert_chain(cert_file, key_file, password="")
    return context
