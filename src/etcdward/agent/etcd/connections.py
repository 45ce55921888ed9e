"""New connections, made as the member's peers and clients would make them.

etcd keeps the connections that it has, so a cluster can go on working long after nothing new can get in.
"""

from __future__ import annotations

import threading
from contextlib import suppress
from typing import Literal

from etcdward.agent.etcd import credentials, endpoints
from etcdward.agent.os import files, http
from etcdward.agent.os.http import Identity
from etcdward.agent.os.processes import Process
from etcdward.protocol.facts import Connection, Health, Rebuff
from etcdward.protocol.site import Site


def try_all(site: Site, process: Process, health: Health) -> tuple[Connection, ...]:
    """To each other member's two ports, and to this member's client port."""
    found: list[Connection] = []

    def dial(
        member_id: str, port: Literal["peer", "client"], url: str, identity: Identity, verify: tuple[str, str] | None
    ) -> None:
        found.append(Connection(member_id, port, url, *attempt(url, identity, verify)))

    def expecting(flag: str, url: str) -> tuple[str, str] | None:
        """etcd read its CAs at its start. A file that has been emptied since is a finding of its own."""
        trusted = process.flag(flag)
        return (trusted, http.split(url)[1]) if trusted and files.certificates_in(trusted) else None

    client, peer, dials = credentials.client_identity(site, process), endpoints.peer_identity(process), []
    for member in health.members or ():
        if member.id != health.member_id and member.started:
            url = member.peer_url.split(",")[0]
            dials.append((member.id, "peer", url, peer, expecting("peer-trusted-ca-file", url)))
            # A member that started without a quorum accepts clients, and then says nothing.
            dials += [(member.id, "client", member.client_url, client, None)] * health.quorate
    # Another tool's flags need not name the CA that its clients check it by.
    if health.quorate and process.settings is None:
        advertised = (process.flag("advertise-client-urls") or "").split(",")[0]
        if (verify := expecting("trusted-ca-file", advertised)) and advertised.startswith("https"):
            dials.append((health.member_id, "client", endpoints.local_url(process, "client"), client, verify))
    # Or threads that need the same key would each load it.
    for _, _, url, identity, verify in dials:
        with suppress(OSError):
            if url.startswith("https"):
                http.tls_context(identity, trusted=verify and verify[0])
    threads = [threading.Thread(target=dial, args=each, daemon=True) for each in dials]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return tuple(sorted(found, key=lambda each: (each.member_id, each.port)))


def attempt(url: str, identity: Identity, verify: tuple[str, str] | None) -> tuple[Rebuff | None, str]:
    """How it failed, if it did, and why."""
    try:
        # With TLS 1.3, a client learns that its certificate was turned down only when it reads.
        http.request(url, "/version", identity, verify=verify, until=http.END_OF_HEADERS)
    except OSError as error:
        if reason := getattr(error, "verify_message", None):
            return "server-certificate", reason
        # etcd hangs up, with no alert, on a peer whose certificate lacks the address that it came from.
        hung_up = isinstance(error, (ConnectionResetError, BrokenPipeError)) or type(error) is ConnectionError
        turned_away = url.startswith("https") and (hung_up or hasattr(error, "library"))
        return "turned-away" if turned_away else "unreachable", str(error)
    return None, ""
