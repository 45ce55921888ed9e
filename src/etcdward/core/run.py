"""Carrying out the steps that every feature builds on."""

from etcdward.core.cluster import probation
from etcdward.core.cluster.situation import Situation
from etcdward.core.hosts.world import BULK_SECONDS
from etcdward.core.record import RunConfig
from etcdward.core.runner import Runner
from etcdward.core.service import host
from etcdward.core.service.flags import bootstrap_args
from etcdward.core.service.probation import probation_file
from etcdward.core.service.service import service_of
from etcdward.core.step import Step
from etcdward.core.steps import (
    LaunchStep,
    MemberExited,
    RepairService,
    RetireHost,
    RevertMember,
    SetDataAside,
    StartMember,
    StopMember,
    WriteFiles,
    WriteRecord,
)
from etcdward.protocol.operations import Operations
from etcdward.spec.layout import layout_of


def take(step: Step, s: Situation, runner: Runner) -> None:
    key, agent = step.host, runner.agents.on(step.host)
    match step:
        case WriteRecord():
            agent.write_files([host.record_file(s.hosts[key].member, step.record)])
        case WriteFiles():
            agent.write_files(step.entries)
        case RepairService():
            keep_probation(agent, s, key, step.config)
            runner.note_kept(key, agent.repair_service(service_of(step.config)))
        case StartMember(bootstrap=None):
            with runner.loading:
                _launch(step, s, runner)
                agent.await_loaded()
        case LaunchStep():
            _launch(step, s, runner)
        case StopMember():
            agent.stop()
        case SetDataAside():
            runner.note_kept(key, agent.set_aside())
        case RetireHost():
            runner.note_kept(key, runner.agents.on(key, BULK_SECONDS).retire(step.delete_data))
        case _:
            raise NotImplementedError(step)


def keep_probation(agent: Operations, s: Situation, key: str, config: RunConfig) -> None:
    """Before the member is touched, so that its watchdog can go back even if this run is killed."""
    if wanted := probation.for_config(s, key, config):
        agent.write_files([probation_file(wanted)])
    elif s.facts[key].probation:
        agent.remove_files([layout_of(config.member).probation])


def _launch(step: LaunchStep, s: Situation, runner: Runner) -> None:
    key, service = step.host, service_of(step.config)
    if isinstance(step, RevertMember) or s.done(MemberExited, key):
        runner.log_evidence(key, s)
    keep_probation(runner.agents.on(key), s, key, step.config)
    bootstrap = bootstrap_args(step.bootstrap) if isinstance(step, StartMember) and step.bootstrap else None
    # A member that is down may be back by now; but one that keeps crashing must get its new settings.
    restart = not isinstance(step, StartMember) or bool(s.last_launch(key) or s.unmet(key, service.entries))
    runner.note_kept(key, runner.agents.on(key, BULK_SECONDS).start(service, restart, bootstrap))
