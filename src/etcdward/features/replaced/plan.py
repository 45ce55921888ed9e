"""A cluster that a restore or recovery replaced, come back: keeping it stopped, or going back to it on request."""

from etcdward.core.cluster import records
from etcdward.core.cluster.condition import has_sound_data
from etcdward.core.cluster.observed import Observed, quorum_of
from etcdward.core.cluster.situation import Situation
from etcdward.core.command import Command, each, typed
from etcdward.core.outcomes import Blocked, Do, Outcome
from etcdward.core.step import Step
from etcdward.core.steps import LaunchStep, RetireHost, SetDataAside
from etcdward.features.replaced.steps import ChooseCluster, ClearReplacedMark, StopReplaced


def marked_members(s: Observed) -> list[str]:
    """Hosts of this very cluster that have been told of a successor, which the operator has not overruled."""
    own = s.cluster.generation if s.cluster else 0
    return [
        key
        for key, facts in s.facts.items()
        if facts.replaced
        and key not in s.replaced
        and facts.data.state != "absent"
        and not 0 < facts.replaced.generation < own
    ]


def keeping(s: Observed, cluster_id: str) -> Command:
    """The command that goes on with that cluster, and rebuilds from it the members whose hosts have another."""
    data = {member.name: facts.data for member, facts in s.present if s.is_ours(member.name)}
    others = [name for name in data if data[name].state == "absent" or data[name].cluster_id not in (None, cluster_id)]
    return ("apply", "--keep-cluster", cluster_id, *each("--replace", others))


def way_back(s: Observed, cluster_id: str) -> str:
    """The sentence that offers it, unless too few of its members are left for a quorum."""
    holders = [facts for facts in s.facts.values() if facts.data.cluster_id == cluster_id]
    clusters = [facts.record.cluster for facts in holders if facts.record]
    peers = next((cluster.peers for cluster in clusters if cluster.cluster_id == cluster_id), ())
    if len(holders) < quorum_of(len([peer for peer in peers if not peer.learner])):
        return ""
    command = typed(keeping(s, cluster_id))
    return f" To go on with cluster {cluster_id} instead, and give up the writes that it lacks, run `{command}`."


def newer_is_known(s: Observed) -> Blocked | None:
    """Only its record tells whether a host's cluster replaced the others' or was replaced by it."""
    found = {key: s.facts[key].data.cluster_id for key in s.unrecorded if key not in s.replaced and s.spec.member(key)}
    hidden = {key: other for key, other in found.items() if other and s.cluster_id not in (None, other)}
    if not hidden:
        return None
    choices = " or ".join(
        f"`{typed(keeping(s, each))}`" for each in dict.fromkeys([s.cluster_id or "", *hidden.values()])
    )
    reason = "the hosts have two clusters, and a damaged or outdated record hides which of them is the newer"
    evidence = tuple(f"{key}: cluster {facts.data.cluster_id or 'none'}" for key, facts in s.facts.items())
    remedy = f"Choose the one to go on with, and give up the writes that only the other has: run {choices}."
    return Blocked(reason, remedy, None, evidence)


def choose_cluster(s: Situation) -> Outcome | None:
    """The choice is recorded first, so that a run that is killed leaves the watchdogs on its side."""
    wanted = s.request.keep_cluster
    if wanted is None:
        return newer_is_known(s)
    if s.cluster is None or s.cluster_id != wanted:
        evidence = tuple(f"{key}: cluster {facts.data.cluster_id or 'none'}" for key, facts in s.facts.items())
        remedy = "Name one of the clusters that `etcdward status` shows."
        return Blocked(f"no host that can be reached has a record of cluster {wanted}", remedy, None, evidence)
    missing = [peer.name for peer in s.voters if not ((key := s.host_of(peer)) in s.facts and has_sound_data(s, key))]
    if s.witness is None and len(s.voters) - len(missing) < quorum_of(len(s.voters)):
        reason = (
            f"cluster {wanted} could not reach a quorum: its data on {' and '.join(missing)} is out of reach or gone"
        )
        return Blocked(reason, "Bring those hosts back, or go on with the other cluster: see `etcdward status`.")
    rivals = (record.cluster for key in s.replaced if (record := s.facts[key].record))
    outranked = any(rival.generation >= s.cluster.generation for rival in rivals if rival.cluster_id != wanted)
    if (outranked or marked_members(s)) and not s.done(ChooseCluster):
        cluster = records.next_generation(s, records.wanted_cluster_record(s))
        keys = [key for key in s.facts if s.is_ours(key) and key not in s.replaced]
        return Do(tuple(ChooseCluster(key, records.wanted_record(s, key, cluster)) for key in keys))
    return _stop(s, list(s.replaced))


