"""Restore and recovery: one recorded procedure that ends a cluster and starts its successor from known data.

New data is staged on every founder; the intent is recorded; the old members are stopped and their data set aside;
the record switches to the new cluster; and from there it is started like any other. A recovery has one founder, the
most advanced survivor, and the other members join it as learners.
"""

from msgspec.structs import replace

from etcdward.core.cluster.observed import Observed, quorum_of
from etcdward.core.cluster.records import (
    next_generation,
    peer_urls,
    wanted_cluster_record,
    wanted_record,
    with_replaced,
)
from etcdward.core.cluster.roster import has_place
from etcdward.core.cluster.situation import Situation
from etcdward.core.outcomes import Blocked, Do, Outcome
from etcdward.core.record import ClusterRecord, Peer, Procedure, Replaced
from etcdward.core.request import Rebuild
from etcdward.core.steps import RewriteRecord
from etcdward.features.members.steps import DisarmAlarms
from etcdward.features.recovery.steps import ActivateData, AdoptAuthority, CompareHashes, FenceMembers, StageData
from etcdward.features.tls import plan as certificates

# Watchers must never see the revision fall, and blank hosts cannot say how far it had come. So it also rises with the
# clock, faster than etcd can write, from 2025; that stays within the 14 digits that Lua clients print exactly.
_EPOCH, _REVISIONS_A_SECOND = 1_735_689_600, 10_000
REVISION_MARGIN = 1_000_000_000


def asked(s: Observed) -> Rebuild:
    assert s.request.rebuild
    return s.request.rebuild


def recorded(s: Observed) -> Procedure | None:
    return s.cluster.procedure if s.cluster else None


def finished(s: Observed) -> bool:
    """This run has brought a procedure to its end."""
    return recorded(s) is None and bool(s.done(CompareHashes))


def resumed(s: Observed) -> Procedure | None:
    """The recorded procedure, if this run is to go on with it rather than begin another."""
    procedure, request = recorded(s), asked(s)
    if procedure is None or procedure.token == s.request.token:
        return procedure
    if request.again or procedure.kind != request.kind or procedure.sha256 != request.sha256:
        return None
    founders_here = all(peer.name in s.facts for peer in procedure.founders)
    # A survivor that still has its data may have moved on since it was read. One that lost its copy gives way.
    outdated = request.readings and (procedure.source in request.readings or not has_staged(s, procedure.source))
    return procedure if procedure.switched or (founders_here and not outdated) else None


def has_staged(s: Observed, key: str, procedure: Procedure | None = None) -> bool:
    staged, procedure = s.facts[key].staged if key in s.facts else None, procedure or recorded(s)
    return staged is not None and procedure is not None and staged.token == procedure.token


def unseen(s: Observed) -> dict[str, str]:
    """The members that this run cannot stop, and why."""
    # A host that was given a new address no longer answers at its old one.
    moved = {peer.name for peer in s.peers if s.host_of(peer) == peer.name and s.facts.get(peer.name)}
    found = {h.member.name: h.trouble.message for h in s.hosts.values() if h.trouble and h.member.name not in moved}
    return found | {peer.name: "etcdward does not know its host" for peer in s.peers if peer.member is None}


def sound_quorum(s: Observed) -> list[str]:
    """The voters that need only be started, if they are a quorum."""
    readings = asked(s).readings
    able = [
        peer.name
        for peer in s.voters
        if (key := s.host_of(peer)) in readings
        and readings[key].problem is None
        and peer.peer_url.endswith(s.hosts[key].member.url("", s.hosts[key].member.peer_port))
    ]
    return able if len(able) >= quorum_of(len(s.voters)) else []


def best_survivor(s: Observed) -> str | None:
    readings = {key: reading for key, reading in asked(s).readings.items() if not (reading.problem or reading.untried)}
    return max(
        readings,
        key=lambda key: (readings[key].revision, readings[key].applied, s.spec.member(key) is not None),
        default=None,
    )


def _new_procedure(s: Situation) -> Procedure:
    request = asked(s)
    survivor = best_survivor(s)
    founders = tuple(
        Peer(member.name, s.desired[member.name].peer_url, member, joined=True)
        for member, _ in s.present
        if request.kind == "restore" or member.name == survivor
    )
    staged = s.done(StageData)
    if staged and staged[-1].procedure.token == s.request.token:
        return staged[-1].procedure
    seen = [health.revision for key in s.facts if (health := s.health(key))]
    seen += [reading.revision for reading in request.readings.values()]
    floor = max(max(seen, default=0) + REVISION_MARGIN, int(s.observation.now - _EPOCH) * _REVISIONS_A_SECOND)
    source = survivor or request.source
    fenced = tuple(sorted(request.fenced & unseen(s).keys()))
    return Procedure(
        request.kind,
        s.request.token,
        request.asked,
        source,
        request.sha256,
        floor,
        founders,
        fenced,
        s.request.author,
        s.observation.now,
        revision=max(seen, default=None),
        tried_with=s.spec.version,
    )


def record_everywhere(s: Situation, cluster: ClusterRecord, reason: str) -> Do:
    keys = [key for key in s.facts if s.record(key)]
    return Do(tuple(RewriteRecord(key, wanted_record(s, key, cluster), reason) for key in keys))


