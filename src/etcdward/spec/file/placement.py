"""Check that members fit on their hosts and can reach each other. A value that is already wrong is not compared."""

import itertools
import os

from msgspec.structs import replace

from etcdward.spec.file.findings import Findings, quoted
from etcdward.spec.file.members import MemberEntry
from etcdward.spec.file.values import holds, is_loopback
from etcdward.spec.layout import layout_of
from etcdward.spec.model import LOCAL, Member, Spec

_PORTS = ("client_port", "peer_port", "metrics_port", "plaintext_port")
_EXAMPLES = {"data_dir": "/var/lib/etcd", "wal_dir": "/mnt/wal/etcd"}
# A data directory is given to etcd's user, closed to others, and set aside whole. None of these may be one.
_SYSTEM_FOLDERS = frozenset(
    {"/", "/dev", "/dev/shm", "/home", "/media", "/mnt", "/opt", "/root", "/run", "/srv", "/tmp", "/usr", "/var"}
    | {f"/usr/{name}" for name in ("include", "local", "local/etc", "local/lib", "local/share", "local/src")}
    | {f"/usr/{name}" for name in ("libexec", "share", "src")}
    | {f"/var/{name}" for name in ("backups", "cache", "lib", "local", "lock", "log", "opt", "run", "spool", "tmp")}
)
# Nor may anything inside these.
_SYSTEM_TREES = (
    *("/bin", "/boot", "/etc", "/lib", "/lib64", "/proc", "/sbin", "/sys"),
    *("/usr/bin", "/usr/lib", "/usr/lib64", "/usr/sbin", "/usr/local/bin", "/usr/local/sbin"),
)


def check_placement(spec: Spec, entries: list[MemberEntry], found: Findings) -> None:
    for entry in entries:
        _check_own_ports(spec, entry, found)
        for field in ("data_dir", "wal_dir"):
            _check_data_folder(spec, entry, field, found)
        _check_folders_together(entry, found)
        _check_reach_of_user(spec, entry, found)
    for first, second in itertools.combinations(entries, 2):
        if first.member.name.lower() == second.member.name.lower():
            message = f"differs from {first.keys['name']} only by letter case"
            found.mistake(second.keys["name"], message, "Rename one; their files would collide on some systems.")
    placed = [entry for entry in entries if not found.failed(entry.keys["address"], entry.keys["ssh"])]
    pairs = list(itertools.combinations(placed, 2))
    for first, second in pairs:
        if _share_host(first.member, second.member):
            _check_neighbours(first, second, found)
    if not all(_share_host(first.member, second.member) for first, second in pairs):
        for entry in placed:
            _check_reachable(entry, found)


def _share_host(first: Member, second: Member) -> bool:
    if first.ssh.rpartition("@")[2].lower() == second.ssh.rpartition("@")[2].lower():
        return True
    return first.address == second.address and not is_loopback(first.address)


def _check_reachable(entry: MemberEntry, found: Findings) -> None:
    for field, address in (("address", entry.member.address), ("listen", entry.member.listen)):
        if address and is_loopback(address):
            message = f"{quoted(address)} is loopback, which the members on other hosts cannot reach"
            found.mistake(entry.keys[field], message, "Use this host's address on the network that they share.")


def _ports(entry: MemberEntry, found: Findings) -> list[tuple[str, int]]:
    ports = [(field, getattr(entry.member, field)) for field in _PORTS]
    return [(field, port) for field, port in ports if port and not found.failed(entry.keys[field])]


def _check_own_ports(spec: Spec, entry: MemberEntry, found: Findings) -> None:
    for (first, port), (second, other) in itertools.combinations(_ports(entry, found), 2):
        if port != other:
            continue
        if (first, second) != ("client_port", "plaintext_port"):
            found.mistake(entry.keys[second], f"port {port} is also the member's {first}", "Give each its own port.")
        elif spec.version.line < (3, 5):
            message = "equals client_port, but etcd 3.4 cannot serve TLS and plaintext on one port"
            found.mistake(entry.keys[second], message, "Use another port, or upgrade to 3.5 first.")


def _check_data_folder(spec: Spec, entry: MemberEntry, field: str, found: Findings) -> None:
    member, keys = entry
    key, folder = keys[field], getattr(member, field)
    if folder is None or found.failed(key, keys["service"], keys["folder"]):
        return
    kept = {"install_dir": member.install_dir, "backup_dir": member.backup_dir, "the member's folder": member.folder}
    if member.ssh == LOCAL:
        kept |= {"the spec": spec.path, "your home folder": os.path.expanduser("~")}
    own_folder = f'Give the data a folder of its own, such as "{_EXAMPLES[field]}".'
    if _is_system_folder(folder):
        found.mistake(key, f"{quoted(folder)} is a system folder", own_folder)
    for what, path in kept.items():
        if path and holds(folder, path) and not found.failed(keys.get(what, key)):
            found.mistake(key, f"{quoted(folder)} holds {what}, which would be set aside with the data", own_folder)
    mount = member.require_mount if field == "data_dir" else member.require_wal_mount
    if mount and not holds(mount, folder) and not found.failed(key):
        message = f"{quoted(mount)} does not hold {field}, {quoted(folder)}"
        found.mistake(keys["require_mount"], message, f"Put `{field}` at or under the mount point.")


