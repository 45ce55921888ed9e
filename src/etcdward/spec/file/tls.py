"""Resolve [tls], and each member's certificate files."""

from msgspec.structs import asdict, replace

from etcdward.protocol.certificates import USUAL_ROLES, CertificateFile
from etcdward.protocol.lifetimes import LEAF_SECONDS
from etcdward.protocol.version import Version
from etcdward.spec.file import values
from etcdward.spec.file.findings import Findings, child
from etcdward.spec.file.form import SpecFile
from etcdward.spec.file.form_security import MemberTlsTable, TlsTable
from etcdward.spec.file.security import resolve_secret
from etcdward.spec.layout import layout_of
from etcdward.spec.model import LOCAL, PREFIX_OF, ExternalFiles, Member, Tls

_SHORTEST_SECONDS = 30
_REQUIRED = ("ca", "cert", "key", "admin_cert", "admin_key")


def resolve_tls(form: SpecFile, members: list[Member], version: Version, base: str, found: Findings) -> Tls:
    table = form.tls
    ca_key = resolve_secret(table.ca_key, "tls.ca_key", base, found)
    if found.failed("tls.mode"):
        return Tls()
    if ca_key and table.mode != "auto":
        found.mistake("tls.ca_key", f'has no use in mode "{table.mode}"', 'Remove it, or set mode = "auto".')
    own_seconds, operators = (_lifetime(table, key, found) for key in ("lifetime", "operator_lifetime"))
    on_hosts, shared = table.files_on == "hosts", _given("tls", table) | _given("defaults.tls", form.defaults.tls)
    own = {name: _given(f"{child('members', name)}.tls", each.tls) for name, each in form.members.items()}
    if table.mode != "external":
        keys = [key for given in (shared, *own.values()) for key, _ in given.values()]
        for key in [*keys, *(["tls.files_on"] if on_hosts else [])]:
            found.mistake(key, f'has no use in mode "{table.mode}"', 'Set mode = "external", or remove it.')
        return Tls(
            table.mode,
            ca_key,
            None,
            table.client_auth,
            lifetime=own_seconds,
            operator_seconds=operators or LEAF_SECONDS,
        )
    start = None if on_hosts and any(member.ssh != LOCAL for member in members) else base
    files = {m.name: _files(shared | own[m.name], on_hosts, version, start, found) for m in members}
    first = next(iter(files.values()), None) or _files(shared, on_hosts, version, start, found)
    named = tuple((name, _named(each, name)) for name, each in files.items())
    for member in members:
        own_files = files[member.name]
        ours = {*map(layout_of(member).leaf, PREFIX_OF), layout_of(member).token_key}
        for key, path in (shared | own[member.name]).values():
            if on_hosts and path.replace("{name}", member.name) in ours:
                suggestion = "Give the file another name, or give the members another `config_dir`."
                found.mistake(key, "is where etcdward keeps a file of its own", suggestion)
        if on_hosts and member.monit_path and own_files.admin_cert != own_files.admin_key:
            found.mistake(
                "tls.admin_key", "must be in the file of admin_cert, for monit_path", "Or remove `monit_path`."
            )
    return Tls("external", None, first, table.client_auth, on_hosts, named)


def _given(key: str, table: TlsTable | MemberTlsTable | None) -> dict[str, tuple[str, str]]:
    """By name: where each path was written, and the path."""
    written = ((name, getattr(table, name, None)) for name in ExternalFiles.__struct_fields__)
    return {name: (f"{key}.{name}", text) for name, text in written if text is not None}


def _files(
    given: dict[str, tuple[str, str]], on_hosts: bool, version: Version, base: str | None, found: Findings
) -> ExternalFiles:
    files = {name: values.path(text, key, found, base) for name, (key, text) in given.items()}
    for name, partner in (("peer_cert", "peer_key"), ("peer_key", "peer_cert")):
        if name in given and partner not in given:
            found.warn(f"tls.{partner}", f"is left to its default although {name} is set", "Check that they match.")
    for prefix in ("client_", "peer_client_", *(["admin_"] if on_hosts else [])):
        for name, partner in ((f"{prefix}cert", f"{prefix}key"), (f"{prefix}key", f"{prefix}cert")):
            if name in given and partner not in given:
                found.mistake(f"tls.{partner}", f"is missing, and {name} needs it", "Give the path of the PEM file.")
        if (
            "client" in prefix
            and f"{prefix}cert" in given
            and version.line == (3, 4)
            and not found.failed("etcd.version")
        ):
            suggestion = "Upgrade first, or have the member's certificate issued with clientAuth too."
            found.mistake(given[f"{prefix}cert"][0], "needs etcd 3.5 or later", suggestion)
    for part in ("cert", "key"):
        if f"client_{part}" in files and "peer_cert" not in given:
            files.setdefault(f"peer_client_{part}", files[f"client_{part}"])
        if on_hosts:
            files.setdefault(f"admin_{part}", files.get(f"client_{part}", files.get(part, "")))
    for name in (name for name in _REQUIRED if name not in files):
        found.mistake(f"tls.{name}", 'is missing, and mode "external" needs it', "Give the path of the PEM file.")
        files[name] = ""
    return ExternalFiles(**{f"peer_{name}": files[name] for name in ("ca", "cert", "key")} | files)


def _named(files: ExternalFiles, name: str) -> ExternalFiles:
    return replace(files, **{key: path.replace("{name}", name) for key, path in asdict(files).items() if path})


def with_certificate_files(member: Member, tls: Tls) -> Member:
    files = dict(tls.files).get(member.name)
    if files is None:
        return member
    if tls.on_hosts:
        return replace(member, certificate_files=files.leaves, ca_files=tuple(dict.fromkeys((files.ca, files.peer_ca))))
    paths = {each.role: layout_of(member).leaf(each.role) for each in files.leaves if each.role not in USUAL_ROLES}
    return replace(member, certificate_files=tuple(CertificateFile(role, path, path) for role, path in paths.items()))


def _lifetime(table: TlsTable, name: str, found: Findings) -> int | None:
    if (text := getattr(table, name)) is None:
        return None
    seconds = values.seconds(text, key := f"tls.{name}", found)
    if table.mode != "auto":
        found.warn(key, f'has no effect in mode "{table.mode}"', "Remove it.")
    elif seconds and not _SHORTEST_SECONDS <= seconds <= 3650 * 86400:
        found.mistake(key, "must be from 30 seconds to ten years", 'Write it like "90d".')
    elif name == "lifetime" and 0 < seconds < 7 * 86400:
        found.warn(key, "leaves little time to act if a renewal fails", 'Use "90d" unless you are testing.')
    return seconds
