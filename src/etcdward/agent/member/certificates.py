"""Replacing a running member's certificates, which etcd uses from its next handshake on."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Sequence

from etcdward.agent.etcd import connections, endpoints, probes
from etcdward.agent.failure import Failure
from etcdward.agent.member import requests
from etcdward.agent.os import files, http
from etcdward.agent.os.http import Identity
from etcdward.agent.os.processes import Process
from etcdward.protocol.site import Entry, Site
from etcdward.protocol.values import replace

# A handshake that fails because of a certificate fails every time.
_TRIES, _PAUSE_SECONDS = 3, 0.3

# A URL, the certificate to show there, and the CAs and name by which to check the server.
Dial = tuple[str, Identity, "tuple[str, str] | None"]


def try_out(site: Site, entries: Sequence[Entry], client_cas: str) -> None:
    """One operation, so that the old ones are put back even if the operator is gone by then."""
    dials = _dials(site, requests.running_member(site), client_cas)
    old = [replace(entry, text=files.read_text(entry.path)) for entry in entries]
    failing_before, proved = _failures(dials), False
    try:
        files.write(site, entries)
        for _ in range(_TRIES):
            failing = _failures(dials)
            if proved := failing.keys() <= failing_before.keys():
                return
            time.sleep(_PAUSE_SECONDS)
    finally:
        if not proved:
            files.write(site, old)
    evidence = [f"{what}: {why}" for what, why in failing.items() if what not in failing_before]
    remedy = f"Correct the certificates, and run the command again. `etcdward logs {site.name}` has etcd's own reason."
    raise Failure("new connections failed with its new certificates, so it has the old ones again", remedy, evidence)


def _dials(site: Site, process: Process, client_cas: str) -> dict[str, Dial]:
    """Each certificate is shown to a running etcd, and is checked as a server's too."""
    client_url, peer_url = endpoints.local_url(process, "client"), endpoints.local_url(process, "peer")
    client_name, peer_name = (
        http.split((process.flag(flag) or "").split(",")[0])[1]
        for flag in ("advertise-client-urls", "initial-advertise-peer-urls")
    )
    peer, peer_cas = endpoints.peer_identity(process), process.flag("peer-trusted-ca-file")
    gateway = process.flag("client-cert-file") or process.flag("cert-file")
    dials: dict[str, Dial] = {
        "a client checking the server certificate": (client_url, site.admin_leaf, (client_cas, client_name)),
        "etcdward's own client certificate": (client_url, site.admin_leaf, None),
        "the certificate with which the JSON gateway dials etcd": (client_url, gateway, None),
        "a peer checking the peer certificate": (peer_url, peer, (peer_cas, peer_name) if peer_cas else None),
    }
    with contextlib.suppress(OSError):
        for member in probes.members_at(peer_url, peer).members:
            if member.started and member.name != site.name:
                dials[f"the peer certificate, dialling {member.name}"] = (
                    member.peer_url.split(",")[0],
                    peer,
                    None,
                )
    return dials


def _failures(dials: dict[str, Dial]) -> dict[str, str]:
    """A host that is down says nothing about a certificate."""
    outcomes = {what: connections.attempt(*dial) for what, dial in dials.items()}
    return {what: why for what, (failure, why) in outcomes.items() if failure not in (None, "unreachable")}
