"""Going on while a member's host is away. It catches up at a later `apply`."""

from msgspec.structs import replace

from etcdward.core.cluster.observed import quorum_of
from etcdward.core.cluster.situation import Situation
from etcdward.core.outcomes import Blocked
from etcdward.core.record import Peer
from etcdward.spec.version_table import ADDS_BESIDE_A_DEAD_VOTER


def _voters(s: Situation) -> list[Peer]:
    return [peer for peer in s.voters if peer.name in s.absent]


def _bring_back(s: Situation) -> str:
    names = " and ".join(s.absent)
    return f"Bring {names} back, or give it up with `--replace` or `--remove`. Then run the command again."


def could_catch_up(s: Situation) -> Blocked | None:
    """Invariant: no change is begun that would leave the absent member unable to join the others."""
    if not _voters(s) or s.request.keeps_settings:
        return None
    if any(version.line != s.spec.version.line for version in s.versions):
        return Blocked("a move to another minor version of etcd needs every member", _bring_back(s))
    applied = s.cluster.applied.spec.get("tls") if s.cluster and s.cluster.applied else s.spec.tls.mode
    has_new_ca = any(ca not in s.trust.trusted_now("peer") for ca in s.trust.wanted["peer"])
    if applied != s.spec.tls.mode or has_new_ca:
        return Blocked("a change of tls.mode, or of the CA, needs every member", _bring_back(s))
    return None


def forbids_restarts(s: Situation) -> bool:
    return bool(_voters(s)) and s.tolerates < 1 and not s.request.allow_downtime


def forbids_growth(s: Situation) -> bool:
    """etcd's own rule. A member may run on a host that only SSH cannot reach."""
    ids = {peer.id for peer in _voters(s)}
    tries = (tried for facts in s.first.facts.values() for tried in facts.connections if tried.port == "peer")
    is_dead = any(tried.failure and tried.member_id in ids for tried in tries)
    can_spare = all(version in ADDS_BESIDE_A_DEAD_VOTER for version in s.versions)
    return is_dead and not (can_spare and len(s.serving_voters) >= quorum_of(len(s.voters) + 1))


def cannot_add(names: list[str], s: Situation) -> Blocked:
    return Blocked(f"{', '.join(names)} cannot be added: etcd adds no member while a voter is down", _bring_back(s))


def left_undone(s: Situation) -> Blocked | None:
    """Asked once all members have been restarted and added that could be."""
    behind = [member.name for member, _ in s.present if s.peer(member.name) and not s.runs_desired(member.name)]
    if behind and forbids_restarts(s):
        reason = f"{', '.join(behind)} must be restarted, and without {', '.join(s.absent)} that would stop the cluster"
        return Blocked(reason, f"{_bring_back(s)} Or accept the outage with --allow-downtime.", after_repairs=True)
    new = [member.name for member, _ in s.present if not s.peer(member.name)]
    return replace(cannot_add(new, s), after_repairs=True) if new and forbids_growth(s) else None
