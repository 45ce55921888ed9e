"""A mirror whose certificate is from a CA that was made by hand."""

import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from etcdward import FailedError
from etcdward.core.releases import fetch_release
from etcdward.spec.model import Source
from tests.support.process import Process
from tests.unit.core.test_releases import GOOD, VERSION, pin

# Neither has the key usage or key identifiers that Python asks for from 3.13 on.
BY_HAND = """
key="-config /dev/null -newkey rsa:2048 -nodes"
openssl req -x509 $key -keyout ca.key -out ca.crt -subj /CN=company -addext basicConstraints=CA:TRUE
openssl req $key -keyout server.key -out server.csr -subj /CN=mirror
echo subjectAltName=IP:127.0.0.1 >names
openssl x509 -req -in server.csr -CA ca.crt -CAkey ca.key -set_serial 2 -extfile names -out server.crt
"""


class Archive(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(GOOD)


def test_the_cause_is_named_and_the_advice_works(tmp_path, monkeypatch):
    Process(["sh", "-ec", BY_HAND], cwd=tmp_path).wait()
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "server.crt", tmp_path / "server.key")
    with ThreadingHTTPServer(("127.0.0.1", 0), Archive) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        source = Source("archive", f"https://127.0.0.1:{server.server_port}/etcd.tar.gz", pin(GOOD))

        def fetch():
            return fetch_release(source, VERSION, "amd64", cache=tmp_path / "cache", progress=lambda *_: None)

        try:
            with pytest.raises(FailedError, match=r"(?s)certificate verify failed.*SSL_CERT_FILE"):
                fetch()
            monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.crt"))
            assert fetch().path.read_bytes() == GOOD
        finally:
            server.shutdown()
