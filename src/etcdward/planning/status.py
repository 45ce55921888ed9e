"""The state of the cluster, and what in it needs attention."""

from collections.abc import Iterator
from typing import Literal

from etcdward.model.certificate import Certificate
from etcdward.model.record import Seat
from etcdward.model.reports import CertificateStatus, Finding, MemberStatus, Status
from etcdward.model.times import timestamp
from etcdward.planning import backups, identity, watchdog
from etcdward.planning.advice import DAY, reminders
from etcdward.planning.describe import finding
from etcdward.planning.goal import Goal
from etcdward.planning.rebuild_safety import nothing_unfinished
from etcdward.planning.rollout import differences
from etcdward.planning.starting import QUORUM_LOST, why_not_serving
from etcdward.planning.verdict import NO_SPACE_REMEDY, corruption

# Upstream alerts at 95%; this leaves time to act.
_NEARLY_FULL = 0.85
CA_NOTICE_DAYS, LEAF_NOTICE_DAYS = 90, 21

# A finding, after the code under which `doctor` reports it.
Coded = tuple[str, Finding]


def status_of(s: Goal) -> Status:
    members = tuple(_member(s, name) for name in _names(s))
    foremost = overriding(s)
    findings = tuple(found for _, found in ([foremost] if foremost else coded_findings(s)))
    return Status(
        cluster=s.spec.name,
        healthy=not findings,
        quorum=_has_quorum(s),
        cluster_id=s.cluster_id,
        leader=s.leader.name if s.leader else None,
        failures_tolerated=max(s.tolerates, 0),
        members=members,
        findings=findings,
        warnings=(*map(str, s.spec.warnings), *reminders(s), *backups.warnings(s)),
        backups=None if foremost else backups.summary(s),
    )


def _names(s: Goal) -> list[str]:
    return list(dict.fromkeys([*(member.name for member in s.spec.members), *(seat.name for seat in s.seats)]))


def _has_quorum(s: Goal) -> bool:
    return any((health := s.health(s.host_of(seat))) and health.quorate for seat in s.seats)


def _member(s: Goal, name: str) -> MemberStatus:
    seat, declared = s.seat(name), s.spec.member(name)
    key = s.host_of(seat) if seat else name
    place = s.hosts[key].member if key in s.hosts else declared
    facts, health = s.facts.get(key or ""), s.health(key)
    address, version = place.address if place else None, str(s.spec.version) if declared else None
    if facts is None or key is None or seat is None:
        state: Literal["unreachable", "not-a-member"] = "unreachable" if facts is None else "not-a-member"
        return MemberStatus(name, address, state, id=seat.id if seat else None, declared_version=version)
    committed = max((other.committed for k in s.facts if (other := s.health(k))), default=0)
    expiries = [leaf.certificate.not_after for leaf in facts.leaves.values()]
    current = s.current(key)
    return MemberStatus(
        name,
        address,
        "serving" if s.serving(seat) else "not-serving" if facts.process else "stopped",
        role="learner" if seat.learner else "leader" if seat == s.leader else "follower" if health else None,
        id=seat.id,
        supervisor=current.member.supervisor if current else None,
        version=str(health.version) if health else None,
        installed_versions=tuple(release.split("-")[1].removeprefix("v") for release in facts.releases),
        declared_version=version,
        lag=_lag(health.quorate, health.applied, health.committed, committed) if health else None,
        size=health.size if health else None,
        size_in_use=health.size_in_use if health else None,
        quota=health.quota if health else None,
        alarms=tuple(alarm.kind for alarm in s.alarms if (alarm.member_id or seat.id) == seat.id),
        watchdog=watchdog.summary(s, key),
        certificate_expires=timestamp(min(expiries)) if expiries else None,
        client_url=(current.flag("advertise-client-urls") or "").split(",")[0] if current else None,
    )


def _lag(quorate: bool, applied: int, own_commit: int, highest_commit: int) -> int:
    """Hosts are not read at one instant, so a member known to be current is compared only with itself."""
    return max((own_commit if quorate else highest_commit) - applied, 0)


def overriding(s: Goal) -> Coded | None:
    """Trouble beside which nothing else that the hosts show can be taken at its word."""
    if wrong := identity.one_cluster(s) or identity.existing_cluster(s):
        return "wrong-cluster", finding(wrong)
    unfinished = nothing_unfinished(s)
    return ("unfinished", finding(unfinished)) if unfinished else None


