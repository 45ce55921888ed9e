"""Asking peer ports what members ask each other. That needs no etcdctl and no login, whatever the auth."""

from __future__ import annotations

import contextlib
import json
import time
from http import client

from etcdward.agent.etcd import endpoints
from etcdward.agent.os import http
from etcdward.agent.os.processes import Process
from etcdward.protocol.doctor import Trip
from etcdward.protocol.facts import KeyHash

_TRIPS = 5
# Longer than the slowest round trip that etcd could be tuned for.
_TRIP_SECONDS = 5.0
# Reading 8 GiB from a slow disk.
_HASH_SECONDS = 600.0


def _connection(process: Process, url: str, timeout: float) -> client.HTTPConnection:
    scheme, _, authority = url.split(",")[0].partition("://")
    if scheme != "https":
        return client.HTTPConnection(authority, timeout=timeout)
    context = http.tls_context(endpoints.peer_identity(process))
    return client.HTTPSConnection(authority, timeout=timeout, context=context)


def round_trip(process: Process, url: str) -> Trip:
    """The quickest of several on one connection, so that neither a handshake nor a busy moment counts as distance."""
    try:
        connection = _connection(process, url, _TRIP_SECONDS)
    except (OSError, client.HTTPException):
        # Our own certificate is at fault, which says nothing about the way there.
        return Trip()
    times = []
    try:
        with contextlib.closing(connection):
            connection.connect()
            for _ in range(_TRIPS):
                began = time.monotonic()
                connection.request("GET", "/raft/probing")
                connection.getresponse().read()
                times.append(time.monotonic() - began)
    except (OSError, client.HTTPException) as error:
        if not times:
            return Trip(problem=f"{url}: {error}")
    return Trip(min(times))


def hash_keys(process: Process, revision: int) -> KeyHash | None:
    """At a revision, or with 0 at the newest. None if the member does not have that revision, or does not answer."""
    try:
        with contextlib.closing(
            _connection(process, endpoints.local_url(process, "peer"), _HASH_SECONDS)
        ) as connection:
            connection.request("GET", "/members/hashkv", json.dumps({"revision": revision}).encode())
            answer = json.loads(connection.getresponse().read())
        return KeyHash(
            revision or answer["header"]["revision"], answer.get("compact_revision", 0), answer.get("hash", 0)
        )
    except (OSError, client.HTTPException, ValueError, KeyError):
        return None
