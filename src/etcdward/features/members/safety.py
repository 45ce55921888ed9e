"""The safety rules. Planners say what would bring the cluster closer to the spec; these say what must never happen."""

from etcdward.core.cluster import probation
from etcdward.core.cluster.condition import way_to_quorum, why_not_serving
from etcdward.core.cluster.exits import first_exit, has_failed
from etcdward.core.cluster.observed import quorum_of
from etcdward.core.cluster.situation import Situation
from etcdward.core.command import Command, each, typed
from etcdward.core.outcomes import SETTLE_SECONDS, Blocked, Wait
from etcdward.core.step import Step
from etcdward.core.steps import (
    DestroyMember,
    LaunchStep,
    RestartMember,
    RetireHost,
    RevertMember,
    SetDataAside,
    StartMember,
    StopMember,
)
from etcdward.core.times import timestamp
from etcdward.features.members.steps import AddLearner, PromoteLearner, RemoveMember
from etcdward.features.members.verdict import corrupt_members, corruption
from etcdward.features.replaced import plan as succession
from etcdward.features.replaced.steps import StopReplaced
from etcdward.features.versions.plan import other_versions, replace_first
from etcdward.features.versions.steps import EnableDowngrade
from etcdward.protocol.facts import Reservation


def stop_after_an_exit(step: Step, s: Situation) -> Blocked | None:
    """Nobody knows why it exited, so it may do so again just as the next member is down."""
    peer, exited = s.peer(step.subject), first_exit(s)
    undoing = isinstance(step, RevertMember) or (isinstance(step, RestartMember) and step.undoing)
    if not (exited and step.disruptive and peer and s.serving(peer)) or undoing or s.request.stopping:
        return None
    remedy = f"Find the cause in `etcdward logs {exited.host}`, then run the command again."
    return Blocked("etcd exited during the run, so the run was stopped", remedy, exited.host, (), "failed", True)


def _unless_it_passes(s: Situation, condition: str, refusal: Blocked) -> Blocked | Wait:
    """Members that are running may be a moment from serving; one that is stopped or out of reach is not."""
    idle = [peer for peer in s.voters if not s.serving(peer)]
    hopeful = any((facts := s.facts.get(s.host_of(peer) or "")) and facts.process for peer in idle)
    return Wait("gate", condition, min(SETTLE_SECONDS, s.request.timeout), refusal) if hopeful else refusal


def _idle_voters(s: Situation, *but: str) -> tuple[str, ...]:
    return tuple(f"{v.name}: {why_not_serving(s, v)}" for v in s.voters if not s.serving(v) and v.name not in but)


def hold_the_locks(step: Step, s: Situation) -> Blocked | None:
    """Two runs cannot both hold a majority of the voters' locks, so they never act at once."""
    missing = [peer for peer in s.voters if not ((host := s.hosts.get(s.host_of(peer) or "")) and host.locked)]
    needed = 0 if isinstance(step, StopReplaced) or not s.voters else quorum_of(len(s.voters))
    if s.hosts[step.host].locked and len(s.voters) - len(missing) >= needed:
        return None
    troubles = (f"{key}: {host.trouble.message}" for key, host in s.hosts.items() if host.trouble)
    remedy = "Restore SSH access to a majority of the members' hosts; that is what keeps two runs from acting at once."
    if strangers := [peer.name for peer in missing if peer.member is None]:
        remedy = (
            f"Something else has added {', '.join(strangers)} to the cluster. Add each to the spec, and apply again."
        )
    return Blocked("too few of the cluster's hosts could be locked", remedy, None, tuple(troubles))


def found_only_on_request(step: Step, s: Situation) -> Blocked | None:
    """Empty is never taken for new: hosts that look blank may have lost their disks, or be the wrong hosts."""
    founding = isinstance(step, StartMember) and step.bootstrap is not None and step.bootstrap.token is not None
    if s.request.create or not (founding or s.cluster is None):
        return None
    reason = f"no host has a record of cluster {s.spec.name}" if s.cluster is None else "the cluster is not founded yet"
    remedy = "If it is new, run `etcdward apply --create`. If it existed, check the addresses and the hosts' disks."
    return Blocked(reason, remedy)


def never_restart_empty(step: Step, s: Situation) -> Blocked | None:
    """A member that has run never starts without its data: it would forget its votes, and could elect an empty log."""
    peer = s.peer_on(step.host)
    if not (isinstance(step, StartMember) and step.bootstrap and peer and peer.joined):
        return None
    wiped = [v for v in s.voters if v.joined and (f := s.facts.get(s.host_of(v) or "")) and f.data.state == "absent"]
    evidence = tuple(f"{v.name}: no data in {s.facts[s.host_of(v) or ''].data.path}" for v in wiped or [peer])
    reason, command = "this member has run before, and its data is gone", _replacing(s, peer.name)
    if len(s.voters) - len(wiped) < quorum_of(len(s.voters)):
        return Blocked(reason, way_to_quorum(s)[0], step.host, evidence)
    remedy = f"If its volume is only unmounted, mount it. Otherwise rebuild it from the others: {typed(command)}"
    return Blocked(reason, remedy, step.host, evidence, command=command)


