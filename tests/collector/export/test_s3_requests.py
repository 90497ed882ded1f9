"""What the real rclone asks of an S3 server, seen by a stand-in on loopback. `test_destinations.py` has a real one."""

import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from collector.config.remotes import Remote
from collector.config.site import Site
from collector.export.storage import open_storage
from spool.errors import JobspoolError
from tests.support import need

REFUSAL = b"<Error><Code>AccessDenied</Code><Message>This key may not do that</Message></Error>"


class Refusing(BaseHTTPRequestHandler):
    """It has no objects, and refuses every write."""

    def do_HEAD(self):
        self.answer(404, b"")

    def do_PUT(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.answer(403, REFUSAL)

    def answer(self, status, body):
        self.server.requests.append((self.command, self.path, self.headers.get("Authorization", "")))
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.mark.parametrize("variable", ["AWS_REGION", "AWS_DEFAULT_REGION"])
def test_an_upload_creates_no_bucket_is_signed_for_the_region_and_reports_the_servers_error(tmp_path, variable):
    need("rclone")
    (tmp_path / "file").write_text("data")
    (tmp_path / "jobspool.toml").touch()
    environ = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), variable: "eu-north-1"}
    environ |= {"AWS_ACCESS_KEY_ID": "some-id", "AWS_SECRET_ACCESS_KEY": "hush", "AWS_EC2_METADATA_DISABLED": "true"}
    site = Site.find(tmp_path, tmp_path / "jobspool.toml", None, environ)
    with ThreadingHTTPServer(("127.0.0.1", 0), Refusing) as server:
        server.requests = []
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        place = open_storage(site, "s3://bucket/out", Remote(endpoint=f"http://127.0.0.1:{server.server_port}"))
        try:
            with pytest.raises(JobspoolError, match=r"AccessDenied.*This key may not do that"):
                place.put({"lab/file": tmp_path / "file"})
        finally:
            server.shutdown()
    assert {path.partition("?")[0] for method, path, _ in server.requests if method == "PUT"} == {
        "/bucket/out/lab/file"
    }
    signatures = [signature for _, _, signature in server.requests if signature]
    assert signatures and all("/eu-north-1/s3/" in signature for signature in signatures)
