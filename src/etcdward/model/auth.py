"""etcd's users, roles and auth switch as observed, and the step that changes them."""

from msgspec import Struct

from etcdward.model.steps import Step


class AuthState(Struct, frozen=True):
    enabled: bool = False


class ChangeAuth(Step, frozen=True):
    # What the step should bring about, for forecasts.
    after: AuthState
