"""New connections, made as the member's peers and clients would make them.

etcd keeps the connections that it has, so a cluster can go on working long after nothing new can get in.
"""

from __future__ import annotations

import threading
from typing import Any

from . import files, probes
from .processes import Process
from .site import Site


def try_all(site: Site, process: Process, health: dict[str, Any]) -> list[dict[str, Any]]:
    """To each other member's two ports, and to this member's client port."""
    found: list[dict[str, Any]] = []

    def dial(member_id: str, port: str, url: str, identity: probes.Identity, verify: tuple[str, str] | None) -> None:
        found.append({"member_id": member_id, "port": port, "url": url, **attempt(url, identity, verify)})

    def expecting(flag: str, url: str) -> tuple[str, str] | None:
        """etcd read its CAs at its start. A file that has been emptied since is a finding of its own."""
        trusted = process.flag(flag)
        return (trusted, probes.split(url)[1]) if trusted and files.certificates_in(trusted) else None

    client, peer, dials = probes.client_identity(site, process), probes.peer_identity(process), []
    for member in health.get("members") or ():
        if member["id"] != health["member_id"] and member["started"]:
            url = member["peer_url"].split(",")[0]
            dials.append((member["id"], "peer", url, peer, expecting("peer-trusted-ca-file", url)))
            # A member that started without a quorum accepts clients, and then says nothing.
            dials += [(member["id"], "client", member["client_url"], client, None)] * bool(health.get("quorate"))
    # Another tool's flags need not name the CA that its clients check it by.
    if health.get("quorate") and process.settings is None:
        advertised = (process.flag("advertise-client-urls") or "").split(",")[0]
        if (verify := expecting("trusted-ca-file", advertised)) and advertised.startswith("https"):
            dials.append((health["member_id"], "client", probes.local_url(process, "client"), client, verify))
    threads = [threading.Thread(target=dial, args=each, daemon=True) for each in dials]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return sorted(found, key=lambda each: (each["member_id"], each["port"]))


def attempt(url: str, identity: probes.Identity, verify: tuple[str, str] | None) -> dict[str, Any]:
    try:
        # With TLS 1.3, a client learns that its certificate was turned down only when it reads.
        probes.request(url, "/version", identity, verify=verify, until=probes.END_OF_HEADERS)
    except OSError as error:
        if reason := getattr(error, "verify_message", None):
            return {"failure": "server-certificate", "problem": reason}
        # etcd hangs up, with no alert, on a peer whose certificate lacks the address that it came from.
        hung_up = isinstance(error, (ConnectionResetError, BrokenPipeError)) or type(error) is ConnectionError
        turned_away = url.startswith("https") and (hung_up or hasattr(error, "library"))
        return {"failure": "turned-away" if turned_away else "unreachable", "problem": str(error)}
    return {}
