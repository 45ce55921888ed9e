"""The CA, the members' certificates, and their renewal and rotation."""

import re
from ipaddress import ip_address

from msgspec.structs import replace

from etcdward.core.certificate import LEAST_SKEW_SECONDS, PEER_NAME
from etcdward.core.cluster.identity import unreachable_host
from etcdward.core.cluster.records import wanted_cluster_record, wanted_record
from etcdward.core.cluster.situation import Situation
from etcdward.core.cluster.trust import PORT_OF
from etcdward.core.observation import Facts
from etcdward.core.outcomes import Blocked, Do, Outcome
from etcdward.core.record import Authority
from etcdward.core.service import host
from etcdward.core.step import Step
from etcdward.core.steps import RewriteRecord, WriteFiles
from etcdward.core.times import timestamp
from etcdward.features.tls.steps import (
    CopyAuthorityKey,
    CreateAuthority,
    InstallCertificates,
    IssueCertificates,
    LeafOrder,
    WithdrawAuthorityKey,
)
from etcdward.protocol.certificates import DIALS_FOR, Certificate, Leaf
from etcdward.protocol.lifetimes import backdating
from etcdward.protocol.site import ADMIN_USER, CA_FILE, COMMON_NAMES
from etcdward.spec.layout import layout_of, leaf_files
from etcdward.spec.model import Member


def tls_stays_on(s: Situation) -> Blocked | None:
    secured = any((config := s.current(key)) and config.flag("cert-file") for key in s.facts if s.peer_on(key))
    secured = secured or any(peer.peer_url.startswith("https") for peer in s.peers)
    if s.spec.tls.mode == "off" and secured and not s.unfounded:
        remedy = "Put tls.mode back. For clients that cannot use TLS, set `plaintext_port`."
        return Blocked("the cluster uses TLS, and etcdward does not turn it off again", remedy)
    return None


def keep_authority(s: Situation) -> Outcome | None:
    if s.spec.tls.mode != "auto":
        return None
    authority = s.trust.authority
    # Until the old CA is dropped, asking again for a rotation resumes the one under way.
    rotate = s.request.rotate == "begin" and authority is not None and not authority.retiring
    # A member that knows only a retired CA is mended first: it could not join members that are between two others.
    if authority is None or (rotate and not s.done(CreateAuthority) and not (can_issue(s) and s.trust.lags)):
        key = s.present[0][0].name
        # When the user's own certificates give way to ours, their CAs stay trusted until the rotation is finished.
        inherited = s.trust.trusted_now("client")
        step = CreateAuthority(key, wanted_record(s, key, wanted_cluster_record(s)), authority, inherited)
        return unreachable_host(s) or Do((step,))
    return None


def finish_rotation(s: Situation) -> Outcome | None:
    authority = s.trust.authority
    if authority and s.spec.tls.mode == "external":
        # Its key has no more use on the hosts, and a later return to "auto" must pause for clients like the first.
        cluster, reason = wanted_cluster_record(s, authority=None), "give up etcdward's own CA"
    elif authority and authority.retiring and s.request.rotate == "finish":
        cluster, reason = (
            wanted_cluster_record(s, authority=replace(authority, retiring=(), bridge=None)),
            "drop the old CA",
        )
    else:
        return None
    return Do(tuple(RewriteRecord(m.name, wanted_record(s, m.name, cluster), reason) for m, _ in s.present))


def authority_key(s: Situation, member: Member, facts: Facts) -> list[Step]:
    authority = s.trust.authority
    if authority is None or s.spec.tls.mode != "auto":
        return []
    path = layout_of(member).ca_key(authority.signer.fingerprint)
    if s.spec.tls.ca_key:
        return [WithdrawAuthorityKey(member.name, authority)] if path in facts.files and not s.request.repair else []
    if path in facts.files:
        unmet = s.unmet(member.name, (host.private_file(member, path),))
        return [WriteFiles(member.name, unmet)] if unmet else []
    # If every copy is lost, a rotation is the way out and must not be held up.
    copies = _key_is_held(s, authority) or not (s.request.rotate == "begin" or s.request.repair)
    return [CopyAuthorityKey(member.name, authority)] if copies else []


def keep_authority_keys(s: Situation) -> Outcome | None:
    steps = tuple(step for member, facts in s.present for step in authority_key(s, member, facts))
    return Do(steps) if steps else None


def can_rotate(s: Situation) -> Blocked | None:
    """It restarts each member as it is, so each must be one that has run, with TLS."""
    for member, _ in s.present:
        current = s.current(member.name) if s.peer_on(member.name) else None
        if current is None or not current.flag("cert-file"):
            reason = "it does not run under etcdward with TLS yet, and this command applies nothing else from the spec"
            return Blocked(reason, "Run `etcdward apply` first.", member.name)
    return None


