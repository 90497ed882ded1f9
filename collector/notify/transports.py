"""Handing a notice to an SMTP server, to sendmail or to a webhook."""

import html
import http.client
import os
import smtplib
import ssl
import urllib.error
import urllib.request
from contextlib import suppress
from email.message import EmailMessage

import msgspec

from collector.config.site import Site
from collector.notify.message import Message
from collector.notify.secrets import read_secret, webhook_url
from spool.errors import JobspoolError, UsageError, explain
from spool.process import run_program
from spool.records.names import printable
from spool.text import decode_text

_MAX_REPLY_LENGTH = 300
#: A webhook that hangs must leave time for mail.
_MAX_WEBHOOK_SECONDS = 10
#: The SMTP replies that are about the connection and not the mail: it is being closed, or it needs a login or TLS.
_CONNECTION_CODES = (421, 530)
#: sendmail's exit codes for a wrong address. msmtp uses the last one.
_RECIPIENT_EXIT_CODES = (os.EX_NOUSER, os.EX_NOHOST, os.EX_DATAERR)
_SENDMAIL_ADVICE = (
    "Postfix's and Exim's sendmail cannot work inside jobspool's systemd units. There, set notify.smtp instead"
)


class UnreachableError(JobspoolError):
    """No message can be sent this way now."""


class UnconfirmedError(UnreachableError):
    """Sending failed in the middle of a message. That message may be the cause, or may have arrived nonetheless."""


class RefusedError(JobspoolError):
    """One message was not accepted, but others may be."""

    def __init__(self, reason: str, *, is_about_recipient: bool) -> None:
        super().__init__(reason)
        self.is_about_recipient = is_about_recipient


def _one_line(reply: bytes | str) -> str:
    text = decode_text(reply) if isinstance(reply, bytes) else reply
    return printable(" ".join(text.split()))[:_MAX_REPLY_LENGTH]


class Smtp:
    """Connects for the first mail, and keeps the connection until `close`."""

    def __init__(self, site: Site) -> None:
        self._site, self._config = site, site.config.notify
        self._connection: smtplib.SMTP | None = None

    def send(self, mail: EmailMessage, recipient: str) -> None:
        """Raises RefusedError, UnreachableError or UsageError."""
        failure = UnreachableError
        try:
            connection = self._connected()
            failure = UnconfirmedError
            connection.send_message(mail, self._config.sender, [recipient])
        except smtplib.SMTPRecipientsRefused as error:
            raise self._reply_error(*error.recipients[recipient], is_about_recipient=True) from None
        except smtplib.SMTPDataError as error:
            raise self._reply_error(error.smtp_code, error.smtp_error, is_about_recipient=False) from None
        except smtplib.SMTPAuthenticationError as error:  # its text may quote the password
            raise self._unreachable(f"login failed ({error.smtp_code}). Check user and password_file") from None
        except smtplib.SMTPResponseException as error:
            raise self._unreachable(f"{error.smtp_code} {_one_line(error.smtp_error)}") from None
        except (OSError, UnicodeError) as error:
            raise self._unreachable(_one_line(getattr(error, "strerror", None) or str(error)), failure) from None

    def _connected(self) -> smtplib.SMTP:
        if self._connection is not None:
            with suppress(OSError):  # servers close a connection after some time or some mails
                if self._connection.noop()[0] == 250:
                    return self._connection
            self._connection.close()
        config = self._config
        password = config.password_file and read_secret(self._site, "notify.password_file", config.password_file)
        if config.tls == "implicit":
            self._connection = smtplib.SMTP_SSL(*config.server, timeout=config.timeout, context=self._tls_context())
        else:
            self._connection = smtplib.SMTP(*config.server, timeout=config.timeout)
        if config.tls == "starttls":
            self._connection.starttls(context=self._tls_context())
        if config.user and password:
            self._connection.login(config.user, password)
        return self._connection

    def _tls_context(self) -> ssl.SSLContext:
        ca_file = self._config.ca_file and self._site.path(self._config.ca_file)
        try:
            return ssl.create_default_context(cafile=ca_file or None)
        except OSError as error:
            raise UsageError(f"Cannot load notify.ca_file {ca_file}: {error.strerror}") from None

    def _reply_error(self, code: int, reply: bytes | str, *, is_about_recipient: bool) -> JobspoolError:
        reason = f"{code} {_one_line(reply)}"
        if code in _CONNECTION_CODES:
            return self._unreachable(reason, UnconfirmedError)
        return RefusedError(reason, is_about_recipient=is_about_recipient)

    def _unreachable(self, cause: str, failure: type[UnreachableError] = UnreachableError) -> UnreachableError:
        if self._connection:
            self._connection.close()
        self._connection = None
        return failure(f"Cannot send mail through {self._config.smtp}: {cause}")

    def close(self) -> None:
        if self._connection:
            with suppress(OSError):
                self._connection.quit()
            self._connection.close()


class Sendmail:
    def __init__(self, site: Site) -> None:
        self._config = site.config.notify
        self._program = str(site.path(self._config.sendmail))

    def send(self, mail: EmailMessage, recipient: str) -> None:
        """Raises RefusedError or UnreachableError."""
        sender = ["-f", self._config.sender] if self._config.sender else []
        command = [self._program, "-i", *sender, "--", recipient]
        try:
            result = run_program(command, self._config.timeout, stdin=mail.as_bytes())
        except TimeoutError:
            raise UnconfirmedError(
                f"{self._program} did not finish within notify.timeout. {_SENDMAIL_ADVICE}"
            ) from None
        except OSError as error:
            raise UnreachableError(f"Cannot run {explain(error)}. Set notify.sendmail or notify.smtp") from None
        reason = f"{self._program} exited with {result.exit_code}: {_one_line(result.stderr)}"
        if result.exit_code == os.EX_TEMPFAIL:
            raise UnreachableError(reason)
        if result.exit_code:
            raise RefusedError(reason, is_about_recipient=result.exit_code in _RECIPIENT_EXIT_CODES)

    def close(self) -> None:
        """There is no connection to close."""


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """A redirect would turn the request into a GET without the notice, which would then count as sent."""

    def redirect_request(self, *details: object) -> None:
        return None


def post_to_webhook(site: Site, message: Message) -> None:
    """Post a notice as JSON. Raises UnreachableError or UsageError, whose messages do not have the URL."""
    # Slack reads <...> as a link or a mention.
    text = html.escape(f"{message.subject}\n\n{message.body}", quote=False)
    document = {"text": text, "cluster": site.cluster, "events": message.events}
    url = webhook_url(site, message.recipient)
    request = urllib.request.Request(url, msgspec.json.encode(document), {"Content-Type": "application/json"})
    timeout = min(site.config.notify.timeout, _MAX_WEBHOOK_SECONDS)
    failure = UnreachableError
    try:
        urllib.request.build_opener(_NoRedirects).open(request, timeout=timeout).close()
        return
    except urllib.error.HTTPError as error:
        cause = f"HTTP status {error.code}"
    except urllib.error.URLError as error:
        cause = getattr(error.reason, "strerror", None) or str(error.reason)
    except (OSError, http.client.HTTPException) as error:  # the request was sent, but no valid answer came
        failure, cause = UnconfirmedError, getattr(error, "strerror", None) or type(error).__name__
    except (ValueError, OverflowError) as error:
        cause = type(error).__name__
    raise failure(f"Cannot post to {message.recipient_name}: {cause}")
