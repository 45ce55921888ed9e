"""Stopping, starting, restarting and destroying on request. None of these applies a change to the spec."""

from collections.abc import Sequence

from msgspec.structs import replace

from etcdward.core.cluster.observed import quorum_of
from etcdward.core.cluster.situation import Situation
from etcdward.core.gate import Rule, gate
from etcdward.core.outcomes import SETTLE_SECONDS, Blocked, Do, Done, Outcome, Wait
from etcdward.core.record import Peer
from etcdward.core.step import Step
from etcdward.core.steps import DestroyMember, RestartMember, StartMember, StopMember
from etcdward.features.members.membership import hand_over
from etcdward.features.members.rollout import next_in_turn
from etcdward.features.members.starting import await_serving, exited
from etcdward.features.replaced import plan as succession


def _targets(s: Situation) -> list[Peer]:
    return [peer for peer in s.peers if peer.name in s.request.targets and peer.name not in s.replaced]


def targets_are_members(s: Situation) -> Blocked | None:
    for name in s.request.targets:
        trouble, peer = s.hosts[name].trouble, s.peer(name)
        if trouble:
            # When every member is meant, those that can be reached are still worth acting on.
            if len(s.request.targets) == 1:
                return Blocked(trouble.message, trouble.remedy, name, trouble.evidence)
        elif name in s.replaced:
            if len(s.request.targets) < len(s.spec.members) and not s.request.stopping:
                return succession.still_serving(s) or succession.holds_replaced_data(s)
        elif peer is None or s.host_of(peer) != name:
            return Blocked("it is not a member of the cluster on this host", "Run `etcdward apply` first.", name)
    return None


def all_targets_reached(s: Situation) -> Blocked | None:
    for name in s.request.targets:
        if trouble := s.hosts[name].trouble:
            remedy = f"{trouble.remedy} Then run the command again, for {name}."
            return Blocked(f"it was left out: {trouble.message}", remedy, name, trouble.evidence, after_repairs=True)
        if s.request.renew and not s.is_set_up(name):
            reason = "it was left out: its host has none of etcdward's files"
            return Blocked(reason, "See `etcdward status`, and run `etcdward apply`.", name, after_repairs=True)
    left_out = [name for name in s.request.targets if name in s.replaced and not s.request.stopping]
    refusal = succession.still_serving(s) or succession.holds_replaced_data(s) if left_out else None
    return refusal and replace(refusal, after_repairs=True)


def whole_stop_is_accepted(s: Situation) -> Blocked | None:
    if _stops_all(s) and (s.serving_voters or s.serving_replaced) and not s.request.allow_downtime:
        remedy = "Accept the outage with --allow-downtime, or name one member."
        return Blocked("stopping every member stops the cluster", remedy)
    return None


def _stops_all(s: Situation) -> bool:
    return len(s.request.targets) == len(s.spec.members) > 1


def stop(s: Situation) -> Outcome | None:
    """Even a member that is down is told to stop, since its supervisor may be about to start it."""
    reachable = [peer for peer in _targets(s) if peer.name in s.facts]
    left = [peer for peer in reachable if s.facts[peer.name].process or not s.done(StopMember, peer.name)]
    if not left:
        return None
    if _stops_all(s):
        # A leader stopped last would wait for an heir that is gone.
        return Do((StopMember(min(left, key=lambda peer: peer != s.leader).name),))
    return hand_over(s, left[0]) or Do((StopMember(left[0].name),))


def why_it_must_run(s: Situation, name: str, rules: Sequence[Rule]) -> str | None:
    """The gate's own answer to stopping the member; what cannot be seen counts as down."""
    peer = s.peer(name)
    if peer is None or peer.learner or name in s.replaced:
        return None
    if name not in s.facts:
        enough = len(s.serving_voters) >= quorum_of(len(s.voters))
        return None if enough else "its host cannot be reached, and too few of the others serve to do without it"
    answer = gate(Do((StopMember(name),)), s.as_if_locked(), rules)
    refusal = answer.otherwise if isinstance(answer, Wait) else answer
    return "; ".join((refusal.reason, *refusal.evidence)) if isinstance(refusal, Blocked) else None


