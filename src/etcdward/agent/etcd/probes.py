"""Asking a running member about itself.

The metrics port needs no certificate or password and answers without quorum, so it carries most of this.
"""

from __future__ import annotations

import json
import re
import socket
from typing import Any, NamedTuple

from etcdward.agent.etcd import credentials, endpoints, etcdctl
from etcdward.agent.etcd.answers import ListedMember
from etcdward.agent.os import files, http
from etcdward.agent.os.processes import Process
from etcdward.protocol.facts import Alarm, Health, LiveMember, Silence
from etcdward.protocol.site import Site
from etcdward.protocol.values import replace
from etcdward.protocol.version import Version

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


class Probed(NamedTuple):
    """A member's health, or else why it gave none."""

    health: Health | None = None
    silence: Silence | None = None
    problem: str | None = None


class Membership(NamedTuple):
    members: tuple[LiveMember, ...] = ()
    cluster_id: str | None = None


def parse_metrics(text: str) -> dict[str, Any]:
    """Fields of `Health`, by name."""
    facts: dict[str, Any] = {}
    for name, label, value in re.findall(r'\n(etcd_\w+)(?:\{\w+="([^"]*)"\})? (\S+)', text):
        if name in _GAUGES:
            field, convert = _GAUGES[name]
            facts[field] = convert(float(value))
        elif name == "etcd_server_id":
            facts["member_id"] = label
        elif name == "etcd_server_version":
            facts["version"] = Version(*(*_numbers(label), 0, 0, 0)[:3])
        elif name == "etcd_cluster_version" and float(value):
            facts["cluster_line"] = _numbers(label)[:2]
    return facts


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)))


def health(site: Site, process: Process) -> Probed:
    url = endpoints.metrics_url(process)
    try:
        facts = parse_metrics(http.request(url, "/metrics", credentials.client_identity(site, process))[2])
    except socket.timeout:
        return Probed(silence="hung")
    except (ConnectionRefusedError, ConnectionResetError, ConnectionAbortedError):
        # The port opens when the data is loaded, and closes first when etcd ends.
        return Probed(silence="loading")
    except OSError as error:
        return Probed(silence="unknown", problem=f"{url or 'its metrics'}: {error}")
    if "member_id" not in facts or "version" not in facts:
        return Probed(silence="unknown", problem=f"{url} does not say which member it is")
    found = Health(**facts)
    # Without a leader, or during a defragmentation, these would hang rather than fail.
    if found.has_leader and not found.defragmenting:
        found = _with_quorum(site, process, found)
    if found.quorate:
        found = _with_client_port(site, process, found)
    # Last, so that a member that passed the linearizable read has applied every earlier change of membership.
    listed = membership(process)
    return Probed(replace(found, members=listed.members or None, cluster_id=listed.cluster_id))


def _with_quorum(site: Site, process: Process, found: Health) -> Health:
    def passes(path: str) -> bool:
        return http.request(endpoints.metrics_url(process), path, credentials.client_identity(site, process))[0] == 200

    try:
        if passes("/health"):
            return replace(found, quorate=True)
        if not passes("/health?exclude=NOSPACE&exclude=CORRUPT"):
            return found
        hidden = {"NOSPACE": "CORRUPT", "CORRUPT": "NOSPACE"}
        alarms = tuple(Alarm(kind) for kind, other in hidden.items() if not passes(f"/health?exclude={other}"))
    except OSError:
        return found
    return replace(found, quorate=True, alarms=alarms and (etcdctl.alarms(site, process) or alarms))


def _with_client_port(site: Site, process: Process, found: Health) -> Health:
    url, identity = endpoints.local_url(process, "client"), credentials.client_identity(site, process)
    try:
        status, _, body = http.request(url, "/v3/maintenance/status", identity, "{}")
        # With auth on, a working gateway turns this request away. One that cannot reach etcd gives 503.
        problem = f"HTTP {status}: {body.strip()[:200]}" if status in (404, 503) else None
        versions = json.loads(http.request(url, "/version", identity)[2]) if found.version.line >= (3, 6) else {}
        return replace(found, gateway_problem=problem, storage_line=_numbers(versions.get("storage", ""))[:2] or None)
    except (OSError, ValueError) as error:
        return replace(found, client_problem=f"{url}: {error}")


def membership(process: Process) -> Membership:
    try:
        return members_at(endpoints.local_url(process, "peer"), endpoints.peer_identity(process))
    except OSError:
        return Membership()


def members_at(url: str, identity: http.Identity) -> Membership:
    """The list that joining members read. Unlike the client API's, it works on learners and whatever the auth."""
    _, headers, body = http.request(url, "/members", identity, until=b"]\n")
    members = tuple(
        LiveMember(
            f"{m.id:x}", ",".join(m.peerURLs), m.name, m.isLearner, bool(m.clientURLs), "".join(m.clientURLs[:1])
        )
        for m in files.understood(body, list[ListedMember]) or ()
    )
    return Membership(members, cluster_in(headers)) if members else Membership()


def cluster_in(headers: str) -> str | None:
    found = re.search(r"(?i)x-etcd-cluster-id: (\w+)", headers)
    return found[1] if found else None
