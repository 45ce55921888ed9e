"""Facts about the host that decide whether a member can run on it."""

from __future__ import annotations

import contextlib
import os
import re
import socket
from functools import lru_cache
from typing import Any

from . import data, files, processes
from .alterable import alterable_part
from .site import Site

_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
# Giving back a large database's memory takes the kernel a moment, before it closes the sockets.
_ENDING_SECONDS = 5
# A block device is never counted: nothing tells a SAN's disk from one that is lost with the host.
_REMOTE_TYPES = r"nfs\d?|cifs|smb3|ceph|glusterfs|lustre|gpfs|beegfs|gfs2|ocfs2|afs|9p|virtiofs|fuse\..+"


def arch() -> str:
    return _ARCHITECTURES.get(os.uname().machine, os.uname().machine)


def has_program(name: str) -> bool:
    return any(os.access(f"{folder}/{name}", os.X_OK) for folder in os.get_exec_path())


@lru_cache(maxsize=32)
def resolve(address: str) -> tuple[str, ...]:
    try:
        found = socket.getaddrinfo(address.encode(), None, type=socket.SOCK_STREAM)
    except OSError:
        return ()
    # Sorted, so that a name with several addresses gives the same flags every time.
    return tuple(sorted({str(entry[4][0]) for entry in found}, key=lambda ip: (":" in ip, ip)))


def family_of(ip: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in ip else socket.AF_INET


def owns(ip: str) -> bool:
    try:
        with socket.socket(family_of(ip), socket.SOCK_DGRAM) as probe:
            probe.bind((ip, 0))
    except OSError:
        return False
    return True


def _source_toward(ip: str) -> str | None:
    # Connecting a datagram socket picks a route and sends nothing.
    with contextlib.suppress(OSError), socket.socket(family_of(ip), socket.SOCK_DGRAM) as probe:
        probe.connect((ip, 9))
        return str(probe.getsockname()[0])
    return None


def addresses(site: Site, peers: list[str]) -> dict[str, Any]:
    sources = {_source_toward(ip) for peer in peers for ip in resolve(peer)}
    return {
        "resolved": resolve(site.address),
        "owned": [ip for ip in resolve(site.address) if owns(ip)],
        "listen_owned": site.listen is None or owns(site.listen),
        "sources": sorted(filter(None, sources)),
        "has_recorded_address": _has_recorded_address(site),
    }


def _has_recorded_address(site: Site) -> bool:
    """False on a copy of the member's host, and on a host whose address has changed."""
    last = data.last_served(site)
    if not last or last["address"] == site.address:
        return True
    listen = [last["listen"]] if last.get("listen") not in (None, "0.0.0.0", "::") else []
    return any(map(owns, (*resolve(last["address"]), *listen)))


def taken_ports(site: Site, own: processes.Process | None) -> list[dict[str, Any]]:
    """Ports that the member needs and something else holds."""
    urls = ",".join(own.flag(f"listen-{kind}-urls") or "" for kind in ("client", "peer", "metrics")) if own else ""
    wanted = set(site.ports) - {int(end) for url in urls.split(",") if (end := url.rpartition(":")[2]).isdigit()}
    if not wanted:
        return []
    everywhere = {"0.0.0.0", "::"}
    ours = {"127.0.0.1", *([site.listen] if site.listen else resolve(site.address))}
    taken = {}
    for ip, port, inode in processes.listeners():
        if port in wanted and port not in taken and (ip in ours | everywhere or ours & everywhere):
            holder = processes.holder_of(inode)
            if holder is None and _closes(inode):
                continue
            # Another program's arguments may hold secrets.
            taken[port] = {"port": port, "holder": holder and holder.report(with_args=False)}
            if holder and holder.flag("data-dir") == site.data_dir and holder.flag("name") == site.name:
                del taken[port]  # The member itself, started since we looked for it.
    return list(taken.values())


def _closes(inode: str) -> bool:
    """A socket that no process is seen to hold may be that of an etcd on its way out, such as a removed member."""
    processes.wait_until(lambda: not processes.etcd_is_ending(), _ENDING_SECONDS)
    return all(listener[2] != inode for listener in processes.listeners())


def _mount_points() -> dict[str, str]:
    """With the type of the file system on each."""
    rows = map(str.split, (files.read_text("/proc/self/mounts") or "").splitlines())
    return {row[1].replace("\\040", " ").replace("\\134", "\\"): row[2] for row in rows}


def is_remote(path: str) -> bool:
    return bool(re.fullmatch(_REMOTE_TYPES, _mount_points().get(volume(path, None)["mount"], "")))


def is_mounted(path: str) -> bool:
    """Unlike os.path.ismount, this sees a bind mount from the same file system."""
    return os.path.realpath(path) in _mount_points()


def volume(path: str, user: str | None) -> dict[str, Any]:
    """The file system that holds `path`, or would."""
    parts = os.path.realpath(path).split("/")
    lineage = list(filter(os.path.isdir, ["/", *("/".join(parts[:end]) for end in range(2, len(parts) + 1))]))
    status = os.statvfs(lineage[-1])
    mount_points = _mount_points()
    facts = {
        "mount": next((folder for folder in reversed(lineage) if folder in mount_points), "/"),
        # Without an inode, no free byte can be used.
        "free": status.f_bavail * status.f_frsize if status.f_favail or not status.f_files else 0,
        "read_only": bool(status.f_flag & os.ST_RDONLY),
        "noexec": bool(status.f_flag & os.ST_NOEXEC),
    }
    for folder in lineage if user else ():
        fact = files.describe(folder, False) or {}
        mode = fact["mode"]
        if not (mode & 0o001 or fact["owner"] == user or (fact["group"] == user and mode & 0o010)):
            facts.setdefault("closed_folder", folder)
        writable = mode & 0o002 or (mode & 0o020 and fact["group"] == user)
        if fact["owner"] != "root" or (writable and not mode & 0o1000):
            facts.setdefault("open_folder", folder)
    if user and "open_folder" not in facts and (part := alterable_part(path, user)):
        facts["open_folder"] = part
    return facts
