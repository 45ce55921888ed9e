"""Everything that planning needs to know about this host, in one answer."""

from __future__ import annotations

import contextlib
import os
import re
import time
from typing import Any

from . import (
    account,
    backup,
    connections,
    data,
    exits,
    files,
    incumbent,
    lock,
    machine,
    neighbours,
    probation,
    probes,
    releases,
    replaced,
    supervisors,
    watchdog,
)
from .incumbent import returned
from .site import Site

STAGED_PREFIX = "member.incoming-restored-"
# A pipe takes this much without a reader, and a certificate is far smaller.
_PIPE_BYTES = 1 << 14


def observe(
    site: Site, peers: list[str], holder: str | None = None, patience: float = 0, dial: bool = False
) -> dict[str, Any]:
    """With a `holder`, take the lock first; if someone else has it, the answer is just `busy`.

    With `dial`, try new connections to the members too. That waits for any host that is down.
    """
    busy = lock.hold_for_operator(site.lock, holder, patience) if holder else None
    if busy:
        return {"busy": busy[0], "yielding": busy[1]}
    candidates = supervisors.candidates(site)
    available = [name for name, supervisor in candidates.items() if supervisor.available(site)]
    process, held_by = supervisors.find_member(site)
    probed = probes.health(site, process) if process else {}
    health, watched = probed.get("health"), watchdog.report(site)
    old_service = incumbent.report(site, process, bool(health and health.get("quorate")))
    came_back, in_use = returned.report(site, process), data.describe(site)
    sound, damaged = _files(site)
    obstacles = [obstacle for supervisor in candidates.values() for obstacle in supervisor.obstacles(site)]
    # Each of these starts with the path at fault.
    its_own = tuple(f"{path} " for path in (old_service or came_back or {}).get("paths", ()))
    return {
        "machine": {
            "arch": machine.arch(),
            "clock": time.time(),
            "supervisors": available,
            "platform": {
                "init": next((name for name in available if candidates[name].IS_INIT), None),
                "programs": [p for name in available for p in candidates[name].PROGRAMS if machine.has_program(p)],
                "ids": files.ids_of(site.user, site.user) if site.user and account.exists(site.user) else None,
            },
            **machine.addresses(site, peers),
        },
        "record": files.read_text(site.record),
        "files": sound,
        "damaged": damaged,
        "releases": releases.installed(site),
        "enabled": [name for name, supervisor in candidates.items() if supervisor.enabled(site)],
        "process": process and process.report(held_by),
        **probed,
        "connections": connections.try_all(site, process, health) if dial and process and health else [],
        "exits": exits.report(site, process, bool(health), watched["lives"] if watched else None),
        "neighbours": neighbours.report(process),
        "data": in_use,
        "replaced": replaced.read(site),
        "probation": probation.report(site),
        "staged": _staged(site),
        "taken_ports": machine.taken_ports(site, process),
        "obstacles": [obstacle for obstacle in obstacles if not obstacle["message"].startswith(its_own)],
        "incumbent": old_service,
        "foreign_service": came_back,
        "watchdog": watched,
        "taken_paths": watchdog.taken_paths(site),
        "backups": backup.report(site),
        "mounted": site.require_mount is None or machine.is_mounted(site.require_mount),
        "data_volume": machine.volume(site.data_dir, site.user),
        "volume_in_use": None if in_use["path"] == site.data_dir else machine.volume(in_use["path"], None),
        "install_volume": machine.volume(site.install_dir, site.user),
    }


def _staged(site: Site) -> dict[str, str] | None:
    with contextlib.suppress(OSError):
        for name in files.names_in(site.data_dir):
            folder = f"{site.data_dir}/{name}"
            if name.startswith(STAGED_PREFIX) and data.wal_files(folder) and (identity := data.identity(folder)):
                return {"token": name[len(STAGED_PREFIX) :], **identity}
    return None


def _files(site: Site) -> tuple[dict[str, dict[str, Any]], dict[str, str]]:
    """By path, each file and what is wrong with the damaged ones. A damaged key of the CA counts as missing."""
    public = [site.launcher, site.defaults_file, *(path for paths in site.supervisors.values() for path in paths)]
    pki = [f"{site.pki_dir}/{name}" for name in files.names_in(site.pki_dir)]
    folders = [site.config_dir, site.pki_dir, site.data_dir, *filter(None, [site.home])]
    opaque = [*folders, *site.links, *pki, site.record, site.ledger, site.admin_password, site.first_start]
    found = {path: files.describe(path, path in public) for path in (*public, *opaque)}
    for shown in filter(None, map(found.get, public)):
        shown["text"] = shown["text"] and supervisors.as_rendered(shown["text"])
    damaged = {site.ledger: "it cannot be read"} if data.ledger_is_damaged(site) else {}
    if found[site.admin_password] and not (files.read_text(site.admin_password) or "").strip():
        damaged[site.admin_password] = "it is empty"
    for path, fact in ((path, fact) for path in pki if (fact := found[path]) and fact["kind"] == "file"):
        if path.endswith(".crt") or (path.endswith(".pem") and _fits(path, path)):
            fact["text"] = files.certificates_in(path)
        elif (named := re.search(r"/ca-([0-9a-f]{16})\.key$", path)) and not _is_ca_key(site, path, named[1]):
            found[path], damaged[path] = None, "it does not hold the key of the CA"
    return {path: fact for path, fact in found.items() if fact}, damaged


def _fits(certificate: str, key: str) -> bool:
    try:
        probes.tls_context((certificate, key))
    except OSError:
        return False
    return True


def _is_ca_key(site: Site, path: str, fingerprint: str) -> bool:
    """The key stays on the host, so it is tried here, against the certificate in the record."""
    record = (files.read_text(site.record) or "").replace("\\n", "\n")
    named = re.search(rf'"pem": "([^"]*)",\s*"fingerprint": "{fingerprint}', record)
    if named is None:
        return "PRIVATE KEY-----" in (files.read_text(path) or "")
    # ssl takes a certificate only by its path.
    reading, writing = os.pipe()
    with open(reading, "rb"):
        with open(writing, "w") as pipe:
            pipe.write(named[1][:_PIPE_BYTES])
        import ssl

        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_cert_chain(f"/proc/self/fd/{reading}", path, password="")
        except OSError as error:
            # OpenSSL turns down some weak keys that etcd accepts.
            return "TOO_" in str(error)
    return True
