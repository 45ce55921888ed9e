"""When a member exits or does not come back, the run goes no further, and takes back what it has changed."""

from etcdward.core.cluster.exits import exited_since_launch, first_exit
from etcdward.core.cluster.situation import Situation
from etcdward.core.outcomes import Blocked, Do, Outcome
from etcdward.core.record import RunConfig
from etcdward.core.service.flags import same_settings, with_settings
from etcdward.core.steps import LaunchStep, MemberExited, RestartMember, RevertMember
from etcdward.features.members.membership import hand_over
from etcdward.features.versions import plan as versions


def pending_undo(s: Situation, key: str) -> RunConfig | None:
    """What to go back to, if this run restarted the member, and it has not served since or has exited again."""
    last = s.last_launch(key)
    if not (isinstance(last, RestartMember) and last.undo and last.undo != last.config):
        return None
    if s.good(key) != last.config:
        return last.undo if versions.can_run(s, key, last.undo) else None
    return way_back(s, key) if exited_since_launch(s, key) else None


def way_back(s: Situation, key: str) -> RunConfig | None:
    """The member with the settings from before this change, which an earlier run may have begun.

    Others may rely on its new address and CAs by now, so those stay.
    """
    configs, current, record = s.done(LaunchStep, key), s.current(key), s.record(key)
    restarts = [step for step in configs if isinstance(step, RestartMember)]
    if current is None or s.done(RevertMember, key) or any(step.undoing for step in restarts):
        return None
    earlier = next((step.undo for step in restarts if step.undo), None)
    previous = record.previous if record else None
    if not restarts and previous and previous.version in versions.other_versions(s.first):
        earlier = previous if current.version == s.spec.version == s.desired[key].version else None
    if earlier is None or same_settings(current, earlier):
        return None
    back = with_settings(current, earlier)
    # Once the last member has left a line, the cluster's version rises within seconds, whatever it reads now.
    held_down = any(version.line <= back.version.line for version in s.versions)
    return back if held_down and versions.can_run(s, key, back) else None


def undo_and_give_up(s: Situation) -> Outcome | None:
    reverts, exited = s.done(RevertMember), first_exit(s)
    changed = any(step.undo for step in s.done(RestartMember)) or len(s.first.versions) > 1
    if not (reverts or (exited and changed)):
        return None
    key = exited.host if exited else reverts[0].host
    ahead = {peer: back for peer in s.peers if peer.name in s.desired and (back := way_back(s, peer.name))}
    if ahead and len(s.serving_voters) == len(s.voters):
        peer = min(ahead, key=lambda peer: (not s.done(MemberExited, peer.name), peer == s.leader))
        back = ahead[peer]
        same_release = back.version == s.desired[peer.name].version
        why = "back to its previous settings" if same_release else f"back to etcd {back.version}"
        return hand_over(s, peer) or Do((RestartMember(peer.name, back, why, undoing=True),))
    if settling := versions.settle_cluster_version(s, undoing=True):
        return settling
    reason = "etcd exited during the run, so the run was stopped"
    if reverts and reverts[0].host == key:
        reason = (
            f"it did not stay up with the new settings ({reverts[0].cause}), so it was returned to its previous ones"
        )
    remedy = f"Correct the spec, or the host, and apply again. {_what_is_left(s)}"
    return Blocked(reason, remedy, key, kind="failed", quote_log=True)


def _what_is_left(s: Situation) -> str:
    before = {step.host: step.undo for step in reversed(s.done(RestartMember)) if step.undo}
    kept = sorted(key for key, undo in before.items() if key not in s.facts or s.current(key) != undo)
    earlier = versions.other_versions(s.first)
    if len(s.versions) == 1 and min(s.versions) in earlier and not s.request.keeps_settings:
        return f"Every member is on etcd {min(s.versions)} again."
    if s.versions == {s.spec.version} and any(old.line < s.spec.version.line for old in earlier):
        return f"Every member runs etcd {s.spec.version} now, so it is too late to go back to {earlier[0]}."
    if kept:
        return f"The change could not be undone on {', '.join(kept)}; see `etcdward status`."
    return "Every member has the settings that it had before this run."
