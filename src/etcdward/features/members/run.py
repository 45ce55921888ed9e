"""Sending requests about members to etcd."""

from etcdward.core.cluster.situation import Situation
from etcdward.core.runner import Runner
from etcdward.core.step import Step
from etcdward.features.members.steps import (
    AddLearner,
    DisarmAlarms,
    MoveLeader,
    PromoteLearner,
    RemoveMember,
    Soak,
    UpdatePeerUrl,
)


def take(step: Step, s: Situation, runner: Runner) -> None:
    agent = runner.agents.on(step.host)
    match step:
        case MoveLeader():
            agent.move_leader(step.member_id)
        case AddLearner():
            agent.add_learner(step.name, step.peer_url)
        case PromoteLearner():
            agent.promote_learner(step.member_id)
        case RemoveMember():
            agent.remove_member(step.member_id)
        case UpdatePeerUrl():
            agent.update_peer_url(step.member_id, step.peer_url)
        case DisarmAlarms():
            agent.disarm_alarms()
        case Soak():
            pass
        case _:
            raise NotImplementedError(step)
