"""The process behind `Writer`: `writer_process.py FOLDER PREFIX PAUSE TIMEOUT`. It ends with its standard input."""

import http.client
import itertools
import json
import select
import ssl
import sys
import time
from base64 import b64encode
from contextlib import closing
from pathlib import Path
from urllib.parse import unquote, urlsplit

TIMEOUT = 0.25
# Hashing a password is slow by design.
_LOGIN_SECONDS = 30


class Client:
    """Keeps one connection, and makes a new one after a failure or when a certificate file changes."""

    def __init__(self, timeout=TIMEOUT):
        self._timeout = timeout
        self._headers = {}
        self._connection = None
        self._made_from = None

    def put(self, endpoint, key, value):
        url, *files = endpoint
        inputs = (endpoint, [Path(file).read_bytes() for file in files if file])
        if inputs != self._made_from:
            self.close()
            self._headers = {"Authorization": _log_in(url, *files)} if urlsplit(url).username else {}
            self._connection, self._made_from = connect(url, *files, self._timeout), inputs
        body = {"key": b64encode(key.encode()).decode(), "value": b64encode(value.encode()).decode()}
        self._connection.request("POST", "/v3/kv/put", json.dumps(body).encode(), self._headers)
        response = self._connection.getresponse()
        reply = response.read()
        if response.status != 200 or b'"revision"' not in reply:
            raise http.client.HTTPException(f"{response.status} {reply!r}")

    def close(self):
        if self._connection:
            self._connection.close()
        self._connection = self._made_from = None


def _log_in(url, *files):
    """A token for the user and password in the URL."""
    parts = urlsplit(url)
    login = {"name": unquote(parts.username), "password": unquote(parts.password)}
    with closing(connect(url, *files, _LOGIN_SECONDS)) as connection:
        connection.request("POST", "/v3/auth/authenticate", json.dumps(login).encode())
        response = connection.getresponse()
        reply = response.read()
    if response.status != 200:
        raise http.client.HTTPException(f"{response.status} {reply!r}")
    return json.loads(reply)["token"]


def connect(url, ca, cert, key, timeout=TIMEOUT):
    parts = urlsplit(url)
    address = parts.netloc.rpartition("@")[2]
    if parts.scheme == "http":
        return http.client.HTTPConnection(address, timeout=timeout)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(ca)
    if cert:
        context.load_cert_chain(cert, key)
    return http.client.HTTPSConnection(address, timeout=timeout, context=context)


def write_until_stopped(folder, prefix, log, rest, timeout):
    client, failures, pause = Client(timeout), 0, 0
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
            pause = 0 if failures % len(endpoints) else rest
        else:
            print(number, time.monotonic(), file=log, flush=True)
            pause = rest


if __name__ == "__main__":
    with Path(sys.argv[1], "acknowledged").open("a") as acknowledged:
        write_until_stopped(Path(sys.argv[1]), sys.argv[2], acknowledged, *map(float, sys.argv[3:]))
