"""Reading etcd's users, roles and auth switch. Passwords are kept here, and reach no decision or plan."""

import contextlib
import os

from msgspec.structs import replace

from etcdward.core.cluster.situation import Situation
from etcdward.core.hosts.agents import Agents
from etcdward.core.observation import AuthState
from etcdward.errors import PassingError, RefusedError
from etcdward.features.auth import steps as au
from etcdward.features.auth.plan import auth_matters, auth_reader, hosts_with_password
from etcdward.features.auth.steps import ROOT
from etcdward.protocol.auth import AuthQuestion
from etcdward.protocol.site import ADMIN_USER
from etcdward.spec.layout import layout_of
from etcdward.spec.model import Auth, Secret
from etcdward.spec.secrets import AbsentSecretError, read_secret

# bcrypt, which etcd hashes with, reads no further.
_PASSWORD_BYTES = 72


def read_password(user: str, secret: Secret, folder: str) -> str:
    key = f"auth.users.{user}.password"
    password = read_secret(secret, key, folder)
    if password != password.strip():
        problem = "starts or ends with a space, which etcdctl would drop"
    elif not password.isprintable():
        problem = "holds a line break, a tab or another character that does not print"
    elif len(password.encode()) > _PASSWORD_BYTES:
        problem = f"is longer than the {_PASSWORD_BYTES} bytes that etcd checks"
    else:
        return password
    raise RefusedError(f"{key}: the password {problem}", "Correct the secret, and run the command again.")


class Logins:
    def __init__(self, agents: Agents, not_compared: dict[str, str] | None = None) -> None:
        """With `not_compared` to note it in, a password that cannot be read is taken to be right."""
        users, folder = (agents.spec.auth or Auth()).users, os.path.dirname(agents.spec.path)
        # By user. They are read before anything is changed, and only once, since a secret's command may prompt.
        self.passwords: dict[str, str] = {}
        self._lacks_one = False
        for name, secret in ((user.name, user.password) for user in users if user.password):
            try:
                self.passwords[name] = read_password(name, secret, folder)
            except AbsentSecretError as error:
                if not_compared is None:
                    raise
                not_compared[f"the password of the user {name}"], self._lacks_one = error.cause, True
        # As last read, so that no step has to ask another host than its own.
        self.own_password = ""
        # None until it has been read, and again after each change.
        self.state: AuthState | None = None
        self._agents = agents

    def amend(self, s: Situation) -> Situation:
        if self.state is None and auth_matters(s) and (host := auth_reader(s)):
            with contextlib.suppress(PassingError):
                state = self.read(s, host)
                # The missing password may be the very one that would let us in.
                self.state = None if self._lacks_one and state.login is None else state
        return s.amended(replace(s.observation, auth=self.state)) if self.state else s

    def login(self, state: AuthState) -> str:
        """As etcdctl's --user takes it."""
        passwords = {**self.passwords, ADMIN_USER: self.own_password}
        return f"{state.login}:{passwords[state.login]}" if state.login else ""

    def _copy_on(self, s: Situation, key: str) -> str:
        return (self._agents.on(key).read_secret(layout_of(s.hosts[key].member).admin_password) or "").strip()

    def read(self, s: Situation, host: str, everyone: bool = False) -> AuthState:
        wanted, keys = s.spec.auth or Auth(), hosts_with_password(s)
        copies = dict(zip(keys, self._agents.world.each(lambda key: self._copy_on(s, key), keys), strict=True))
        candidates = sorted({copy for copy in copies.values() if copy and copy.isprintable()})
        question = AuthQuestion(
            own_passwords=tuple(candidates),
            passwords=self.passwords,
            administrators=tuple(
                user.name for user in wanted.users if user.name in self.passwords and ROOT in user.roles
            ),
            users=tuple(sorted({ROOT, ADMIN_USER, *(user.name for user in wanted.users)})),
            roles=tuple(role.name for role in wanted.roles),
            everyone=everyone,
        )
        found = self._agents.on(host).read_auth(question)
        if found.enabled:
            right = None if found.own_password is None else candidates[found.own_password]
        else:
            # etcd checks no password while auth is off, so only one that this run set is known to be right.
            resets = s.done(au.ResetOwnPassword)
            right = copies.get(resets[-1].host) if resets and ADMIN_USER in found.users else None
        self.own_password = right or ""
        return AuthState(
            enabled=found.enabled,
            login=found.login,
            holders=frozenset(key for key, copy in copies.items() if copy and copy == right),
            users=found.users,
            roles={name: frozenset(grants) for name, grants in found.roles.items()},
            turned_away=found.turned_away,
        )
