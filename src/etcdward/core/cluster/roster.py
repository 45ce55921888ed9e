"""Who belongs to the cluster, and on which host each member lives. Live etcd is the authority."""

from collections.abc import Collection

from msgspec.structs import replace

from etcdward.core.observation import Facts, Host, former_key
from etcdward.core.record import ClusterRecord, Peer, Replaced
from etcdward.protocol.facts import Health, LiveMember, OldService
from etcdward.spec.model import Member, Spec


def _standing(spec: Spec, hosts: dict[str, Host], keep: str | None) -> dict[str, ClusterRecord]:
    """By host: the records of the cluster that the operator names or, failing that, of those that were not replaced."""
    clusters = {
        key: facts.record.cluster
        for key, host in hosts.items()
        if (facts := host.facts) and facts.record and facts.record.cluster.name == spec.name
    }
    successors = [cluster for cluster in clusters.values() if cluster.replaced]

    def replaced(cluster: ClusterRecord) -> bool:
        later = (other for other in successors if other.generation > cluster.generation)
        return any(old.cluster_id == cluster.cluster_id for other in later for old in other.replaced)

    named = {key: cluster for key, cluster in clusters.items() if keep and cluster.cluster_id == keep}
    return named or {key: cluster for key, cluster in clusters.items() if not (successors and replaced(cluster))}


def tokens_by_count(spec: Spec, hosts: dict[str, Host], keep: str | None = None) -> list[tuple[str, int]]:
    """The tokens of the clusters of this name that the spec's hosts have recorded, the most common first."""
    return _counted(spec, _standing(spec, hosts, keep))


def _counted(spec: Spec, standing: dict[str, ClusterRecord]) -> list[tuple[str, int]]:
    clusters = {key: cluster for key, cluster in standing.items() if spec.member(key)}
    tokens = [cluster.token for cluster in _without_the_fenced(clusters)]
    return sorted([(token, tokens.count(token)) for token in dict.fromkeys(tokens)], key=lambda pair: -pair[1])


def _without_the_fenced(clusters: dict[str, ClusterRecord]) -> list[ClusterRecord]:
    """Hosts that the latest restore or recovery left behind have no say, however many of them come back."""
    switches = [
        (procedure, cluster.token)
        for cluster in clusters.values()
        for procedure in (cluster.procedure, cluster.last_procedure)
        if procedure and procedure.switched
    ]
    if not switches:
        return list(clusters.values())
    latest, token = max(switches, key=lambda switch: switch[0].time)
    return [cluster for name, cluster in clusters.items() if cluster.token == token or name not in latest.fenced]


def newest_cluster_record(spec: Spec, hosts: dict[str, Host], keep: str | None = None) -> ClusterRecord | None:
    standing = _standing(spec, hosts, keep)
    tokens = _counted(spec, standing)
    ours = [cluster for cluster in standing.values() if tokens and cluster.token == tokens[0][0]]
    return max(ours, key=lambda cluster: (cluster.serial, cluster.written), default=None)


def replaced_clusters(cluster: ClusterRecord | None, facts: dict[str, Facts]) -> dict[str, str]:
    """The hosts whose data is of a cluster that this one took the place of, each with that cluster's ID."""
    if cluster is None or cluster.cluster_id is None:
        return {}
    known = {old.cluster_id for old in cluster.replaced}
    # Records from before that list was kept tell it by the token, or by who was fenced.
    last = cluster.procedure or cluster.last_procedure
    return {
        key: found
        for key, seen in facts.items()
        if (found := seen.data.cluster_id or _of_missing_data(seen)) not in (None, cluster.cluster_id)
        and found
        and (
            found in known
            or (
                (record := seen.record) is not None
                and record.cluster.name == cluster.name
                and (
                    (record.cluster.token, record.cluster.cluster_id) == (cluster.token, found)
                    or (last is not None and key in last.fenced)
                )
            )
        )
    }


def _of_missing_data(facts: Facts) -> str | None:
    """The volume of a member that was stopped as replaced may only be unmounted, and come back."""
    return facts.record.cluster.cluster_id if facts.record and facts.replaced and facts.data.started_as else None


def old_services(spec: Spec, facts: dict[str, Facts]) -> dict[str, OldService]:
    """A takeover begins only with the spec's leave, but one that has begun binds whatever the spec says."""
    return {
        key: seen.old_service
        for key, seen in facts.items()
        if seen.old_service
        and spec.member(key)
        and (seen.old_service.noted or (spec.adopt and seen.data.cluster_id == spec.adopt.cluster_id))
    }


def cluster_from_data(spec: Spec, facts: dict[str, Facts], held: Collection[str]) -> ClusterRecord:
    """A cluster of which no host has a record that can be read, as its members' own data tells of it.

    Its ID serves as its token, so that two operators who each reach some of its hosts record the same cluster.
    """
    members = [member for member in spec.members if member.name in held]
    peers = tuple(
        Peer(m.name, m.url("http", m.peer_port), m, facts[m.name].data.member_id, joined=True) for m in members
    )
    cluster_id = facts[min(held)].data.cluster_id
    return ClusterRecord(spec.name, cluster_id or "", cluster_id=cluster_id, peers=peers)


