"""One HTTP request, with or without TLS. Importing http.client would take longer than a whole look at a member."""

from __future__ import annotations

import os
import socket
import time
from functools import lru_cache
from typing import Any, Union

# A healthy member answers in milliseconds; a frozen one never does. Status must not wait long for it.
PROBE_SECONDS = 1.5
END_OF_HEADERS = b"\r\n\r\n"
# A file that holds a certificate and its key, or the two files.
Identity = Union[str, tuple[str, str], None]
# Any certificate in the file is an anchor, not only a root. Python names this flag from 3.10 on.
_PARTIAL_CHAIN = 0x80000


def split(url: str) -> tuple[str, str, str]:
    """The scheme, host and port."""
    scheme, _, authority = url.partition("://")
    host, _, port = authority.rpartition(":")
    return scheme, host.strip("[]"), port


def request(
    url: str,
    path: str,
    identity: Identity = None,
    body: str | bytes | None = None,
    timeout: float = PROBE_SECONDS,
    headers: str = "",
    verify: tuple[str, str] | None = None,
    until: bytes | None = None,
) -> tuple[int, str, str]:
    """Status, headers and body.

    `verify` is a file of CAs, and the name that the server's certificate must have. The peer port can take seconds
    to close after its last byte, so reading also ends at `until`.
    """
    scheme, host, port = split(url)
    if not port.isdigit():
        raise ConnectionError("the process has no such listener")
    sent = body.encode() if isinstance(body, str) else body
    connection = socket.create_connection((host.encode(), int(port)), timeout)  # type: ignore[arg-type]
    try:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if scheme == "https":
            connection = _secured(connection, identity, *(verify or ()))
        head = f"{'GET' if sent is None else 'POST'} {path} HTTP/1.0\r\nHost: {url.partition('://')[2]}\r\n{headers}"
        connection.sendall(f"{head}Content-Length: {len(sent or b'')}\r\n\r\n".encode() + (sent or b""))
        # `timeout` bounds only a silence, and a reply could trickle for ever.
        reply, deadline = b"", time.monotonic() + 10 * timeout
        while not (until and until in reply) and (chunk := connection.recv(1 << 18)):
            reply += chunk
            if time.monotonic() > deadline:
                raise TimeoutError("the answer did not end in time")
    finally:
        connection.close()
    head, _, content = reply.decode(errors="replace").partition("\r\n\r\n")
    if not head[9:12].isdigit():
        raise ConnectionError("the connection closed without an answer")
    return int(head[9:12]), head, content


def _secured(connection: socket.socket, identity: Identity, trusted: str | None = None, name: str = "") -> Any:
    import ssl

    try:
        return tls_context(identity, trusted=trusted).wrap_socket(connection, server_hostname=name.encode() or None)
    except (ssl.SSLEOFError, ssl.SSLZeroReturnError, ConnectionResetError):
        # etcd answers a handshake that it dislikes. This is a proxy with nothing behind it, or etcd ending.
        raise ConnectionAbortedError("the connection was closed during the TLS handshake") from None


def tls_context(identity: Identity, protocol: str | None = None, trusted: str | None = None) -> Any:
    """Kept for as long as the files stay the same: loading a key costs more than a handshake."""
    pair = (identity, identity) if isinstance(identity, str) else identity
    changed = tuple(os.stat(path).st_ctime_ns for path in (*(pair or ()), trusted) if path)
    return _tls_context(pair, protocol, trusted, changed)


@lru_cache(maxsize=8)
def _tls_context(pair: tuple[str, str] | None, protocol: str | None, trusted: str | None, changed: object) -> Any:
    """With no CAs, for a process on this host that we found by its pid. With them, it judges as Go does."""
    import ssl

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    # OpenSSL would turn down some keys that etcd accepts.
    context.set_ciphers("DEFAULT:@SECLEVEL=1")
    if trusted:
        context.load_verify_locations(trusted)
        context.verify_flags |= _PARTIAL_CHAIN
        context.hostname_checks_common_name = False
    else:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    if pair:
        context.load_cert_chain(*pair, password="")
    if protocol:
        context.set_alpn_protocols([protocol])
    return context
