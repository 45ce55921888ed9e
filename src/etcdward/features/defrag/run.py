"""Compacting and defragmenting one member."""

from etcdward.core.cluster.situation import Situation
from etcdward.core.hosts.world import BULK_SECONDS
from etcdward.core.runner import Runner
from etcdward.core.step import Step
from etcdward.features.defrag.steps import Compact, Defragment


def take(step: Step, s: Situation, runner: Runner) -> None:
    match step:
        case Compact():
            runner.agents.on(step.host, BULK_SECONDS).compact(step.revision)
        case Defragment():
            runner.agents.on(step.host, BULK_SECONDS).defragment(step.size_in_use)
        case _:
            raise NotImplementedError(step)
