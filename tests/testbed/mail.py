"""A real SMTP server and a webhook receiver on 127.0.0.1.

As a program, it is the SMTP server for a test cluster's network: `python -m tests.testbed.mail PORT MAILDIR`.
"""

import email
import email.policy
import json
import signal
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

from aiosmtpd.controller import Controller
from aiosmtpd.handlers import Mailbox


def parsed(data):
    return email.message_from_bytes(data, policy=email.policy.default)


def text_of(mail):
    return mail.get_body(("plain",)).get_content().replace("\r\n", "\n")


def words_of(mail):
    return " ".join(text_of(mail).split())


class MailServer:
    """Keeps each mail, with the envelope's recipients as its `recipients`. `replies` has refusals by address."""

    def __init__(self, port, **options):
        self.port, self.options = port, options
        self.mails, self.replies = [], {}
        self._controller = None

    def start(self):
        self._controller = Controller(self, hostname="127.0.0.1", port=self.port, ready_timeout=60, **self.options)
        self._controller.start()

    def stop(self):
        if self._controller:
            self._controller.stop()
        self._controller = None

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address in self.replies:
            return self.replies[address]
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        mail = parsed(envelope.content)
        mail.recipients = envelope.rcpt_tos
        self.mails.append(mail)
        return "250 OK"

    def take(self):
        """Return the mails that have arrived since the last call."""
        mails, self.mails = self.mails, []
        return mails


@contextmanager
def running_webhook():
    """Yield a server that has its `url`, the `documents` that it has accepted, and the `status` to answer with."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            document = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if server.status == 200:
                server.documents.append(document)
            self.send_response(server.status)
            self.send_header("Location", "/login")
            self.end_headers()

        def do_GET(self):
            self.send_response(200)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url, server.documents, server.status = f"http://127.0.0.1:{server.server_port}/hooks/SECRET", [], 200
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


if __name__ == "__main__":
    port, maildir = int(sys.argv[1]), Path(sys.argv[2])
    Controller(Mailbox(maildir), hostname="127.0.0.1", port=port, ready_timeout=60).start()
    signal.pause()
