"""Carrying out steps. Nothing here decides anything."""

import threading
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from etcdward.adapters.connection import Upload
from etcdward.engine import auth, backup_commands, peer_checks, rebuild_steps, watchdog
from etcdward.engine.agents import CALL_SECONDS, Agents
from etcdward.engine.backup_settings import BackupStager
from etcdward.engine.facts import record_text
from etcdward.engine.world import BULK_SECONDS
from etcdward.model import steps as st
from etcdward.model.auth import ChangeAuth
from etcdward.model.backup import ConfigureBackups
from etcdward.model.defrag import Compact, Defragment
from etcdward.model.errors import FailedError
from etcdward.model.layout import layout_of
from etcdward.model.rebuild import RebuildStep
from etcdward.model.record import RunConfig
from etcdward.model.reports import Event
from etcdward.model.succession import ClearReplacedMark, StopReplaced
from etcdward.model.takeover import FinishTakeover, GiveBack, ImportAuthority, NoteOldService, TakeOver
from etcdward.model.version_rules import start_environment
from etcdward.model.watchdog import WatchdogStep
from etcdward.planning import probation
from etcdward.planning.situation import Situation
from etcdward.planning.starting import LOADING_FACTOR
from etcdward.protocol.certificates import LeafRole
from etcdward.protocol.operations import Kept
from etcdward.protocol.site import Entry
from etcdward.protocol.version import Version
from etcdward.render import host
from etcdward.render.flags import bootstrap_args
from etcdward.render.probation import probation_file
from etcdward.render.service import service_of

if TYPE_CHECKING:
    from etcdward.adapters.releases.fetch import Release
    from etcdward.engine.authority import Keyring


