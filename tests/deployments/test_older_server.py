"""A simulated Prefect server that rejects our client's requests, as an older version may."""

import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from lab import cli_process


class OlderServer(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200 if self.path in ("/api/health", "/api/hello", "/api/admin/version") else 422)
        self.end_headers()
        self.wfile.write(b'"3.0.0"')


@pytest.mark.slow
def test_serve_says_to_upgrade_the_server(lab):
    lab.add("run")
    with ThreadingHTTPServer(("127.0.0.1", 0), OlderServer) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/api"
        done = cli_process("serve", *lab.roots, env=os.environ | {"PREFECT_API_URL": url})
        server.shutdown()
    assert (done.code, "Upgrade the server to Prefect" in done) == (1, True)
