"""Beginning and calling off a downgrade."""

from etcdward.core.cluster.situation import Situation
from etcdward.core.runner import Runner
from etcdward.core.step import Step
from etcdward.features.versions.steps import CancelDowngrade, EnableDowngrade


def take(step: Step, s: Situation, runner: Runner) -> None:
    match step:
        case EnableDowngrade():
            runner.agents.on(step.host).enable_downgrade("{}.{}".format(*step.line))
        case CancelDowngrade():
            runner.agents.on(step.host).cancel_downgrade()
        case _:
            raise NotImplementedError(step)
