"""Resolve one member from its own table and [defaults]."""

import os
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from msgspec.structs import asdict

from etcdward.protocol.limits import Flags
from etcdward.spec.file import values
from etcdward.spec.file.findings import Findings, child, quoted
from etcdward.spec.file.flags import Flag, check_timing, resolve_flags
from etcdward.spec.file.form import SpecFile
from etcdward.spec.file.form_member import PodTable
from etcdward.spec.model import LOCAL, Member, Pod

_LABEL = r"[A-Za-z0-9]([A-Za-z0-9._-]{0,61}[A-Za-z0-9])?"
_DOMAIN = r"[a-z0-9]([a-z0-9-]*[a-z0-9])?(\.[a-z0-9]([a-z0-9-]*[a-z0-9])?)*"
_LABEL_RULE = 'Use up to 63 letters, digits, "-", "_" and ".", with a letter or digit at each end.'


class MemberEntry(NamedTuple):
    """A member, and the key path at which each of its values was written, or would be."""

    member: Member
    keys: dict[str, str]


def _service(text: str, key: str, found: Findings) -> str:
    if text.endswith(".service"):
        found.mistake(key, 'ends in ".service"', "Leave that out; the name is also used for folders and logs.")
    return values.safe_name(text, key, found)


def _image(text: str, key: str, found: Findings) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._:/@\[\]-]*", text.replace("{version}", "0")) or "://" in text:
        found.mistake(key, "is not an image's name", 'Write it like "registry.example/etcd:v{version}".')
    return text


def _monit_path(text: str, key: str, found: Findings) -> str:
    if not re.fullmatch(r"/[A-Za-z0-9/._~?=&-]*", text):
        found.mistake(key, "is not a plain URL path", 'Write it like "/v2/keys/", with letters, digits and /._~?=&-.')
    return text


def _sans(names: list[str], key: str, found: Findings) -> tuple[str, ...]:
    return tuple(dict.fromkeys(values.certificate_name(name, f"{key}[{at}]", found) for at, name in enumerate(names)))


def _client_listen(ips: list[str], key: str, found: Findings) -> tuple[str, ...]:
    return tuple(dict.fromkeys(values.listen_address(ip, f"{key}[{at}]", found) for at, ip in enumerate(ips)))


def _config_dir(text: str, key: str, found: Findings) -> str:
    """Units, scripts and monit's checks name files in it, and root runs one of them."""
    if not re.fullmatch(r"/etc(/[A-Za-z0-9_][A-Za-z0-9._-]*){2,}/?", text):
        suggestion = 'Write it like "/etc/etcdward/etcd", with letters, digits, "-", "_" and ".".'
        found.mistake(key, f"{quoted(text)} is not a plain path of a folder two levels inside /etc", suggestion)
    return text.rstrip("/")


def _environment(given: dict[str, str], key: str, found: Findings) -> Flags:
    for name in given:
        if name.upper().endswith("_PROXY"):
            suggestion = "For a proxy on the way to the backups, use backup.environment."
            found.mistake(child(key, name), "would send the members' traffic through a proxy", suggestion)
        elif name.startswith("ETCD_"):
            found.mistake(child(key, name), "would set a flag of etcd", "Put the flag in `flags`.")
        elif name != name.upper() or re.fullmatch(r"ETCDWARD_.*|DAEMON(_ARGS)?|REQUIRE_MOUNT|PATH|IFS", name):
            suggestion = "Use another name, in capital letters."
            found.mistake(child(key, name), "could change the script that starts etcd", suggestion)
    return values.environment(given, key, found)


def _pod(table: PodTable, key: str, found: Findings) -> Pod:
    """The kubelet passes over a manifest that it finds invalid, which would stop the member."""
    for field, pairs in (("labels", table.labels), ("annotations", table.annotations)):
        for name, value in pairs.items():
            if not re.fullmatch(rf"({_DOMAIN}/)?{_LABEL}", name) or len(name) > 253:
                found.mistake(child(f"{key}.{field}", name), "is not a name that Kubernetes allows", _LABEL_RULE)
            elif field == "labels" and not re.fullmatch(f"({_LABEL})?", value):
                found.mistake(child(f"{key}.{field}", name), f"{quoted(value)} cannot be a label's value", _LABEL_RULE)
    mounts = (values.path(path, f"{key}.mounts[{at}]", found, None) for at, path in enumerate(table.mounts))
    return Pod(
        tuple(sorted(table.labels.items())), tuple(sorted(table.annotations.items())), tuple(dict.fromkeys(mounts))
    )


# A key that is in none of these goes into the Member as it was read.
_CLEANERS: dict[str, Callable[[Any, str, Findings], Any]] = {
    "address": values.address,
    "ssh": values.ssh_destination,
    "listen": values.listen_address,
    "client_address": values.address,
    "client_listen": _client_listen,
    "config_dir": _config_dir,
    "sans": _sans,
    "service": _service,
    "user": values.system_user,
    "image": _image,
    "monit_path": _monit_path,
    "environment": _environment,
    "pod": _pod,
}
_HOST_PATHS = (
    "data_dir",
    "wal_dir",
    "require_mount",
    "require_wal_mount",
    "install_dir",
    "backup_dir",
    "home",
    "folder",
)
_TAKES_NAME = ("data_dir", "wal_dir", "service")


