"""The state of the cluster, and what in it needs attention."""

from collections.abc import Iterator
from typing import Literal

from etcdward.core.cluster.identity import one_cluster
from etcdward.core.cluster.probation import running_probation
from etcdward.core.cluster.situation import Situation
from etcdward.core.record import Peer
from etcdward.core.reports import MemberStatus, OtherEtcd, Status
from etcdward.core.times import timestamp
from etcdward.features.advice import defragmentation_warnings, reminders
from etcdward.features.backup import plan as backups
from etcdward.features.health.findings import findings
from etcdward.features.health.findings.certificates import no_renewal
from etcdward.features.health.findings.cluster import has_quorum, overriding, quorum_is_unknown
from etcdward.features.health.findings.members import names
from etcdward.features.members.connections import refuses_clients
from etcdward.features.tls.revoking import expiry_warnings
from etcdward.features.watchdog import plan as watchdog


def status_of(s: Situation) -> Status:
    found, defragmenting = tuple(findings(s)), defragmentation_warnings(s) if s.spec.defrag else ()
    return Status(
        cluster=s.spec.name,
        healthy=not found,
        quorum=has_quorum(s),
        cluster_id=s.cluster_id,
        leader=s.leader.name if s.leader else None,
        failures_tolerated=max(s.tolerates, 0),
        members=tuple(_member(s, name) for name in names(s)),
        findings=found,
        warnings=(
            *map(str, s.spec.warnings),
            *_not_compared(s),
            *reminders(s),
            *_of_certificates(s),
            *backups.warnings(s),
            *defragmenting,
        ),
        backups=None if overriding(s) else backups.summary(s),
        takes_writes=_takes_writes(s),
        other_etcds=_other_etcds(s),
    )


def _member(s: Situation, name: str) -> MemberStatus:
    peer, declared = s.peer(name), s.spec.member(name)
    key = s.host_of(peer) if peer else name
    place = s.hosts[key].member if key in s.hosts else declared
    facts, health = s.facts.get(key or ""), s.health(key)
    address, version = place.address if place else None, str(s.spec.version) if declared else None
    if facts is None or key is None or peer is None or key in s.replaced:
        state: Literal["unreachable", "not-a-member"] = "unreachable" if facts is None else "not-a-member"
        return MemberStatus(
            name,
            address,
            state,
            id=peer.id if peer else None,
            declared_version=version,
            cluster_id=facts.data.cluster_id if facts else None,
        )
    committed = max((other.committed for k in s.facts if k not in s.replaced and (other := s.health(k))), default=0)
    expiries = [leaf.certificate.not_after for leaf in s.trust.leaves(key).values()]
    current = s.current(key)
    return MemberStatus(
        name,
        address,
        "serving"
        if _serves_clients(s, peer)
        else "unknown"
        if facts.silence == "unknown"
        else "not-serving"
        if facts.process
        else "stopped",
        role="learner" if peer.learner else "leader" if peer == s.leader else "follower" if health else None,
        id=peer.id,
        supervisor=current.member.supervisor if current else None,
        version=str(health.version) if health else None,
        installed_versions=tuple(release.split("-")[1].removeprefix("v") for release in facts.releases),
        declared_version=version,
        lag=_lag(health.quorate, health.applied, health.committed, committed) if health else None,
        size=health.size if health else None,
        size_in_use=health.size_in_use if health else None,
        quota=health.quota if health else None,
        alarms=tuple(alarm.kind for alarm in s.alarms if (alarm.member_id or peer.id) == peer.id),
        watchdog=watchdog.summary(s, key),
        cluster_id=facts.data.cluster_id,
        probation_until=timestamp(trying.until) if (trying := running_probation(s, key)) else None,
        certificate_expires=timestamp(min(expiries)) if expiries else None,
        client_url=(current.flag("advertise-client-urls") or "").split(",")[0] if current else None,
    )


def _lag(quorate: bool, applied: int, own_commit: int, highest_commit: int) -> int:
    """Hosts are not read at one instant, so a member known to be current is compared only with itself."""
    return max((own_commit if quorate else highest_commit) - applied, 0)


def _takes_writes(s: Situation) -> bool | None:
    if s.cluster is None or one_cluster(s) or quorum_is_unknown(s):
        return None
    return not s.alarms and any(_serves_clients(s, peer) for peer in s.voters)


def _serves_clients(s: Situation, peer: Peer) -> bool:
    return s.serving(peer) and not refuses_clients(s, s.host_of(peer) or "")


def _other_etcds(s: Situation) -> tuple[OtherEtcd, ...]:
    """Members that share a host each see the same ones."""
    found: dict[tuple[str, int], OtherEtcd] = {}
    for key, facts in s.facts.items():
        member = s.hosts[key].member
        own = {f.process.pid for k, f in s.facts.items() if f.process and s.hosts[k].member.ssh == member.ssh}
        for other in (other for other in facts.neighbours if other.process.pid not in own):
            process = other.process
            seen = OtherEtcd(member.name, process.pid, process.user, process.unit, other.data_dir, other.cluster_id)
            found.setdefault((member.ssh, process.pid), seen)
    return tuple(found.values())


def _not_compared(s: Situation) -> Iterator[str]:
    problems = s.request.external.problems if s.request.external else ()
    if problems and not s.spec.tls.on_hosts:
        more = f", and {len(problems) - 1} more" if len(problems) > 1 else ""
        yield f"The members' certificates could not all be compared with the spec's files ({problems[0]}{more})."


def _of_certificates(s: Situation) -> Iterator[str]:
    if found := no_renewal(s):
        yield f"{found.message[0].upper()}{found.message[1:]}. {found.remedy}"
    yield from expiry_warnings(s)
