"""Records to publish, and a fake search server that fails on demand."""

import json
import ssl
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import jsonlines

from collector.queue.documents import monit_documents
from collector.queue.elements import Element
from collector.queue.engine import summarise
from spool.batch import deliver
from spool.records.record import make_record
from spool.records.times import moment
from spool.store import Store


def spool_queue(root, seconds, sites=("CERN", "FNAL")):
    """Spool a queue record, and return its flat documents."""
    queue = summarise([Element("Available", 500, 7, SiteWhitelist=tuple(sites))], moment(seconds), "lab")
    deliver(Store.at(root).spool, "test", [make_record(queue)])
    return monit_documents(queue)


def publisher(name, **keys):
    return f"[publishers.{name}]\n" + "".join(
        f"{key} = {json.dumps(value, default=str)}\n" for key, value in keys.items()
    )


class _Handler(BaseHTTPRequestHandler):
    def answer(self):
        server, body = self.server, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        server.requests.append((self.command, self.path, self.headers["Authorization"]))
        if server.status:
            status, answer = server.status, {"error": f"no to {self.headers['Authorization']}"}
        elif self.command == "POST":
            lines = list(jsonlines.Reader(body.splitlines()))
            status, answer = 200, {"items": [self.item(*pair) for pair in zip(lines[::2], lines[1::2], strict=True)]}
        else:
            status, answer = 404 if self.command == "GET" else 200, {}
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    def item(self, action, source):
        if failure := self.server.failures.get(source.get("node")):
            return {"index": {"status": failure[0], "error": {"type": failure[1], "reason": "as ordered"}}}
        self.server.taken.append((action["index"]["_id"], source))
        return {"index": {"status": 201}}

    do_GET = do_PUT = do_POST = answer

    def log_message(self, *_):
        pass


@contextmanager
def fake_search_server(certificates=None):
    """Run a server. Set its `status` to fail every request, or `failures[node]` to a status and an error type."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        if certificates:
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=certificates / "ca.pem")
            context.load_cert_chain(certificates / "server.pem", certificates / "server.key")
            context.verify_mode = ssl.CERT_REQUIRED
            server.socket = context.wrap_socket(server.socket, server_side=True)
        server.url = f"{'https' if certificates else 'http'}://127.0.0.1:{server.server_port}"
        server.status, server.failures, server.requests, server.taken = None, {}, [], []
        server.nodes = lambda: sorted(source["node"] for _, source in server.taken)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
