"""Taking turns across hosts, through a lease with a fixed ID: etcd grants it to one asker at a time.

Unlike a lock, it leaves no key and no revision in the user's data. etcdctl cannot ask for an ID, and the JSON gateway
refuses certificates with a name, so this one call is made in gRPC.
"""

from __future__ import annotations

import contextlib
import socket
import struct
import subprocess
import time
from collections.abc import Iterator

from .. import etcdctl, probes
from ..children import die_with_parent
from ..failure import Failure
from ..site import Site

LEASE = int.from_bytes(b"etcdward", "big")
# How long a host that dies keeps the others waiting.
_TTL_SECONDS = 30
_DATA, _HEADERS, _RESET, _SETTINGS = 0, 1, 3, 4
_END_STREAM, _END_HEADERS = 1, 4


@contextlib.contextmanager
def taken(site: Site, patience: float, ttl: int = _TTL_SECONDS) -> Iterator[bool]:
    """False if the turn did not come in time, or if etcd grants no lease, as under an alarm or without quorum."""
    if not _await_lease(site, patience, ttl):
        yield False
        return
    process, quiet = etcdctl.running_member(site), subprocess.DEVNULL
    argv = [etcdctl.tool(process, "etcdctl"), "lease", "keep-alive", f"{LEASE:x}"]
    env = etcdctl.environment(site, process)
    with subprocess.Popen(
        argv, env=env, stdin=quiet, stdout=quiet, stderr=quiet, preexec_fn=die_with_parent()
    ) as keeper:
        try:
            yield True
        finally:
            # If it has ended, the lease ran out, and may be another host's by now.
            held = keeper.poll() is None
            keeper.kill()
            with contextlib.suppress(Failure):
                if held:
                    etcdctl.request(site, "lease", "revoke", f"{LEASE:x}")


def _await_lease(site: Site, patience: float, ttl: int) -> bool:
    deadline, refusals = time.monotonic() + patience, 0
    with contextlib.suppress(OSError, Failure, struct.error):
        while not _grant(site, ttl):
            # Once can mean that its holder has only just let go.
            refusals = refusals + 1 if "expired" in etcdctl.request(site, "lease", "timetolive", f"{LEASE:x}") else 0
            if refusals == 3 or time.monotonic() > deadline:
                return False
            time.sleep(0 if refusals else 0.5)
        return True
    return False


def _grant(site: Site, ttl: int) -> bool:
    process = etcdctl.running_member(site)
    url, login = probes.local_url(process, "client"), etcdctl.environment(site, process).get("ETCDCTL_USER")
    token = None
    if login:
        name, _, password = login.encode().partition(b":")
        reply = _call(site, url, "Auth/Authenticate", _field(1, name) + _field(2, password), None)
        # A header, then the token. There is no reply while auth is off.
        token = reply and _after_length(reply[2 + reply[1] + 1 :])
    request = b"\x08" + _varint(ttl) + b"\x10" + _varint(LEASE)
    return _call(site, url, "Lease/LeaseGrant", request, token) is not None


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _after_length(data: bytes) -> bytes:
    return data[1:] if data[0] < 128 else _after_length(data[1:])


def _field(number: int, value: bytes) -> bytes:
    return bytes([number << 3 | 2]) + _varint(len(value)) + value


def _literal(text: bytes) -> bytes:
    return (bytes([len(text)]) if len(text) < 127 else b"\x7f" + _varint(len(text) - 127)) + text


def _frame(kind: int, flags: int, stream: int, payload: bytes) -> bytes:
    return struct.pack(">IBI", len(payload) << 8 | kind, flags, stream) + payload


def _call(site: Site, url: str, method: str, message: bytes, token: bytes | None) -> bytes | None:
    """The reply's message, or None if etcd answered with an error."""
    scheme, _, authority = url.partition("://")
    host, _, port = authority.rpartition(":")
    fields = {":method": "POST", ":scheme": scheme, ":path": f"/etcdserverpb.{method}", ":authority": authority}
    fields |= {"content-type": "application/grpc", "te": "trailers", **({"token": token.decode()} if token else {})}
    headers = b"".join(b"\0" + _literal(name.encode()) + _literal(value.encode()) for name, value in fields.items())
    # etcd gives up on a request after 7 s.
    with socket.create_connection((host.strip("[]"), int(port)), 8) as plain:
        connection = plain
        if scheme == "https":
            connection = probes.tls_context(site.admin_leaf, "h2").wrap_socket(plain)
        with connection, connection.makefile("rb") as replies:
            connection.sendall(
                b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
                + _frame(_SETTINGS, 0, 0, b"")
                + _frame(_HEADERS, _END_HEADERS, 1, headers)
                + _frame(_DATA, _END_STREAM, 1, struct.pack(">BI", 0, len(message)) + message)
            )
            body = b""
            while True:
                head, flags, stream = struct.unpack(">IBI", replies.read(9))
                kind, payload = head & 255, replies.read(head >> 8)
                body += payload if kind == _DATA else b""
                if stream and (kind == _RESET or (kind in (_DATA, _HEADERS) and flags & _END_STREAM)):
                    return body[5:] or None