def coded_findings(s: Goal) -> Iterator[Coded]:
    if not _has_quorum(s):
        stopped = any(facts.process is None for key, facts in s.facts.items() if s.seat_on(key))
        remedy = "Run `etcdward start`." if stopped else QUORUM_LOST
        yield "no-quorum", Finding("no member is in touch with a quorum", remedy)
    if corrupt := corruption(s):
        yield "corruption-alarm", finding(corrupt)
    if any(alarm.kind == "NOSPACE" for alarm in s.alarms):
        yield "no-space", Finding("the database has reached its quota, so etcd refuses writes", NO_SPACE_REMEDY)
    for name in _names(s):
        if seat := s.seat(name):
            yield from _seat_findings(s, seat)
        elif trouble := s.hosts[name].trouble:
            yield "unreachable", Finding(trouble.message, trouble.remedy, name, trouble.evidence)
        else:
            yield "drift", Finding("it is in the spec, but not in the cluster", "Run `etcdward apply`.", name)
    if s.incumbents:
        message = "it has not been taken over yet, so etcdward neither watches it nor backs it up"
        keepers = tuple(f"{key} is still run by {held.keeper or 'hand'}" for key, held in s.incumbents.items())
        yield "not-adopted", Finding(message, "See `etcdward plan`, then run `etcdward apply`.", None, keepers)
    else:
        yield from (("backup", found) for found in backups.findings(s))
    for certificate in certificates_of(s):
        if certificate.role == "ca" and certificate.days_left < CA_NOTICE_DAYS:
            remedy = (
                "etcdward cert rotate-ca" if s.spec.tls.mode == "auto" else "Add its successor to tls.ca and apply."
            )
            if certificate.days_left < 0:
                yield "certificate-expired", Finding("a CA has expired", remedy)
            else:
                yield "certificate-expiring", Finding(f"a CA expires in {certificate.days_left} days", remedy)


def _seat_findings(s: Goal, seat: Seat) -> Iterator[Coded]:
    name, key = seat.name, s.host_of(seat)
    if key != name:
        remedy = "Update the spec, or run `etcdward plan` to see what it would take."
        yield "drift", Finding("it is in the cluster, but the spec does not have it on that host", remedy, name)
    if key is None or key not in s.facts:
        if key in s.hosts and key and (trouble := s.hosts[key].trouble):
            yield "unreachable", Finding(trouble.message, trouble.remedy, name, trouble.evidence)
        return
    facts, health, ours = s.facts[key], s.health(key), key not in s.incumbents
    if ours:
        yield from _certificate_findings(s, name, key)
        stalled = facts.watchdog and facts.watchdog.condition == "stalled-disk" and not facts.watchdog.silent
        yield from (("disk-stalled" if stalled else "watchdog", found) for found in watchdog.findings(s, key))
    yield from (("obstacle", Finding(obstacle.message, obstacle.remedy, name)) for obstacle in facts.obstacles)
    if seat.joined and not s.holds_own_data(key):
        remedy = f"If its volume is only unmounted, mount it. Otherwise: etcdward apply --replace {name}"
        yield "data-missing", Finding(f"its data is not in {facts.data.path}", remedy, name)
    elif not s.serving(seat):
        action = "logs" if facts.process and facts.silence != "hung" else "restart" if facts.process else "start"
        remedy = f"etcdward {action} {name}" if ours else "Read its log, and start it as you did before etcdward."
        yield "member-down", Finding(f"not serving: {why_not_serving(s, seat)}", remedy, name)
    elif seat.learner:
        yield "drift", Finding("it is still a learner, and has no vote", "Run `etcdward apply`.", name)
    elif ours and key in s.desired and not s.runs_desired(key):
        message = f"it does not run as the spec says: {differences(s, key, s.desired[key])}"
        yield "drift", Finding(message, "See `etcdward plan`, then run `etcdward apply`.", name)
    if ours and health and health.gateway_problem:
        message = f"its JSON gateway does not work: {health.gateway_problem}"
        yield "gateway", Finding(message, f"etcdward logs {name}", name)
    if health and 0 < health.quota * _NEARLY_FULL < health.size and not s.alarms:
        message = f"its database is at {health.size / health.quota:.0%} of the quota"
        yield "quota", Finding(message, NO_SPACE_REMEDY, name)


def _certificate_findings(s: Goal, name: str, key: str) -> Iterator[Coded]:
    now, own = s.observation.now, s.spec.tls.mode == "auto"
    certificates = [leaf.certificate for leaf in s.facts[key].leaves.values()]
    # Ours are due at a third of their life. Others renew on their own schedule, often with only weeks to go.
    due = [c.not_after for c in certificates if c.due(now) and (own or c.not_after - now < LEAF_NOTICE_DAYS * DAY)]
    if due:
        days = int((min(due) - now) // DAY)
        remedy = "etcdward cert renew" if own else "Renew your certificate files, then run `etcdward apply`."
        if days < 0:
            yield "certificate-expired", Finding("its certificates have expired", remedy, name)
        else:
            yield "certificate-expiring", Finding(f"its certificates expire in {days} days", remedy, name)


def certificates_of(s: Goal) -> tuple[CertificateStatus, ...]:
    def row(member: str | None, role: str, certificate: Certificate) -> CertificateStatus:
        days = int((certificate.not_after - s.observation.now) // DAY)
        expires = timestamp(certificate.not_after)
        return CertificateStatus(
            member, role, certificate.common_name, certificate.sans, expires, days, certificate.fingerprint
        )

    signing = {leaf.issuer for facts in s.facts.values() for leaf in facts.leaves.values()}
    # Members that ask clients for no certificate name no CA for them, but clients still check the members' by it.
    clients = s.trust.wanted["client"] if s.spec.tls.client_auth == "none" else s.trust.trusted_now("client")
    cas = dict.fromkeys([*clients, *s.trust.trusted_now("peer")])
    rows = [row(None, "ca" if ca.fingerprint in signing or None in signing else "old-ca", ca) for ca in cas]
    rows += [
        row(m.name, role, leaf.certificate) for m, facts in s.present for role, leaf in sorted(facts.leaves.items())
    ]
    return tuple(rows)
