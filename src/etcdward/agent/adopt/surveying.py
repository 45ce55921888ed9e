"""Describing each etcd on the host, for `adopt`. Nothing here writes, or takes the lock."""

from __future__ import annotations

import contextlib
import json
import os
import re

from etcdward.agent.adopt import extras, handover
from etcdward.agent.etcd import credentials, endpoints, probes, running
from etcdward.agent.failure import Failure
from etcdward.agent.os import files, http, machine, processes
from etcdward.agent.os.processes import Process
from etcdward.agent.supervisors import foreign, service_files
from etcdward.protocol.adopt import Survey
from etcdward.protocol.site import Site
from etcdward.protocol.values import replace

_PEM_FLAGS = (
    "cert-file",
    "trusted-ca-file",
    "peer-cert-file",
    "peer-trusted-ca-file",
    "client-cert-file",
    "peer-client-cert-file",
)


def every_etcd(site: Site) -> list[Survey]:
    return [_describe(site, running.with_settings(process)) for process in processes.etcd_processes()]


def _describe(site: Site, process: Process) -> Survey:
    given, health, authority = (
        running.given(process),
        probes.health(site, process).health,
        process.flag("trusted-ca-file"),
    )
    wal_dir = handover.wal_dir_of(process)
    found = Survey(
        pid=process.pid,
        user=process.user,
        given=given.flags,
        settings=process.settings or {},
        ignored=(*given.ignored, *_stale(process, given.config_file)),
        version=_version(site, process),
        health=health,
        auth=health is not None and credentials.auth_is_on(process),
        obstacles=handover.obstacles(process),
        certificates={name: _certificates(process.flag(name)) for name in _PEM_FLAGS},
        beside="".join(map(files.certificates_in, credentials.neighbours(process.flag("cert-file")))),
        ca_key=authority and credentials.key_of(authority),
        mount=machine.volume(process.flag("data-dir") or "", None).mount,
        client_pair=credentials.client_pair(process),
        wal_dir=wal_dir,
        wal_mount=machine.volume(wal_dir or "/", None).mount,
        listening=tuple(sorted({port for _, port, _ in processes.listeners()})),
        in_etc=tuple(name for name in files.names_in("/etc") if os.path.isdir(f"/etc/{name}")),
        in_etc_etcdward=tuple(files.names_in("/etc/etcdward")),
        install_dir_used=any(name.startswith("etcd-v") for name in files.names_in(site.install_dir)),
    )
    try:
        definition = foreign.identify(process)
    except Failure as failure:
        return replace(found, obstacles=(*found.obstacles, failure.trouble()))
    others = foreign.others_than(process)
    text = "\n".join(files.read_text(path) or "" for path in dict.fromkeys([definition.source, *definition.files]))
    image = re.search(r"""["']?image["']?:\s*["']?([^\s"']+)""", text) if definition.kind == "static-pod" else None
    return replace(
        found,
        definition=definition,
        services=tuple(foreign.names_taken(definition, others)),
        others_run=tuple(other.argv[0] for other in others),
        managed=any(map(service_files.is_ours, definition.files)),
        image=image and image[1],
        extras=extras.of_service(definition, process),
    )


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
        body = http.request(
            endpoints.local_url(process, "client"), "/version", credentials.client_identity(site, process)
        )[2]
        return str(json.loads(body)["etcdserver"])
    except (OSError, ValueError, LookupError, TypeError):
        return None


def keys_of(site: Site, pid: int) -> dict[str, str]:
    """The member's own private keys, and a client's pair, for a spec that must go on using them."""
    found = processes.inspect(pid)
    if found is None:
        raise Failure(f"etcd (pid {pid}) has ended", "Run the command again.")
    process = running.with_settings(found)
    paths = {
        name: process.flag(name) for name in ("key-file", "peer-key-file", "client-key-file", "peer-client-key-file")
    }
    paths.update(zip(("admin-cert", "admin-key"), credentials.client_pair(process) or ()))
    return {name: files.read_text(path) or "" for name, path in paths.items() if path and os.path.isfile(path)}
