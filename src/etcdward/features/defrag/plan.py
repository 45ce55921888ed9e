"""Compacting and defragmenting: one member at a time, the leader last."""

from etcdward.core.cluster.condition import why_not_serving
from etcdward.core.cluster.situation import Situation
from etcdward.core.outcomes import Blocked, Do, Outcome
from etcdward.features.defrag.steps import Compact, Defragment
from etcdward.features.install.preflight import MIB
from etcdward.features.members.membership import hand_over
from etcdward.features.members.rollout import next_in_turn
from etcdward.features.members.starting import await_serving
from etcdward.protocol.facts import Health

# Less than this is not worth a member's pause.
_LEAST_SHARE, _LEAST_BYTES = 0.1, MIB


def _out_of_space(s: Situation) -> bool:
    return any(alarm.kind == "NOSPACE" for alarm in s.alarms)


def all_serve(s: Situation) -> Outcome | None:
    idle = [peer for peer in s.voters if not s.serving(peer)]
    for peer in idle:
        if peer.name not in s.facts or s.facts[peer.name].process is None:
            return Blocked(f"it is not serving: {why_not_serving(s, peer)}", "See `etcdward status`.", peer.name)
    return await_serving(s, idle) if idle else None


def compact(s: Situation) -> Outcome | None:
    """On every member, at one revision: each answers only once it has dropped its own history."""
    if not s.request.compact or s.witness is None:
        return None
    done = s.done(Compact)
    revision = done[0].revision if done else s.witness.revision
    left = [peer.name for peer in s.serving_voters if not s.done(Compact, peer.name)]
    return Do(tuple(Compact(key, revision) for key in left)) if left else None


def worth_it(health: Health, uncertain: bool) -> bool:
    """etcd counts freed pages only at later writes, so just after a compaction or a full quota the gain is unknown."""
    if uncertain:
        return health.size >= _LEAST_BYTES or health.size >= health.quota * _LEAST_SHARE
    return health.size - health.size_in_use >= max(health.size * _LEAST_SHARE, _LEAST_BYTES)


def defragment(s: Situation) -> Outcome | None:
    uncertain = s.request.compact or _out_of_space(s)
    due = {
        peer: health
        for peer in s.voters
        if (health := s.health(peer.name)) and worth_it(health, uncertain) and not s.done(Defragment, peer.name)
    }
    if not due:
        return None
    peer = next_in_turn(s, list(due))
    return hand_over(s, peer) or Do((Defragment(peer.name, due[peer].size, due[peer].size_in_use),))


def has_room(s: Situation) -> Blocked | None:
    if not _out_of_space(s) or s.witness is None:
        return None
    fullest = max((health for key in s.facts if (health := s.health(key))), key=lambda health: health.size)
    sizes = f"{fullest.size / MIB:.1f} MiB, against a quota of {fullest.quota / MIB:.1f} MiB"
    if not s.request.compact:
        remedy = "Drop the history of the keys too: etcdward defrag --compact"
        return Blocked(f"the database is still {sizes}", remedy, kind="failed", after_repairs=True)
    remedy = "Raise `quota-backend-bytes` in etcd.flags and apply; or delete keys and run `etcdward defrag --compact`."
    remedy += " `etcdward usage` shows which keys take the room."
    return Blocked(f"the live data itself is {sizes}", remedy, kind="failed", after_repairs=True)