def _replacing(s: Situation, name: str) -> Command:
    """The same command again, with one more member to rebuild."""
    request = s.request
    create = ("--create",) if s.cluster_id is None else ()
    keep = ("--keep-cluster", request.keep_cluster) if request.keep_cluster else ()
    return ("apply", *create, *keep, *each("--remove", request.remove), *each("--replace", {*request.replace, name}))


def keep_quorum(step: Step, s: Situation) -> Blocked | Wait | None:
    """The voters that stay up must be a quorum, caught up, unless the member is not part of one anyway."""
    peer = s.peer_on(step.host)
    takes_down = step.interrupts or isinstance(step, StopMember)
    if not takes_down or peer is None or peer.learner or s.request.allow_downtime:
        return None
    facts = s.facts[step.host]
    staying, needed = [v for v in s.serving_voters if v != peer], quorum_of(len(s.voters))
    leaderless = not s.witness and (not facts.health.has_leader if facts.health else facts.silence == "hung")
    # That may be only an election. Planners wait one out before a restart; a stop needs the quorum to be surely gone.
    stopped = [v for v in s.voters if (f := s.facts.get(s.host_of(v) or "")) and f.process is None]
    if facts.process is None or (leaderless and (step.interrupts or len(s.voters) - len(stopped) < needed)):
        return None
    if len(staying) >= needed:
        return None
    reason = (
        f"stopping it would stop the cluster: {needed} of {len(s.voters)} voters must serve, and {len(staying)} would"
    )
    idle = _idle_voters(s, peer.name)
    remedy = "Bring the other members back first" if idle else "Add members to make three"
    if not idle and s.request.replace and len(s.spec.members) > len(s.voters) and (earlier := other_versions(s)):
        # The newcomer could not join until the others have changed, and they are too few for that without it.
        remedy = replace_first(earlier[0])
    refusal = Blocked(reason, f"{remedy}, or accept the outage with --allow-downtime.", step.host, idle)
    return _unless_it_passes(s, "enough voters to serve", refusal)


def one_voter_down_at_a_time(step: Step, s: Situation) -> Blocked | Wait | None:
    """A planned restart never adds to a failure, even where a quorum would survive it."""
    peer = s.peer_on(step.host)
    if not step.interrupts or peer is None or peer.learner or not s.serving(peer):
        return None
    idle = _idle_voters(s, peer.name, *s.absent)
    if not idle or s.request.allow_downtime:
        return None
    refusal = Blocked("another voter is down, so it was not restarted", "Bring that one back first.", step.host, idle)
    return _unless_it_passes(s, "every voter to serve", refusal)


def standing_reservation(s: Situation) -> Reservation | None:
    """It ends when its time is up, or when the member serves with another process."""
    held = (facts.reservation for facts in s.facts.values() if facts.reservation)
    found = max(held, key=lambda each: each.made, default=None)
    peer = s.peer(found.member) if found else None
    if not (found and peer) or found.until <= s.hosts_time:
        return None
    facts = s.facts.get(found.member)
    is_back = facts and facts.process and s.serving(peer) and facts.process.pid != facts.reserved_pid
    return None if is_back else found


def heed_the_reservation(step: Step, s: Situation) -> Blocked | None:
    """A member that someone was told they may stop counts as down already."""
    peer = s.peer(step.subject) if isinstance(step, RemoveMember) else s.peer_on(step.host)
    takes_down = step.interrupts or isinstance(step, StopMember | RemoveMember)
    return reserved_by_another(s) if takes_down and peer in s.serving_voters else None


def reserved_by_another(s: Situation) -> Blocked | None:
    """A restart of the reserved member would end the reservation, so it must be asked for by name."""
    found = standing_reservation(s)
    if not found or s.request.targets == (found.member,) or s.request.allow_downtime:
        return None
    reason = f"{found.by} has reserved the stop of {found.member} until {timestamp(found.until)}"
    remedy = f"Wait until it is back. If nobody is going to stop it, `etcdward restart {found.member}` ends that."
    return Blocked(reason, remedy)


