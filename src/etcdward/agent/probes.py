"""Asking a running member about itself.

The metrics port needs no certificate or password and answers without quorum, so it carries most of this.
"""

from __future__ import annotations

import json
import os
import re
import socket
from functools import lru_cache
from typing import Any, Union

from .processes import Process
from .site import Site

# A healthy member answers in milliseconds; a frozen one never does. Status must not wait long for it.
PROBE_SECONDS = 1.5

# A file that holds a certificate and its key, or the two files.
Identity = Union[str, tuple[str, str], None]

_GAUGES = {
    "etcd_server_is_leader": ("leader", bool),
    "etcd_server_has_leader": ("has_leader", bool),
    "etcd_server_is_learner": ("learner", bool),
    "etcd_disk_defrag_inflight": ("defragmenting", bool),
    "etcd_server_proposals_committed_total": ("committed", int),
    "etcd_server_proposals_applied_total": ("applied", int),
    "etcd_debugging_mvcc_current_revision": ("revision", int),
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


def request(
    url: str, path: str, identity: Identity = None, body: str | None = None, timeout: float = PROBE_SECONDS
) -> tuple[int, str, str]:
    """Status, headers and body. Plain HTTP/1.0, because importing http.client costs more than the whole probe."""
    scheme, _, authority = url.partition("://")
    host, _, port = authority.rpartition(":")
    if not port.isdigit():
        raise ConnectionError("the process has no such listener")
    connection = socket.create_connection((host.strip("[]"), int(port)), timeout)
    try:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if scheme == "https":
            connection = tls_context(identity).wrap_socket(connection)
        head = f"{'GET' if body is None else 'POST'} {path} HTTP/1.0\r\nHost: {authority}\r\n"
        connection.sendall(f"{head}Content-Length: {len(body or '')}\r\n\r\n{body or ''}".encode())
        reply = b""
        # The peer port can take seconds to close after its last byte, which for its list is "]\n".
        while not (path == "/members" and reply.endswith(b"]\n")) and (chunk := connection.recv(1 << 18)):
            reply += chunk
    finally:
        connection.close()
    headers, _, content = reply.decode(errors="replace").partition("\r\n\r\n")
    if not headers[9:12].isdigit():
        raise ConnectionError("the connection closed without an answer")
    return int(headers[9:12]), headers, content


def tls_context(identity: Identity, protocol: str | None = None) -> Any:
    """Kept for as long as the file stays the same: loading a key costs more than a handshake."""
    pair = (identity, identity) if isinstance(identity, str) else identity
    return _tls_context(pair, protocol, pair and os.stat(pair[0]).st_ctime_ns)


@lru_cache(maxsize=4)
def _tls_context(pair: tuple[str, str] | None, protocol: str | None, changed: int | None) -> Any:
    """The other end is a process on this host that we found by its pid, so there is nothing to verify."""
    import ssl

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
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
    """The `health` and `silence` fields of a host's facts."""
    try:
        facts = parse_metrics(request(metrics_url(process), "/metrics", client_identity(site, process))[2])
    except socket.timeout:
        return {"silence": "hung"}
    except OSError:
        return {"silence": "loading"}
    if "member_id" not in facts or "version" not in facts:
        return {"silence": "loading"}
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
    """The list that joining members read. Unlike the client API's, it works on learners and whatever the auth."""
    try:
        _, headers, body = request(local_url(process, "peer"), "/members", peer_identity(process))
        members = [
            {
                "id": f"{member['id']:x}",
                "peer_url": ",".join(member["peerURLs"]),
                "name": member.get("name", ""),
                "learner": member.get("isLearner", False),
                "started": bool(member.get("clientURLs")),
            }
            for member in json.loads(body) or ()
        ]
    except (OSError, ValueError):
        return {}
    cluster = re.search(r"(?i)x-etcd-cluster-id: (\w+)", headers)
    return {"members": members, "cluster_id": cluster and cluster[1]} if members else {}
