"""The folders, links and trust bundles of a host. Writing any of them disturbs no running member."""

from functools import lru_cache
from hashlib import sha256

import msgspec
from msgspec.structs import replace

from etcdward.core.record import Authority, Record, RunConfig
from etcdward.protocol.certificates import Certificate, LeafRole
from etcdward.protocol.site import DER, PROGRAMS, Entry
from etcdward.spec.layout import layout_of
from etcdward.spec.model import Member
from etcdward.spec.version_rules import has_etcdutl


@lru_cache(maxsize=256)
def folders(member: Member) -> tuple[Entry, ...]:
    layout = layout_of(member)
    entries = [
        Entry(layout.config_dir, "folder", 0o755, layout.root, layout.root),
        Entry(layout.pki_dir, "folder", 0o750, layout.root, layout.user),
    ]
    if member.home and member.home != member.data_dir:
        entries.append(Entry(member.home, "folder", 0o755, layout.user, layout.user))
    return tuple(entries)


def data_folder(member: Member) -> Entry:
    layout = layout_of(member)
    return Entry(member.data_dir, "folder", 0o700, layout.user, layout.user)


def wal_folder(member: Member) -> Entry | None:
    return replace(data_folder(member), path=member.wal_dir) if member.wal_dir else None


@lru_cache(maxsize=256)
def links(config: RunConfig) -> tuple[Entry, ...]:
    layout = layout_of(config.member)
    release = layout.release_dir(config.version, config.arch)
    programs = PROGRAMS if has_etcdutl(config.version) else PROGRAMS[:2]
    return tuple(Entry(layout.link_prefix + name, "link", text=f"{release}/{name}") for name in programs)


def bundle_text(trust: tuple[Certificate, ...]) -> str:
    return "".join(certificate.pem for certificate in sorted(trust, key=lambda c: c.fingerprint))


@lru_cache(maxsize=64)
def bundle_name(trust: tuple[Certificate, ...]) -> str:
    """etcd reads its CAs once. With the hash in the name, its command line shows which ones it read."""
    return f"trust-{sha256(bundle_text(trust).encode()).hexdigest()[:16]}.crt"


def bundle(member: Member, trust: tuple[Certificate, ...]) -> Entry:
    layout = layout_of(member)
    return Entry(f"{layout.pki_dir}/{bundle_name(trust)}", "file", 0o644, layout.root, layout.root, bundle_text(trust))


def leaf_file(member: Member, role: LeafRole, text: str | None = None) -> Entry:
    layout = layout_of(member)
    if role == "admin":
        return private_file(member, layout.leaf(role), text)
    return Entry(layout.leaf(role), "file", 0o640 if layout.user else 0o600, layout.root, layout.user, text)


def private_file(member: Member, path: str, text: str | None = None) -> Entry:
    root = layout_of(member).root
    return Entry(path, "file", 0o600, root, root, text)


def ca_key_file(member: Member, ca: Certificate, text: str | None = None) -> Entry:
    return private_file(member, layout_of(member).ca_key(ca.fingerprint), text)


def record_file(member: Member, record: Record) -> Entry:
    text = msgspec.json.format(msgspec.json.encode(record), indent=1).decode()
    return private_file(member, layout_of(member).record, f"{text}\n")


def revocation_name(authority: Authority | None) -> str | None:
    """etcd reads the list at each handshake. A new name makes it restart, which ends the connections that are open."""
    return (
        f"revoked-{sha256(repr(authority.revoked).encode()).hexdigest()[:16]}{DER}"
        if authority and authority.revoked
        else None
    )
