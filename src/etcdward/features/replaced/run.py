"""Stopping a replaced cluster, and letting a member start again."""

from etcdward.core.cluster.situation import Situation
from etcdward.core.runner import Runner
from etcdward.core.service import host
from etcdward.core.step import Step
from etcdward.features.replaced.steps import ChooseCluster, ClearReplacedMark, StopReplaced
from etcdward.spec.layout import layout_of


def take(step: Step, s: Situation, runner: Runner) -> None:
    agents = runner.agents
    match step:
        case StopReplaced(generation=generation):
            agents.world.each(lambda key: agents.on(key).stop_replaced(generation), step.hosts)
        case ClearReplacedMark():
            agents.on(step.host).remove_files([layout_of(s.hosts[step.host].member).replaced])
        case ChooseCluster():
            agents.on(step.host).write_files([host.record_file(s.hosts[step.host].member, step.record)])
        case _:
            raise NotImplementedError(step)