def start(s: Situation) -> Outcome | None:
    steps: list[Step] = []
    for peer in (peer for peer in _targets(s) if peer.name in s.facts):
        key, good = peer.name, s.good(peer.name)
        if s.facts[key].process:
            continue
        if s.last_launch(key):
            return exited(peer, key)
        if not (good and s.holds_own_data(key)):
            return _cannot_run(s, peer)
        steps.append(StartMember(key, s.trust.enforcing(good)))
    return Do(tuple(steps)) if steps else None


def _cannot_run(s: Situation, peer: Peer) -> Blocked:
    key, facts = peer.name, s.facts[peer.name]
    if facts.unmounted:
        return Blocked(f"{facts.unmounted} is not mounted", "Mount it, and try again.", key)
    if peer.joined and not s.holds_own_data(key):
        remedy = f"If its volume is only unmounted, mount it. Otherwise rebuild it: etcdward apply --replace {key}"
        return Blocked(f"its data is not in {facts.data.path}", remedy, key)
    reason = "its host has no record of settings that it has served with"
    return Blocked(reason, "Run `etcdward apply`.", key, command=("apply",))


def await_targets(s: Situation) -> Outcome | None:
    waiting = [peer for peer in _targets(s) if peer.name in s.facts and not s.serving(peer)]
    down = [v.name for v in s.voters if (f := s.facts.get(s.host_of(v) or "")) and f.process is None]
    if waiting and len(s.voters) - len(down) < quorum_of(len(s.voters)):
        reason = f"it is running, but cannot serve until more voters are up; {', '.join(down)} are not"
        return Blocked(reason, "Start them too: etcdward start", waiting[0].name, kind="failed", after_repairs=True)
    return await_serving(s, waiting) if waiting else None


def restart(s: Situation) -> Outcome | None:
    targets = [peer for peer in _targets(s) if peer.name in s.facts]
    left = [peer for peer in targets if not s.last_launch(peer.name)]
    returning = [peer for peer in targets if peer not in left and not s.serving(peer)]
    for peer in returning:
        if s.facts[peer.name].process is None:
            return exited(peer, peer.name)
    # Without a quorum no member can come back alone, so those that are stuck are restarted without waiting.
    if returning and not (s.witness is None and len(s.voters) > 2 and any(not s.serving(peer) for peer in left)):
        return await_serving(s, returning)
    if not left:
        return None
    peer = next_in_turn(s, left)
    config = s.good(peer.name) or s.running(peer.name)
    if config is None or not s.holds_own_data(peer.name):
        return _cannot_run(s, peer)
    step = Do((RestartMember(peer.name, s.trust.enforcing(config), "on request"),))
    if s.witness is None and s.health(peer.name):
        # An election looks like a lost quorum, and may need this member's vote.
        return Wait("leader", "a leader", min(SETTLE_SECONDS, s.request.timeout), step)
    return hand_over(s, peer) or step


def destroy(s: Situation) -> Outcome | None:
    """The spec's own hosts go last: theirs are the records through which a second run finds the others."""
    ours = [key for key in s.facts if s.is_ours(key)]
    if not ours:
        return None
    leader = s.host_of(s.leader) if s.leader else None
    key = min(ours, key=lambda key: (s.spec.member(key) is not None, s.record(key) is not None, key != leader))
    return Do((DestroyMember(key, s.request.delete_data),))


def all_hosts_reached(s: Situation) -> Blocked | None:
    for member in s.spec.members:
        if trouble := s.hosts[member.name].trouble:
            remedy = f"{trouble.remedy} If it is gone for good, delete the member from the spec first."
            return Blocked(trouble.message, remedy, member.name, trouble.evidence)
    return None


def all_named_in_spec(s: Situation) -> Blocked | None:
    """A spec that is out of date must not take down members that its reader does not know of."""
    for peer in s.peers:
        key = s.host_of(peer)
        if key != peer.name and s.record(key):
            remedy = "Add it to the spec, so that the spec says all that will be destroyed."
            return Blocked("it is a member of the cluster, but not in the spec", remedy, peer.name)
    return None


def done(s: Situation) -> Outcome:
    return Done()
