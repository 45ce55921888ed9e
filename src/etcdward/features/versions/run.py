"""Preparing a member for an upgrade, and beginning and calling off a downgrade."""

from etcdward.core.cluster.situation import Situation
from etcdward.core.hosts.agents import CALL_SECONDS
from etcdward.core.hosts.world import BULK_SECONDS
from etcdward.core.outcomes import LOADING_FACTOR
from etcdward.core.runner import Runner
from etcdward.core.service.service import service_of
from etcdward.core.step import Step
from etcdward.errors import FailedError
from etcdward.features.versions.steps import CancelDowngrade, EnableDowngrade, TakeRaftSnapshot


def take(step: Step, s: Situation, runner: Runner) -> None:
    match step:
        case TakeRaftSnapshot():
            _take_raft_snapshot(step, s, runner)
        case EnableDowngrade():
            runner.agents.on(step.host).enable_downgrade("{}.{}".format(*step.line))
        case CancelDowngrade():
            runner.agents.on(step.host).cancel_downgrade()
        case _:
            raise NotImplementedError(step)


def _take_raft_snapshot(step: TakeRaftSnapshot, s: Situation, runner: Runner) -> None:
    key, patience = step.host, s.request.timeout * LOADING_FACTOR
    agent, health = runner.agents.on(key, BULK_SECONDS), s.health(key)
    runner.note_kept(key, agent.start(service_of(step.config), restart=True))
    try:
        runner.agents.on(key, patience + CALL_SECONDS).await_raft_snapshot(health.applied if health else 1, patience)
    except FailedError:
        # A snapshot at every write is no way to be left running.
        agent.start(service_of(step.undo or step.config), restart=True)
        raise
