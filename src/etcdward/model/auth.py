"""etcd's users, roles and auth switch as observed, and the steps that change them. No password is ever in these."""

from msgspec import Struct

from etcdward.model.spec import Permission
from etcdward.model.steps import Step
from etcdward.protocol.auth import NO_END, Grant, prefix_end
from etcdward.protocol.site import ADMIN_USER

# etcd's name for both its built-in role and the user that it will not turn auth on without.
ROOT = "root"


def grant_of(permission: Permission) -> Grant:
    prefix = permission.prefix.encode()
    return Grant(prefix or NO_END, prefix_end(prefix), permission.access)


class AuthState(Struct, frozen=True):
    enabled: bool = False
    # Whose password makes us an administrator: "" if none is needed, None if there is no way in.
    login: str | None = ""
    # The hosts whose copy of etcdward's password is known to be the one that etcd has.
    holders: frozenset[str] = frozenset()
    # Of those that the spec names or etcdward needs, the ones that exist.
    users: dict[str, frozenset[str]] = {}
    roles: dict[str, frozenset[Grant]] = {}
    # Users that could not log in with the spec's password. While auth is off, etcd checks none.
    turned_away: frozenset[str] = frozenset()


class ChangeAuth(Step, frozen=True):
    # What the step should bring about, for plans.
    after: AuthState


class ReadAuth(ChangeAuth, frozen=True):
    changes = False

    def describe(self) -> str:
        return "read etcd's users and roles"


class ResetOwnPassword(ChangeAuth, frozen=True):
    """Also makes the user, if need be."""

    def describe(self) -> str:
        return f"give the user {ADMIN_USER} a new random password, kept on the hosts"


class CopyOwnPassword(ChangeAuth, frozen=True):
    source: str

    def describe(self) -> str:
        return f"copy the password of the user {ADMIN_USER} from {self.source}"


class AddRole(ChangeAuth, frozen=True):
    role: str

    def describe(self) -> str:
        return f"add the role {self.role}"


class GrantPermission(ChangeAuth, frozen=True):
    role: str
    grant: Grant

    def describe(self) -> str:
        verb = "read and write" if self.grant.access == "readwrite" else self.grant.access
        return f"let the role {self.role} {verb} {self.grant.keys()}"


class RevokePermission(ChangeAuth, frozen=True):
    role: str
    grant: Grant

    def describe(self) -> str:
        return f"take from the role {self.role} its access to {self.grant.keys()}"


class AddUser(ChangeAuth, frozen=True):
    user: str

    def describe(self) -> str:
        return f"add the user {self.user}"


class SetPassword(ChangeAuth, frozen=True):
    user: str

    def describe(self) -> str:
        return f"set the password of the user {self.user}"


class GrantRole(ChangeAuth, frozen=True):
    user: str
    role: str

    def describe(self) -> str:
        return f"give the user {self.user} the role {self.role}"


class RevokeRole(ChangeAuth, frozen=True):
    user: str
    role: str

    def describe(self) -> str:
        return f"take the role {self.role} from the user {self.user}"


class EnableAuth(ChangeAuth, frozen=True):
    def describe(self) -> str:
        return "turn auth on: clients that do not log in are turned away from then on"


class DisableAuth(ChangeAuth, frozen=True):
    def describe(self) -> str:
        return "turn auth off: every client that can connect may then do anything"