def files_are_readable(s: Situation) -> Blocked | None:
    """Files that another program keeps are left with the owner and mode that it gives them."""
    for member, facts in s.present:
        if closed := closed_files(member, facts):
            return Blocked(f"user {member.user} may not read {' and '.join(closed)}", open_them(member), member.name)
    return None


def closed_files(member: Member, facts: Facts) -> list[str]:
    seen = (facts.host_files.get(file.cert) for file in member.certificate_files)
    return list(dict.fromkeys(file.closed for file in seen if file and file.closed))


def open_them(member: Member) -> str:
    return (
        f"Have the program that keeps it give it, and the folders above it, to the group {member.user} for reading, "
        "at each renewal too. Then run the command again."
    )


def files_are_in_use(s: Situation) -> Blocked | None:
    for member, _ in s.present:
        if s.desired[member.name].member.certificate_files != member.certificate_files:
            reason = "it keeps its earlier certificate files, because not every member would accept the spec's"
            return Blocked(reason, "See `etcdward doctor`, and run the command again.", member.name, kind="failed")
    return None


def clocks_agree(step: Step, s: Situation) -> Blocked | None:
    """Nothing is issued that a host would take to be from the future, or to have expired."""
    clocks = s.observation.clocks if isinstance(step, CreateAuthority | IssueCertificates) else {}
    most = max(backdating(s.spec.tls.seconds) / 2, LEAST_SKEW_SECONDS)
    wrong = [key for key, clock in clocks.items() if abs(clock - s.hosts_time) > most]
    if not wrong:
        return None
    evidence = tuple(f"{key}: {timestamp(clock)}" for key, clock in clocks.items())
    reason = "its clock is far from those of the other hosts, so no certificate would be sure to work on all"
    return Blocked(
        reason, "Set the clocks right, with a time service such as chrony, and try again.", wrong[0], evidence
    )


def can_issue(s: Situation) -> bool:
    return s.trust.authority is not None and bool(s.spec.tls.ca_key or _key_is_held(s, s.trust.authority))


def _key_is_held(s: Situation, authority: Authority) -> bool:
    paths = {key: layout_of(s.hosts[key].member).ca_key(authority.signer.fingerprint) for key in s.facts}
    return any(path in s.facts[key].files for key, path in paths.items())


def keep_certificates(s: Situation) -> Outcome | None:
    """etcd reads its certificate at every handshake, so this needs no restart, and a bad one does harm at once."""
    if not s.trust.wanted["client"]:
        return None
    steps: list[Step] = []
    replacing: list[IssueCertificates | InstallCertificates] = []
    for member, facts in s.present:
        if (member.name in s.replaced and not s.request.rebuild) or not s.is_set_up(member.name):
            continue
        entries = [host.bundle(member, trust) for trust in dict.fromkeys(s.trust.wanted.values())]
        owner = (s.current(member.name) or s.desired[member.name]).member
        entries += [host.leaf_file(owner, role) for role in PORT_OF if role in facts.leaves]
        unmet = s.unmet(member.name, tuple(entries))
        if unmet:
            steps.append(WriteFiles(member.name, unmet))
        if s.request.targets and member.name not in s.request.targets:
            continue
        if s.request.external and not s.spec.tls.on_hosts:
            replacing += _own_certificates(s, member, facts, s.request.external.leaves[member.name])
        elif s.trust.authority and not s.request.external:
            replacing += _issued_certificates(s, member, facts, s.trust.authority)
    # Newer files of the user's are a change in the spec, until the old ones are of no more use.
    if s.request.repair and s.request.external:
        replacing = [
            step for step in replacing if not _has_working_certificates(s, step.host) or needs_renewal(s, step.host)
        ]
    # What does not work now cannot be made worse. Members that are stopped can prove nothing, and so come last.
    working = [step for step in replacing if _has_working_certificates(s, step.host)]
    steps += [step for step in replacing if step not in working]
    provable = [replace(step, prove=True) for step in working if s.health(step.host) and s.running(step.host)]
    provable.sort(key=lambda step: s.peer_on(step.host) == s.leader)
    return Do(tuple(chosen)) if (chosen := steps or provable[:1] or working) else None


def _has_working_certificates(s: Situation, key: str) -> bool:
    """In etcdward's own files."""
    leaves, current = s.trust.leaves(key), s.current(key)
    if not (current and current.flag("cert-file") == layout_of(current.member).leaf("server")):
        return False
    if leaves.keys() != leaf_files(current.member).keys():
        return False
    expired = any(leaf.certificate.not_after <= s.hosts_time for leaf in leaves.values())
    return not expired and not any(s.trust.is_outdated(role, leaves[role]) for role in leaf_files(current.member))


