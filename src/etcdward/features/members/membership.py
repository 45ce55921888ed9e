"""Adding, removing and replacing members, one change at a time."""

from etcdward.core.cluster.situation import Situation
from etcdward.core.observation import former_key
from etcdward.core.outcomes import Blocked, Do, Outcome
from etcdward.core.record import Peer
from etcdward.core.steps import RetireHost
from etcdward.features.members import absence
from etcdward.features.members.steps import AddLearner, MoveLeader, PromoteLearner, RemoveMember, UpdatePeerUrl
from etcdward.features.members.verdict import corrupt_members
from etcdward.features.tls.plan import newcomers_accepted
from etcdward.features.versions.plan import after_the_downgrade, other_versions, replace_first
from etcdward.protocol.version import Version
from etcdward.spec.version_rules import needs_raft_snapshot

# Leadership that keeps coming back is not worth chasing: etcd also hands it on when it is stopped.
_HANDOVERS = 2


def hand_over(s: Situation, peer: Peer) -> Do | None:
    """Spare the clients an election, by moving leadership off a member before it goes down."""
    key = s.host_of(peer) or ""
    heirs = [other for other in s.serving_voters if other != peer]
    if peer != s.leader or not s.serving(peer) or not heirs or len(s.done(MoveLeader, key)) >= _HANDOVERS:
        return None
    heir = min(heirs, key=lambda other: (s.leaving(other), not s.runs_desired(s.host_of(other) or "")))
    return Do((MoveLeader(key, heir.name, heir.id or ""),))


def _remove(s: Situation, peers: list[Peer]) -> Outcome | None:
    delegate = s.delegate(peers[0].name) if peers and s.witness else None
    if delegate is None:
        return None
    peer = min(peers, key=lambda peer: (s.serving(peer), peer == s.leader))
    return hand_over(s, peer) or Do((RemoveMember(s.delegate(peer.name) or delegate, peer.name, peer.id or ""),))


def remove_first(s: Situation) -> Outcome | None:
    """etcd adds no member while a voter is down or another learner waits, and a replacement needs its name free."""
    # While a corrupt member votes, the gate lets nothing but its removal through.
    corrupt = corrupt_members(s) or ()
    in_the_way = [
        peer
        for peer in s.peers
        if s.leaving(peer)
        and (peer.learner or not s.serving(peer) or peer.name in corrupt)
        and (peer.name in s.facts or not _declared(s, peer))
    ]
    return _remove(s, in_the_way)


def remove_replaced(s: Situation) -> Outcome | None:
    """One at a time: the next goes only when the last one's successor votes."""
    complete = all((peer := s.peer(member.name)) and not peer.learner for member in s.spec.members)
    replaced = [peer for peer in s.peers if s.leaving(peer) and _declared(s, peer)]
    if replaced and absence.forbids_growth(s):
        return absence.cannot_add([peer.name for peer in replaced], s)
    return _remove(s, replaced) if complete else None


def remove_rest(s: Situation) -> Outcome | None:
    """Healthy members go last, once their successors vote, so that the cluster is never smaller than need be."""
    complete = all(s.peer(member.name) for member in s.spec.members)
    return _remove(s, [peer for peer in s.peers if s.leaving(peer)]) if complete else None


def leavers_admit_newcomers(s: Situation) -> Blocked | None:
    """A member that is to go is never restarted, and goes only once its successor votes."""
    for peer in (peer for peer in s.peers if s.leaving(peer)):
        config = s.current(key) if (key := s.host_of(peer)) in s.facts else None
        if config and _keeps_newcomers_out(s, config.version):
            reason = f"no member with etcd {s.spec.version} can join while this one runs {config.version}"
            remedy = (
                f"Put {peer.name} back in the spec and apply without `--remove`, so that it changes its version too. "
                "Remove it afterwards."
            )
            if _declared(s, peer):
                remedy = f"{replace_first(config.version)}."
            return Blocked(reason, remedy, peer.name)
    return None


def _keeps_newcomers_out(s: Situation, running: Version) -> bool:
    """A newcomer cannot join members that are on a later line, or whose log it could not read."""
    return running.line > s.spec.version.line or needs_raft_snapshot(running, s.spec.version)


def _declared(s: Situation, peer: Peer) -> bool:
    return s.spec.member(peer.name) is not None


def retire_departed(s: Situation) -> Outcome | None:
    for member in s.cluster.departed if s.cluster and (s.witness or s.unfounded) else ():
        key = former_key(member)
        record = s.record(key)
        its_own = record.member == member.name if record else key in s.unrecorded
        if its_own and not s.peer_on(key):
            return Do((RetireHost(key),))
    return None


def departed_were_retired(s: Situation) -> Blocked | None:
    for member in s.cluster.departed if s.cluster else ():
        key = former_key(member)
        if s.lost_before_retired(key) and (trouble := s.hosts[key].trouble):
            reason = (
                f"{member.name} is out of the cluster, but its host was lost before its service and keys were removed"
            )
            remedy = "Run `etcdward apply` again. If the host cannot be reached then, it is left as it is."
            return Blocked(reason, remedy, key, (trouble.message, *trouble.evidence), "failed", after_repairs=True)
    return None


def update_peer_urls(s: Situation) -> Outcome | None:
    """The member moves first and the cluster is told after, so a member that fails to move has nothing to undo.

    In between it dials its peers, and works. A learner is left alone: in some releases this would promote it.
    """
    for peer in s.voters if s.witness else ():
        key = s.host_of(peer)
        running = s.running(key) if key in s.facts and key and s.facts[key].health and not s.leaving(peer) else None
        delegate = s.delegate(peer.name)
        if running and delegate and running.peer_url and running.peer_url != peer.peer_url:
            return Do((UpdatePeerUrl(delegate, peer.name, peer.id or "", running.peer_url),))
    return None


def grow(s: Situation) -> Outcome | None:
    """A learner has no vote, so one that never starts costs the cluster nothing."""
    delegate = s.delegate()
    if delegate is None:
        return None
    for peer in s.peers:
        if peer.learner and not s.leaving(peer):
            return Do((PromoteLearner(delegate, peer.name, peer.id or ""),))
    # Members that it could not join, or that do not trust it, are restarted first.
    in_the_way = (_keeps_newcomers_out(s, version) for version in other_versions(s))
    if not newcomers_accepted(s) or any(in_the_way) or absence.forbids_growth(s):
        return None
    for member, _ in s.present:
        if s.peer(member.name) is None:
            adding = Do((AddLearner(delegate, member.name, s.desired[member.name].peer_url),))
            return adding if s.done(AddLearner) else after_the_downgrade(s, adding)
    return None
