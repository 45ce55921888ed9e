"""Restarting members into the spec's settings: one at a time, the leader last."""

from etcdward.model.observation import lasting
from etcdward.model.outcomes import Blocked, Do, Outcome
from etcdward.model.record import Launch, Seat
from etcdward.model.steps import RestartMember, RevertMember
from etcdward.planning.goal import Goal
from etcdward.planning.membership import hand_over
from etcdward.planning.starting import last_good
from etcdward.planning.versions import can_run, is_point_of_no_return


def next_in_turn(s: Goal, seats: list[Seat]) -> Seat:
    return min(seats, key=lambda seat: (s.serving(seat), seat == s.leader))


def roll(s: Goal) -> Outcome | None:
    behind = [
        seat for seat in s.seats if seat.name in s.facts and not s.leaving(seat) and not s.runs_desired(seat.name)
    ]
    if not behind:
        return None
    seat = next_in_turn(s, behind)
    key, desired = seat.name, s.desired[seat.name]
    last = s.last_launch(key)
    if last and last.launch == desired:
        remedy = "Look for an override of the service on the host, such as a drop-in file, and remove it."
        evidence = (differences(s, key, desired),)
        return Blocked("it was started with the spec's settings, but runs with others", remedy, key, evidence, "failed")
    undo = last_good(s, key) if s.facts[key].foreign_service else s.running(key)
    restart = RestartMember(key, desired, differences(s, key, desired), undo, is_point_of_no_return(s, key))
    return hand_over(s, seat) or Do((restart,))


def differences(s: Goal, key: str, wanted: Launch) -> str:
    process, running = s.facts[key].process, s.running(key)
    if process is None:
        return "it is not running"
    if (service := s.facts[key].foreign_service) and service.keeper:
        return f"take it back from {service.keeper}"
    found = []
    if running and running.version != wanted.version:
        found.append(f"etcd {running.version} -> {wanted.version}")
    elif process.argv[0] != wanted.program:
        found.append(f"it runs {process.argv[0]}")
    if process.supervisor != wanted.member.supervisor:
        found.append(f"{process.supervisor} -> {wanted.member.supervisor}")
    elif wanted.member.folder is None and process.user != wanted.member.user:
        found.append(f"it runs as {process.user}")
    changed = set(lasting(process.argv[1:])) ^ set(lasting(wanted.args))
    names = sorted({arg.lstrip("-").partition("=")[0] for arg in changed})
    if names:
        found.append(", ".join(names[:3]) + (f" and {len(names) - 3} more flags" if len(names) > 3 else ""))
    return "; ".join(found) or "its service definition"


def give_up_after_revert(s: Goal) -> Outcome | None:
    """Once a member has had to go back, nothing more goes forward, and a change of version is undone everywhere."""
    reverts = s.done(RevertMember)
    if not reverts:
        return None
    failed = reverts[0]
    old = failed.launch.version
    ahead = {
        seat: record.previous
        for seat in s.seats
        if (record := s.record(seat.name))
        and record.previous
        and record.previous.version == old != s.spec.version
        and record.good
        and record.good.version == s.spec.version
        and can_run(s, seat.name, record.previous)
    }
    if ahead and len(s.serving_voters) == len(s.voters):
        seat = next_in_turn(s, list(ahead))
        return hand_over(s, seat) or Do((RestartMember(seat.name, ahead[seat], f"back to etcd {old}"),))
    reason = f"it did not come back with the new settings ({failed.cause}), so it was returned to its previous ones"
    all_back = old != s.spec.version and all(
        (now := s.current(v.name)) and now.version == old for v in s.seats if v.name in s.facts
    )
    rest = f"Every member is on etcd {old} again." if all_back else "The members after it were not touched."
    remedy = f"Correct the spec, or the host, and apply again. {rest}"
    return Blocked(reason, remedy, failed.host, kind="failed", quote_log=True)
