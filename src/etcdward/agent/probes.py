"""Asking a running member about itself.

The metrics port needs no certificate or password and answers without quorum, so it carries most of this.
"""

from __future__ import annotations

import json
import os
import re
import socket
import time
from functools import lru_cache
from typing import Any, Union

from . import files
from .processes import Process
from .site import Site

# A healthy member answers in milliseconds; a frozen one never does. Status must not wait long for it.
PROBE_SECONDS = 1.5
END_OF_HEADERS = b"\r\n\r\n"

# A file that holds a certificate and its key, or the two files.
Identity = Union[str, tuple[str, str], None]

# Any certificate in the file is an anchor, not only a root. Python names this flag from 3.10 on.
_PARTIAL_CHAIN = 0x80000
_GAUGES = {
    "etcd_server_is_leader": ("leader", bool),
    "etcd_server_has_leader": ("has_leader", bool),
    "etcd_server_is_learner": ("learner", bool),
    "etcd_disk_defrag_inflight": ("defragmenting", bool),
    "etcd_server_proposals_committed_total": ("committed", int),
    "etcd_server_proposals_applied_total": ("applied", int),
    "etcd_debugging_mvcc_current_revision": ("revision", int),
    "etcd_debugging_mvcc_compact_revision": ("compacted", int),
    "etcd_mvcc_db_total_size_in_bytes": ("size", int),
    "etcd_mvcc_db_total_size_in_use_in_bytes": ("size_in_use", int),
    "etcd_server_quota_backend_bytes": ("quota", int),
}


def local_url(process: Process, kind: str) -> str:
    """The member's own listener of a kind ("client", "peer" or "metrics"), as this host reaches it."""
    url = (process.flag(f"listen-{kind}-urls") or "").split(",")[0]
    return url.replace("//0.0.0.0:", "//127.0.0.1:").replace("//[::]:", "//[::1]:")


def metrics_url(process: Process) -> str:
    """An etcd that something else set up may have no metrics port. Its client port serves the same paths."""
    return local_url(process, "metrics") or local_url(process, "client")


def client_identity(site: Site, process: Process) -> Identity:
    """What opens the member's client port from its own host."""
    if process.settings is None or os.path.exists(site.admin_leaf):
        return site.admin_leaf
    from .incumbent import credentials

    return credentials.client_pair(process)


def peer_identity(process: Process) -> Identity:
    """A member with no certificate of its own for dialling peers uses the one that it serves with."""
    for prefix in ("peer-client", "peer"):
        certificate, key = process.flag(f"{prefix}-cert-file"), process.flag(f"{prefix}-key-file")
        if certificate and key:
            return certificate, key
    return None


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
    """Status, headers and body. Plain HTTP/1.0, because importing http.client costs more than the whole probe.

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
    changed = tuple(os.stat(path).st_ctime_ns for path in (pair and pair[0], trusted) if path)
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


def parse_metrics(text: str) -> dict[str, Any]:
    facts: dict[str, Any] = {}
    for name, label, value in re.findall(r'\n(etcd_\w+)(?:\{\w+="([^"]*)"\})? (\S+)', text):
        if name in _GAUGES:
            field, convert = _GAUGES[name]
            facts[field] = convert(float(value))
        elif name == "etcd_server_id":
            facts["member_id"] = label
        elif name == "etcd_server_version":
            facts["version"] = _numbers(label)[:3]
        elif name == "etcd_cluster_version" and float(value):
            facts["cluster_line"] = _numbers(label)[:2]
    return facts


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)]


def health(site: Site, process: Process) -> dict[str, Any]:
    """The `health`, `silence` and `probe_problem` fields of a host's facts."""
    try:
        facts = parse_metrics(request(metrics_url(process), "/metrics", client_identity(site, process))[2])
    except socket.timeout:
        return {"silence": "hung"}
    except (ConnectionRefusedError, ConnectionResetError, ConnectionAbortedError):
        # The port opens when the data is loaded, and closes first when etcd ends.
        return {"silence": "loading"}
    except OSError as error:
        return {"silence": "unknown", "probe_problem": f"{metrics_url(process) or 'its metrics'}: {error}"}
    if "member_id" not in facts or "version" not in facts:
        return {"silence": "unknown", "probe_problem": f"{metrics_url(process)} does not say which member it is"}
    # Without a leader, or during a defragmentation, these would hang rather than fail.
    if facts.get("has_leader") and not facts.get("defragmenting"):
        facts.update(_quorum(site, process))
    if facts.get("quorate"):
        facts.update(_client_port(site, process, facts["version"]))
    # Last, so that a member that passed the linearizable read has applied every earlier change of membership.
    return {"health": {**facts, **_membership(process)}}


def _quorum(site: Site, process: Process) -> dict[str, Any]:
    def passes(path: str) -> bool:
        return request(metrics_url(process), path, client_identity(site, process))[0] == 200

    try:
        if passes("/health"):
            return {"quorate": True}
        if not passes("/health?exclude=NOSPACE&exclude=CORRUPT"):
            return {}
        hidden = {"NOSPACE": "CORRUPT", "CORRUPT": "NOSPACE"}
        kinds = [kind for kind, other in hidden.items() if not passes(f"/health?exclude={other}")]
    except OSError:
        return {}
    from . import etcdctl

    return {"quorate": True, "alarms": kinds and (etcdctl.alarms(site, process) or [{"kind": kind} for kind in kinds])}


def _client_port(site: Site, process: Process, version: list[int]) -> dict[str, Any]:
    url, identity = local_url(process, "client"), client_identity(site, process)
    try:
        status, _, body = request(url, "/v3/maintenance/status", identity, "{}")
        facts: dict[str, Any] = {}
        # With auth on, a working gateway turns this request away. One that cannot reach etcd gives 503.
        if status in (404, 503):
            facts["gateway_problem"] = f"HTTP {status}: {body.strip()[:200]}"
        if version >= [3, 6]:
            storage = json.loads(request(url, "/version", identity)[2]).get("storage", "")
            facts["storage_line"] = _numbers(storage)[:2] or None
        return facts
    except (OSError, ValueError) as error:
        return {"client_problem": f"{url}: {error}"}


def _membership(process: Process) -> dict[str, Any]:
    try:
        return members_at(local_url(process, "peer"), peer_identity(process))
    except OSError:
        return {}


def members_at(url: str, identity: Identity) -> dict[str, Any]:
    """The list that joining members read. Unlike the client API's, it works on learners and whatever the auth."""
    _, headers, body = request(url, "/members", identity, until=b"]\n")
    members = [
        {
            "id": f"{member['id']:x}",
            "peer_url": ",".join(member["peerURLs"]),
            "name": member.get("name", ""),
            "learner": member.get("isLearner", False),
            "started": bool(member.get("clientURLs")),
            "client_url": next(iter(member.get("clientURLs", ())), ""),
        }
        for member in files.understood(body, [{"id": int, "peerURLs": [str], "clientURLs?": [str]}]) or ()
    ]
    return {"members": members, "cluster_id": cluster_in(headers)} if members else {}


def cluster_in(headers: str) -> str | None:
    found = re.search(r"(?i)x-etcd-cluster-id: (\w+)", headers)
    return found[1] if found else None