def chosen_by_data(
    spec: Spec, facts: dict[str, Facts], recorded: ClusterRecord, unrecorded: list[str], keep: str
) -> ClusterRecord:
    """Where damaged records hide which cluster is the newer, the operator's choice replaces the others."""
    hidden = {key: found for key in unrecorded if (found := facts[key].data.cluster_id)}
    holders = [key for key in hidden if hidden[key] == keep]
    others = {*hidden.values(), recorded.cluster_id} - {keep, *(old.cluster_id for old in recorded.replaced)}
    chosen = recorded
    if recorded.cluster_id != keep and holders:
        chosen = replace(cluster_from_data(spec, facts, holders), authority=recorded.authority)
    given_up = tuple(Replaced(other, (), recorded.written) for other in sorted(filter(None, others)))
    return replace(chosen, replaced=(*chosen.replaced, *given_up)) if hidden else recorded


def same_place(one: Member, other: Member) -> bool:
    same_host = one.address == other.address or one.ssh == other.ssh
    return same_host and (one.name, one.service, one.folder) == (other.name, other.service, other.folder)


def host_key(spec: Spec, hosts: dict[str, Host], peer: Peer) -> str | None:
    """A member is on the spec's host if that is its recorded place, or holds its data and is no mere copy of that."""
    if peer.member is None:
        return None
    declared, former = spec.member(peer.name), former_key(peer.member)
    if declared and same_place(declared, peer.member):
        return peer.name
    original_stands = may_be_copied(spec, hosts, peer) and _holds(hosts.get(former), peer)
    return peer.name if declared and _holds(hosts[peer.name], peer) and not original_stands else former


def _holds(host: Host | None, peer: Peer) -> bool:
    return bool(host and host.facts and peer.id and host.facts.data.member_id == peer.id)


def may_be_copied(spec: Spec, hosts: dict[str, Host], peer: Peer) -> bool:
    """The spec's host has the member's data but not its address: it was given a new one, or it is a clone."""
    declared = spec.member(peer.name)
    if not (declared and peer.member and _holds(hosts[peer.name], peer)) or same_place(declared, peer.member):
        return False
    facts = hosts[peer.name].facts
    return facts is not None and not facts.machine.has_recorded_address


def former_hosts(spec: Spec, hosts: dict[str, Host], keep: str | None = None) -> list[Member]:
    """The hosts that the record knows and the spec does not."""
    cluster = newest_cluster_record(spec, hosts, keep)
    if cluster is None:
        return []
    moved = (s for s in cluster.peers if host_key(spec, hosts, s) != s.name or may_be_copied(spec, hosts, s))
    left = [peer.member for peer in moved if peer.member]
    return [*left, *(member for member in cluster.departed if not has_place(spec, member))]


def has_place(spec: Spec, member: Member) -> bool:
    return any(same_place(member, declared) for declared in spec.members)


def live_peers(spec: Spec, recorded: tuple[Peer, ...], witness: Health) -> list[Peer]:
    peers = [_peer_of(spec, recorded, live) for live in witness.members or ()]
    # Two members can answer to one name only if someone added one by hand; its ID then serves as its name.
    known = {peer.name for peer in recorded if peer.id in {live.id for live in peers}}
    ids = {peer.id for peer in recorded}
    return [
        replace(peer, name=peer.id or "", member=None) if peer.name in known and peer.id not in ids else peer
        for peer in peers
    ]


def _peer_of(spec: Spec, recorded: tuple[Peer, ...], live: LiveMember) -> Peer:
    before = next((s for s in recorded if s.id == live.id or (s.id is None and s.peer_url == live.peer_url)), None)
    member = before.member if before else None
    if member is None:
        member = next((m for m in spec.members if live.peer_url in _peer_urls(m)), None)
    stranger = live.name if live.name and not spec.member(live.name) else live.id
    joined = live.started or (before is not None and before.joined)
    return Peer(member.name if member else stranger, live.peer_url, member, live.id, live.learner, joined)


def _peer_urls(member: Member) -> tuple[str, str]:
    return member.url("http", member.peer_port), member.url("https", member.peer_port)


def with_host_evidence(peer: Peer, declared: Member | None, facts: Facts | None) -> Peer:
    """Add what the member's own host shows: that it has run, and under which ID."""
    if facts is None:
        return replace(peer, member=declared or peer.member)
    data = facts.data
    ran_as = data.member_id or data.started_as
    has_run = (ran_as is not None and peer.id in (None, ran_as)) or (peer.id is None and data.state == "present")
    return replace(peer, member=declared or peer.member, id=peer.id or ran_as, joined=peer.joined or has_run)