def adopt_authority(s: Situation) -> Outcome | None:
    """Clients' certificates outlive the loss of every host only if their CA does."""
    authority = asked(s).authority
    if authority is None or s.trust.authority or s.spec.tls.mode != "auto":
        return None
    key = s.present[0][0].name
    return Do((AdoptAuthority(key, wanted_record(s, key, wanted_cluster_record(s, authority=authority))),))


def keep_authority(s: Situation) -> Outcome | None:
    """A new CA otherwise waits for every host, and a fenced one will not come."""
    if s.trust.authority or s.spec.tls.mode != "auto":
        return None
    hosts = {key: replace(host, trouble=None) for key, host in s.hosts.items()}
    return certificates.keep_authority(s.seeing(replace(s.observation, hosts=hosts)))


def replace_the_cluster(s: Situation) -> Outcome | None:
    """Everything up to the switch. Until it is past, no later concern gets a say."""
    procedure = resumed(s)
    if finished(s) or (procedure and procedure.switched):
        return None
    wanted = procedure or _new_procedure(s)
    lacking = [peer.name for peer in wanted.founders if not has_staged(s, peer.name, wanted)]
    for key in lacking:
        if trouble := s.hosts[key].trouble:
            remedy = f"Bring it back and run the command again; or make sure that it is off, and add --fenced {key}."
            return Blocked(f"its host was lost during the {noun(wanted)}", remedy, key, (trouble.message,), "failed")
    if lacking and procedure and not (asked(s).path or asked(s).readings):
        return lost_midway(procedure, lacking[0])
    if lacking:
        return Do(tuple(StageData(key, wanted, s.spec.version) for key in lacking))
    if procedure is None:
        return record_everywhere(
            s, wanted_cluster_record(s, procedure=wanted), f"record that a {noun(wanted)} is under way"
        )
    old = tuple(
        key for key, facts in s.facts.items() if s.record(key) and (facts.process or facts.data.state != "absent")
    )
    if old:
        return Do((FenceMembers(old[0], old),))
    return record_everywhere(s, _switched(s, procedure), "record the new cluster")


def noun(procedure: Procedure) -> str:
    return "restore" if procedure.kind == "restore" else "recovery"


def lost_midway(procedure: Procedure, key: str) -> Blocked:
    remedy = (
        "Begin anew with `etcdward restore BACKUP --again`. The old members' data is kept in their data folders, "
        "as member.set-aside-*, and the file member/snap/db in any of those can serve as the backup."
    )
    return Blocked(f"the data that the {noun(procedure)} made for it is gone", remedy, key)


def _switched(s: Situation, procedure: Procedure) -> ClusterRecord:
    staged = {peer.name: found for peer in procedure.founders if (found := s.facts[peer.name].staged)}
    cluster = wanted_cluster_record(s)
    former = (peer.member for peer in s.peers if peer.member and s.record(s.host_of(peer)))
    # On blank hosts, only the backup says which cluster this was, and only the spec where.
    old, urls = s.cluster_id or asked(s).cluster_id, peer_urls(cluster.peers)
    ended = [Replaced(old, urls, s.observation.now, procedure.revision)] if old else []
    return replace(
        next_generation(s, cluster),
        replaced=with_replaced(cluster, *ended),
        cluster_id=staged[procedure.founders[0].name].cluster_id,
        peers=tuple(replace(peer, id=staged[peer.name].member_id) for peer in procedure.founders),
        departed=(*cluster.departed, *(member for member in former if not has_place(s.spec, member))),
        procedure=replace(procedure, switched=True),
    )


def fence_latecomers(s: Situation) -> Outcome | None:
    """Hosts that were out of reach when the others were stopped, and are back."""
    late = tuple(
        key
        for key, facts in s.facts.items()
        if s.record(key) and facts.data.state != "absent" and facts.data.cluster_id != s.cluster_id
    )
    return Do((FenceMembers(late[0], late),)) if late and recorded(s) else None


def activate_data(s: Situation) -> Outcome | None:
    procedure = recorded(s)
    founders = [peer.name for peer in procedure.founders if peer.name in s.facts] if procedure else []
    ready = [key for key in founders if s.facts[key].data.state == "absent" and has_staged(s, key)]
    return Do(tuple(ActivateData(key, procedure.token) for key in ready)) if procedure and ready else None


def clear_inherited_alarms(s: Situation) -> Outcome | None:
    """A snapshot carries its cluster's alarms, under IDs that no member has any more."""
    delegate = s.delegate()
    return Do((DisarmAlarms(delegate),)) if s.alarms and delegate and not s.done(DisarmAlarms) else None


def conclude(s: Situation) -> Do | None:
    procedure = recorded(s)
    if procedure is None:
        return None
    if not s.done(CompareHashes):
        hosts = tuple(key for peer in s.serving_voters if (key := s.host_of(peer)))
        return Do((CompareHashes(hosts[0], hosts),))
    cluster = wanted_cluster_record(s, procedure=None, last_procedure=replace(procedure, time=s.observation.now))
    return record_everywhere(s, cluster, f"record that the {noun(procedure)} is finished")
