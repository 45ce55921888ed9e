"""Describing each etcd on the host, for `adopt`. Nothing here writes, or takes the lock."""

from __future__ import annotations

import contextlib
import json
import os
import re
from typing import Any

from .. import files, machine, probes, processes, supervisors
from ..failure import Failure
from ..processes import Process
from ..site import Site
from . import credentials, handover, keepers, running

# What a unit may set that ours will not.
_TUNING = r"(?m)^(Nice|IOScheduling\w+|CPU\w+|Memory\w+|IPAddress\w+|ExecStartPost|ExecStopPost|ExecStartPre)="
_PEM_FLAGS = ("cert-file", "trusted-ca-file", "peer-cert-file", "peer-trusted-ca-file")


def every_etcd(site: Site) -> list[dict[str, Any]]:
    return [_describe(site, running.with_settings(process)) for process in processes.etcd_processes()]


def _describe(site: Site, process: Process) -> dict[str, Any]:
    given, data_dir = running.given(process), process.flag("data-dir") or ""
    found = {
        "pid": process.pid,
        "user": process.user,
        "given": given.flags,
        "settings": process.settings,
        "ignored": [*given.ignored, *_stale(process, given.config_file)],
        "version": _version(site, process),
        **probes.health(site, process),
        "obstacles": handover.obstacles(process),
        "certificates": {name: _certificates(process.flag(name)) for name in _PEM_FLAGS},
        "beside": "".join(map(files.certificates_in, credentials.neighbours(process.flag("cert-file")))),
        "ca_key": (authority := process.flag("trusted-ca-file")) and credentials.key_of(authority),
        "mount": machine.volume(data_dir, None)["mount"],
        "listening": sorted({port for _, port, _ in processes.listeners()}),
        "in_etc": [name for name in files.names_in("/etc") if os.path.isdir(f"/etc/{name}")],
        "install_dir_used": any(name.startswith("etcd-v") for name in files.names_in(site.install_dir)),
    }
    if found.get("health"):
        found["auth"] = credentials.auth_is_on(process)
    try:
        keeper = keepers.identify(process)
    except Failure as failure:
        return {**found, "obstacles": [*handover.obstacles(process), vars(failure)]}
    others = keepers.others_than(process)
    text = "\n".join(files.read_text(path) or "" for path in dict.fromkeys([keeper["source"], *keeper["files"]]))
    image = re.search(r"""["']?image["']?:\s*["']?([^\s"']+)""", text) if keeper["kind"] == "static-pod" else None
    return {
        **found,
        "keeper": keeper,
        "services": keepers.names_taken(keeper, others),
        "others_run": [other.argv[0] for other in others],
        "managed": any(map(supervisors.is_ours, keeper["files"])),
        "image": image and image[1],
        "tuning": sorted(set(re.findall(_TUNING, text))),
    }


def _certificates(path: str | None) -> str:
    return files.certificates_in(path) if path and os.path.isfile(path) else ""


def _stale(process: Process, config_file: str | None) -> list[str]:
    """Unlike its flags and environment, a process's file can be read only as it is now."""
    with contextlib.suppress(OSError):
        began = processes.started_at(process.pid)
        if config_file and began and os.path.getmtime(running.on_host(process.pid, config_file)) > began + 1:
            return [f"{config_file} was changed after etcd started, so etcd may be running with other settings"]
    return []


def _version(site: Site, process: Process) -> str | None:
    """Every release answers this, even those too old for the other questions."""
    try:
        body = probes.request(probes.local_url(process, "client"), "/version", probes.client_identity(site, process))[2]
        return str(json.loads(body)["etcdserver"])
    except (OSError, ValueError, LookupError, TypeError):
        return None


def keys_of(pid: int) -> dict[str, str]:
    """The member's own private keys, and a client's pair, for a spec that must go on using them."""
    found = processes.inspect(pid)
    if found is None:
        raise Failure(f"etcd (pid {pid}) has ended", "Run the command again.")
    process = running.with_settings(found)
    paths = {name: process.flag(name) for name in ("key-file", "peer-key-file")}
    paths.update(zip(("admin-cert", "admin-key"), credentials.client_pair(process) or ()))
    return {name: files.read_text(path) or "" for name, path in paths.items() if path and os.path.isfile(path)}
