"""Restarting members into the spec's settings: one at a time, the leader last."""

from etcdward.core.cluster.probation import is_correction, name_the_retry, running_probation
from etcdward.core.cluster.situation import Situation
from etcdward.core.observation import lasting
from etcdward.core.outcomes import Blocked, Do, Outcome, Wait
from etcdward.core.record import Peer, RunConfig
from etcdward.core.service.flags import same_settings
from etcdward.core.steps import RestartMember
from etcdward.features.members import absence
from etcdward.features.members.membership import hand_over
from etcdward.features.members.starting import last_good
from etcdward.features.members.steps import Soak
from etcdward.features.versions.plan import is_point_of_no_return, raft_snapshot_first

# Long enough for what dies soon after its start, and short enough that nobody turns it off.
_SOAK_BEFORE_NO_RETURN = 60


def next_in_turn(s: Situation, peers: list[Peer]) -> Peer:
    return min(peers, key=lambda peer: (s.serving(peer), peer == s.leader))


def roll(s: Situation) -> Outcome | None:
    behind = [
        peer for peer in s.peers if peer.name in s.facts and not s.leaving(peer) and not s.runs_desired(peer.name)
    ]
    if not behind or absence.forbids_restarts(s):
        return None
    peer = next_in_turn(s, behind)
    key, desired = peer.name, s.desired[peer.name]
    last = s.last_launch(key)
    if last and last.config == desired:
        remedy = "Look for an override of the service on the host, such as a drop-in file, and remove it."
        evidence = (differences(s, key, desired),)
        return Blocked("it was started with the spec's settings, but runs with others", remedy, key, evidence, "failed")
    undo = last_good(s, key) if s.facts[key].foreign_service else s.running_to_stay(key)
    restart = RestartMember(key, desired, differences(s, key, desired), undo, is_point_of_no_return(s, key))
    preparing = raft_snapshot_first(s, key)
    # No member is prepared for a restart that would be refused.
    refusal = preparing and name_the_retry(restart, s)
    return _soak(s, behind) or refusal or hand_over(s, peer) or preparing or Do((restart,))


def _soak(s: Situation, behind: list[Peer]) -> Wait | None:
    """Once in a run. A correction is not held up, since the members that wait for it are failing."""
    if s.done(Soak) or is_correction(s):
        return None
    old = {peer.name: config for peer in behind if (config := s.current(peer.name))}
    changed = [step.host for step in s.done(RestartMember) if step.undo and step.config == s.desired.get(step.host)]
    changed += [key for key in s.desired if any(_was_changed_from(s, key, config) for config in old.values())]
    no_return = any(config.version.line < s.desired[key].version.line for key, config in old.items())
    seconds = s.spec.rollout.soak_seconds
    seconds = _SOAK_BEFORE_NO_RETURN * no_return if seconds is None else seconds
    if not (changed and seconds):
        return None
    condition = f"{changed[0]} to stay up with the change, before the others follow"
    return Wait("soak", condition, seconds, Do((Soak(changed[0], seconds),)), changed[0], countdown=True)


def _was_changed_from(s: Situation, key: str, old: RunConfig) -> bool:
    """An earlier run may have begun the change."""
    tried = running_probation(s, key)
    was_tuned = tried is not None and same_settings(tried.fallback, old)
    return s.runs_desired(key) and (was_tuned or s.desired[key].version != old.version)


def differences(s: Situation, key: str, wanted: RunConfig) -> str:
    process, running = s.facts[key].process, s.running(key)
    if process is None:
        return "it is not running"
    if (service := s.facts[key].foreign_service) and service.label:
        return f"take it back from {service.label}"
    found = []
    if running and running.version != wanted.version:
        found.append(f"etcd {running.version} -> {wanted.version}")
    elif process.argv[0] != wanted.program:
        found.append(f"it runs {process.argv[0]}")
    if process.supervisor != wanted.member.supervisor:
        found.append(f"{process.supervisor} -> {wanted.member.supervisor}")
    elif wanted.member.folder is None and process.user != wanted.member.user:
        found.append(f"it runs as {process.user}")
    if process.environment_mark != wanted.environment_mark:
        found.append("its environment")
    changed = set(lasting(process.argv[1:])) ^ set(lasting(wanted.args))
    data, member = s.facts[key].data, wanted.member
    if data.path != member.data_dir:
        found.append(f"copy its data to {member.data_dir}")
        changed = {arg for arg in changed if not arg.startswith("--data-dir=")}
    if data.wal_dir != member.wal_dir:
        found.append(f"copy its write-ahead log to {member.wal_dir or member.data_dir}")
    names = sorted({arg.lstrip("-").partition("=")[0] for arg in changed})
    if names:
        found.append(", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else ""))
    return "; ".join(found) or "its service definition"
