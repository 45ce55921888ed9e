"""Everything that planning needs to know about this host, in one answer."""

from __future__ import annotations

import contextlib
from typing import Any

from . import account, backup, data, files, incumbent, lock, machine, probes, releases, supervisors, watchdog
from .site import Site

STAGED_PREFIX = "member.incoming-restored-"


def observe(site: Site, peers: list[str], holder: str | None = None, patience: float = 0) -> dict[str, Any]:
    """With a `holder`, take the lock first; if someone else has it, the answer is just `busy`."""
    busy = lock.hold_for_operator(site.lock, holder, patience) if holder else None
    if busy:
        return {"busy": busy[0], "yielding": busy[1]}
    candidates = supervisors.candidates(site)
    available = [name for name, supervisor in candidates.items() if supervisor.available(site)]
    process, held_by = supervisors.find_member(site)
    old_service = incumbent.report(site, process)
    obstacles = [obstacle for supervisor in candidates.values() for obstacle in supervisor.obstacles(site)]
    # Each of these starts with the path at fault.
    its_own = tuple(f"{path} " for path in old_service["paths"]) if old_service else ()
    return {
        "machine": {
            "arch": machine.arch(),
            "supervisors": available,
            "platform": {
                "init": next((name for name in available if candidates[name].IS_INIT), None),
                "programs": [p for name in available for p in candidates[name].PROGRAMS if machine.has_program(p)],
                "ids": files.ids_of(site.user, site.user) if site.user and account.exists(site.user) else None,
            },
            **machine.addresses(site, peers),
        },
        "record": files.read_text(site.record),
        "files": _files(site),
        "releases": releases.installed(site),
        "enabled": [name for name, supervisor in candidates.items() if supervisor.enabled(site)],
        "process": process and process.report(held_by),
        **(probes.health(site, process) if process else {}),
        "data": data.describe(site),
        "staged": _staged(site),
        "taken_ports": machine.taken_ports(site, process),
        "obstacles": [obstacle for obstacle in obstacles if not obstacle["message"].startswith(its_own)],
        "incumbent": old_service,
        "watchdog": watchdog.report(site),
        "backups": backup.report(site),
        "mounted": site.require_mount is None or machine.is_mounted(site.require_mount),
        "data_volume": machine.volume(site.data_dir, site.user),
        "install_volume": machine.volume(site.install_dir, site.user),
    }


def _staged(site: Site) -> dict[str, str] | None:
    with contextlib.suppress(OSError):
        for name in files.names_in(site.data_dir):
            folder = f"{site.data_dir}/{name}"
            if name.startswith(STAGED_PREFIX) and data.wal_files(folder) and (identity := data.identity(folder)):
                return {"token": name[len(STAGED_PREFIX) :], **identity}
    return None


def _files(site: Site) -> dict[str, dict[str, Any]]:
    public = [site.launcher, site.defaults_file, *(path for paths in site.supervisors.values() for path in paths)]
    pki = [f"{site.pki_dir}/{name}" for name in files.names_in(site.pki_dir)]
    folders = [site.config_dir, site.pki_dir, site.data_dir, *filter(None, [site.home])]
    opaque = [*folders, *site.links, *pki, site.record, site.ledger, site.admin_password, site.first_start]
    found = {path: files.describe(path, path in public) for path in (*public, *opaque)}
    for shown in filter(None, map(found.get, public)):
        shown["text"] = shown["text"] and supervisors.as_rendered(shown["text"])
    for path in pki:
        fact = found[path]
        if fact and fact["kind"] == "file" and (path.endswith(".crt") or (path.endswith(".pem") and _usable(path))):
            fact["text"] = files.certificates_in(path)
    return {path: fact for path, fact in found.items() if fact}


def _usable(leaf: str) -> bool:
    """Its key is there, and is the certificate's."""
    try:
        probes.tls_context(leaf)
    except OSError:
        return False
    return True
