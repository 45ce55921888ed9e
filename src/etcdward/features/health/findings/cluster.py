"""Findings about the cluster as a whole."""

from collections.abc import Iterator

from etcdward.core.cluster import identity, probation
from etcdward.core.cluster.condition import way_to_quorum, why_not_serving
from etcdward.core.cluster.situation import Situation
from etcdward.core.describe import finding
from etcdward.core.remedies import APPLY, advised, waiting
from etcdward.core.reports import Finding
from etcdward.features.members.verdict import NO_SPACE_REMEDY, corruption, hash_evidence
from etcdward.features.recovery.safety import nothing_unfinished
from etcdward.features.replaced import plan as succession
from etcdward.features.versions import plan as versions


def has_quorum(s: Situation) -> bool:
    return any((health := s.health(key)) and health.quorate for key in _member_hosts(s))


def _member_hosts(s: Situation) -> list[str]:
    return [key for key in s.facts if s.peer_on(key) and key not in s.replaced]


def quorum_is_unknown(s: Situation) -> bool:
    """No voter could be asked, and those that are known to be down leave room for one."""
    hosts = [s.host_of(peer) or "" for peer in s.voters]
    unasked = [key for key in hosts if key not in s.facts or s.facts[key].silence == "unknown"]
    return not any(map(s.health, _member_hosts(s))) and len(unasked) * 2 > len(hosts)


def overriding(s: Situation) -> Finding | None:
    """Trouble beside which nothing else that the hosts show can be taken at its word."""
    if undecided := succession.newer_is_known(s):
        return finding(undecided, "two-clusters")
    if wrong := identity.one_cluster(s) or identity.existing_cluster(s):
        return finding(wrong, "wrong-cluster")
    unfinished = nothing_unfinished(s)
    return finding(unfinished, "unfinished") if unfinished else None


def two_clusters(s: Situation) -> Iterator[Finding]:
    if refusal := succession.still_serving(s):
        newer = ", ".join(peer.name for peer in s.serving_voters)
        evidence = (
            f"cluster {s.cluster_id}, the newer: {f'serving on {newer}' if newer else 'not serving'}",
            *(f"cluster {s.replaced[key]}, replaced: serving on {key}" for key in s.serving_replaced),
        )
        message = "two clusters are serving, and clients may write to either" if newer else refusal.reason
        yield Finding(message, refusal.remedy, None, evidence, "two-clusters", refusal.command)
    known = {old.cluster_id for old in s.cluster.replaced} if s.cluster else set()
    members = {facts.process.pid for facts in s.facts.values() if facts.process}
    for key, facts in s.facts.items():
        for other in facts.neighbours:
            if other.cluster_id in known and other.process.pid not in members:
                message = f"{other.process.describe()} runs cluster {other.cluster_id}, which this one replaced"
                remedy = "On the host, stop and disable whatever runs it."
                yield Finding(message, remedy, key, (f"its data is in {other.data_dir}",), "two-clusters")


def findings(s: Situation) -> Iterator[Finding]:
    yield from _quorum(s)
    if s.replaced:
        stale = finding(succession.holds_replaced_data(s), "replaced-cluster")
        yield stale if has_quorum(s) and not s.serving_replaced else waiting(stale)
    if corrupt := corruption(s):
        # The hash of a member that is down may be the one that decides.
        undecided = corrupt.command is None and len(s.serving_voters) < len(s.voters)
        yield waiting(finding(corrupt, "corruption-alarm")) if undecided else finding(corrupt, "corruption-alarm")
    elif any(alarm.kind == "CORRUPT" for alarm in s.alarms):
        message = "a corruption alarm stands, so etcd refuses writes; but the members that are left hold the same keys"
        yield advised("corruption-alarm", message, APPLY, None, hash_evidence(s), "Run `{}`, which clears the alarm.")
    if any(alarm.kind == "NOSPACE" for alarm in s.alarms):
        message = "the database has reached its quota, so etcd refuses writes"
        yield Finding(message, NO_SPACE_REMEDY, None, (), "no-space", ("defrag", "--compact"))
    if failed_on := sorted({key for config in s.desired.values() for key in probation.given_up(s, config)}):
        message = f"etcd kept exiting with the spec's settings, so {', '.join(failed_on)} went back to the earlier ones"
        yield Finding(message, probation.RETRY_REMEDY, None, probation.went_back_evidence(s, failed_on), "went-back")
    if (lagging := versions.lagging_versions(s)) and not s.old_services:
        message = "the cluster's version is below that of its members, as when a downgrade was begun and not finished"
        yield advised("cluster-version", message, APPLY, None, tuple(lagging))
    if s.old_services:
        message = "it has not been taken over yet, so etcdward neither watches it nor backs it up"
        services = tuple(f"{key} is still run by {held.label or 'hand'}" for key, held in s.old_services.items())
        yield advised("not-adopted", message, APPLY, None, services, "See `etcdward plan`, then run `{}`.")


def _quorum(s: Situation) -> Iterator[Finding]:
    if succession.marked_members(s):
        yield finding(succession.told_of_a_successor(s), "wrong-cluster")
    if has_quorum(s) or quorum_is_unknown(s):
        return
    remedy, command = way_to_quorum(s)
    if s.old_services:
        remedy, command = "Repair the cluster with the tool that runs it now.", None
    if s.replaced:
        remedy += succession.way_back(s, next(iter(s.replaced.values())))
    evidence = tuple(f"{peer.name}: {why_not_serving(s, peer)}" for peer in s.voters)
    lost = Finding("no member is in touch with a quorum", remedy, None, evidence, "no-quorum", command)
    yield waiting(lost) if s.serving_replaced or succession.marked_members(s) else lost
