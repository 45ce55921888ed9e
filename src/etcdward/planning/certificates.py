"""The CA, the members' certificates, and their renewal and rotation."""

import re
from ipaddress import ip_address

from msgspec.structs import replace

from etcdward.model.certificate import PEER_NAME, Leaf, LeafOrder, LeafRole
from etcdward.model.layout import layout_of
from etcdward.model.observation import Facts
from etcdward.model.outcomes import Blocked, Do, Outcome
from etcdward.model.record import Authority
from etcdward.model.spec import ADMIN_USER, Member
from etcdward.model.steps import (
    CopyAuthorityKey,
    CreateAuthority,
    InstallCertificates,
    IssueCertificates,
    RewriteRecord,
    Step,
    WithdrawAuthorityKey,
    WriteFiles,
)
from etcdward.planning.goal import Goal
from etcdward.planning.identity import unreachable_host
from etcdward.planning.records import wanted_charter, wanted_record
from etcdward.planning.trust import PORT_OF
from etcdward.render import host


def tls_stays_on(s: Goal) -> Blocked | None:
    secured = any((launch := s.current(key)) and launch.flag("cert-file") for key in s.facts if s.seat_on(key))
    secured = secured or any(seat.peer_url.startswith("https") for seat in s.seats)
    if s.spec.tls.mode == "off" and secured and not s.unfounded:
        remedy = "Put tls.mode back. For clients that cannot use TLS, set `plaintext_port`."
        return Blocked("the cluster uses TLS, and etcdward does not turn it off again", remedy)
    return None


def keep_authority(s: Goal) -> Outcome | None:
    if s.spec.tls.mode != "auto":
        return None
    authority = s.trust.authority
    # Until the old CA is dropped, asking again for a rotation resumes the one under way.
    rotate = s.request.rotate == "begin" and authority is not None and not authority.retiring
    # A member that knows only a retired CA is mended first: it could not join members that are between two others.
    mendable = authority is not None and (s.spec.tls.ca_key or _key_is_held(s, authority))
    if authority is None or (rotate and not s.done(CreateAuthority) and not (mendable and s.trust.lags)):
        key = s.present[0][0].name
        # When the user's own certificates give way to ours, their CAs stay trusted until the rotation is finished.
        inherited = s.trust.trusted_now("client")
        step = CreateAuthority(key, wanted_record(s, key, wanted_charter(s)), authority, inherited)
        return unreachable_host(s) or Do((step,))
    return None


def finish_rotation(s: Goal) -> Outcome | None:
    authority = s.trust.authority
    if authority and s.spec.tls.mode == "external":
        # Its key has no more use on the hosts, and a later return to "auto" must pause for clients like the first.
        charter, reason = wanted_charter(s, authority=None), "give up etcdward's own CA"
    elif authority and authority.retiring and s.request.rotate == "finish":
        charter, reason = wanted_charter(s, authority=replace(authority, retiring=(), bridge=None)), "drop the old CA"
    else:
        return None
    return Do(tuple(RewriteRecord(m.name, wanted_record(s, m.name, charter), reason) for m, _ in s.present))


def authority_key(s: Goal, member: Member, facts: Facts) -> list[Step]:
    authority = s.trust.authority
    if authority is None or s.spec.tls.mode != "auto":
        return []
    path = layout_of(member).ca_key(authority.signer.fingerprint)
    if s.spec.tls.ca_key:
        return [WithdrawAuthorityKey(member.name, authority)] if path in facts.files else []
    if path in facts.files:
        unmet = s.unmet(member.name, (host.private_file(member, path),))
        return [WriteFiles(member.name, unmet)] if unmet else []
    # If every copy is lost, a rotation is the way out and must not be held up.
    copies = _key_is_held(s, authority) or s.request.rotate != "begin"
    return [CopyAuthorityKey(member.name, authority)] if copies else []


def _key_is_held(s: Goal, authority: Authority) -> bool:
    paths = {key: layout_of(s.hosts[key].member).ca_key(authority.signer.fingerprint) for key in s.facts}
    return any(path in s.facts[key].files for key, path in paths.items())


