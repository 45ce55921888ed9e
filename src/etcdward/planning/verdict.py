"""The last word on an apply: alarms, and whether the running cluster is what the spec says."""

from etcdward.model.outcomes import Blocked, Do, Done, Outcome
from etcdward.model.steps import DisarmAlarms, RemoveMember
from etcdward.planning.goal import Goal
from etcdward.planning.situation import Situation

# Disarming any closer to the quota would only bring the alarm straight back.
_ROOM = 0.9
_DEFAULT_QUOTA = 2 << 30

NO_SPACE_REMEDY = (
    "Run `etcdward defrag --compact`, or raise `quota-backend-bytes` in etcd.flags and apply. Either clears the alarm."
)


def corrupt_members(s: Situation) -> list[str] | None:
    """The members that a standing corruption alarm may be about; None when there is no such alarm."""
    alarms = [alarm for alarm in s.alarms if alarm.kind == "CORRUPT"]
    if any(not alarm.member_id for alarm in alarms):
        # etcd could not tell which one it is, so the operator's word counts.
        return None if _named_member_is_out(s) else sorted(s.request.replace | s.request.remove)
    return [seat.name for seat in s.seats if any(alarm.member_id == seat.id for alarm in alarms)] or None


def _named_member_is_out(s: Situation) -> bool:
    """By this run, or by one that was killed after the removal."""
    voters = {seat.name for seat in s.voters}
    departed = {member.name for member in s.charter.departed} if s.charter else set()
    return bool(s.done(RemoveMember) or s.request.replace - voters or s.request.remove & departed)


def corruption(s: Situation) -> Blocked | None:
    names = corrupt_members(s)
    if names is None:
        return None
    if not names:
        remedy = "Find the odd one with `etcdward ctl -- endpoint hashkv --cluster`, and use `apply --replace NAME`."
        return Blocked("etcd has raised a corruption alarm that names no member", remedy)
    return Blocked("etcd has raised a corruption alarm", f"Rebuild it: etcdward apply --replace {names[0]}", names[0])


def _has_room(s: Goal) -> bool:
    healths = [s.health(s.host_of(seat)) for seat in s.seats]
    return all(health and health.size < health.quota * _ROOM for health in healths)


def quota_holds_the_data(s: Goal) -> Blocked | None:
    """Every member would come back healthy with too low a quota, and only then would the writes stop."""
    for key, launch in s.desired.items():
        health, text = s.health(key), launch.flag("quota-backend-bytes") or "0"
        quota = (int(text) or _DEFAULT_QUOTA) if text.isdigit() else None
        if health and quota and quota != health.quota and health.size >= quota:
            reason = f"its database is {health.size} bytes, so with a quota of {quota} etcd would refuse every write"
            return Blocked(reason, "Set a larger `quota-backend-bytes`, or first run `etcdward defrag --compact`.", key)
    return None


def clear_alarms(s: Goal) -> Outcome | None:
    """etcd keeps an alarm after its cause is gone. etcdctl disarms all or none, so every cause must be gone."""
    delegate = s.delegate()
    full = any(alarm.kind == "NOSPACE" for alarm in s.alarms) and not _has_room(s)
    if s.alarms and delegate and not full and corrupt_members(s) is None:
        return Do((DisarmAlarms(delegate),))
    return None


def runs_as_declared(s: Goal) -> Blocked | None:
    """Equal command lines are not proof: ask the servers themselves."""
    if any(alarm.kind == "NOSPACE" for alarm in s.alarms):
        reason = "the database has reached its quota, so etcd refuses writes"
        return corruption(s) or Blocked(reason, NO_SPACE_REMEDY, kind="failed", after_repairs=True)
    for key, launch in s.desired.items():
        health, seat = s.health(key), s.seat_on(key)
        quota = launch.flag("quota-backend-bytes") or ""
        if health is None or seat is None or seat.learner or seat.peer_url != launch.peer_url:
            problem = "it has not become a voter at the spec's address"
        elif health.version != launch.version:
            problem = f"it reports etcd {health.version}, not {launch.version}"
        elif quota.isdigit() and int(quota) not in (0, health.quota):
            problem = f"it reports a quota of {health.quota} bytes, not {quota}"
        elif health.gateway_problem:
            problem = f"its JSON gateway does not work: {health.gateway_problem}"
        else:
            continue
        return Blocked(problem, f"See `etcdward status` and `etcdward logs {key}`.", key, kind="failed")
    return corruption(s)


def finish(s: Goal) -> Outcome:
    return Done(prove_on=s.delegate() or s.spec.members[0].name)
