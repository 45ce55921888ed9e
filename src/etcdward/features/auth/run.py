"""Changing etcd's users, roles and auth switch."""

import os

from msgspec.structs import replace

from etcdward.core.cluster.situation import Situation
from etcdward.core.hosts.agents import Agents
from etcdward.core.observation import AuthState
from etcdward.core.reports import Event
from etcdward.core.runner import Runner
from etcdward.core.service.host import private_file
from etcdward.core.step import Step
from etcdward.core.x509 import pki
from etcdward.features.auth import steps as au
from etcdward.features.auth.logins import Logins
from etcdward.protocol.auth import AuthChange
from etcdward.protocol.site import ADMIN_USER
from etcdward.spec.layout import layout_of


def _token_keys(agents: Agents) -> dict[str | None, str]:
    return {}


def prepare(step: Step, s: Situation, runner: Runner) -> None:
    """Before hosts act in parallel, since a step may not ask another host than its own."""
    if isinstance(step, au.ShareTokenKey) and step.source:
        path = layout_of(s.hosts[step.source].member).token_key
        runner.shared(_token_keys)[step.source] = runner.agents.on(step.source).read_secret(path) or ""


def take(step: Step, s: Situation, runner: Runner) -> None:
    if isinstance(step, au.ShareTokenKey):
        text = runner.shared(_token_keys)[step.source] if step.source else pki.key_text(pki.new_key())
        runner.agents.on(step.host).write_files([au.token_key_file(s.hosts[step.host].member, text)])
        if step.source is None and any(
            "jwt" in (f.process.flag("auth-token") or "") for f in s.facts.values() if f.process
        ):
            told = "etcd reads the key that signs login tokens only when it starts. Run `etcdward restart` after this."
            runner.emit(Event("warning", told))
        return
    agents, logins, state = runner.agents, runner.shared(Logins), s.observation.auth
    logins.state = None
    if isinstance(step, au.ReadAuth) or state is None:
        logins.read(s, step.host)
    elif isinstance(step, au.CopyOwnPassword):
        _keep_own_password(agents, s, step.host, logins.own_password)
    else:
        for request in _requests(runner, s, state, step):
            agents.on(step.host).change_auth(logins.login(state), request)


def _keep_own_password(agents: Agents, s: Situation, key: str, password: str) -> None:
    member = s.hosts[key].member
    entry = private_file(member, layout_of(member).admin_password, f"{password}\n")
    agents.on(key).write_files(entries=[entry])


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


def _requests(runner: Runner, s: Situation, state: AuthState, step: Step) -> list[AuthChange]:
    match step:
        case au.ResetOwnPassword():
            return _reset_own_password(runner.agents, s, state, step.host)
        case au.AddUser() | au.SetPassword():
            # One that nobody knows, in place of none: etcd would never let that user have one later.
            password = runner.shared(Logins).passwords.get(step.user) or _random_password()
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
    raise NotImplementedError(step)
