"""Users and roles that etcd has and the spec does not know. `apply` leaves those alone."""

from collections.abc import Iterator

from etcdward.core.cluster.situation import Situation
from etcdward.features.auth.steps import ROOT
from etcdward.features.health.reports import Diagnosis
from etcdward.protocol.site import ADMIN_USER

_REMEDY = (
    "Add each to the spec, or delete it with `etcdward ctl -- user delete NAME` or `etcdward ctl -- role delete NAME`."
)


def findings(s: Situation) -> Iterator[Diagnosis]:
    wanted, state = s.spec.auth, s.observation.auth
    if not (wanted and state):
        return
    known = {ROOT, ADMIN_USER, *(user.name for user in wanted.users)}
    users = {name: roles for name, roles in state.users.items() if name not in known}
    if administrators := tuple(f"the user {name!r} has the role root" for name in users if ROOT in users[name]):
        message = "a user that the spec does not know may do everything"
        yield Diagnosis("unknown-login", "warning", message, _REMEDY, None, administrators)
    others = [f"the user {name!r}, with the roles {sorted(users[name])}" for name in users if ROOT not in users[name]]
    others += [
        f"the role {name!r}" for name in sorted(state.roles.keys() - {ROOT, *(role.name for role in wanted.roles)})
    ]
    if others:
        yield Diagnosis(
            "unknown-login",
            "advice",
            "etcd has users or roles that the spec does not know",
            _REMEDY,
            None,
            tuple(others),
        )