def stop_targets(s: Situation) -> Outcome | None:
    return _stop(s, [key for key in s.request.targets if key in s.replaced])


def _stop(s: Situation, keys: list[str]) -> Do | None:
    left = tuple(key for key in keys if s.facts[key].process or s.facts[key].replaced is None)
    return Do((StopReplaced(left[0], left, s.cluster.generation),)) if left and s.cluster else None


def clear_marks(s: Situation) -> Outcome | None:
    standing = [] if s.done(ChooseCluster) else marked_members(s)
    keys = [key for key, facts in s.facts.items() if facts.replaced and key not in (*s.replaced, *standing)]
    return Do(tuple(map(ClearReplacedMark, keys))) if keys else None


def still_serving(s: Observed) -> Blocked | None:
    if not s.serving_replaced:
        return None
    old = s.replaced[s.serving_replaced[0]]
    names = [key for key in s.replaced if s.facts[key].process and s.spec.member(key)]
    reason = f"cluster {old}, which a restore or recovery replaced, is serving on {', '.join(s.serving_replaced)}"
    remedy = f"To end it and keep its data, run `{typed(('stop', *names))}`.{way_back(s, old)}"
    return Blocked(reason, remedy, command=("stop", *names) if s.witness else None)


def spare_a_serving_cluster(step: Step, s: Situation) -> Blocked | None:
    """Clients may be relying on it, so it ends only by a command that names it; and no second one starts beside it."""
    ends_it = type(step) in (SetDataAside, RetireHost) and step.host in s.replaced
    return still_serving(s) if ends_it or step.writes_keys or isinstance(step, ClearReplacedMark) else None


def never_start_a_replaced_member(step: Step, s: Situation) -> Blocked | None:
    """Its successor may be serving where we cannot see it."""
    return told_of_a_successor(s) if isinstance(step, LaunchStep) and s.facts[step.host].replaced else None


def told_of_a_successor(s: Observed) -> Blocked:
    reason = "a restore or recovery has replaced this cluster, so its members have stopped"
    evidence = tuple(f"{key} has its data, of cluster {s.facts[key].data.cluster_id}" for key in marked_members(s))
    remedy = f"Make the newer cluster's hosts reachable, or list them in the spec.{way_back(s, s.cluster_id or '')}"
    return Blocked(reason, remedy, None, evidence)


def writes_since(s: Observed) -> str | None:
    """What the replaced clusters' hosts may have that this cluster lacks. None if they surely took no write since."""
    noted = {old.cluster_id: old.revision for old in s.cluster.replaced} if s.cluster else {}
    stood_at = {key: mark.revision if (mark := s.facts[key].replaced) else None for key in s.replaced}
    if all(revision is not None and revision == noted.get(s.replaced[key]) for key, revision in stood_at.items()):
        return None
    newest, then = max(filter(None, stood_at.values()), default=None), max(filter(None, noted.values()), default=None)
    figures = f" (it was replaced at revision {then}, and has come to {newest})" if newest and then else ""
    return f"Any write that it took since it was replaced{figures} is not in the newer cluster, and will be lost to it."


def holds_replaced_data(s: Observed) -> Blocked:
    """With no rival serving. Rebuilding the members is the operator's decision unless it loses nothing."""
    old, names = next(iter(s.replaced.values())), [key for key in s.replaced if s.spec.member(key)]
    if s.request.keep_cluster:
        reason = f"the data on {', '.join(s.replaced)} is of cluster {old}, not of the one that you chose"
        choice = typed(keeping(s, s.request.keep_cluster))
        return Blocked(reason, f"To set that data aside, and give up the writes that only it has, run `{choice}`.")
    command, loss = ("apply", *each("--replace", {*names, *s.request.replace})), writes_since(s)
    reason = f"the data on {', '.join(s.replaced)} is of cluster {old}, which a restore or recovery replaced"
    remedy = (
        f"To rebuild {', '.join(names)} from the newer cluster, run `{typed(command)}`; that data is set aside, not "
        f"deleted. {loss or 'It took no write after it was replaced.'}{way_back(s, old)}"
    )
    return Blocked(reason, remedy, command=None if loss else command)
