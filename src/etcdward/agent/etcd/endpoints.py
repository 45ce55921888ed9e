"""Where a running etcd listens, and the certificate with which it dials its peers."""

from __future__ import annotations

from etcdward.agent.os.http import Identity
from etcdward.agent.os.processes import Process


def local_url(process: Process, kind: str) -> str:
    """The member's own listener of a kind ("client", "peer" or "metrics"), as this host reaches it."""
    url = (process.flag(f"listen-{kind}-urls") or "").split(",")[0]
    return url.replace("//0.0.0.0:", "//127.0.0.1:").replace("//[::]:", "//[::1]:")


def metrics_url(process: Process) -> str:
    """An etcd that something else set up may have no metrics port. Its client port serves the same paths."""
    return local_url(process, "metrics") or local_url(process, "client")


def peer_identity(process: Process) -> Identity:
    """A member with no certificate of its own for dialling peers uses the one that it serves with."""
    for prefix in ("peer-client", "peer"):
        certificate, key = process.flag(f"{prefix}-cert-file"), process.flag(f"{prefix}-key-file")
        if certificate and key:
            return certificate, key
    return None