def removal_keeps_quorum(step: Step, s: Situation) -> Blocked | Wait | None:
    """The smaller cluster must have a serving quorum of its own."""
    peer = s.peer(step.subject)
    if not isinstance(step, RemoveMember) or peer is None or peer.learner:
        return None
    if len(s.voters) == 1:
        remedy = "Add another member first, so that the data has somewhere to live."
        return Blocked("it is the only voter, and cannot be removed or replaced", remedy, peer.name)
    if len([v for v in s.serving_voters if v != peer]) >= quorum_of(len(s.voters) - 1):
        return None
    reason = "without it, too few of the remaining voters would be serving"
    refusal = Blocked(
        reason, "Bring the others back, or remove the dead ones first.", peer.name, _idle_voters(s, peer.name)
    )
    return _unless_it_passes(s, "enough voters to serve", refusal)


def name_what_is_lost(step: Step, s: Situation) -> Blocked | None:
    """A colleague's old checkout is a valid spec, so a spec alone never removes a member or moves its data aside."""
    name, request = step.subject, s.request
    if isinstance(step, RemoveMember) and name not in request.remove | request.replace:
        if s.spec.member(name):
            remedy = f"To rebuild it there, run `etcdward apply --replace {name}`. Otherwise put its address back."
            return Blocked("the spec puts this member on a host that does not have its data", remedy, name)
        remedy = f"If your spec is out of date, update it. To remove the member, run `etcdward apply --remove {name}`."
        return Blocked("it is a member of the cluster, but not in the spec", remedy, name)
    if isinstance(step, SetDataAside) and name not in request.replace:
        return _unnamed_data(s, name)
    return None


def _unnamed_data(s: Situation, name: str) -> Blocked:
    if name in s.replaced:
        return succession.still_serving(s) or succession.holds_replaced_data(s)
    data, command = s.facts[name].data, _replacing(s, name)
    evidence = (
        f"the data: cluster {data.cluster_id or 'unknown'}, member {data.member_id or 'unknown'}",
        f"this cluster: {s.cluster_id or 'not founded yet'}",
    )
    if is_copy(s, name):
        remedy = (
            f"To move the member to this host, run `{typed(command)}`: it sets the copy aside, rebuilds the member "
            "here and clears the first host. Otherwise put the first host's address back in the spec."
        )
        reason = "its host in the spec is a copy of the host that it runs on"
        return Blocked(reason, remedy, name, evidence, command=command)
    ours = data.cluster_id == s.cluster_id
    reason = f"{data.path} holds the data of {'a member that was removed' if ours else 'another cluster'}"
    remedy = (
        f"If it is not needed, `{typed(command)}` sets it aside; nothing is deleted. Otherwise choose another data_dir."
    )
    return Blocked(reason, remedy, name, evidence, command=command if ours else None)


def is_copy(s: Situation, key: str) -> bool:
    """The host holds a member's data, and so does the other host on which that member lives."""
    member_id = s.facts[key].data.member_id
    homes = (s.host_of(peer) for peer in s.peers if peer.id and peer.id == member_id)
    return any(home != key and home in s.facts and s.holds_own_data(home) for home in homes)


def name_the_downgrade(step: Step, s: Situation) -> Blocked | None:
    """The same holds for an older version, unless it takes back an upgrade that has failed."""
    if s.request.allow_downgrade or isinstance(step, RevertMember) or has_failed(s):
        return None
    current = s.current(step.host)
    older = isinstance(step, LaunchStep) and current is not None and step.config.version < current.version
    if current and ((older and not probation.takes_back_a_release(s)) or isinstance(step, EnableDowngrade)):
        remedy = "If your spec is out of date, update it. To go back, add --allow-downgrade."
        return Blocked(f"it runs etcd {current.version}, and the spec asks for {s.spec.version}", remedy, step.host)
    return None


def spare_live_data(step: Step, s: Situation) -> Blocked | None:
    """Data is set aside only once its member is out of the cluster."""
    if not isinstance(step, (SetDataAside, RetireHost)) or isinstance(step, DestroyMember):
        return None
    data = s.facts[step.host].data
    owner = next((peer for peer in s.peers if peer.id and peer.id == data.member_id), None)
    if owner and data.cluster_id == s.cluster_id and not is_copy(s, step.host):
        remedy = f"Give {owner.name} this host in the spec, or remove it from the cluster first."
        return Blocked(f"{data.path} holds the data of {owner.name}, which is still a member", remedy, step.host)
    return None


def contain_corruption(step: Step, s: Situation) -> Blocked | None:
    """While a corrupt member votes, any change could leave it with more say. Only its removal may go on."""
    changes = (StopMember, RemoveMember, AddLearner, PromoteLearner, EnableDowngrade)
    if not (step.interrupts or step.writes_keys or isinstance(step, changes)):
        return None
    corrupt, peer = corrupt_members(s), s.peer_on(step.host)
    if isinstance(step, RestartMember) and peer and not s.serving(peer):
        return None
    if corrupt is None or (isinstance(step, (RemoveMember, StopMember)) and step.subject in corrupt):
        return None
    return None if isinstance(step, StopMember) and s.request.allow_downtime else corruption(s)
