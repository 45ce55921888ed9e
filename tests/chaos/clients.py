"""Clients that read and write on every host and watch the keys for a whole campaign, and note what they were told."""

import http.client
import itertools
import json
import re
import ssl
import threading
import time
from base64 import b64decode, b64encode
from contextlib import closing, suppress
from random import Random
from typing import NamedTuple

from tests.chaos.registers import KEYS, Call, Stored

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


def stored_in(reply):
    found = reply.get("kvs")
    return Stored(int(found[0]["mod_revision"]), b64decode(found[0]["value"]).decode()) if found else Stored()


def _post(connection, path, body, token=None):
    connection.request("POST", f"/v3/{path}", json.dumps(body).encode(), {"Authorization": token} if token else {})
    response = connection.getresponse()
    if response.status != 200:
        raise http.client.HTTPException(f"{connection.host}: {response.status} {response.read()[:200]!r}")
    return response


class Clients:
    """Hosts that hold no member are asked too: one that answers when it should not is what we look for."""

    def __init__(self, hosts, login, seed):
        self.context = None
        self.writes, self.calls = [], []
        self._login, self._token, self._seed = login, None, seed
        # What the watcher was sent, as (cluster, revision, key); a key of None is an order to read afresh.
        self.events = []
        self.watched_up_to = 0
        self.must_restart_watch = False
        self._hosts = hosts
        self._stop = threading.Event()

    def start(self):
        for host in self._hosts:
            for client in (self._write, self._contend):
                threading.Thread(target=client, args=(host,), daemon=True).start()
        threading.Thread(target=self._watch, daemon=True).start()

    def stop(self):
        self._stop.set()

    def connect(self, host, timeout=_TIMEOUT, context=None):
        if not self.context:
            return http.client.HTTPConnection(host.address, 2379, timeout=timeout)
        return http.client.HTTPSConnection(host.address, 2379, timeout=timeout, context=context or self.context)

    def ask(self, host, path, timeout=15, context=None, **body):
        with closing(self.connect(host, timeout, context)) as connection:
            return json.load(self._post(connection, path, body))

    def _post(self, connection, path, body):
        """A request that is turned away for its token has had no effect, and is sent again with a new one."""
        try:
            return _post(connection, path, body, self._token)
        except http.client.HTTPException as error:
            if not re.search("invalid auth token|auth store is old|user name is empty|permission denied", str(error)):
                raise
        self._token = None
        self._token = json.load(_post(connection, "auth/authenticate", self._login))["token"]
        return _post(connection, path, body, self._token)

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
                    header = json.load(self._post(connection, "kv/put", dict.fromkeys(("key", "value"), encoded(key))))
                    header = header["header"]
                    self.writes.append(
                        Write(key, int(header["cluster_id"]), int(header["revision"]), sent, time.monotonic())
                    )
                    if self._stop.wait(_PAUSE):
                        return

    def _contend(self, host):
        random, seen = Random(f"{self._seed}/{host.name}"), {}
        values = (f"{host.name}{number}" for number in itertools.count())
        while not self._stop.wait(_PAUSE):
            with suppress(*NO_ANSWER), closing(self.connect(host)) as connection:
                connection.connect()
                while not self._stop.wait(random.uniform(0, _PAUSE)):
                    key, kind = random.choice(KEYS), random.choice(("read", "read", "write", "swap", "swap"))
                    value, expected = (
                        None if kind == "read" else next(values),
                        seen.get(key) if kind == "swap" else None,
                    )
                    call = self._call(connection, Call(key, value, expected, time.monotonic()))
                    seen[key] = call.value if call.wrote else call.found.value

    def _call(self, connection, call):
        read = {"key": encoded(call.key)}
        path, body = ("kv/put", read | {"value": encoded(call.value)}) if call.value else ("kv/range", read)
        if call.expected:
            compare = read | {"target": "VALUE", "value": encoded(call.expected)}
            path, body = "kv/txn", {"compare": [compare], "success": [{"requestPut": body}]}
            body["failure"] = [{"requestRange": read}]
        self.calls.append(call)
        reply = json.load(self._post(connection, path, body))
        found = None if call.value else stored_in(reply)
        if call.expected and not reply.get("succeeded"):
            found = stored_in(reply["responses"][0]["response_range"])
        cluster, revision = (int(reply["header"][name]) for name in ("cluster_id", "revision"))
        # It stands for the one without an answer, which comes earlier in the list.
        self.calls.append(
            call := call._replace(returned=time.monotonic(), cluster=cluster, revision=revision, found=found)
        )
        return call

    def _watch(self):
        """Like any client, it resumes after the last revision that it saw, on whichever host answers."""
        for host in itertools.cycle(self._hosts):
            if self._stop.wait(0.2):
                return
            with suppress(*NO_ANSWER), closing(self.connect(host)) as connection:
                # An open watch holds up a member's shutdown, so this one moves on often.
                until = time.monotonic() + 1.5
                request = {**ALL_KEYS, "start_revision": self.watched_up_to + 1}
                for line in self._post(connection, "watch", {"create_request": request}):
                    if not self._take(json.loads(line).get("result")) or time.monotonic() > until:
                        break

    def _take(self, result):
        """False if the watch has ended."""
        if "auth" in (result or {}).get("cancel_reason", ""):
            self._token = None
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
