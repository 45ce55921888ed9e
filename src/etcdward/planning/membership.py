"""Adding, removing and replacing members, one change at a time."""

from msgspec.structs import replace

from etcdward.model.observation import former_key
from etcdward.model.outcomes import Blocked, Do, Outcome
from etcdward.model.record import Seat
from etcdward.model.steps import AddLearner, MoveLeader, PromoteLearner, RemoveMember, RetireHost, UpdatePeerUrl
from etcdward.model.version_rules import needs_raft_snapshot
from etcdward.planning.certificates import newcomers_accepted
from etcdward.planning.goal import Goal
from etcdward.planning.verdict import corrupt_members
from etcdward.planning.versions import other_versions

# Leadership that keeps coming back is not worth chasing: etcd also hands it on when it is stopped.
_HANDOVERS = 2


def hand_over(s: Goal, seat: Seat) -> Do | None:
    """Spare the clients an election, by moving leadership off a member before it goes down."""
    key = s.host_of(seat) or ""
    heirs = [other for other in s.serving_voters if other != seat]
    if seat != s.leader or not s.serving(seat) or not heirs or len(s.done(MoveLeader, key)) >= _HANDOVERS:
        return None
    heir = min(heirs, key=lambda other: (s.leaving(other), not s.runs_desired(s.host_of(other) or "")))
    return Do((MoveLeader(key, heir.name, heir.id or ""),))


def through_another_voter(outcome: Outcome, s: Goal, refusals: int) -> Outcome:
    """etcd judges a change of membership by the asked member's own view of its links, which can stay wrong."""
    if not (refusals and isinstance(outcome, Do) and isinstance(step := outcome.steps[0], AddLearner | RemoveMember)):
        return outcome
    others = (s.host_of(seat) for seat in s.serving_voters if seat.name != step.name)
    hosts = list(dict.fromkeys([step.host, *filter(None, others)]))
    return Do((replace(step, host=hosts[refusals % len(hosts)]),))


def _remove(s: Goal, seats: list[Seat]) -> Outcome | None:
    delegate = s.delegate(seats[0].name) if seats and s.witness else None
    if delegate is None:
        return None
    seat = min(seats, key=lambda seat: (s.serving(seat), seat == s.leader))
    return hand_over(s, seat) or Do((RemoveMember(s.delegate(seat.name) or delegate, seat.name, seat.id or ""),))


def remove_first(s: Goal) -> Outcome | None:
    """etcd adds no member while a voter is down or another learner waits, and a replacement needs its name free."""
    # While a corrupt member votes, the gate lets nothing but its removal through.
    corrupt = corrupt_members(s) or ()
    in_the_way = [
        seat
        for seat in s.seats
        if s.leaving(seat)
        and (seat.learner or not s.serving(seat) or seat.name in corrupt)
        and (seat.name in s.facts or not _declared(s, seat))
    ]
    return _remove(s, in_the_way)


def remove_replaced(s: Goal) -> Outcome | None:
    """One at a time: the next goes only when the last one's successor votes."""
    complete = all((seat := s.seat(member.name)) and not seat.learner for member in s.spec.members)
    return _remove(s, [seat for seat in s.seats if s.leaving(seat) and _declared(s, seat)]) if complete else None


def remove_rest(s: Goal) -> Outcome | None:
    """Healthy members go last, once their successors vote, so that the cluster is never smaller than need be."""
    complete = all(s.seat(member.name) for member in s.spec.members)
    return _remove(s, [seat for seat in s.seats if s.leaving(seat)]) if complete else None


def _declared(s: Goal, seat: Seat) -> bool:
    return s.spec.member(seat.name) is not None


def retire_departed(s: Goal) -> Outcome | None:
    for member in s.charter.departed if s.charter and (s.witness or s.unfounded) else ():
        key = former_key(member)
        record = s.record(key)
        its_own = record.member == member.name if record else key in s.unrecorded
        if its_own and not s.seat_on(key):
            return Do((RetireHost(key),))
    return None


def departed_were_retired(s: Goal) -> Blocked | None:
    for member in s.charter.departed if s.charter else ():
        key = former_key(member)
        if s.lost_before_retired(key) and (trouble := s.hosts[key].trouble):
            reason = (
                f"{member.name} is out of the cluster, but its host was lost before its service and keys were removed"
            )
            remedy = "Run `etcdward apply` again. If the host cannot be reached then, it is left as it is."
            return Blocked(reason, remedy, key, (trouble.message, *trouble.evidence), "failed", after_repairs=True)
    return None


def update_peer_urls(s: Goal) -> Outcome | None:
    """The member moves first and the cluster is told after, so a member that fails to move has nothing to undo.

    In between it dials its peers, and works. A learner is left alone: in some releases this would promote it.
    """
    for seat in s.voters if s.witness else ():
        key = s.host_of(seat)
        running = s.running(key) if key in s.facts and key and s.facts[key].health and not s.leaving(seat) else None
        delegate = s.delegate(seat.name)
        if running and delegate and running.peer_url and running.peer_url != seat.peer_url:
            return Do((UpdatePeerUrl(delegate, seat.name, seat.id or "", running.peer_url),))
    return None


def grow(s: Goal) -> Outcome | None:
    """A learner has no vote, so one that never starts costs the cluster nothing."""
    delegate = s.delegate()
    if delegate is None:
        return None
    for seat in s.seats:
        if seat.learner and not s.leaving(seat):
            return Do((PromoteLearner(delegate, seat.name, seat.id or ""),))
    # A newcomer cannot join members that are on a later line, that do not trust it, or whose log it could not read.
    # They are restarted first.
    target = s.spec.version
    in_the_way = (v.line > target.line or needs_raft_snapshot(v, target) for v in other_versions(s))
    if not newcomers_accepted(s) or any(in_the_way):
        return None
    for member, _ in s.present:
        if s.seat(member.name) is None:
            return Do((AddLearner(delegate, member.name, s.desired[member.name].peer_url),))
    return None
