"""Members that the new cluster loses before its restore or recovery has ended.

While the procedure is recorded, `apply` refuses, and beginning anew would drop what clients have written since the
switch. So with a quorum the procedure goes on to its end without them, and leaves their repair to `apply`.
"""

from msgspec.structs import replace

from etcdward.model.observation import Host
from etcdward.model.outcomes import Blocked, Outcome, Wait
from etcdward.model.rebuild import CompareHashes
from etcdward.model.record import Seat
from etcdward.model.steps import LaunchStep
from etcdward.planning import membership, rebuild, starting
from etcdward.planning.goal import Goal
from etcdward.planning.situation import quorum_of
from etcdward.protocol.facts import Trouble


def _wiped(s: Goal) -> list[str]:
    return [
        key
        for seat in s.seats
        if seat.joined
        and (key := s.host_of(seat)) in s.facts
        and s.facts[key].data.state == "absent"
        and not rebuild.has_staged(s, key)
    ]


def _casualties(s: Goal) -> list[Seat]:
    wiped = _wiped(s)
    return [seat for seat in s.seats if s.host_of(seat) not in s.facts or s.host_of(seat) in wiped]


def _without_the_wiped(s: Goal) -> Goal:
    gone = {key: Host(s.hosts[key].member, trouble=Trouble("its data is gone", "")) for key in _wiped(s)}
    return s.seeing(replace(s.observation, hosts=s.hosts | gone)) if gone else s


def quorum_is_left(s: Goal) -> Blocked | None:
    procedure = rebuild.recorded(s)
    lost = [seat.name for seat in _casualties(s) if not seat.learner]
    if procedure is None or s.witness or len(s.voters) - len(lost) >= quorum_of(len(s.voters)):
        return None
    if len(_wiped(s)) >= len(s.voters):
        return rebuild.lost_midway(procedure, lost[0])
    anew = "`etcdward recover --again`" if len(lost) < len(s.voters) else "`etcdward restore BACKUP --again`"
    remedy = f"Bring back what is missing and run the command again. If it is gone for good, begin anew with {anew}."
    return Blocked(f"the new cluster has no quorum without {', '.join(lost)}", remedy, kind="failed")


def start_the_rest(s: Goal) -> Outcome | None:
    return _past_a_failed_learner(s, starting.start_members(_without_the_wiped(s)))


def await_the_rest(s: Goal) -> Outcome | None:
    return _past_a_failed_learner(s, starting.await_members(_without_the_wiped(s)))


def _past_a_failed_learner(s: Goal, outcome: Outcome | None) -> Outcome | None:
    """Where the run would give up on a learner, it first ends the procedure, so that `apply` can deal with it."""
    failure = outcome.otherwise if isinstance(outcome, Wait) else outcome
    if not (isinstance(failure, Blocked) and failure.quote_log):
        return outcome
    seat = s.seat_on(failure.host or "")
    procedure = rebuild.recorded(s) or (s.charter.last_procedure if s.charter else None)
    if not (seat and seat.learner and s.witness and procedure):
        return outcome
    reason = f"the {rebuild.noun(procedure)} has ended and the cluster serves, but this member could not join it"
    remedy = (
        f"Correct the cause and run `etcdward apply`; `etcdward logs {seat.name}` shows more. "
        f"Or delete {seat.name} from the spec and run `etcdward apply --remove {seat.name}`."
    )
    ending = rebuild.conclude(s) or replace(failure, reason=reason, remedy=remedy, evidence=(failure.reason,))
    steps = [step for step in s.history if isinstance(step, CompareHashes | LaunchStep)]
    given_up = bool(steps) and isinstance(steps[-1], CompareHashes)
    return replace(outcome, otherwise=ending) if isinstance(outcome, Wait) and not given_up else ending


def grow_while_whole(s: Goal) -> Outcome | None:
    """etcd promotes no learner that is down, and adds no member while a voter is down or a learner waits."""
    return None if _casualties(s) else membership.grow(s)


def none_is_missing(s: Goal) -> Blocked | None:
    """Success means that every member that was not fenced is a voter."""
    last = s.charter.last_procedure if s.charter else None
    if last is None:
        return None
    wiped, fenced = _wiped(s), {*last.fenced, *rebuild.asked(s).fenced}
    unreachable = [member.name for member in s.spec.members if member.name not in s.facts]
    waiting = [member.name for member, _ in s.present if (seat := s.seat(member.name)) is None or seat.learner]
    # A fenced member is missed only if its seat keeps others from joining.
    away = [name for name in unreachable if name not in fenced or (waiting and s.seat(name))]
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


def _way_on(s: Goal, wiped: list[str], away: list[str], fenced: list[str]) -> str:
    """`apply` adds no member until it reaches every host of the spec, so the fenced ones must leave that first."""

    def removing(names: list[str]) -> str:
        return "".join(f" --remove {name}" for name in names if s.seat(name))

    command = "etcdward apply" + "".join(f" --replace {name}" for name in wiped) + removing(fenced)
    first = f"Delete the fenced {', '.join(fenced)} from the spec for now. " if fenced else ""
    if not away:
        return f"{first}Run `{command}`."
    names, without = ", ".join(away), command + removing(away)
    return f"{first}Bring {names} back and run `{command}`; or delete {names} from the spec and run `{without}`."