def keep_certificates(s: Goal) -> Outcome | None:
    """etcd reads its certificate at every handshake, so none of this needs a restart, or even a running etcd."""
    if not s.trust.wanted["client"]:
        return None
    steps: list[Step] = []
    for member, facts in s.present:
        if member.name in s.replaced and not s.request.rebuild:
            continue
        entries = [host.bundle(member, trust) for trust in dict.fromkeys(s.trust.wanted.values())]
        owner = (s.current(member.name) or s.desired[member.name]).member
        entries += [host.leaf_file(owner, role) for role in PORT_OF if role in facts.leaves]
        unmet = s.unmet(member.name, tuple(entries))
        if unmet:
            steps.append(WriteFiles(member.name, unmet))
        if s.request.targets and member.name not in s.request.targets:
            continue
        if s.request.external:
            steps += _own_certificates(s, member, facts, s.request.external.leaves[member.name])
        elif s.trust.authority:
            steps += _issued_certificates(s, member, facts, s.trust.authority)
    return Do(tuple(steps)) if steps else None


def _own_certificates(s: Goal, member: Member, facts: Facts, own: dict[str, Leaf]) -> list[Step]:
    roles = tuple(
        role
        for role in PORT_OF
        if (role not in facts.leaves or facts.leaves[role].certificate != own[role].certificate)
        and s.trust.may_install(role, facts.leaves.get(role), own[role].signed_by, own[role].certificate.common_name)
    )
    return [InstallCertificates(member.name, roles)] if roles else []


def _issued_certificates(s: Goal, member: Member, facts: Facts, authority: Authority) -> list[Step]:
    signer = authority.signer.fingerprint
    due = {}
    for order in _orders(s, member, facts):
        old = facts.leaves.get(order.role)
        reason = _why_reissue(s, member, old, order, signer)
        if reason and s.trust.may_install(order.role, old, frozenset([signer]), order.common_name):
            due[order] = reason
    reasons = ", ".join(dict.fromkeys(due.values()))
    return [IssueCertificates(member.name, tuple(due), authority, reasons)] if due else []


def _orders(s: Goal, member: Member, facts: Facts) -> list[LeafOrder]:
    current = s.current(member.name)
    listen = [member.listen] if member.listen and not ip_address(member.listen).is_unspecified else []
    # The old address stays until the member has moved; the loopback names are for clients on the host itself.
    names = [member.address, *([current.member.address] if current else []), *listen, *member.sans]
    names += filter(None, [member.client_address])
    names += ["localhost", "127.0.0.1", "::1"]
    # etcd checks a peer's certificate against the address that its connection comes from.
    peer_names = [*names, *facts.machine.sources]
    return [
        LeafOrder("server", f"{ADMIN_USER}-server", tuple(dict.fromkeys(names))),
        LeafOrder("peer", PEER_NAME, tuple(dict.fromkeys(peer_names))),
        LeafOrder("admin", ADMIN_USER),
    ]


def _why_reissue(s: Goal, member: Member, old: Leaf | None, order: LeafOrder, signer: str) -> str | None:
    if old is None:
        return "new"
    if old.issuer != signer or old.certificate.common_name != order.common_name:
        return "new CA"
    if old.certificate.due(s.observation.now):
        return "expired" if old.certificate.not_after <= s.observation.now else "near expiry"
    if not set(order.sans) <= set(old.certificate.sans):
        return "new names"
    return "on request" if s.request.renew and not s.done(IssueCertificates, member.name) else None


def newcomers_accepted(s: Goal) -> bool:
    """A new member's certificate comes from the newest CA, which running members may not trust yet."""
    role: LeafRole = "peer"
    leaves = (facts.leaves.get(role) for member, facts in s.present if not s.seat_on(member.name))
    return all(s.trust.accepted_everywhere(role, f.signed_by, f.certificate.common_name) for f in leaves if f)


def unused_files(s: Goal, member: Member, facts: Facts) -> list[str]:
    layout, authority = layout_of(member), s.trust.authority
    used = {host.bundle(member, trust).path for trust in s.trust.wanted.values()}
    if authority:
        used.add(layout.ca_key(authority.signer.fingerprint))
    # The folder may hold the user's own files too, with names such as ca-key.pem.
    ours = re.compile(re.escape(layout.pki_dir) + r"/(ca-[0-9a-f]{16}\.key|trust-[0-9a-f]{16}\.crt)")
    return [path for path in facts.files if ours.fullmatch(path) and path not in used]
