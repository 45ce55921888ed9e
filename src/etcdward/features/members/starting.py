"""Starting members that are not running, and waiting for those that do not serve yet."""

from etcdward.core.cluster.condition import way_to_quorum, why_not_serving
from etcdward.core.cluster.exits import exited_since_launch, has_failed
from etcdward.core.cluster.observed import quorum_of
from etcdward.core.cluster.probation import for_config, is_correction
from etcdward.core.cluster.running import runs
from etcdward.core.cluster.situation import Situation
from etcdward.core.outcomes import ELECTION, LOADING_FACTOR, SETTLE_SECONDS, Blocked, Do, Outcome, Wait
from etcdward.core.record import Peer, RunConfig
from etcdward.core.service.flags import Bootstrap, same_settings, with_settings
from etcdward.core.step import Step
from etcdward.core.steps import LaunchStep, RestartMember, RevertMember, StartMember
from etcdward.features.members.steps import MoveLeader
from etcdward.features.members.undoing import pending_undo
from etcdward.features.versions.plan import can_run

_REPAIR = "it does not serve, and the spec has other settings"


def correct_the_failing(s: Situation) -> Outcome | None:
    """A member that is down gets the corrected settings at once: those that it last served with made it exit."""
    for peer in s.peers:
        key = peer.name
        if key not in s.desired or s.serving(peer) or s.leaving(peer) or not s.holds_own_data(key):
            continue
        current, config = s.current(key), _within_reach(s, key)
        # One that answers may be part of the quorum, and takes its turn.
        down = s.facts[key].process is None or (s.keeps_exiting(key) and s.health(key) is None)
        if not (down and current and current.version.line == config.version.line) or same_settings(current, config):
            continue
        if is_correction(s) and not s.done(RestartMember, key) and not has_failed(s):
            undo = on_probation.fallback if (on_probation := for_config(s, key, config)) else None
            return Do((RestartMember(key, config, _REPAIR, undo, repairs="settings"),))
    return None


def start_members(s: Situation) -> Outcome | None:
    """All at once, since none of them can serve until a quorum is up."""
    steps: list[Step] = []
    for peer in s.peers:
        key = s.host_of(peer)
        if key is None or key not in s.facts:
            continue
        # A member that is to go is started only when the others need its vote.
        wanted = _start_leaver(s, key) if s.leaving(peer) else _start(s, peer, key)
        if isinstance(wanted, Blocked):
            return wanted
        if isinstance(wanted, RevertMember):
            return Do((wanted,))
        steps += filter(None, [wanted])
    return Do(tuple(steps)) if steps else None


def _start_leaver(s: Situation, key: str) -> Step | None:
    good = s.good(key)
    needed = s.witness is None and s.facts[key].process is None and s.holds_own_data(key)
    return StartMember(key, good) if needed and good and not s.last_launch(key) else None


def _start(s: Situation, peer: Peer, key: str) -> Step | Blocked | None:
    facts, last, reachable = s.facts[key], s.last_launch(key), _within_reach(s, key)
    if facts.data.state == "absent":
        if last and facts.process and not peer.joined:
            # An earlier run started it, and it has yet to write.
            return None
        return exited(peer, key) if last else _first_start(s, peer, key)
    if facts.process or not s.holds_own_data(key):
        return None
    if last is None:
        return StartMember(key, last_good(s, key) or reachable)
    if facts.exits and facts.exits.cause == "log-behind" and _handed_over_since(s, last):
        return StartMember(key, last.config)
    undo = pending_undo(s, key)
    if undo:
        return RevertMember(key, undo, "etcd exited")
    if isinstance(last, RestartMember) and last.config == s.good(key) and exited_since_launch(s, key):
        # It has served this way and has no way back. The run will fail, but not leave it down.
        return StartMember(key, last.config)
    # What last worked does so no more; the spec may be the operator's answer to that.
    # Its old peer port may itself be the cause, so the new one is the last resort.
    tried = [step.config for step in s.done(LaunchStep, key)]
    untried = [config for config in (reachable, s.desired[key]) if config not in tried]
    return StartMember(key, untried[0]) if untried and not has_failed(s) else exited(peer, key)