class Executor:
    def __init__(
        self, agents: Agents, emit: Callable[[Event], None], own_texts: dict[tuple[str, LeafRole], str]
    ) -> None:
        self._agents, self._emit, self._own_texts = agents, emit, own_texts
        self._releases: dict[tuple[Version, str], Release] = {}
        self.backups = BackupStager(agents)
        self._loading = threading.Lock()
        # What a member logged when it failed, read before going back buried it under a good start.
        self.evidence: dict[str, tuple[str, ...]] = {}

    @cached_property
    def _keyring(self) -> "Keyring":
        from etcdward.engine.authority import Keyring

        return Keyring(self._agents)

    def gather(self, steps: Sequence[st.Step], s: Situation) -> None:
        """Get all that the steps need from the operator's side, so that a bad download changes no host."""
        for step in steps:
            if isinstance(step, st.InstallRelease) and (step.version, step.arch) not in self._releases:
                self._fetch(step)
            elif isinstance(step, ConfigureBackups) and step.seal:
                self.backups.gather(step, s, self._keyring)
            elif isinstance(step, st.CopyAuthorityKey | st.WithdrawAuthorityKey | st.IssueCertificates):
                self._keyring.get(s, step.authority.signer)

    def _fetch(self, step: st.InstallRelease) -> None:
        def progress(done: int, total: int | None) -> None:
            self._emit(Event("transfer", f"fetch etcd {step.version} ({step.arch})", None, done, total))

        release = self._agents.world.release(self._agents.spec.source, step.version, step.arch, progress)
        self._releases[step.version, step.arch] = release
        for warning in release.warnings:
            self._emit(Event("warning", warning))

    def run(self, steps: Sequence[st.Step], s: Situation, taken: list[st.Step]) -> None:
        """Each step that succeeds is added to `taken`, whatever becomes of the others."""
        self.gather(steps, s)

        def on_host(key: str) -> None:
            for step in (step for step in steps if step.host == key):
                if step.changes:
                    self._emit(Event("step", step.describe(), step.subject))
                self._take(step, s)
                taken.append(step)
                if step.changes:
                    self._emit(Event("step-done", step.describe(), step.subject))

        self._agents.world.each(on_host, list(dict.fromkeys(step.host for step in steps)))

    def _take(self, step: st.Step, s: Situation) -> None:
        key, member, agent = step.host, s.hosts[step.host].member, self._agents.on(step.host)
        match step:
            case st.WriteRecord():
                self._write(key, [host.private_file(member, layout_of(member).record, record_text(step.record))])
            case st.WriteFiles():
                self._write(key, step.entries)
            case st.CreateAccount():
                agent.create_account(step.user)
            case st.InstallRelease():
                self._install(step)
            case st.Prune():
                agent.prune_releases(step.releases)
                agent.remove_files(step.paths)
            case st.CheckPeers():
                peer_checks.check_routes(self._agents, step)
            case st.CheckPeerNames():
                peer_checks.check_names(self._agents, s, step, self._emit)
            case ClearReplacedMark():
                agent.remove_files(paths=[layout_of(member).replaced])
            case st.CheckSettings():
                self._check_settings(step)
            case st.CreateAuthority():
                self._write(key, self._keyring.create(s, step))
            case ImportAuthority():
                self._write(key, self._keyring.take_in(s, step))
            case NoteOldService():
                agent.note_old_service()
            case FinishTakeover():
                self._emit(Event("note", f"its old service's files are kept in {agent.finish_takeover()}", key))
            case st.CopyAuthorityKey():
                self._write(key, [self._keyring.key_entry(s, key, step.authority.signer)])
            case st.WithdrawAuthorityKey():
                self._keyring.secure_outside(s, step.authority.signer)
                agent.remove_files(paths=[layout_of(member).ca_key(step.authority.signer.fingerprint)])
            case st.IssueCertificates():
                self._put_certificates(s, key, self._keyring.issue(s, step), step.prove)
            case st.InstallCertificates():
                leaves = [host.leaf_file(member, role, self._own_texts[key, role]) for role in step.roles]
                self._put_certificates(s, key, leaves, step.prove)
            case st.Soak():
                pass
            case ConfigureBackups():
                self.backups.take(step, s)
            case WatchdogStep():
                watchdog.take(self._agents, s, step)
            case RebuildStep():
                rebuild_steps.take(self._agents, s, step, self._emit)
            case ChangeAuth():
                auth.change(self._agents, s, step)
            case _:
                self._take_live(step, s)

    def _take_live(self, step: st.Step, s: Situation) -> None:
        key, agent, patient = step.host, self._agents.on(step.host), self._agents.on(step.host, BULK_SECONDS)
        match step:
            case st.RepairService():
                self._keep_probation(s, key, step.config)
                self._note_aside(key, agent.repair_service(service_of(step.config)))
            case st.StartMember(bootstrap=None):
                # Members that load together each wait 7 s for every other's answer to the initial corruption check.
                with self._loading:
                    self._launch(step, s)
                    agent.await_loaded()
            case st.LaunchStep():
                self._launch(step, s)
            case GiveBack():
                self._keep_evidence(key, s)
                agent.give_back()
            case st.StopMember():
                agent.stop()
            case StopReplaced(generation=generation):
                self._agents.world.each(lambda name: self._agents.on(name).stop_replaced(generation), step.hosts)
            case st.SetDataAside():
                self._note_aside(key, agent.set_aside())
            case st.RetireHost():
                self._note_aside(key, patient.retire(step.delete_data))
            case st.MoveLeader():
                agent.move_leader(step.member_id)
            case st.AddLearner():
                agent.add_learner(name=step.name, peer_url=step.peer_url)
            case st.PromoteLearner():
                agent.promote_learner(step.member_id)
            case st.RemoveMember():
                agent.remove_member(step.member_id)
            case st.UpdatePeerUrl():
                agent.update_peer_url(member_id=step.member_id, peer_url=step.peer_url)
            case st.SaveSnapshot():
                backup_commands.before_change(self._agents, s, key, step.label, self._emit)
            case st.EnableDowngrade():
                agent.enable_downgrade(line="{}.{}".format(*step.line))
            case st.CancelDowngrade():
                agent.cancel_downgrade()
            case Compact():
                patient.compact(step.revision)
            case Defragment():
                patient.defragment(step.size_in_use)
            case st.DisarmAlarms():
                agent.disarm_alarms()
            case _:
                raise AssertionError(f"no way to take {step!r}")

    def _write(self, key: str, entries: Sequence[Entry]) -> None:
        self._agents.on(key).write_files(entries)

    def _put_certificates(self, s: Situation, key: str, entries: Sequence[Entry], prove: bool) -> None:
        if not prove:
            self._write(key, entries)
            return
        client_cas = host.bundle(s.hosts[key].member, s.trust.wanted["client"]).path
        self._agents.on(key).replace_certificates(entries=entries, client_cas=client_cas)

    def _keep_probation(self, s: Situation, key: str, config: RunConfig) -> None:
        """Before the member is touched, so that its watchdog can go back even if this run is killed."""
        if wanted := probation.for_config(s, key, config):
            self._write(key, [probation_file(wanted)])
        elif s.facts[key].probation:
            self._agents.on(key).remove_files(paths=[layout_of(config.member).probation])

    def _note_aside(self, key: str, kept: Kept) -> None:
        if kept.data:
            self._emit(Event("note", f"the old data is kept in {kept.data}", key))
        if kept.service_files:
            self._emit(Event("note", f"the other tool's service files are kept in {kept.service_files}", key))

    def _install(self, step: st.InstallRelease) -> None:
        release = self._releases[step.version, step.arch]

        def progress(done: int, total: int) -> None:
            self._emit(Event("transfer", step.describe(), step.host, done, total))

        name, upload = step.version.release_name(step.arch), Upload(str(release.path), progress)
        known = dict(release.digests)
        self._agents.on(step.host).install_release(upload=upload, release=name, sha256=release.sha256, known=known)

    def _check_settings(self, step: st.CheckSettings) -> None:
        config = step.config
        checker = step.v2_checker and f"{layout_of(config.member).release_dir(step.v2_checker, config.arch)}/etcdutl"
        argv, env = [config.program, *config.args], start_environment(config.version, config.arch)
        self._agents.on(step.host).check_settings(argv=argv, env=env, version=str(config.version), v2_checker=checker)
        self._agents.on(step.host, BULK_SECONDS).rehearse(service_of(config))

    def _keep_evidence(self, key: str, s: Situation) -> None:
        config = last.config if (last := s.last_launch(key)) else s.current(key)
        if config and key not in self.evidence:
            self.evidence[key] = self.explain(key, config.member.supervisor)

    def _launch(self, step: st.LaunchStep, s: Situation) -> None:
        key, last = step.host, s.last_launch(step.host)
        if isinstance(step, st.RevertMember) or s.done(st.MemberExited, key):
            self._keep_evidence(key, s)
        if isinstance(step, st.RestartMember) and step.via:
            self._take_raft_snapshot(s, key, step.via)
        self._keep_probation(s, key, step.config)
        bootstrap = step.bootstrap if isinstance(step, st.StartMember) else None
        agent, service = self._agents.on(key, BULK_SECONDS), service_of(step.config)
        # A member that is down may be back by now; but one that keeps crashing must get its new settings.
        restart = not isinstance(step, st.StartMember) or bool(last or s.unmet(key, service.entries))
        result = (
            agent.take_over(service)
            if isinstance(step, TakeOver)
            else agent.start(service, restart, bootstrap_args(bootstrap) if bootstrap else None)
        )
        self._note_aside(key, result)

    def _take_raft_snapshot(self, s: Situation, key: str, via: RunConfig) -> None:
        agent, health, patience = self._agents.on(key, BULK_SECONDS), s.health(key), s.request.timeout * LOADING_FACTOR
        agent.start(service_of(via), restart=True)
        try:
            index = health.applied if health else 1
            self._agents.on(key, patience + CALL_SECONDS).await_raft_snapshot(index=index, patience=patience)
        except FailedError:
            # A snapshot at every write is no way to be left running.
            agent.start(service_of(s.running(key) or via), restart=True)
            raise

    def explain(self, key: str, supervisor: str) -> tuple[str, ...]:
        return tuple(self._agents.on(key).explain_log(supervisor))
