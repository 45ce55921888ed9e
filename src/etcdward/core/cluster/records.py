"""What each host's record should say."""

from functools import lru_cache
from typing import Any

import msgspec
from msgspec.structs import replace

from etcdward.core.cluster.observed import Observed
from etcdward.core.cluster.roster import has_place
from etcdward.core.cluster.situation import Situation
from etcdward.core.observation import former_key
from etcdward.core.outcomes import Do, Outcome
from etcdward.core.record import Applied, ClusterRecord, Peer, Record, Replaced
from etcdward.core.step import Step
from etcdward.core.steps import RewriteRecord, WriteRecord
from etcdward.protocol.stored import SERIALS_A_GENERATION
from etcdward.spec.model import Member, Spec

# The watchdogs go on calling at the addresses of each.
_REPLACED_KEPT = 8


def wanted_cluster_record(s: Situation, **changes: Any) -> ClusterRecord:
    known = s.cluster or ClusterRecord(s.spec.name, s.request.token)
    peers = _founders(s) if s.unfounded else s.peers
    if s.old_services and not any(map(s.record, s.facts)):
        known = replace(known, adopted_at=s.observation.now)
    departed, replaced = _departed(s, known, peers), replaced_so_far(s)
    cluster = replace(known, cluster_id=s.cluster_id, peers=peers, departed=departed, replaced=replaced, **changes)
    return known if cluster == known else replace(cluster, serial=known.serial + 1, written=s.observation.now)


def next_generation(s: Situation, cluster: ClusterRecord) -> ClusterRecord:
    """It outranks all that the hosts have and, being the time of day, what those out of reach were given earlier."""
    seen = [facts.record.cluster.generation for facts in s.facts.values() if facts.record]
    seen += [facts.replaced.generation for facts in s.facts.values() if facts.replaced]
    generation = max(max([cluster.generation, *seen]) + 1, int(s.observation.now))
    return replace(cluster, serial=generation * SERIALS_A_GENERATION, written=s.observation.now)


def with_replaced(cluster: ClusterRecord, *more: Replaced) -> tuple[Replaced, ...]:
    return (*cluster.replaced, *more)[-_REPLACED_KEPT:]


def replaced_so_far(s: Observed) -> tuple[Replaced, ...]:
    """Those on record, and any that only the hosts show."""
    known, found = s.cluster, {}
    if known is None:
        return ()
    for key, cluster_id in s.replaced.items():
        record = s.facts[key].record
        if record and all(old.cluster_id != cluster_id for old in known.replaced):
            # A newer cluster that the operator gives up has been the wrong one from its first moment.
            begun = max(known, record.cluster, key=lambda cluster: cluster.generation).last_procedure
            since = begun.time if begun else s.observation.now
            found[cluster_id] = Replaced(cluster_id, peer_urls(record.cluster.peers), since)
    return with_replaced(known, *found.values())


def peer_urls(peers: tuple[Peer, ...]) -> tuple[str, ...]:
    return tuple(peer.peer_url.split(",")[0] for peer in peers)


def _founders(s: Situation) -> tuple[Peer, ...]:
    """Until one of them has run, the founders are whoever the spec lists."""
    members = sorted(s.spec.members, key=lambda member: member.name)
    return tuple(Peer(m.name, m.url(s.trust.peer_scheme, m.peer_port), m) for m in members)


def _departed(s: Situation, known: ClusterRecord, peers: tuple[Peer, ...]) -> tuple[Member, ...]:
    """A host that this run never reached is forgotten: etcd bars a removed member for good, so it can do no harm."""
    placed = {peer.member for peer in peers}
    former = dict.fromkeys([*known.departed, *(peer.member for peer in known.peers if peer.member)])
    left = (m for m in former if m not in placed and not has_place(s.spec, m))
    keys = {member: former_key(member) for member in left}
    return tuple(m for m, key in keys.items() if s.record(key) or key in s.unrecorded or s.lost_before_retired(key))


def wanted_record(s: Situation, key: str, cluster: ClusterRecord) -> Record:
    old, peer = s.record(key), s.peer_on(key)
    good = s.good(key)
    previous = old.previous if old and good else None
    running = s.running_to_stay(key) if peer and s.serving(peer) else None
    if running and good and running.version != good.version:
        previous = good
    return Record(cluster, s.hosts[key].member.name, running or good, previous)


def record_step(s: Situation, key: str, cluster: ClusterRecord) -> list[Step]:
    record = wanted_record(s, key, cluster)
    if s.record(key) is None:
        return [RewriteRecord(key, record, f"record the host as part of cluster {cluster.name}")]
    return [] if record == s.record(key) else [WriteRecord(key, record)]


def keep_records(s: Situation) -> Outcome | None:
    """Only on hosts that have a record already; a new host gets its first when it is prepared.

    A replaced cluster keeps its own for as long as it has its data, so that the operator can still choose it.
    """
    cluster = wanted_cluster_record(s)
    keys = [key for key in s.facts if s.record(key) and (key in s.desired or s.peer_on(key)) and key not in s.replaced]
    steps = [step for key in keys for step in record_step(s, key, cluster)]
    return Do(tuple(steps)) if steps else None


def record_applied(s: Situation) -> Outcome | None:
    applied = _applied_form(s.spec)
    if s.cluster and s.cluster.applied and s.cluster.applied.spec == applied:
        return None
    cluster = wanted_cluster_record(s, applied=Applied(applied, s.request.author, s.observation.now))
    return Do(tuple(step for member, _ in s.present for step in record_step(s, member.name, cluster)))


@lru_cache(maxsize=16)
def _applied_form(spec: Spec) -> dict[str, object]:
    """Less what differs between operators, or might hold a secret: paths, URLs, commands and SSH names."""
    members = [replace(member, ssh="") for member in spec.members]
    form = {"name": spec.name, "version": str(spec.version), "tls": spec.tls.mode, "members": members}
    return msgspec.json.decode(msgspec.json.encode(form), type=dict[str, object])