def let_catch_up(s: Situation) -> Outcome | None:
    """A leader that remembers a longer log than the member now has makes it panic. A new leader asks afresh.

    That is safe only while every other voter serves: they alone then hold all that was acknowledged.
    """
    behind = [peer for peer in s.voters if (f := s.facts.get(peer.name)) and f.exits and f.exits.cause == "log-behind"]
    heirs = [peer for peer in s.serving_voters if peer != s.leader]
    others_serve = len(behind) == 1 and {*behind, *s.serving_voters} == {*s.voters}
    if not (others_serve and s.leader and heirs) or s.serving(behind[0]) or s.leaving(behind[0]) or s.done(MoveLeader):
        return None
    return Do((MoveLeader(s.host_of(s.leader) or "", heirs[0].name, heirs[0].id or ""),))


def _handed_over_since(s: Situation, config: LaunchStep) -> bool:
    steps = (step for step in reversed(s.history) if step is config or isinstance(step, MoveLeader))
    return isinstance(next(steps), MoveLeader)


def last_good(s: Situation, key: str) -> RunConfig | None:
    """A stopped member comes back as it last served. A change to it then takes its turn like any other."""
    good, member = _good_for_its_data(s, key), s.hosts[key].member
    if good is None or (good.member.address, good.member.listen) != (member.address, member.listen):
        return None
    return good if good.member.supervisor in s.facts[key].machine.supervisors and can_run(s, key, good) else None


def _good_for_its_data(s: Situation, key: str) -> RunConfig | None:
    good, data = s.good(key), s.facts[key].data
    in_place = good is not None and (good.member.data_dir, good.member.wal_dir) == (data.path, data.wal_dir)
    return s.trust.enforcing(good) if good and in_place else None


def _first_start(s: Situation, peer: Peer, key: str) -> Step | None:
    peers = tuple((other.name, other.peer_url) for other in s.peers)
    if s.cluster_id is None and s.cluster:
        return StartMember(key, s.desired[key], Bootstrap(peers, s.cluster.token))
    # A member that lost its data is put to the gate even without a quorum, whose refusal says what to do.
    return StartMember(key, s.desired[key], Bootstrap(peers)) if s.witness or peer.joined else None


def exited(peer: Peer, key: str) -> Blocked:
    remedy = f"Correct the cause and run the command again. `etcdward logs {peer.name}` shows more."
    if peer.learner:
        remedy += f" To withdraw the newcomer, delete it from the spec and run `etcdward apply --remove {peer.name}`."
    elif peer.joined:
        remedy += f" If its data is damaged, run `etcdward apply --replace {peer.name}`."
    return Blocked("etcd exited after it was started", remedy, key, kind="failed", quote_log=True)


def await_members(s: Situation) -> Outcome | None:
    staying = [peer for peer in s.peers if not s.leaving(peer) and peer.name in s.facts]
    waiting = [peer for peer in staying if not s.serving(peer)]
    if s.witness and s.leader and not waiting:
        return None
    hopeless = _quorum_out_of_reach(s)
    if hopeless:
        return hopeless
    if not waiting:
        if s.witness:
            return None if len(s.facts) < len(s.hosts) else _await_leader()
        remedy = "See `etcdward status`. If their certificates have expired, run `etcdward cert renew`."
        unlisted = Blocked("no member would list the cluster's members", remedy, kind="failed", after_repairs=True)
        return Wait("membership", "a member to list the others", SETTLE_SECONDS, unlisted)
    return await_serving(s, waiting, repair=True)


def _await_leader() -> Wait:
    remedy = "Check the network between the members, and their disks; see `etcdward status`."
    return Wait("leader", "a leader", SETTLE_SECONDS, Blocked("the members agree on no leader", remedy, kind="failed"))


def _quorum_out_of_reach(s: Situation) -> Blocked | None:
    if s.witness:
        return None
    # One that we cannot reach may be running all the same.
    down = [peer for peer in s.voters if (facts := s.facts.get(s.host_of(peer) or "")) and facts.process is None]
    if len(s.voters) - len(down) >= quorum_of(len(s.voters)):
        return None
    reason = f"the cluster has no quorum: {', '.join(peer.name for peer in down)} of {len(s.voters)} voters cannot run"
    if s.cluster_id is None and all(s.leaving(peer) and not peer.joined for peer in down):
        remedy = (
            f"Its creation began with {', '.join(peer.name for peer in s.voters)}. Put them back in the spec. Then "
            "run `etcdward apply --create` and change the members afterwards, or `etcdward destroy` to begin again."
        )
        return Blocked(reason, remedy)
    return Blocked(reason, way_to_quorum(s)[0])


