"""The last word on an apply: alarms, and whether the running cluster is what the spec says."""

from collections import Counter
from typing import Literal

from etcdward.core.cluster.observed import Observed, quorum_of
from etcdward.core.cluster.situation import Situation
from etcdward.core.command import each, typed
from etcdward.core.outcomes import Blocked, Do, Done, Outcome, Wait
from etcdward.core.service.flags import quota_of
from etcdward.features.members import connections
from etcdward.features.members.steps import DisarmAlarms, RemoveMember
from etcdward.protocol.facts import KeyHash

# Disarming any closer to the quota would only bring the alarm straight back.
_ROOM = 0.9

NO_SPACE_REMEDY = (
    "Run `etcdward defrag --compact`, which drops the earlier versions of the keys; or raise `quota-backend-bytes` in "
    "etcd.flags and apply. Either clears the alarm. `etcdward usage` shows what fills the database."
)
UNDECIDED_REMEDY = (
    "Bring back any member that is down. If no majority agrees then, save each copy with `etcdward ctl --member NAME "
    "-- snapshot save FILE`, decide which is right, and rebuild each other one with `etcdward apply --replace NAME`, "
    "which loses what only that one has."
)
# Several election timeouts: time for a connection or a restart that was merely slow.
_PASSING_SECONDS = 8.0


def _hashes(s: Observed) -> dict[str, KeyHash]:
    """By voter. Under the alarm nothing is written, so those in touch with a quorum are all at one point."""
    found = {peer.name: s.observation.hashes.get(s.host_of(peer) or "") for peer in s.voters}
    hashes = {name: hashed for name, hashed in found.items() if hashed}
    return hashes if len({hashed.compacted for hashed in hashes.values()}) == 1 else {}


def corrupt_members(s: Observed) -> list[str] | None:
    """The members that a standing corruption alarm may be about; None when there is no such alarm, or no such member.

    The members' own hashes count for more than the alarm, which blames whoever differs from the leader.
    """
    alarms = [alarm for alarm in s.alarms if alarm.kind == "CORRUPT"]
    if not alarms:
        return None
    hashes, named = _hashes(s), sorted(s.request.replace | s.request.remove)
    votes = Counter(hashes.values()).most_common()
    if len(votes) == 1 and len(hashes) == len(s.voters):
        return None
    if len(votes) > 1:
        settled = votes[0][1] >= quorum_of(len(s.voters))
        # With no majority to go by, the operator's word counts.
        return [name for name in hashes if hashes[name] != votes[0][0]] if settled else named
    if any(not alarm.member_id for alarm in alarms):
        silent = [peer.name for peer in s.voters if peer.name not in hashes]
        suspects = silent if len(hashes) >= quorum_of(len(s.voters)) else []
        return None if _named_member_is_out(s) else named or suspects
    return [peer.name for peer in s.peers if any(alarm.member_id == peer.id for alarm in alarms)] or None


def hash_evidence(s: Observed) -> tuple[str, ...]:
    told = {name: f"hash {hashed.hash} at revision {hashed.revision}" for name, hashed in _hashes(s).items()}
    return tuple(f"{peer.name}: {told.get(peer.name, 'it gave no hash')}" for peer in s.voters)


def _named_member_is_out(s: Observed) -> bool:
    """By this run, or by one that was killed after the removal."""
    voters = {peer.name for peer in s.voters}
    departed = {member.name for member in s.cluster.departed} if s.cluster else set()
    return bool(s.done(RemoveMember) or s.request.replace - voters or s.request.remove & departed)


def corruption(s: Observed) -> Blocked | None:
    names = corrupt_members(s)
    if names is None:
        return None
    if not names:
        reason = "etcd has raised a corruption alarm, and the members' hashes do not show which of them is wrong"
        # A member that this run brings back may decide it.
        awaited = len(s.serving_voters) > len(_hashes(s))
        kind: Literal["failed", "refused"] = "failed" if awaited else "refused"
        return Blocked(reason, UNDECIDED_REMEDY, None, hash_evidence(s), kind, after_repairs=awaited)
    command = ("apply", *each("--replace", {*names, *s.request.replace}))
    reason, remedy = "etcd has raised a corruption alarm", f"Rebuild it from the others: {typed(command)}"
    return Blocked(reason, remedy, names[0], hash_evidence(s), command=command)


def _has_room(s: Situation) -> bool:
    healths = [s.health(s.host_of(peer)) for peer in s.peers]
    return all(health and health.size < health.quota * _ROOM for health in healths)


def quota_holds_the_data(s: Situation) -> Blocked | None:
    """Every member would come back healthy with too low a quota, and only then would the writes stop."""
    for key, config in s.desired.items():
        health, quota = s.health(key), quota_of(config)
        if health and quota != health.quota and health.size >= quota:
            reason = f"its database is {health.size} bytes, so with a quota of {quota} etcd would refuse every write"
            return Blocked(reason, "Set a larger `quota-backend-bytes`, or first run `etcdward defrag --compact`.", key)
    return None


def clear_alarms(s: Situation) -> Outcome | None:
    """etcd keeps an alarm after its cause is gone. etcdctl disarms all or none, so every cause must be gone."""
    delegate = s.delegate()
    full = any(alarm.kind == "NOSPACE" for alarm in s.alarms) and not _has_room(s)
    if s.alarms and delegate and not full and corrupt_members(s) is None:
        return Do((DisarmAlarms(delegate),))
    return None


def runs_as_declared(s: Situation) -> Blocked | None:
    """Equal command lines are not proof: ask the servers themselves."""
    if any(alarm.kind == "NOSPACE" for alarm in s.alarms):
        reason = "the database has reached its quota, so etcd refuses writes"
        return corruption(s) or Blocked(reason, NO_SPACE_REMEDY, kind="failed", after_repairs=True)
    for key, config in s.desired.items():
        health, peer = s.health(key), s.peer_on(key)
        quota = config.flag("quota-backend-bytes") or ""
        if health is None or peer is None or peer.learner or peer.peer_url != config.peer_url:
            problem = "it has not become a voter at the spec's address"
        elif health.version != config.version:
            problem = f"it reports etcd {health.version}, not {config.version}"
        elif quota.isdigit() and int(quota) not in (0, health.quota):
            problem = f"it reports a quota of {health.quota} bytes, not {quota}"
        elif health.gateway_problem:
            problem = f"its JSON gateway does not work: {health.gateway_problem}"
        else:
            continue
        return Blocked(problem, f"See `etcdward status` and `etcdward logs {key}`.", key, kind="failed")
    return corruption(s)


def stays_up(s: Situation) -> Wait | None:
    """A member that is between two exits is serving too."""
    for member, facts in s.present:
        if facts.exits and s.keeps_exiting(member.name) and s.peer_on(member.name):
            remedy = f"Find the cause in `etcdward logs {member.name}`. If it is a setting, correct the spec and apply."
            failure = Blocked(
                "it keeps exiting", remedy, member.name, facts.exits.last_words, "failed", after_repairs=True
            )
            return Wait("steady", f"{member.name} to stay up", _PASSING_SECONDS, failure, member.name)
    return None


def takes_new_connections(s: Situation) -> Wait | None:
    for fault in connections.faults(s):
        remedy = connections.remedy(s, fault)
        failure = Blocked(fault.message, remedy, fault.host, fault.evidence, "failed", after_repairs=True)
        return Wait("connections", "new connections to work", _PASSING_SECONDS, failure, fault.host)
    return None


def finish(s: Situation) -> Outcome:
    return Done(prove_on=s.delegate() or s.spec.members[0].name)
