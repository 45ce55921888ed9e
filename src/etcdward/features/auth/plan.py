"""Bringing etcd's users, roles and auth switch to the spec, without ever losing etcdward's own way in."""

from msgspec.structs import replace

from etcdward.core.cluster.situation import Situation
from etcdward.core.observation import AuthState
from etcdward.core.outcomes import Blocked, Do, Outcome
from etcdward.core.step import Step
from etcdward.core.steps import StartMember, WriteFiles
from etcdward.features.auth import steps as au
from etcdward.features.auth.steps import ROOT, ChangeAuth, grant_of
from etcdward.features.versions.plan import other_versions
from etcdward.protocol.auth import Grant
from etcdward.protocol.site import ADMIN_USER
from etcdward.spec.layout import layout_of
from etcdward.spec.model import Auth, Role, User


def hosts_with_password(s: Situation) -> list[str]:
    return [key for key, facts in s.facts.items() if layout_of(s.hosts[key].member).admin_password in facts.files]


def auth_matters(s: Situation) -> bool:
    """Auth stays on when [auth] leaves the spec, and a change of version must know if it was turned on by hand."""
    return bool(s.spec.auth or hosts_with_password(s) or other_versions(s) or s.old_services)


def auth_reader(s: Situation) -> str | None:
    """A host that is yet to be taken over has no etcdctl until it has one of our releases."""
    key = s.delegate()
    if key not in s.old_services or key not in s.desired:
        return key
    return key if s.installed(key, s.desired[key]) else None


def keep_token_key(s: Situation) -> Outcome | None:
    """Before any member starts with it. One that has another key than the rest would turn their tokens away."""
    if not (s.spec.auth and s.spec.auth.jwt):
        return None
    members = {member.name: member for member, _ in s.present if s.is_set_up(member.name)}
    held = {key: au.token_key_of(s.facts[key], member) for key, member in members.items()}
    digests = list(filter(None, held.values()))
    if not digests:
        return Do((au.ShareTokenKey(min(members), None),)) if members else None
    source = max(filter(held.get, held), key=lambda key: digests.count(held[key] or ""))
    steps: list[Step] = [au.ShareTokenKey(key, source) for key in members if held[key] != held[source]]
    for key, member in () if steps else members.items():
        steps += [WriteFiles(key, unmet)] if (unmet := s.unmet(key, (au.token_key_file(member),))) else []
    return Do(tuple(steps)) if steps else None


def keep_way_in(s: Situation) -> Outcome | None:
    """Before any request to the cluster, since it may go through any host."""
    state, host = s.observation.auth, s.delegate()
    if host is None or not auth_matters(s):
        return None
    if state is None:
        return Do((au.ReadAuth(host, _supposed(s)),))
    if state.login is None:
        return _locked_out(s, host)
    return _own_login(s, state, host) if state.enabled and (s.spec.auth or hosts_with_password(s)) else None


def keep_auth(s: Situation) -> Outcome | None:
    wanted, state, host = s.spec.auth, s.observation.auth, s.delegate()
    if wanted is None or state is None or host is None:
        return None
    if state.enabled and not wanted.enabled:
        return Do((au.DisableAuth(host, replace(state, enabled=False, login="", turned_away=frozenset())),))
    turning_on = wanted.enabled and not state.enabled
    if stuck := [step.user for step in s.done(au.SetPassword) if step.user in state.turned_away]:
        return _takes_no_password(stuck[0])
    # While auth is off an old password cannot be told from the spec's, and it must not be the one that counts.
    already_set = {step.user for step in s.history if isinstance(step, au.AddUser | au.SetPassword)}
    unchecked = {user.name for user in wanted.users if user.password} - already_set if turning_on else set()
    steps: list[ChangeAuth] = []
    for role in wanted.roles:
        steps += _role_steps(role, steps[-1].after if steps else state, host)
    for user in _users(wanted, state):
        stale = user.name in state.turned_away | unchecked
        steps += _user_steps(user, stale, steps[-1].after if steps else state, host)
    if steps or not turning_on:
        return Do(tuple(steps)) if steps else None
    # Invariant: auth goes on only when a fresh look shows that every host can log in as an administrator.
    return _own_login(s, state, host) or Do((au.EnableAuth(host, replace(state, enabled=True)),))


def _hosts_that_log_in(s: Situation) -> list[str]:
    return [key for key in s.facts if s.spec.member(key) or s.peer_on(key)]


