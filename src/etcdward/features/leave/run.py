"""Taking etcdward off a host."""

from etcdward.core.cluster.situation import Situation
from etcdward.core.runner import Runner
from etcdward.core.step import Step
from etcdward.features.auth.logins import Logins
from etcdward.features.leave.steps import DeleteOwnLogin, LeaveHost
from etcdward.protocol.auth import AuthChange
from etcdward.protocol.site import ADMIN_USER


def take(step: Step, s: Situation, runner: Runner) -> None:
    agent = runner.agents.on(step.host)
    match step:
        case DeleteOwnLogin() if s.observation.auth:
            logins = runner.shared(Logins)
            logins.state = None
            agent.change_auth(logins.login(s.observation.auth), AuthChange("user delete", (ADMIN_USER,)))
        case LeaveHost():
            agent.leave(step.entries, step.stale)
        case _:
            raise NotImplementedError(step)
