"""Findings about certificates, and about new connections that fail."""

from collections.abc import Iterator

from etcdward.core.cluster.situation import Situation
from etcdward.core.command import Command
from etcdward.core.observation import Facts
from etcdward.core.remedies import APPLY, advised
from etcdward.core.reports import CertificateStatus, Finding
from etcdward.core.times import timestamp
from etcdward.features.advice import DAY
from etcdward.features.members import connections
from etcdward.features.tls import revoking
from etcdward.features.tls.plan import closed_files, keep_certificates, needs_renewal, open_them
from etcdward.protocol.certificates import Certificate
from etcdward.protocol.lifetimes import renewal_time
from etcdward.spec.model import Member

CA_NOTICE_DAYS, LEAF_NOTICE_DAYS = 90, 21
_RENEW_ON_HOST = "Have the program that keeps them on the host issue them again. etcd reads them without a restart."
_ROTATE: Command = ("cert", "rotate-ca")


def findings(s: Situation) -> Iterator[Finding]:
    expiring = [*_authorities(s), *(found for key in s.facts for found in _leaves(s, key))]
    yield from expiring
    expired = {found.host for found in expiring if found.code == "certificate-expired"}
    yield from (
        found for member, facts in s.present if member.name not in expired for found in _host_files(s, member, facts)
    )
    for member, _ in s.present:
        if revoking.lets_revoked_in(s, member.name) and s.peer_on(member.name) and member.name not in s.replaced:
            yield advised("revocation", "it may still let in a certificate that was revoked", APPLY, member.name)
    for fault in connections.faults(s):
        by_hand = Finding(fault.message, connections.remedy(s, fault), fault.host, fault.evidence, fault.code)
        if fault.code != "certificate-mismatch":
            yield by_hand
        elif expired.isdisjoint((None, fault.host)):
            # `apply` is advised only if it has something to put right.
            yield advised(fault.code, fault.message, APPLY, fault.host, fault.evidence) if _behind(s) else by_hand


def _host_files(s: Situation, member: Member, facts: Facts) -> Iterator[Finding]:
    if not (s.request.external and s.peer_on(member.name)):
        return
    # Until the member reads them, they only stand in the way of `apply`.
    in_use = s.trust.reader(member.name).certificate_files == member.certificate_files
    code = "certificate-mismatch" if in_use else "obstacle"
    if faults := s.request.external.faults.get(member.name):
        yield Finding("the certificate files on its host cannot be used", _RENEW_ON_HOST, member.name, faults, code)
    elif closed := closed_files(member, facts):
        yield Finding(
            f"user {member.user} may not read {' and '.join(closed)}", open_them(member), member.name, (), code
        )


def _behind(s: Situation) -> bool:
    installs = not (s.request.external and s.request.external.problems) and keep_certificates(s) is not None
    return not s.old_services and (
        installs or not all(s.runs_desired(m.name) for m, facts in s.present if facts.process)
    )


def renewal(s: Situation) -> Command:
    """Of the members whose hosts can take part."""
    able = [member.name for member, _ in s.present if s.peer_on(member.name) and member.name not in s.replaced]
    return ("cert", "renew", *(able if len(able) < len(s.spec.members) else ()))


def _authorities(s: Situation) -> Iterator[Finding]:
    for row in (row for row in certificates_of(s) if row.role == "ca" and row.days_left < CA_NOTICE_DAYS):
        code, message = "certificate-expiring", f"a CA expires in {row.days_left} days"
        if row.days_left < 0:
            code, message = "certificate-expired", "a CA has expired"
        if s.spec.tls.mode == "auto":
            yield advised(code, message, _ROTATE, None, (), "Run `{}`, then give every client new files.")
        else:
            yield Finding(message, "Add its successor to tls.ca and apply.", code=code)


def _leaves(s: Situation, key: str) -> Iterator[Finding]:
    now, own, name = s.hosts_time, s.spec.tls.mode == "auto", s.hosts[key].member.name
    if s.peer_on(key) is None or key in s.old_services or key in s.replaced:
        return
    # Ours are due at a third of their life. Others renew on their own schedule, often with only weeks to go.
    due = [c.not_after for c in needs_renewal(s, key) if own or c.not_after - now < LEAF_NOTICE_DAYS * DAY]
    if not due:
        return
    days = int((min(due) - now) // DAY)
    code, message = "certificate-expiring", f"its certificates expire in {days} days"
    if days < 0:
        code, message = "certificate-expired", "its certificates have expired"
    signer = s.trust.authority.signer if own and s.trust.authority else None
    if signer:
        events = found.events if (found := s.facts[key].watchdog) else ()
        evidence = tuple(entry.message for entry in events if entry.event == "renewal-failed")[-1:]
        yield advised(code, message, _ROTATE if signer.not_after <= now else renewal(s), name, evidence)
    elif s.spec.tls.on_hosts:
        yield Finding(message, _RENEW_ON_HOST, name, (), code)
    elif s.request.external and not s.request.external.problems and keep_certificates(s):
        yield advised(code, message, renewal(s), name, (), "Run `{}`, which installs your newer files.")
    else:
        yield Finding(message, "Renew your certificate files, then run `etcdward apply`.", name, (), code)


def certificates_of(s: Situation) -> tuple[CertificateStatus, ...]:
    def row(member: str | None, role: str, certificate: Certificate) -> CertificateStatus:
        days = int((certificate.not_after - s.hosts_time) // DAY)
        expires = timestamp(certificate.not_after)
        return CertificateStatus(
            member, role, certificate.common_name, certificate.sans, expires, days, certificate.fingerprint
        )

    signing = {leaf.issuer for key in s.facts for leaf in s.trust.leaves(key).values()}
    # Members that ask clients for no certificate name no CA for them, but clients still check the members' by it.
    clients = s.trust.wanted["client"] if s.spec.tls.client_auth == "none" else s.trust.trusted_now("client")
    cas = dict.fromkeys([*clients, *s.trust.trusted_now("peer")])
    rows = [row(None, "ca" if ca.fingerprint in signing or None in signing else "old-ca", ca) for ca in cas]
    rows += [
        row(m.name, role, leaf.certificate)
        for m, _ in s.present
        for role, leaf in sorted(s.trust.leaves(m.name).items())
    ]
    return tuple(rows)


def no_renewal(s: Situation) -> Finding | None:
    """Why the members' certificates will not be renewed unless someone runs a command."""
    due = [
        renewal_time(c.not_before, c.not_after)
        for key in s.facts
        for leaf in s.trust.leaves(key).values()
        if (c := leaf.certificate)
    ]
    if s.spec.tls.mode != "auto" or s.old_services or not due:
        return None
    by_hand = f"run `etcdward cert renew` by {timestamp(min(due))}, and again each time."
    if s.spec.tls.ca_key:
        return Finding(
            "the CA's key is not on the hosts, so renewing their certificates needs an operator", f"You must {by_hand}"
        )
    if lacking := [key for key, facts in s.facts.items() if s.spec.hosts_renew and not facts.machine.has_openssl]:
        message = f"openssl is not installed on {', '.join(lacking)}, so the certificates there do not renew themselves"
        return Finding(message, f"Install it, or {by_hand}")
    return None


def issued_of(s: Situation) -> tuple[CertificateStatus, ...]:
    return tuple(
        CertificateStatus(
            None,
            each.role,
            each.common_name,
            (),
            timestamp(each.not_after),
            int((each.not_after - s.hosts_time) // DAY),
            each.fingerprint,
            each.name,
            each.author,
            each.serial,
            each.serial in revoking.revoked(s),
        )
        for each in revoking.issued(s)
    )
