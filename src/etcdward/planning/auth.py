"""Bringing etcd's users, roles and auth switch to the spec."""

from etcdward.model.outcomes import Outcome
from etcdward.planning.goal import Goal


def keep_auth(s: Goal) -> Outcome | None:
    return None
