"""Changing the cluster's version by upstream's rules."""

from etcdward.core.cluster.situation import Situation
from etcdward.core.outcomes import Blocked, Do, Outcome, Wait
from etcdward.core.record import RunConfig
from etcdward.core.service.flags import with_raft_snapshots
from etcdward.features.backup.plan import snapshot_once
from etcdward.features.versions.steps import CancelDowngrade, EnableDowngrade, TakeRaftSnapshot
from etcdward.protocol.version import Version
from etcdward.spec import version_rules

# The leader looks at the members' versions every 4 s, and each member at its storage's version as often.
_VERSION_SECONDS = 10.0


def current_configs(s: Situation) -> dict[str, RunConfig]:
    """Of the members that will stay."""
    staying = (peer.name for peer in s.peers if not s.leaving(peer) and peer.name in s.facts)
    return {key: config for key in staying if (config := s.current(key))}


def other_versions(s: Situation) -> list[Version]:
    """Those that members run, leaving ones too: a newcomer must be able to join them."""
    return sorted(s.versions - {s.spec.version})


def replace_first(running: Version) -> str:
    """The advice for a replacement whose newcomer could not join the members as they are."""
    return f"Keep etcd {running} in the spec until the member is replaced"


def cluster_line(s: Situation) -> tuple[int, int] | None:
    return max((h.cluster_line for key in s.facts if (h := s.health(key)) and h.cluster_line), default=None)


def _within_cluster_line(s: Situation, running: Version) -> bool:
    """Going back is a plain swap of programs while a member on the old line keeps the cluster's version down.

    Without one, the version rises within seconds, whatever it reads now.
    """
    line, target = cluster_line(s), s.spec.version.line
    held_down = any(version.line <= target for version in s.versions) or len(s.facts) < len(s.hosts)
    return running.line > target and held_down and line is not None and line <= target


def version_allowed(s: Situation) -> Blocked | None:
    target, others = s.spec.version, other_versions(s)
    if not others and not s.unfounded:
        return None
    auth = s.observation.auth is not None and s.observation.auth.enabled
    v2 = any(config.flag("enable-v2") == "true" for config in current_configs(s).values())
    objections = [version_rules.known_bad(target)]
    objections += [
        version_rules.change_objection(running, target, auth_enabled=auth, v2_in_use=v2)
        for running in others
        if not _within_cluster_line(s, running)
    ]
    objection = next(filter(None, objections), None)
    return Blocked(objection.reason, objection.remedy) if objection else None


def v2_checker(s: Situation, key: str) -> Version | None:
    """3.6 will not start on v2 keys, and only 3.5's etcdutl can look for them."""
    current = s.current(key)
    if not (current and current.version.line <= (3, 5) < s.spec.version.line):
        return None
    return next((version for version in (*s.request.route, current.version) if version.line == (3, 5)), None)


def snapshot_first(s: Situation) -> Outcome | None:
    others = other_versions(s)
    return snapshot_once(s, f"{others[0]}-to-{s.spec.version}") if others else None


def prepare_downgrade(s: Situation) -> Outcome | None:
    target = s.spec.version
    if not any(version_rules.uses_downgrade_protocol(running, target) for running in other_versions(s)):
        return None
    line = cluster_line(s)
    if line and line > target.line and not s.done(EnableDowngrade):
        return Do((EnableDowngrade(s.delegate() or "", target.line),))
    behind = [
        key
        for key in current_configs(s)
        if (health := s.health(key)) and max(health.cluster_line or (0, 0), health.storage_line or (0, 0)) > target.line
    ]
    if not behind:
        return None
    condition = "{} to convert the data to {}.{}".format(", ".join(behind), *target.line)
    remedy = "See their logs, then apply again; or call it off: etcdward ctl -- downgrade cancel"
    return Wait(
        "downgrade", condition, s.request.timeout, Blocked(f"gave up waiting for {condition}", remedy, kind="failed")
    )


def after_the_downgrade(s: Situation, adding: Do) -> Outcome:
    """The leader ends a downgrade within 5 s of the last restart. Until then, a newcomer exits as incompatible."""
    # An earlier run may have begun it.
    if not any(version_rules.uses_downgrade_protocol(found, s.spec.version) for found in s.first.versions):
        return adding
    return Wait("downgraded", "etcd to end the downgrade", _VERSION_SECONDS, adding, countdown=True)


def is_point_of_no_return(s: Situation, key: str) -> bool:
    """The cluster's version rises by itself as soon as the last member is on the new line."""
    line = s.desired[key].version.line
    return [name for name, config in current_configs(s).items() if config.version.line < line] == [key]


def raft_snapshot_first(s: Situation, key: str) -> Do | None:
    """A member replays its log since its last snapshot. 3.6 panics on v2 entries from 3.4, and 3.7 on those of 3.5."""
    running, target = s.running_to_stay(key), s.desired[key].version
    # One that failed has put the earlier settings back.
    is_taken = any(step.config == s.running(key) for step in s.done(TakeRaftSnapshot, key))
    if is_taken or not (running and version_rules.needs_raft_snapshot(running.version, target)):
        return None
    reason = f"take the raft snapshot that etcd {target} needs"
    return Do((TakeRaftSnapshot(key, with_raft_snapshots(running), reason, undo=running),))


def lagging_versions(s: Situation) -> list[str]:
    """Where every member runs one line, and the cluster or a member's storage is still on an earlier one."""
    healths = {peer.name: health for peer in s.peers if (health := s.health(s.host_of(peer))) and health.quorate}
    if len(healths) < len(s.peers) or len({health.version.line for health in healths.values()}) > 1:
        return []
    return [
        "{} runs etcd {}, and gives {} as {}.{}".format(name, health.version, what, *seen)
        for name, health in healths.items()
        for what, seen in (("the cluster's version", health.cluster_line), ("its storage version", health.storage_line))
        # A new cluster begins at 3.0.
        if seen and (3, 0) < seen < health.version.line
    ]


def settle_cluster_version(s: Situation, undoing: bool = False) -> Outcome | None:
    """A move is done only when etcd's own versions have followed. A downgrade that is still enabled holds them down."""
    lagging, delegate = lagging_versions(s), s.delegate()
    running = s.witness.version if s.witness else None
    if not (lagging and delegate and running) or (s.spec.version.line < running.line and not undoing):
        return None
    condition = "the cluster's version to rise to {}.{}".format(*running.line)
    if s.done(CancelDowngrade) or not version_rules.has_downgrade_protocol(running):
        remedy = "See the leader's log with `etcdward logs`, then apply again."
        failure = Blocked(
            f"gave up waiting for {condition}", remedy, None, tuple(lagging), "failed", after_repairs=True
        )
        return Wait("version", condition, max(s.request.timeout, _VERSION_SECONDS), failure)
    cancel = Do((CancelDowngrade(delegate),))
    held_down = s.done(EnableDowngrade) or (lagging_versions(s.first) and s.first.versions == s.versions)
    return cancel if held_down else Wait("version", condition, _VERSION_SECONDS, cancel)


def can_run(s: Situation, key: str, config: RunConfig) -> bool:
    """Whether an earlier configuration is still worth trying."""
    if key not in s.facts:
        return False
    line = cluster_line(s)
    has_files = s.installed(key, config) and all(path in s.facts[key].files for path in config.trust_files)
    return has_files and (line is None or config.version.line >= line)
