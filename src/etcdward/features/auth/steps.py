"""The steps that change etcd's users, roles and auth switch. No password is ever in these."""

from collections.abc import Iterator

from msgspec.structs import replace

from etcdward.core.cluster.situation import Situation
from etcdward.core.observation import AuthState, Facts
from etcdward.core.predicted_hosts import PredictedHosts
from etcdward.core.service.host import leaf_file
from etcdward.core.step import Step
from etcdward.protocol.auth import NO_END, Grant, prefix_end
from etcdward.protocol.site import ADMIN_USER, Entry
from etcdward.spec.layout import layout_of
from etcdward.spec.model import Member, Permission

# etcd's name for both its built-in role and the user that it will not turn auth on without.
ROOT = "root"


def grant_of(permission: Permission) -> Grant:
    prefix = permission.prefix.encode()
    return Grant(prefix or NO_END, prefix_end(prefix), permission.access)


class ShareTokenKey(Step, frozen=True):
    """With no `source`, the host gets a new one."""

    source: str | None

    def describe(self) -> str:
        return (
            f"copy the key that signs login tokens from {self.source}"
            if self.source
            else "make the key that signs login tokens"
        )

    def predict(self, hosts: PredictedHosts) -> None:
        digest = token_key_of(hosts.facts[self.source], hosts.member(self.source)) if self.source else "new"
        hosts.write(self.host, token_key_file(hosts.member(self.host), digest))


def token_key_file(member: Member, text: str | None = None) -> Entry:
    return replace(leaf_file(member, "server", text), path=layout_of(member).token_key)


def token_key_of(facts: Facts, member: Member) -> str | None:
    """Its digest."""
    found = facts.files.get(layout_of(member).token_key)
    return found.text if found else None


class ChangeAuth(Step, frozen=True):
    # What the step should bring about, for plans.
    after: AuthState

    def predict(self, hosts: PredictedHosts) -> None:
        hosts.auth = self.after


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

    def lockouts(self, s: Situation) -> Iterator[str]:
        held, grant = (s.observation.auth or AuthState()).roles.get(self.role, ()), self.grant
        narrows = grant.access != "readwrite" and any((old.key, old.end) == (grant.key, grant.end) for old in held)
        if _is_on(s) and narrows:
            yield f"Clients with the role {self.role} will only be able to {grant.access} {grant.keys()}."


class RevokePermission(ChangeAuth, frozen=True):
    role: str
    grant: Grant

    def describe(self) -> str:
        return f"take from the role {self.role} its access to {self.grant.keys()}"

    def lockouts(self, s: Situation) -> Iterator[str]:
        if _is_on(s):
            yield f"Clients with the role {self.role} will lose its access to {self.grant.keys()}."


class AddUser(ChangeAuth, frozen=True):
    user: str

    def describe(self) -> str:
        return f"add the user {self.user}"


class SetPassword(ChangeAuth, frozen=True):
    user: str

    def describe(self) -> str:
        return f"set the password of the user {self.user}"

    def lockouts(self, s: Situation) -> Iterator[str]:
        if _is_on(s):
            yield (
                f"Clients that log in as {self.user} with its old password will be shut out at once, and a Patroni "
                "primary would step down. To change a password without an outage, add a second user and move the "
                "clients to it."
            )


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

    def lockouts(self, s: Situation) -> Iterator[str]:
        if _is_on(s):
            yield f"Clients that log in as {self.user} will lose what only the role {self.role} allows."


class EnableAuth(ChangeAuth, frozen=True):
    def describe(self) -> str:
        return "turn auth on: clients that do not log in are turned away from then on"

    def lockouts(self, s: Situation) -> Iterator[str]:
        if s.first.witness:
            yield "Clients that do not log in will be shut out."


class DisableAuth(ChangeAuth, frozen=True):
    def describe(self) -> str:
        return "turn auth off: every client that can connect may then do anything"


def _is_on(s: Situation) -> bool:
    return s.observation.auth is not None and s.observation.auth.enabled