def _is_system_folder(folder: str) -> bool:
    return folder in _SYSTEM_FOLDERS or any(holds(tree, folder) for tree in _SYSTEM_TREES)


def _check_folders_together(entry: MemberEntry, found: Findings) -> None:
    member, keys = entry
    if member.home and _is_system_folder(member.home):
        message = f"{quoted(member.home)} is a system folder, and would be given to etcd's user"
        found.mistake(keys["home"], message, 'Use one of its own, such as "/var/etcd".')
    if member.backup_dir and holds(usual := layout_of(member).backup_dir, member.backup_dir):
        message = f"is in {quoted(usual)}, which becomes a link to it"
        found.mistake(keys["backup_dir"], message, "Name a folder elsewhere, or leave `backup_dir` out.")
    if found.failed(keys["data_dir"], keys["wal_dir"]):
        return
    if member.wal_dir and (
        holds(member.wal_dir, member.data_dir) or member.wal_dir.startswith(f"{member.data_dir}/member")
    ):
        message = f"{quoted(member.wal_dir)} overlaps the files in data_dir"
        found.mistake(keys["wal_dir"], message, "Give the log a folder of its own, or leave `wal_dir` out.")
    if member.require_wal_mount and not member.wal_dir:
        found.mistake(
            keys["require_mount"], "lists two volumes, but there is no wal_dir", "Name that of `data_dir` only."
        )


def _check_reach_of_user(spec: Spec, entry: MemberEntry, found: Findings) -> None:
    """etcd's user is given its data and home folders, and so could replace anything in them."""
    member, keys = entry
    if member.folder or found.failed(keys["service"], keys["install_dir"]):
        return
    layout = layout_of(member)
    trusted = [member.install_dir, layout.backup_dir, member.backup_dir, layout.lock, spec.watchdog.metrics_dir]
    trusted += [spec.backup.to, spec.backup.rclone_config]
    for field, folder in (("data_dir", member.data_dir), ("wal_dir", member.wal_dir), ("home", member.home)):
        for path in filter(None, trusted):
            if folder and holds(folder, path):
                message = f"{quoted(folder)} is given to etcd's user, and holds {quoted(path)}, which must be root's"
                found.mistake(keys[field], message, "Keep the two apart.")


def _check_neighbours(first: MemberEntry, second: MemberEntry, found: Findings) -> None:
    """Two members of one host. Mistakes go in the second's own table, where a different value would be written."""
    one, other, table = first.member, second.member, second.keys["name"]
    neighbour = f"member {quoted(one.name)} on the same host"
    taken = {port: field for field, port in _ports(first, found)}
    clashes = {field: port for field, port in _ports(second, found) if port in taken}
    if found.failed(f"{table}.address"):
        return
    if one.address == other.address and {"client_port", "peer_port"} <= clashes.keys():
        message = f"{quoted(other.address)} and its ports are also those of member {quoted(one.name)}"
        suggestion = "Give each member its own address, or its own client_port, peer_port and metrics_port."
        found.mistake(f"{table}.address", message, suggestion)
        return
    for field, port in clashes.items():
        suggestion = "Members of one host need ports of their own, even at different addresses."
        found.mistake(f"{table}.{field}", f"port {port} is also the {taken[port]} of {neighbour}", suggestion)
    if found.failed(*(entry.keys[field] for entry in (first, second) for field in ("service", "data_dir", "folder"))):
        return
    if one.service == other.service and "process" not in (one.supervisor, other.supervisor):
        message = f"{quoted(other.service)} is also the service of {neighbour}"
        found.mistake(f"{table}.service", message, 'Put service = "etcd-{name}" in [defaults].')
        if other.data_dir == f"/var/lib/{other.service}":
            return
    if other.config_dir and one.config_dir == other.config_dir:
        message = f"{quoted(other.config_dir)} is also the config_dir of {neighbour}"
        found.mistake(f"{table}.config_dir", message, "Give each its own.")
    if _data_dir_covers(one, other) or _data_dir_covers(other, one):
        apart = replace(other, wal_dir=None)
        field = "data_dir" if _data_dir_covers(one, apart) or _data_dir_covers(apart, one) else "wal_dir"
        message = f"{quoted(getattr(other, field))} overlaps the folders of {neighbour}"
        found.mistake(f"{table}.{field}", message, f'Give each its own, as in {field} = "{_EXAMPLES[field]}-{{name}}".')


def _data_dir_covers(one: Member, other: Member) -> bool:
    paths = filter(None, (*other.data_folders, other.install_dir, other.folder))
    return any(holds(folder, path) for path in paths for folder in one.data_folders)
