"""What fills the database."""

from etcdward.core.cluster.situation import Situation
from etcdward.core.hosts.agents import Agents
from etcdward.core.hosts.world import BULK_SECONDS
from etcdward.errors import RefusedError, UsageError
from etcdward.features.backup.plan import takers
from etcdward.features.health.reports import Usage

# The tree has up to ten branches at each level.
_MOST_DEPTH = 5


def usage_of(agents: Agents, s: Situation, prefix: str, depth: int) -> Usage:
    if not 1 <= depth <= _MOST_DEPTH:
        raise UsageError(f"the depth must be from 1 to {_MOST_DEPTH}", "To look deeper, name a branch with --prefix.")
    key = next(iter(takers(s)), None)
    if key is None or (health := s.health(key)) is None:
        raise RefusedError("no member is serving, so no key can be read", "See `etcdward status`.")
    branches = agents.on(key, BULK_SECONDS).measure_usage(prefix.encode(errors="surrogateescape"), depth)
    # etcd reports nothing in use until its first commit.
    in_use = health.size_in_use or health.size
    history = None if prefix else max(in_use - branches[0].bytes, 0)
    return Usage(s.spec.name, key, tuple(branches), health.size, health.size - in_use, history, health.quota)