def _own_certificates(s: Situation, member: Member, facts: Facts, own: dict[str, Leaf]) -> list[InstallCertificates]:
    # One that cannot dial must wait until the member has been restarted with another for that.
    reader = s.trust.reader(member.name)
    in_use = leaf_files(reader)
    waits = [role for role, other in DIALS_FOR.items() if other in own and other not in in_use and role in facts.leaves]
    roles = tuple(
        role
        for role in leaf_files(member)
        if (role not in facts.leaves or _file_of(facts.leaves[role]) != _file_of(own[role]))
        and role not in waits
        and s.trust.may_install(role, facts.leaves.get(role), own[role].signed_by, own[role].certificate.common_name)
    )
    return [InstallCertificates(member.name, roles)] if roles else []


def _file_of(leaf: Leaf) -> tuple[str, ...]:
    return (leaf.certificate.fingerprint, *leaf.intermediates)


def renews_itself(s: Situation, key: str) -> bool:
    return s.spec.hosts_renew and s.facts[key].machine.has_openssl


def _is_left_to_us(s: Situation, key: str, certificate: Certificate) -> bool:
    """A host that renews its own is given time for that."""
    return (certificate.overdue if renews_itself(s, key) else certificate.due)(s.hosts_time)


def needs_renewal(s: Situation, key: str) -> list[Certificate]:
    return [leaf.certificate for leaf in s.trust.leaves(key).values() if _is_left_to_us(s, key, leaf.certificate)]


def _issued_certificates(s: Situation, member: Member, facts: Facts, authority: Authority) -> list[IssueCertificates]:
    signer = authority.signer.fingerprint
    due = {}
    for order in _orders(s, member, facts):
        old = facts.leaves.get(order.role)
        reason = _why_reissue(s, member, old, order, signer)
        if reason and s.trust.may_install(order.role, old, frozenset([signer]), order.common_name):
            due[order] = reason
    reasons = ", ".join(dict.fromkeys(due.values()))
    return [IssueCertificates(member.name, tuple(due), authority, reasons)] if due else []


def _orders(s: Situation, member: Member, facts: Facts) -> list[LeafOrder]:
    current = s.current(member.name)
    listen = [member.listen] if member.listen and not ip_address(member.listen).is_unspecified else []
    # The old address stays until the member has moved; the loopback names are for clients on the host itself.
    names = [member.address, *([current.member.address] if current else []), *listen, *member.sans]
    names += filter(None, [member.client_address])
    names += ["localhost", "127.0.0.1", "::1"]
    # etcd checks a peer's certificate against the address that its connection comes from.
    peer_names = [*names, *facts.machine.sources]
    return [
        LeafOrder("server", COMMON_NAMES["server"], tuple(dict.fromkeys(names))),
        LeafOrder("peer", PEER_NAME, tuple(dict.fromkeys(peer_names))),
        LeafOrder("admin", ADMIN_USER),
    ]


def _why_reissue(s: Situation, member: Member, old: Leaf | None, order: LeafOrder, signer: str) -> str | None:
    if old is None:
        return "new"
    if old.issuer != signer or old.certificate.common_name != order.common_name:
        return "new CA"
    if _is_left_to_us(s, member.name, old.certificate):
        return "expired" if old.certificate.not_after <= s.hosts_time else "near expiry"
    if old.certificate.outlasts(s.spec.tls.seconds) and not s.request.keeps_settings:
        return "shorter lifetime"
    if not set(order.sans) <= set(old.certificate.sans):
        return "new names"
    return "on request" if s.request.renew and not s.done(IssueCertificates, member.name) else None


def newcomers_accepted(s: Situation) -> bool:
    """A new member's certificate comes from the newest CA, which running members may not trust yet."""
    held = (facts.leaves_of(member) for member, facts in s.present if not s.peer_on(member.name))
    leaves = (each[role] for each in held for role in ("peer", "peer-client") if role in each)
    accepted = s.trust.accepted_by_the_seen if s.absent else s.trust.accepted_everywhere
    return all(accepted("peer", each.signed_by, each.certificate.common_name) for each in leaves)


def unused_files(s: Situation, member: Member, facts: Facts) -> list[str]:
    layout, authority = layout_of(member), s.trust.authority
    used = {host.bundle(member, trust).path for trust in s.trust.wanted.values()}
    if authority:
        used |= {layout.ca_key(authority.signer.fingerprint), f"{layout.pki_dir}/{host.revocation_name(authority)}"}
    ours = re.compile(rf"{re.escape(layout.pki_dir)}/({CA_FILE})")
    used |= {file.cert for file in leaf_files(s.desired[member.name].member).values()}
    own = [layout.leaf(role) for role in PORT_OF]
    return [
        path for path in (*facts.files, *facts.damaged) if (ours.fullmatch(path) or path in own) and path not in used
    ]
