"""Reading and changing etcd's users, roles and auth switch. Passwords pass through here, and go no further up."""

import os
from weakref import WeakKeyDictionary

from msgspec.structs import replace

from etcdward.adapters.secrets import read_secret
from etcdward.engine.agents import Agents
from etcdward.model import auth as au
from etcdward.model.auth import ROOT, AuthState, ChangeAuth
from etcdward.model.errors import RefusedError
from etcdward.model.layout import layout_of
from etcdward.model.spec import Auth, Secret
from etcdward.planning.auth import hosts_with_password
from etcdward.planning.situation import Situation
from etcdward.protocol.auth import AuthChange, AuthQuestion
from etcdward.protocol.site import ADMIN_USER
from etcdward.render.host import private_file

# bcrypt, which etcd hashes with, reads no further.
_PASSWORD_BYTES = 72
# A secret's command may prompt, so it runs once for each of ours.
_passwords: WeakKeyDictionary[Agents, dict[str, str]] = WeakKeyDictionary()
# Ours, as last read. Hosts act in parallel and a connection takes one request at a time, so no step asks another host.
_own_passwords: WeakKeyDictionary[Agents, str] = WeakKeyDictionary()


def passwords(agents: Agents) -> dict[str, str]:
    """The spec's, by user. Called before anything is changed, so that a missing one costs nothing."""
    if agents not in _passwords:
        users, folder = (agents.spec.auth or Auth()).users, os.path.dirname(agents.spec.path)
        _passwords[agents] = {u.name: read_password(u.name, u.password, folder) for u in users if u.password}
    return _passwords[agents]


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


def _own_password(agents: Agents, s: Situation, key: str) -> str:
    text = agents.on(key).read_secret(path=layout_of(s.hosts[key].member).admin_password)
    return str(text or "").strip()


def read(agents: Agents, s: Situation, host: str) -> AuthState:
    wanted, keys = s.spec.auth or Auth(), hosts_with_password(s)
    copies = dict(zip(keys, agents.world.each(lambda key: _own_password(agents, s, key), keys), strict=True))
    candidates = sorted({copy for copy in copies.values() if copy and copy.isprintable()})
    question = AuthQuestion(
        own_passwords=tuple(candidates),
        passwords=passwords(agents),
        administrators=tuple(user.name for user in wanted.users if user.password and ROOT in user.roles),
        users=tuple(sorted({ROOT, ADMIN_USER, *(user.name for user in wanted.users)})),
        roles=tuple(role.name for role in wanted.roles),
    )
    found = agents.on(host).read_auth(question)
    if found.enabled:
        right = None if found.own_password is None else candidates[found.own_password]
    else:
        # etcd checks no password while auth is off, so only one that this run set is known to be right.
        resets = s.done(au.ResetOwnPassword)
        right = copies.get(resets[-1].host) if resets and ADMIN_USER in found.users else None
    _own_passwords[agents] = right or ""
    return AuthState(
        enabled=found.enabled,
        login=found.login,
        holders=frozenset(key for key, copy in copies.items() if copy and copy == right),
        users=found.users,
        roles={name: frozenset(grants) for name, grants in found.roles.items()},
        turned_away=found.turned_away,
    )


def change(agents: Agents, s: Situation, step: ChangeAuth) -> None:
    state = s.observation.auth
    if isinstance(step, au.ReadAuth) or state is None:
        read(agents, s, step.host)
    elif isinstance(step, au.CopyOwnPassword):
        _keep_own_password(agents, s, step.host, _own_passwords[agents])
    else:
        login = _login(agents, state)
        for request in _requests(agents, s, state, step):
            agents.on(step.host).change_auth(login, request)


def _keep_own_password(agents: Agents, s: Situation, key: str, password: str) -> None:
    member = s.hosts[key].member
    entry = private_file(member, layout_of(member).admin_password, f"{password}\n")
    agents.on(key).write_files(entries=[entry])


def _login(agents: Agents, state: AuthState) -> str:
    if state.login == ADMIN_USER:
        return f"{ADMIN_USER}:{_own_passwords[agents]}"
    return f"{state.login}:{passwords(agents)[state.login]}" if state.login else ""


def _random_password() -> str:
    return os.urandom(24).hex()


def _reset_own_password(agents: Agents, s: Situation, state: AuthState, key: str) -> list[AuthChange]:
    password = _random_password()
    # On disk first: etcd must never have a password that no host has.
    _keep_own_password(agents, s, key, password)
    add = AuthChange("user add", (ADMIN_USER,), password=password)
    if ADMIN_USER not in state.users:
        return [add]
    if state.enabled:
        return [replace(add, action="user passwd")]
    # A user that was made without a password never accepts one, and with auth off that would not show.
    return [AuthChange("user delete", (ADMIN_USER,)), add]


def _requests(agents: Agents, s: Situation, state: AuthState, step: ChangeAuth) -> list[AuthChange]:
    match step:
        case au.ResetOwnPassword():
            return _reset_own_password(agents, s, state, step.host)
        case au.AddUser() | au.SetPassword():
            # One that nobody knows, in place of none: etcd would never let that user have one later.
            password = passwords(agents).get(step.user) or _random_password()
            action = "user add" if isinstance(step, au.AddUser) else "user passwd"
            return [AuthChange(action, (step.user,), password=password)]
        case au.GrantRole():
            return [AuthChange("user grant-role", (step.user, step.role))]
        case au.RevokeRole():
            return [AuthChange("user revoke-role", (step.user, step.role))]
        case au.AddRole():
            return [AuthChange("role add", (step.role,))]
        case au.GrantPermission():
            names = (step.role, step.grant.access)
            return [AuthChange("role grant-permission", names, keys=step.grant)]
        case au.RevokePermission():
            return [AuthChange("role revoke-permission", (step.role,), keys=step.grant)]
        case au.EnableAuth():
            return [AuthChange("auth enable")]
        case au.DisableAuth():
            return [AuthChange("auth disable")]
    raise AssertionError(f"no way to take {step!r}")