def resolve_members(form: SpecFile, base: str, found: Findings) -> list[MemberEntry]:
    auto_tls = form.tls.mode == "auto" and not found.failed("tls.mode")
    shared = resolve_flags(form.etcd.flags, "etcd.flags", found, auto_tls=auto_tls)
    shared |= resolve_flags(form.defaults.flags or {}, "defaults.flags", found, auto_tls=auto_tls)
    entries = []
    for name, table in form.members.items():
        own = resolve_flags(table.flags or {}, f"{child('members', name)}.flags", found, auto_tls=auto_tls)
        entries.append(_member(name, form, shared | own, base, found))
    return entries


def _member(name: str, form: SpecFile, flags: dict[str, Flag], base: str, found: Findings) -> MemberEntry:
    given, keys = _merge(name, form, found)
    given.pop("tls", None)
    if "address" not in given:
        found.mistake(keys["address"], "is missing", 'Write it like address = "10.0.0.1".')
    for field in _TAKES_NAME:
        if field in given:
            given[field] = given[field].replace("{name}", "name" if found.failed(keys["name"]) else name)
    for field, clean in _CLEANERS.items():
        if field in given:
            given[field] = clean(given[field], keys[field], found)
    address = given.setdefault("address", "")
    if "ssh" not in given and address == LOCAL:
        found.mistake(keys["address"], '"local" is not an address', 'For this machine, write "127.0.0.1".')
    given.setdefault("ssh", LOCAL if values.is_loopback(address) else address)
    # While it is unknown where the member runs, a relative path is not known to be wrong.
    local = given["ssh"] == LOCAL or found.failed(keys["address"], keys["ssh"])
    _split_mounts(given, keys, found)
    _resolve_paths(given, keys, base if local else None, found)
    if given.get("supervisor") == "process":
        _place_in_folder(name, given, keys, os.path.join(base, ".etcdward", form.name) if local else None, found)
    elif given.pop("folder", None) and not found.failed(keys["supervisor"]) and not _folder_is_for_others(form, keys):
        found.mistake(keys["folder"], 'is only for supervisor "process"', "Use `data_dir` and `install_dir`.")
    given.setdefault("data_dir", f"/var/lib/{given.get('service', 'etcd')}")
    _match_mounts(given)
    check_timing(flags, found)
    given["flags"] = tuple(sorted((flag, value) for flag, (value, _) in flags.items()))
    return MemberEntry(Member(name=name, **given), keys)


def _merge(name: str, form: SpecFile, found: Findings) -> tuple[dict[str, Any], dict[str, str]]:
    key, defaults = child("members", name), asdict(form.defaults)
    given, keys = {}, {"name": key}
    for field, own in asdict(form.members[name]).items():
        has_default = defaults[field] is not None or found.failed(f"defaults.{field}")
        inherits = own is None and has_default and not found.failed(f"{key}.{field}")
        keys[field] = f"defaults.{field}" if inherits else f"{key}.{field}"
        if (value := defaults[field] if inherits else own) is not None:
            given[field] = value
    values.safe_name(name, key, found)
    if name == "throwaway":
        found.mistake(key, "is the name of the etcd that checks backups", "Choose another name.")
    return given, keys


def _split_mounts(given: dict[str, Any], keys: dict[str, str], found: Findings) -> None:
    key = keys["require_wal_mount"] = keys["require_mount"]
    if isinstance(mounts := given.get("require_mount"), list):
        if len(mounts) > 2:
            found.mistake(key, f"lists {len(mounts)} volumes", "List those of `data_dir` and `wal_dir`.")
        del given["require_mount"]
        given.update(zip(("require_mount", "require_wal_mount"), mounts, strict=False))


def _match_mounts(given: dict[str, Any]) -> None:
    """They may be written in either order, and a single one may be the log's."""
    first, second, wal_dir = given.get("require_mount"), given.get("require_wal_mount"), given.get("wal_dir")
    if first and wal_dir and values.holds(first, wal_dir) and not values.holds(first, given["data_dir"]):
        given["require_mount"], given["require_wal_mount"] = second, first


def _resolve_paths(given: dict[str, Any], keys: dict[str, str], base: str | None, found: Findings) -> None:
    for field in _HOST_PATHS:
        if field not in given:
            continue
        if placeholder := re.search(r"\{\w*\}", given[field]):
            suggestion = "Only {name} is filled in, and only in `data_dir`, `wal_dir` and `service`."
            found.mistake(keys[field], f"{quoted(placeholder[0])} stands for nothing here", suggestion)
        given[field] = values.path(given[field], keys[field], found, base)


def _folder_is_for_others(form: SpecFile, keys: dict[str, str]) -> bool:
    supervisors = [table.supervisor or form.defaults.supervisor for table in form.members.values()]
    return keys["folder"] == "defaults.folder" and "process" in supervisors


def _place_in_folder(
    name: str, given: dict[str, Any], keys: dict[str, str], default: str | None, found: Findings
) -> None:
    folder = given.get("folder", default)
    if folder is None:
        message = 'is missing, and supervisor "process" needs it on a host reached over SSH'
        found.mistake(keys["folder"], message, "Give an absolute path that the SSH user can write to.")
        folder = "/unknown"
    elif not folder.isprintable():
        found.mistake(keys["folder"], f"{quoted(folder)} holds a control character", "Use a folder with a plain name.")
    if name.lower() == "releases":
        found.mistake(keys["name"], "is the name of the folder that holds etcd's releases", "Choose another name.")
    if "config_dir" in given:
        found.mistake(keys["config_dir"], 'has no use with supervisor "process"', "Remove it, and use `folder`.")
    given["folder"] = os.path.join(folder, name)
    given.setdefault("data_dir", os.path.join(folder, name, "data"))
    given.setdefault("install_dir", os.path.join(folder, "releases"))
