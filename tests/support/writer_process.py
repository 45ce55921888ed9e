"""The process behind `Writer`: `writer_process.py FOLDER PREFIX`. It ends when its standard input does."""

import http.client
import itertools
import json
import select
import ssl
import sys
import time
from base64 import b64encode
from pathlib import Path
from urllib.parse import urlsplit

TIMEOUT = 0.25
# Fine enough to measure gaps, and light enough for a small machine that also runs the cluster.
PAUSE = 0.01


class Client:
    """Keeps one connection, and makes a new one after a failure or when a certificate file changes."""

    def __init__(self):
        self._connection = None
        self._made_from = None

    def put(self, endpoint, key, value):
        url, *files = endpoint
        inputs = (endpoint, [Path(file).read_bytes() for file in files if file])
        if inputs != self._made_from:
            self.close()
            self._connection, self._made_from = connect(url, *files), inputs
        body = {"key": b64encode(key.encode()).decode(), "value": b64encode(value.encode()).decode()}
        self._connection.request("POST", "/v3/kv/put", json.dumps(body).encode())
        response = self._connection.getresponse()
        reply = response.read()
        if response.status != 200 or b'"revision"' not in reply:
            raise http.client.HTTPException(f"{response.status} {reply!r}")

    def close(self):
        if self._connection:
            self._connection.close()
        self._connection = self._made_from = None


def connect(url, ca, cert, key):
    parts = urlsplit(url)
    if parts.scheme == "http":
        return http.client.HTTPConnection(parts.netloc, timeout=TIMEOUT)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(ca)
    if cert:
        context.load_cert_chain(cert, key)
    return http.client.HTTPSConnection(parts.netloc, timeout=TIMEOUT, context=context)


def write_until_stopped(folder, prefix, log):
    client, failures, pause = Client(), 0, 0
    # Each attempt has its own key: one that timed out may still commit, and must not stand in for a later one.
    for number in map(str, itertools.count()):
        if select.select([sys.stdin], [], [], pause)[0]:
            return
        endpoints = json.loads((folder / "endpoints").read_text())
        endpoint = endpoints[failures % len(endpoints)]
        try:
            client.put(endpoint, prefix + number, number)
        except (OSError, http.client.HTTPException) as error:
            client.close()
            (folder / "last-error").write_text(f"{endpoint[0]}: {error!r}")
            failures += 1
            # Fail over at once, but rest once a round so that a dead cluster does not cause a busy loop.
            pause = 0 if failures % len(endpoints) else PAUSE
        else:
            print(number, time.monotonic(), file=log, flush=True)
            pause = PAUSE


if __name__ == "__main__":
    with Path(sys.argv[1], "acknowledged").open("a") as acknowledged:
        write_until_stopped(Path(sys.argv[1]), sys.argv[2], acknowledged)