def await_serving(s: Situation, waiting: list[Peer], repair: bool = False) -> Wait:
    """With `repair`, a member that does not come to serve is restarted if the spec has other settings for it."""
    peer = min(waiting, key=lambda peer: (pending_undo(s, peer.name) is None, s.facts[peer.name].silence is None))
    key, touched = peer.name, bool(s.done(LaunchStep))
    condition = "; ".join(f"{other.name} to serve ({why_not_serving(s, other)})" for other in waiting)
    seconds = s.request.timeout if touched else min(SETTLE_SECONDS, s.request.timeout)
    if touched and s.facts[key].silence == "loading":
        remedy = f"It was left running. Watch `etcdward logs {key}`, and run the command again once it serves."
        slow = Blocked("etcd is still loading its data", remedy, key, kind="failed")
        return Wait("loading", condition, seconds * LOADING_FACTOR, slow, key)
    undo, restart = pending_undo(s, key), _repair(s, waiting) if repair else None
    if undo and not (restart and _all_were_repairs(s)):
        # Members that were restarted together have all had their time once the first has gone back.
        died = exited_since_launch(s, key)
        fellows = (step for gone in s.done(RevertMember) for step in s.done(RestartMember, gone.host))
        together = any(step.repairs == "settings" for step in fellows) and _all_were_repairs(s)
        too_slow = f"it did not serve within {seconds:g} s ({why_not_serving(s, peer)})"
        revert = RevertMember(key, undo, "etcd exited" if died else too_slow)
        if died and not together and s.health(key) and not s.witness:
            # It is back, and the election that is under way may need its vote.
            return Wait(ELECTION, condition, min(seconds, SETTLE_SECONDS), Do((revert,)), key)
        return Wait("serving", condition, 0 if died or together else seconds, Do((revert,)), key)
    if restart:
        # An election that began just now gets its own time, however long another member has been waited for.
        return Wait("serving" if s.witness else ELECTION, condition, min(seconds, SETTLE_SECONDS), Do((restart,)), key)
    return Wait("serving", condition, seconds, _gave_up(s, peer, seconds), key)


def _repair(s: Situation, waiting: list[Peer]) -> RestartMember | None:
    """What it runs now does not serve, so the way back is to what last did."""
    frozen_first = sorted((peer.name for peer in waiting), key=lambda name: s.facts[name].silence != "hung")
    for name in () if has_failed(s) else frozen_first:
        facts = s.facts[name]
        if not facts.process or any(step.repairs != "frozen" for step in s.done(RestartMember, name)):
            continue
        # Its watchdog would see to this, but keeps off while we hold the lock.
        stalled = facts.watchdog and facts.watchdog.condition == "stalled-disk"
        if facts.silence == "hung" and s.witness and not stalled and not s.last_launch(name):
            return RestartMember(name, s.running(name) or s.desired[name], "it is frozen", repairs="frozen")
        if not runs(facts, config := _within_reach(s, name)):
            return RestartMember(name, config, _REPAIR, last_good(s, name), repairs="settings")
    return None


def _within_reach(s: Situation, key: str) -> RunConfig:
    """Only a quorum can be told of a new peer URL, and two members that have moved untold cannot dial each other."""
    current, desired, peer = s.running(key) or _good_for_its_data(s, key), s.desired[key], s.peer(key)
    would_move = current and peer and current.peer_url == peer.peer_url != desired.peer_url
    # Where the old address is gone, nobody can dial it there either.
    if s.witness or not (current and would_move and s.facts[key].machine.has_recorded_address):
        return desired
    return with_settings(current, desired)


def _all_were_repairs(s: Situation) -> bool:
    """Without a quorum, no repair can show its worth until enough members have had it."""
    unproven = (step for step in s.done(RestartMember) if pending_undo(s, step.host))
    return s.witness is None and all(step.repairs == "settings" for step in unproven)


def _gave_up(s: Situation, peer: Peer, seconds: float) -> Blocked:
    key = peer.name
    evidence = tuple(f"{other.name}: {why_not_serving(s, other)}" for other in s.peers if not s.serving(other))
    remedy = (
        f"It was left running. See `etcdward logs {key}`, and check that the members reach each other's peer ports."
    )
    if s.facts[key].silence == "hung":
        remedy = f"Restart it: etcdward restart {key}"
    elif s.facts[key].process is None:
        remedy = f"See `etcdward logs {key}` for why it does not run, and `etcdward status`."
    elif s.last_launch(key):
        remedy += " If it is only slow, run the command again, perhaps with a longer --timeout."
    reason = f"gave up after {seconds:g} s of waiting for it to serve"
    return Blocked(reason, remedy, key, evidence, "failed", quote_log=True, after_repairs=True)
