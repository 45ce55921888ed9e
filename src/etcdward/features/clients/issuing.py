"""Certificates and endpoints for clients, the operator's own shell among them."""

from pathlib import Path

from etcdward.core.cluster.situation import Situation
from etcdward.core.folders import state_folder
from etcdward.core.hosts.agents import CALL_SECONDS, Agents
from etcdward.core.record import Authority
from etcdward.core.reports import ClientFiles
from etcdward.core.service.host import bundle_text
from etcdward.errors import FailedError, RefusedError, UsageError
from etcdward.features.tls import revoking
from etcdward.protocol.certificates import Issued
from etcdward.protocol.lifetimes import LEAF_SECONDS
from etcdward.protocol.site import ADMIN_USER, COMMON_NAMES
from etcdward.spec.secrets import write_private


def endpoints(s: Situation) -> tuple[str, ...]:
    """Of the voters: a learner turns clients away."""
    scheme = "http" if s.spec.tls.mode == "off" else "https"
    found = []
    for peer in s.voters:
        key = s.host_of(peer)
        # A member that is not yet taken over has a process, but no configuration of ours.
        current = (s.current(key) or s.facts[key].process) if key and key in s.facts else None
        advertised = current.flag("advertise-client-urls") if current else None
        if advertised:
            found.append(advertised.split(",")[0])
        elif peer.member:
            found.append(peer.member.url(scheme, peer.member.client_port, peer.member.client_address))
    return tuple(found)


def _authority(s: Situation) -> Authority:
    if s.spec.tls.external:
        remedy = "Ask your own CA for the certificate. To see what to ask for, and the client's settings, add --for."
        raise UsageError('tls.mode is "external", so etcdward has no CA', remedy)
    if s.spec.tls.mode != "auto":
        raise UsageError(f'tls.mode is "{s.spec.tls.mode}", so etcdward has no CA', 'Set tls.mode = "auto" and apply.')
    if s.trust.authority is None:
        raise RefusedError("the cluster has no CA yet", "Run `etcdward apply` first.")
    return s.trust.authority


def files_in(s: Situation, folder: Path, stem: str) -> ClientFiles:
    return ClientFiles(endpoints(s), str(folder / "ca.crt"), str(folder / f"{stem}.crt"), str(folder / f"{stem}.key"))


def write_cas(s: Situation, folder: Path) -> Path:
    write_private(folder / "ca.crt", bundle_text(s.trust.wanted["client"]))
    return folder / "ca.crt"


def _issue(agents: Agents, s: Situation, folder: Path, name: str | None, common_name: str | None) -> ClientFiles:
    """With no `name`, for the operator. It is listed on the hosts before it exists here, so that it can be revoked."""
    from etcdward.core.x509 import pki
    from etcdward.features.tls.keyring import Keyring

    authority, author, stem = _authority(s), agents.world.author(), name or "admin"
    ca_key, seconds = Keyring(agents).get(s, authority.signer), LEAF_SECONDS if name else s.spec.tls.operator_seconds
    pem, key = pki.issue(common_name, (), authority, ca_key, s.hosts_time, seconds)
    made = pki.read_certificates(pem)[0]
    entry = Issued(
        name or author,
        "issued" if name else "env",
        pki.serial_of(pem),
        common_name,
        made.fingerprint,
        made.not_before,
        made.not_after,
        author,
    )
    listed = share_list(agents, s, entry)
    # In an outage, an administrator needs a way in more than a record of it.
    if name and not listed:
        raise FailedError("no host could note the certificate, so it was not issued", "See `etcdward status`.")
    write_private(folder / f"{stem}.key", key)
    write_private(folder / f"{stem}.crt", pem)
    write_cas(s, folder)
    return files_in(s, folder, stem)


def check_name(name: str) -> None:
    if not (0 < len(name.encode()) <= 64 and name.isprintable()) or "/" in name or name.startswith(".") or name == "ca":
        raise UsageError(f"{name!r} cannot name a certificate", 'Use up to 64 bytes, with no "/", other than "ca".')
    if name in COMMON_NAMES.values():
        raise UsageError(f"{name} is a name that etcdward's own certificates use", "Choose another name.")


def issue_for_client(agents: Agents, s: Situation, name: str, folder: Path, with_common_name: bool) -> ClientFiles:
    check_name(name)
    return _issue(agents, s, folder.absolute(), name, name if with_common_name else None)


def operator_files(agents: Agents, s: Situation) -> ClientFiles:
    """Made once and kept, for as long as the CA is the same and the certificate has life left."""
    external, urls = next((files for _, files in s.spec.tls.files), None), endpoints(s)
    if not any(url.startswith("https") for url in urls):
        return ClientFiles(urls)
    folder = state_folder() / f"{s.spec.name}-{s.cluster.token[:12] if s.cluster else ''}"
    if s.spec.tls.on_hosts:
        return ClientFiles(urls, str(write_cas(s, folder)))
    if external:
        return ClientFiles(urls, external.ca, external.admin_cert, external.admin_key)
    from etcdward.core.x509 import pki

    authority, trust = _authority(s), s.trust.wanted["client"]
    certificate, key = (
        path.read_text() if path.exists() else "" for path in (folder / "admin.crt", folder / "admin.key")
    )
    leaf = pki.read_leaf(certificate, frozenset(trust))
    current = leaf and leaf.issuer == authority.signer.fingerprint and not leaf.certificate.due(s.hosts_time)
    current = leaf and current and not leaf.certificate.outlasts(s.spec.tls.operator_seconds)
    if not (leaf and current and pki.key_of(leaf.certificate, key)) or pki.serial_of(certificate) in authority.revoked:
        return _issue(agents, s, folder, None, ADMIN_USER)
    write_cas(s, folder)
    return files_in(s, folder, "admin")


def share_list(agents: Agents, s: Situation, *new: Issued) -> bool:
    """Give the list of clients' certificates to each host that lacks some of it. True if one took it."""
    whole = (*revoking.issued(s), *new)
    lacking = [key for key, facts in s.facts.items() if s.record(key) and not set(whole) <= set(facts.issued)]
    return bool(agents.ask_each(lacking, CALL_SECONDS, lambda agent: agent.note_issued(whole)))
