"""Moving a member between another tool's service and ours."""

from etcdward.core.cluster.situation import Situation
from etcdward.core.hosts.world import BULK_SECONDS
from etcdward.core.reports import Event
from etcdward.core.run import keep_probation
from etcdward.core.runner import Runner
from etcdward.core.service import host
from etcdward.core.service.service import service_of
from etcdward.core.step import Step
from etcdward.errors import RefusedError
from etcdward.features.adopt.steps import FinishTakeover, GiveBack, ImportAuthority, NoteOldService, TakeOver
from etcdward.features.tls.keyring import Keyring


def take(step: Step, s: Situation, runner: Runner) -> None:
    key, agent = step.host, runner.agents.on(step.host)
    match step:
        case NoteOldService():
            agent.note_old_service()
        case ImportAuthority():
            keyring = runner.shared(Keyring)
            if keyring.find(s, step.signer, step.key_path) is None:
                remedy = 'Correct adopt.ca_key, or give the key as tls.ca_key. Without it, use tls.mode = "external".'
                raise RefusedError("the key of the cluster's CA is not where the spec says", remedy)
            record = host.record_file(s.hosts[key].member, step.record)
            agent.write_files([keyring.key_entry(s, key, step.signer), record])
        case TakeOver():
            keep_probation(agent, s, key, step.config)
            runner.note_kept(key, runner.agents.on(key, BULK_SECONDS).take_over(service_of(step.config)))
        case GiveBack():
            runner.log_evidence(key, s)
            runner.agents.on(key, BULK_SECONDS).give_back()
        case FinishTakeover():
            runner.emit(Event("note", f"its old service's files are kept in {agent.finish_takeover()}", key))
        case _:
            raise NotImplementedError(step)