def _own_login(s: Situation, state: AuthState, host: str) -> Outcome | None:
    """The password is kept in every TLS mode: while the mode changes, no certificate can be relied on."""
    if not state.holders:
        if state.enabled and s.done(au.ResetOwnPassword):
            return _takes_no_password(ADMIN_USER)
        roles = state.users.get(ADMIN_USER, frozenset()) if state.enabled else frozenset()
        after = replace(state, holders=frozenset([host]), users={**state.users, ADMIN_USER: roles})
        return Do((au.ResetOwnPassword(host, after),))
    roles = state.users.get(ADMIN_USER, frozenset())
    steps = _user_steps(User(ADMIN_USER, (*roles, ROOT)), False, state, host)
    for key in _hosts_that_log_in(s):
        if key not in state.holders:
            before = steps[-1].after if steps else state
            steps.append(au.CopyOwnPassword(key, replace(before, holders=before.holders | {key}), min(state.holders)))
    return Do(tuple(steps)) if steps else None


def _users(wanted: Auth, state: AuthState) -> tuple[User, ...]:
    if not wanted.enabled or any(user.name == ROOT for user in wanted.users):
        return wanted.users
    return (*wanted.users, User(ROOT, (*state.users.get(ROOT, ()), ROOT)))


def _role_steps(role: Role, state: AuthState, host: str) -> list[ChangeAuth]:
    def having(grants: frozenset[Grant]) -> AuthState:
        return replace(state, roles={**state.roles, role.name: grants})

    held, wanted = state.roles.get(role.name, frozenset()), [grant_of(each) for each in role.permissions]
    steps: list[ChangeAuth] = [] if role.name in state.roles else [au.AddRole(host, having(held), role.name)]
    # A grant replaces the access to its range in one step, so a range that stays is never revoked.
    ranges = {(grant.key, grant.end) for grant in wanted}
    for grant in sorted(held, key=lambda grant: (grant.key, grant.end)):
        if (grant.key, grant.end) not in ranges:
            held -= {grant}
            steps.append(au.RevokePermission(host, having(held), role.name, grant))
    for grant in wanted:
        if grant not in held:
            held = frozenset(old for old in held if (old.key, old.end) != (grant.key, grant.end)) | {grant}
            steps.append(au.GrantPermission(host, having(held), role.name, grant))
    return steps


def _user_steps(user: User, stale: bool, state: AuthState, host: str) -> list[ChangeAuth]:
    def having(roles: frozenset[str]) -> AuthState:
        return replace(state, users={**state.users, user.name: roles}, turned_away=state.turned_away - {user.name})

    held = state.users.get(user.name, frozenset())
    steps: list[ChangeAuth] = []
    if user.name not in state.users:
        steps.append(au.AddUser(host, having(held), user.name))
    elif stale:
        steps.append(au.SetPassword(host, having(held), user.name))
    # Grants first, so that a client that moves between roles keeps its access throughout.
    for role in sorted(set(user.roles) - held):
        held |= {role}
        steps.append(au.GrantRole(host, having(held), user.name, role))
    for role in sorted(held - set(user.roles)):
        held -= {role}
        steps.append(au.RevokeRole(host, having(held), user.name, role))
    return steps


def _supposed(s: Situation) -> AuthState:
    """For a plan, while etcd cannot be asked: a new cluster is blank, and an old one is as it was left."""
    wanted = s.spec.auth
    if wanted is None or any(step.bootstrap and step.bootstrap.token for step in s.done(StartMember)):
        return AuthState()
    users, holders = {user.name: frozenset(user.roles) for user in wanted.users}, hosts_with_password(s)
    seen = [held.auth for held in s.old_services.values() if held.auth is not None]
    if seen and not any(seen):
        return AuthState()
    return AuthState(
        enabled=any(seen) or (wanted.enabled and bool(holders)),
        holders=frozenset(holders),
        users={ROOT: frozenset([ROOT]), **({ADMIN_USER: frozenset([ROOT])} if holders else {}), **users},
        roles={role.name: frozenset(map(grant_of, role.permissions)) for role in wanted.roles},
    )


def _locked_out(s: Situation, host: str) -> Blocked:
    having = hosts_with_password(s)
    evidence = tuple(
        f"{key}: {layout_of(s.hosts[key].member).admin_password} "
        + ("does not log in as an administrator" if key in having else "is missing")
        for key in _hosts_that_log_in(s)
    )
    remedy = (
        "Put an etcd user that has the root role in the spec, with its present password, and apply again: "
        '[auth.users.root] with roles = ["root"] and password = { env = "ETCD_ROOT_PASSWORD" }. '
        'If nobody knows such a password, see docs/auth.md, "Locked out".'
    )
    return Blocked("auth is on, and etcdward has no way to log in", remedy, host, evidence, after_repairs=True)


def _takes_no_password(user: str) -> Blocked:
    reason = f"the user {user} cannot log in with the password just set; etcd ignores it if the user was made without"
    commands = [*(["auth disable"] if user in (ROOT, ADMIN_USER) else []), f"user delete {user}"]
    remedy = " and ".join(f"`etcdward ctl -- {command}`" for command in commands)
    return Blocked(reason, f"Run {remedy}, then apply again to make it anew.", kind="failed")
