"""One gRPC call to the member, for what etcdctl cannot ask or where the host has no etcdctl."""

from __future__ import annotations

import socket
import struct
import time

from etcdward.agent.os import http
from etcdward.agent.os.http import Identity

_DATA, _HEADERS, _RESET, _SETTINGS = 0, 1, 3, 4
_END_STREAM, _END_HEADERS = 1, 4
# etcd gives up on a request after 7 s.
_SECONDS = 8


def varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number: int, value: bytes) -> bytes:
    return bytes([number << 3 | 2]) + varint(len(value)) + value


def _literal(text: bytes) -> bytes:
    return (bytes([len(text)]) if len(text) < 127 else b"\x7f" + varint(len(text) - 127)) + text


def _frame(kind: int, flags: int, stream: int, payload: bytes) -> bytes:
    return struct.pack(">IBI", len(payload) << 8 | kind, flags, stream) + payload


def call(url: str, identity: Identity, method: str, message: bytes, token: bytes | None = None) -> bytes | None:
    """The reply's message, or None if etcd answered with an error. `method` is like "KV/Range"."""
    (scheme, host, port), authority = http.split(url), url.partition("://")[2]
    fields = {":method": "POST", ":scheme": scheme, ":path": f"/etcdserverpb.{method}", ":authority": authority}
    fields |= {"content-type": "application/grpc", "te": "trailers", **({"token": token.decode()} if token else {})}
    headers = b"".join(b"\0" + _literal(name.encode()) + _literal(value.encode()) for name, value in fields.items())
    with socket.create_connection((host, int(port)), _SECONDS) as plain:
        connection = http.tls_context(identity, "h2").wrap_socket(plain) if scheme == "https" else plain
        with connection, connection.makefile("rb") as replies:
            connection.sendall(
                b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
                + _frame(_SETTINGS, 0, 0, b"")
                + _frame(_HEADERS, _END_HEADERS, 1, headers)
                + _frame(_DATA, _END_STREAM, 1, struct.pack(">BI", 0, len(message)) + message)
            )
            body, deadline = b"", time.monotonic() + _SECONDS
            while time.monotonic() < deadline and len(opening := replies.read(9)) == 9:
                head, flags, stream = struct.unpack(">IBI", opening)
                kind, payload = head & 255, replies.read(head >> 8)
                body += payload if kind == _DATA else b""
                if stream and (kind == _RESET or (kind in (_DATA, _HEADERS) and flags & _END_STREAM)):
                    return body[5:] or None
    raise ConnectionError("the connection closed without an answer")
