"""Facts about the host that decide whether a member can run on it."""

from __future__ import annotations

import contextlib
import os
import re
import socket
from functools import lru_cache

from etcdward.agent.failure import Failure
from etcdward.agent.os import files, processes
from etcdward.agent.os.alterable import alterable_part
from etcdward.protocol.facts import FileFact, TakenPort, Volume
from etcdward.protocol.site import Service, Site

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


def sources_toward(peers: list[str]) -> tuple[str, ...]:
    return tuple(sorted(filter(None, {_source_toward(ip) for peer in peers for ip in resolve(peer)})))


def _source_toward(ip: str) -> str | None:
    # Connecting a datagram socket picks a route and sends nothing.
    with contextlib.suppress(OSError), socket.socket(family_of(ip), socket.SOCK_DGRAM) as probe:
        probe.connect((ip, 9))
        return str(probe.getsockname()[0])
    return None


def taken_ports(site: Site, own: processes.Process | None) -> tuple[TakenPort, ...]:
    """Ports that the member needs and something else holds."""
    urls = ",".join(own.flag(f"listen-{kind}-urls") or "" for kind in ("client", "peer", "metrics")) if own else ""
    wanted = set(site.ports) - {int(end) for url in urls.split(",") if (end := url.rpartition(":")[2]).isdigit()}
    if not wanted:
        return ()
    everywhere = {"0.0.0.0", "::"}
    ours = {"127.0.0.1", *([site.listen] if site.listen else resolve(site.address))}
    taken = {}
    for ip, port, inode in processes.listeners():
        if port in wanted and port not in taken and (ip in ours | everywhere or ours & everywhere):
            holder = processes.holder_of(inode)
            if holder is None and _closes(inode):
                continue
            # Another program's arguments may hold secrets.
            taken[port] = TakenPort(port, holder.report(with_args=False) if holder else None)
            if holder and holder.flag("data-dir") == site.data_dir and holder.flag("name") == site.name:
                del taken[port]  # The member itself, started since we looked for it.
    return tuple(taken.values())


def _closes(inode: str) -> bool:
    """A socket that no process is seen to hold may be that of an etcd on its way out, such as a removed member."""
    processes.wait_until(lambda: not processes.etcd_is_ending(), _ENDING_SECONDS)
    return all(listener[2] != inode for listener in processes.listeners())


def _mount_points() -> dict[str, str]:
    """With the type of the file system on each."""
    rows = map(str.split, (files.read_text("/proc/self/mounts") or "").splitlines())
    return {row[1].replace("\\040", " ").replace("\\134", "\\"): row[2] for row in rows}


def is_remote(path: str) -> bool:
    return bool(re.fullmatch(_REMOTE_TYPES, _mount_points().get(volume(path, None).mount, "")))


def is_mounted(path: str) -> bool:
    """Unlike os.path.ismount, this sees a bind mount from the same file system."""
    return os.path.realpath(path) in _mount_points()


def unmounted(needs: Site | Service) -> str | None:
    return next(
        (path for path in (needs.require_mount, needs.require_wal_mount) if path and not is_mounted(path)), None
    )


def require_mounts(needs: Site | Service) -> None:
    if path := unmounted(needs):
        raise Failure(f"{path} is not mounted", "Mount it, then run the command again.", kind="refused")


def volume(path: str, user: str | None) -> Volume:
    """The file system that holds `path`, or would."""
    parts = os.path.realpath(path).split("/")
    lineage = list(filter(os.path.isdir, ["/", *("/".join(parts[:end]) for end in range(2, len(parts) + 1))]))
    status, mount_points = os.statvfs(lineage[-1]), _mount_points()
    closed = alterable = None
    for folder in lineage if user else ():
        fact = files.describe(folder, False) or FileFact("folder", 0o755, "root")
        if not (fact.mode & 0o001 or fact.owner == user or (fact.group == user and fact.mode & 0o010)):
            closed = closed or folder
        writable = fact.mode & 0o002 or (fact.mode & 0o020 and fact.group == user)
        if fact.owner != "root" or (writable and not fact.mode & 0o1000):
            alterable = alterable or folder
    return Volume(
        mount=next((folder for folder in reversed(lineage) if folder in mount_points), "/"),
        # Without an inode, no free byte can be used.
        free=status.f_bavail * status.f_frsize if status.f_favail or not status.f_files else 0,
        read_only=bool(status.f_flag & os.ST_RDONLY),
        noexec=bool(status.f_flag & os.ST_NOEXEC),
        closed_folder=closed,
        open_folder=alterable or (user and alterable_part(path, user)),
    )
