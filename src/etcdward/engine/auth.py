"""Reading and changing etcd's users, roles and auth switch."""

from etcdward.engine.fleet import Fleet
from etcdward.model.auth import AuthState, ChangeAuth
from etcdward.planning.goal import Goal


def read(fleet: Fleet, s: Goal, host: str) -> AuthState:
    return AuthState()


def change(fleet: Fleet, s: Goal, step: ChangeAuth) -> None:
    raise NotImplementedError
