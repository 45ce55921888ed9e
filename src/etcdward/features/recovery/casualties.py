"""Members that the new cluster loses before its restore or recovery has ended.

While the procedure is recorded, `apply` refuses, and beginning anew would drop what clients have written since the
switch. So with a quorum the procedure goes on to its end without them, and leaves their repair to `apply`.
"""

from msgspec.structs import replace

from etcdward.core.cluster.observed import quorum_of
from etcdward.core.cluster.situation import Situation
from etcdward.core.observation import Host
from etcdward.core.outcomes import Blocked, Outcome, Wait
from etcdward.core.record import Peer
from etcdward.core.steps import LaunchStep
from etcdward.features.members import membership, starting
from etcdward.features.recovery import plan as rebuild
from etcdward.features.recovery.steps import CompareHashes
from etcdward.protocol.facts import Trouble


def _wiped(s: Situation) -> list[str]:
    return [
        key
        for peer in s.peers
        if peer.joined
        and (key := s.host_of(peer)) in s.facts
        and s.facts[key].data.state == "absent"
        and not rebuild.has_staged(s, key)
    ]


def _casualties(s: Situation) -> list[Peer]:
    wiped = _wiped(s)
    return [peer for peer in s.peers if s.host_of(peer) not in s.facts or s.host_of(peer) in wiped]


def _without_the_wiped(s: Situation) -> Situation:
    gone = {key: Host(s.hosts[key].member, trouble=Trouble("its data is gone", "")) for key in _wiped(s)}
    return s.seeing(replace(s.observation, hosts=s.hosts | gone)) if gone else s


def quorum_is_left(s: Situation) -> Blocked | None:
    procedure = rebuild.recorded(s)
    lost = [peer.name for peer in _casualties(s) if not peer.learner]
    if procedure is None or s.serving_voters or len(s.voters) - len(lost) >= quorum_of(len(s.voters)):
        return None
    if len(_wiped(s)) >= len(s.voters):
        return rebuild.lost_midway(procedure, lost[0])
    anew = "`etcdward recover --again`" if len(lost) < len(s.voters) else "`etcdward restore BACKUP --again`"
    remedy = f"Bring back what is missing and run the command again. If it is gone for good, begin anew with {anew}."
    return Blocked(f"the new cluster has no quorum without {', '.join(lost)}", remedy, kind="failed")


def start_the_rest(s: Situation) -> Outcome | None:
    return _past_a_failed_learner(s, starting.start_members(_without_the_wiped(s)))


def await_the_rest(s: Situation) -> Outcome | None:
    return _past_a_failed_learner(s, starting.await_members(_without_the_wiped(s)))


def _past_a_failed_learner(s: Situation, outcome: Outcome | None) -> Outcome | None:
    """Where the run would give up on a learner, it first ends the procedure, so that `apply` can deal with it."""
    failure = outcome.otherwise if isinstance(outcome, Wait) else outcome
    if not (isinstance(failure, Blocked) and failure.quote_log):
        return outcome
    peer = s.peer_on(failure.host or "")
    procedure = rebuild.recorded(s) or (s.cluster.last_procedure if s.cluster else None)
    if not (peer and peer.learner and s.serving_voters and procedure):
        return outcome
    reason = f"the {rebuild.noun(procedure)} has ended and the cluster serves, but this member could not join it"
    remedy = (
        f"Correct the cause and run `etcdward apply`; `etcdward logs {peer.name}` shows more. "
        f"Or delete {peer.name} from the spec and run `etcdward apply --remove {peer.name}`."
    )
    ending = rebuild.conclude(s) or replace(failure, reason=reason, remedy=remedy, evidence=(failure.reason,))
    steps = [step for step in s.history if isinstance(step, CompareHashes | LaunchStep)]
    given_up = bool(steps) and isinstance(steps[-1], CompareHashes)
    return replace(outcome, otherwise=ending) if isinstance(outcome, Wait) and not given_up else ending


def grow_while_whole(s: Situation) -> Outcome | None:
    """etcd promotes no learner that is down, and adds no member while a voter is down or a learner waits."""
    return None if _casualties(s) else membership.grow(s)


def none_is_missing(s: Situation) -> Blocked | None:
    """Success means that every member that was not fenced is a voter."""
    last = s.cluster.last_procedure if s.cluster else None
    if last is None:
        return None
    wiped, fenced = _wiped(s), {*last.fenced, *rebuild.asked(s).fenced}
    unreachable = [member.name for member in s.spec.members if member.name not in s.facts]
    waiting = [member.name for member, _ in s.present if (peer := s.peer(member.name)) is None or peer.learner]
    # A fenced member is missed only if its membership keeps others from joining.
    away = [name for name in unreachable if name not in fenced or (waiting and s.peer(name))]
    if not (wiped or away):
        return None
    evidence = (
        *(f"{name}: its data is gone" for name in wiped),
        *(f"{name}: its host cannot be reached" for name in away),
        *(f"{name}: it has yet to join" for name in waiting if name not in wiped),
    )
    remedy = _way_on(s, wiped, away, [name for name in unreachable if name not in away])
    reason = f"the {rebuild.noun(last)} has ended and the cluster serves, but without {', '.join([*wiped, *away])}"
    return Blocked(reason, remedy, None, evidence, "failed", after_repairs=True)


def _way_on(s: Situation, wiped: list[str], away: list[str], fenced: list[str]) -> str:
    """`apply` adds no member until it reaches every host of the spec, so the fenced ones must leave that first."""

    def removing(names: list[str]) -> str:
        return "".join(f" --remove {name}" for name in names if s.peer(name))

    command = "etcdward apply" + "".join(f" --replace {name}" for name in wiped) + removing(fenced)
    first = f"Delete the fenced {', '.join(fenced)} from the spec for now. " if fenced else ""
    if not away:
        return f"{first}Run `{command}`."
    names, without = ", ".join(away), command + removing(away)
    return f"{first}Bring {names} back and run `{command}`; or delete {names} from the spec and run `{without}`."
