"""Clients that write to every host and watch the keys for a whole campaign, and note what they were told."""

import http.client
import itertools
import json
import ssl
import threading
import time
from base64 import b64decode, b64encode
from contextlib import closing, suppress
from typing import NamedTuple

PREFIX = "/chaos/"
NO_ANSWER = (OSError, ValueError, http.client.HTTPException)
# Three or four writers at this pace put writes into every restart, and cost little.
_PAUSE = 0.9
_TIMEOUT = 3


class Write(NamedTuple):
    """An acknowledged put. A key's value is the key itself."""

    key: str
    cluster: int
    revision: int
    sent: float
    acknowledged: float


def encoded(text):
    return b64encode(text.encode()).decode()


ALL_KEYS = {"key": encoded(PREFIX), "range_end": encoded(PREFIX[:-1] + "0")}


def identity(files):
    """A TLS context from the answer of `cert issue`."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(files["ca"])
    context.load_cert_chain(files["cert"], files["key"])
    return context


def _post(connection, path, body):
    connection.request("POST", f"/v3/{path}", json.dumps(body).encode())
    response = connection.getresponse()
    if response.status != 200:
        raise http.client.HTTPException(f"{connection.host}: {response.status} {response.read()[:200]!r}")
    return response


class Clients:
    """Hosts that hold no member are asked too: one that answers when it should not is what we look for."""

    def __init__(self, hosts, context):
        self.context = context
        self.writes = []
        # What the watcher was sent, as (cluster, revision, key); a key of None is an order to read afresh.
        self.events = []
        self.watched_up_to = 0
        self.must_restart_watch = False
        self._hosts = hosts
        self._stop = threading.Event()

    def __enter__(self):
        for host in self._hosts:
            threading.Thread(target=self._write, args=(host,), daemon=True).start()
        threading.Thread(target=self._watch, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._stop.set()

    def connect(self, host, timeout=_TIMEOUT, context=None):
        return http.client.HTTPSConnection(host.address, 2379, timeout=timeout, context=context or self.context)

    def ask(self, host, path, timeout=15, context=None, **body):
        with closing(self.connect(host, timeout, context)) as connection:
            return json.load(_post(connection, path, body))

    def certificate_of(self, host):
        with closing(self.connect(host, 15)) as connection:
            connection.connect()
            return connection.sock.getpeercert()

    def keys_on(self, host):
        """The member's own copy."""
        found = self.ask(host, "kv/range", serializable=True, **ALL_KEYS).get("kvs", ())
        return {b64decode(kv["key"]).decode() for kv in found if kv["key"] == kv.get("value")}

    def _write(self, host):
        # Each attempt has its own key: one that timed out may still commit, and must not stand in for a later one.
        keys = (f"{PREFIX}{host.name}{number}." for number in itertools.count())
        while not self._stop.wait(_PAUSE):
            with suppress(*NO_ANSWER), closing(self.connect(host)) as connection:
                for key in keys:
                    sent = time.monotonic()
                    header = json.load(_post(connection, "kv/put", {"key": encoded(key), "value": encoded(key)}))[
                        "header"
                    ]
                    self.writes.append(
                        Write(key, int(header["cluster_id"]), int(header["revision"]), sent, time.monotonic())
                    )
                    if self._stop.wait(_PAUSE):
                        return

    def _watch(self):
        """Like any client, it resumes after the last revision that it saw, on whichever host answers."""
        for host in itertools.cycle(self._hosts):
            if self._stop.wait(0.2):
                return
            with suppress(*NO_ANSWER), closing(self.connect(host)) as connection:
                # An open watch holds up a member's shutdown, so this one moves on often.
                until = time.monotonic() + 1.5
                request = {**ALL_KEYS, "start_revision": self.watched_up_to + 1}
                for line in _post(connection, "watch", {"create_request": request}):
                    if not self._take(json.loads(line).get("result")) or time.monotonic() > until:
                        break

    def _take(self, result):
        """False if the watch has ended."""
        if not result:
            return False
        cluster, compacted = int(result["header"]["cluster_id"]), int(result.get("compact_revision", 0))
        if self.must_restart_watch and self.events and cluster != self.events[-1][0]:
            compacted = int(result["header"]["revision"])
        if compacted:
            self.events.append((cluster, compacted, None))
            self.watched_up_to = compacted
            return False
        for event in result.get("events", ()):
            self.watched_up_to = int(event["kv"]["mod_revision"])
            self.events.append((cluster, self.watched_up_to, b64decode(event["kv"]["key"]).decode()))
        return not result.get("canceled")
