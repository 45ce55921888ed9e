"""What each step is expected to do to the hosts. Only plans use this; a run looks at the real thing."""

from typing import Any

from msgspec.structs import replace

from etcdward.model import steps as st
from etcdward.model.auth import ChangeAuth
from etcdward.model.backup import ConfigureBackups
from etcdward.model.certificate import CA_SECONDS, LEAF_SECONDS
from etcdward.model.defrag import Compact, Defragment
from etcdward.model.layout import layout_of
from etcdward.model.observation import Facts, Observation
from etcdward.model.rebuild import RebuildStep
from etcdward.model.record import Authority, RunConfig
from etcdward.model.succession import ClearReplacedMark, StopReplaced
from etcdward.model.takeover import FinishTakeover, GiveBack, ImportAuthority, NoteOldService
from etcdward.model.watchdog import WatchdogStep
from etcdward.planning import backups, probation, rebuild_prediction, watchdog
from etcdward.planning.observed import quorum_of
from etcdward.planning.situation import Situation
from etcdward.protocol.certificates import Certificate, Leaf
from etcdward.protocol.facts import Data, FileFact, Health, InstalledRelease, LiveMember, Process, ReplacedMark
from etcdward.protocol.site import Entry
from etcdward.render import host
from etcdward.render.service import service_files, supervisor_paths

NEW_CA = "(the new CA)\n"


class PredictedHosts:
    """The hosts and the cluster, as they should be after some steps."""

    def __init__(self, s: Situation) -> None:
        self._s = s
        self._facts = dict(s.facts)
        self._members = [
            LiveMember(peer.id or f"new-{peer.name}", peer.peer_url, peer.name, peer.learner, peer.joined)
            for peer in s.peers
        ]
        self._leader = s.leader.id if s.leader else None
        self._alarms = s.alarms
        self._cluster_id = (
            s.cluster_id or next((f.data.cluster_id for f in s.facts.values() if f.record), None) or "new"
        )
        self._line = s.witness.cluster_line if s.witness else None
        self._auth = s.observation.auth
        # Members that are not serving stay so, until something is done about them.
        self._ailing = {key for key in s.facts if (peer := s.peer_on(key)) and not s.serving(peer)}

    def _set(self, key: str, **changes: Any) -> None:
        self._facts[key] = replace(self._facts[key], **changes)

    def _write(self, key: str, *entries: Entry) -> None:
        files = dict(self._facts[key].files)
        for entry in entries:
            old = files.get(entry.path)
            text = entry.text if entry.text is not None else old.text if old else None
            files[entry.path] = FileFact(entry.kind, entry.mode, entry.owner, entry.group, text)
        self._set(key, files=files)

    def _remove(self, key: str, *paths: str) -> None:
        self._set(key, files={path: fact for path, fact in self._facts[key].files.items() if path not in paths})

    def take(self, step: st.Step) -> None:
        if step.changes:
            self._facts = {key: replace(facts, connections=()) for key, facts in self._facts.items()}
        self._stage(step)
        self._certify(step)
        self._run(step)
        self._reconfigure(step)
        if isinstance(step, RebuildStep):
            self._facts |= rebuild_prediction.predict(self._s, step, self._facts)

    def _stage(self, step: st.Step) -> None:
        key, facts = step.host, self._facts[step.host]
        match step:
            case st.WriteRecord():
                self._set(key, record=step.record, damaged={})
            case ClearReplacedMark():
                self._set(key, replaced=None)
            case st.CreateAccount():
                platform = replace(facts.machine.platform, ids=(-1, -1))
                self._set(key, machine=replace(facts.machine, platform=platform))
            case st.InstallRelease():
                pinned = self._s.spec.source.checksum_for(step.arch)
                release = InstalledRelease(True, {pinned.algorithm: pinned.digest} if pinned else {})
                self._set(key, releases={**facts.releases, step.version.release_name(step.arch): release})
            case st.WriteFiles():
                self._write(key, *step.entries)
                member = self._s.hosts[key].member
                bundles = {host.bundle(member, trust).path: trust for trust in self._s.trust.wanted.values()}
                self._set(key, bundles={**facts.bundles, **bundles})
            case ConfigureBackups():
                self._facts[key] = backups.predict(step, facts)
            case WatchdogStep():
                self._facts[key] = watchdog.predict(self._s, step, facts)
            case NoteOldService() if facts.old_service:
                self._set(key, old_service=replace(facts.old_service, noted=True))
            case FinishTakeover():
                self._set(key, old_service=None)
            case st.Prune():
                self._remove(key, *step.paths)
                self._set(key, releases={name: r for name, r in facts.releases.items() if name not in step.releases})

    def _certify(self, step: st.Step) -> None:
        key, now = step.host, self._s.hosts_time
        member = self._s.hosts[key].member
        leaves: dict[Any, Leaf] = {}
        match step:
            case st.CreateAuthority():
                signer = Certificate(NEW_CA, "new", None, (), now, now + CA_SECONDS)
                authority = Authority(signer, (step.replaces.signer,) if step.replaces else step.still_trusted)
                cluster = replace(step.record.cluster, authority=authority, serial=step.record.cluster.serial + 1)
                self._set(key, record=replace(step.record, cluster=cluster))
                if not self._s.spec.tls.ca_key:
                    self._write(key, host.private_file(member, layout_of(member).ca_key("new")))
            case ImportAuthority():
                self._set(key, record=step.record)
                self._write(key, host.private_file(member, layout_of(member).ca_key(step.signer.fingerprint)))
            case st.CopyAuthorityKey():
                self._write(key, host.private_file(member, layout_of(member).ca_key(step.authority.signer.fingerprint)))
            case st.WithdrawAuthorityKey():
                self._remove(key, layout_of(member).ca_key(step.authority.signer.fingerprint))
            case st.IssueCertificates():
                issuer = step.authority.signer.fingerprint
                for order in step.orders:
                    certificate = Certificate("", "new", order.common_name, order.sans, now, now + LEAF_SECONDS)
                    leaves[order.role] = Leaf(certificate, frozenset([issuer]), issuer)
            case st.InstallCertificates() if self._s.request.external:
                leaves = {role: self._s.request.external.leaves[key][role] for role in step.roles}
        if leaves:
            self._write(key, *(host.leaf_file(member, role) for role in leaves))
            self._set(key, leaves={**self._facts[key].leaves, **leaves})

    def _run(self, step: st.Step) -> None:
        key = step.host
        match step:
            case st.RepairService():
                self._install_service(key, step.config)
            case st.LaunchStep():
                member, argv = step.config.member, (step.config.program, *step.config.args)
                live = next((live for live in self._members if live.name == member.name), None)
                member_id = live.id if live else f"new-{member.name}"
                data = Data("present", member.data_dir, member_id, self._cluster_id)
                self._set(
                    key, process=Process(0, argv, member.user, member.supervisor), data=data, silence=None, exits=None
                )
                self._set(key, probation=probation.for_config(self._s, key, step.config))
                self._install_service(key, step.config)
                self._write(key, host.data_folder(member))
                self._members = [replace(m, started=True) if m.id == member_id else m for m in self._members]
                self._ailing.discard(key)
            case StopReplaced():
                for name in step.hosts:
                    self._set(name, process=None, health=None, replaced=ReplacedMark(step.generation))
            case GiveBack():
                self._set(key, process=Process(-1, ("etcd",), "", settings=()), silence=None)
                self._ailing.discard(key)
            case st.StopMember() | st.SetDataAside() | st.RetireHost():
                self._set(key, process=None, health=None)
                if not isinstance(step, st.StopMember):
                    self._set(key, data=Data("absent", self._s.hosts[key].member.data_dir), replaced=None, exits=None)
                if isinstance(step, st.RetireHost):
                    self._set(key, record=None, files={}, releases={}, damaged={})

    def _install_service(self, key: str, config: RunConfig) -> None:
        others = (path for paths in supervisor_paths(config.member).values() for path in paths)
        self._remove(key, layout_of(config.member).first_start, *others)
        self._write(key, *service_files(config))
        data = self._facts[key].data
        self._set(
            key,
            enabled=(config.member.supervisor,),
            data=replace(data, started_as=data.member_id),
            foreign_service=None,
        )

    def _reconfigure(self, step: st.Step) -> None:
        match step:
            case st.MoveLeader():
                self._leader = step.member_id
            case st.AddLearner():
                self._members.append(LiveMember(f"next-{step.name}", step.peer_url, step.name, True, False))
            case st.PromoteLearner():
                self._members = [replace(m, learner=False) if m.id == step.member_id else m for m in self._members]
            case st.UpdatePeerUrl():
                url = step.peer_url
                self._members = [replace(m, peer_url=url) if m.id == step.member_id else m for m in self._members]
            case st.RemoveMember():
                self._members = [member for member in self._members if member.id != step.member_id]
                self._raise_line_without(step.name)
            case st.EnableDowngrade():
                self._line = step.line
            case st.CancelDowngrade():
                self._line = None
            case Compact() if (health := self._facts[step.host].health) and health.compacted < step.revision:
                # How much of it is history cannot be known beforehand.
                self._set(step.host, health=replace(health, size_in_use=0))
            case Defragment() if health := self._facts[step.host].health:
                self._set(step.host, health=replace(health, size=health.size_in_use))
            case st.DisarmAlarms():
                self._alarms = ()
            case ChangeAuth():
                self._auth = step.after

    def _raise_line_without(self, name: str) -> None:
        """Removing the last member on the old line ends an upgrade, just as restarting it would."""
        s = self._s
        hosts = (s.host_of(peer) or "" for peer in s.peers if peer.name != name)
        configs = (s.current(key) if key in s.facts else None for key in hosts)
        lowest = min((config.version.line if config else (0, 0) for config in configs), default=(0, 0))
        if self._line and not s.done(st.EnableDowngrade):
            self._line = max(self._line, lowest)

    def heal(self, even_the_frozen: bool) -> None:
        """Suppose that what the planner waits for comes to pass."""
        self._ailing = {key for key in self._ailing if self._facts[key].silence == "hung" and not even_the_frozen}
        if self._line and self._s.versions and not self._s.done(st.EnableDowngrade):
            self._line = max(self._line, min(self._s.versions).line)

    def observation(self) -> Observation:
        running = {f.data.member_id: key for key, f in self._facts.items() if f.process and f.data.state == "present"}
        voters = [member.id for member in self._members if not member.learner]
        up = [member_id for member_id in voters if member_id in running]
        seen = {f.data.member_id for f in self._facts.values()}
        # Members on hosts that we cannot reach may be what gives the cluster its quorum.
        unseen = (
            len([v for v in voters if v not in seen])
            if self._s.witness and len(self._facts) < len(self._s.hosts)
            else 0
        )
        quorate = bool(up) and len(up) + unseen >= quorum_of(len(voters))
        if up and self._leader not in up:
            self._leader = up[0]
        for key, facts in self._facts.items():
            if facts.process and self._follows(key) and facts.data.cluster_id not in self._s.replaced.values():
                member = any(live.id == facts.data.member_id for live in self._members)
                self._facts[key] = replace(facts, health=self._health(key, facts, quorate and member), silence=None)
        hosts = {key: replace(seen, facts=self._facts.get(key)) for key, seen in self._s.hosts.items()}
        return replace(self._s.observation, hosts=hosts, auth=self._auth)

    def _follows(self, key: str) -> bool:
        """A member that only its clients cannot reach still learns of every change to the cluster."""
        health = self._facts[key].health
        return key not in self._ailing or bool(health and health.quorate and health.cluster_id == self._cluster_id)

    def _health(self, key: str, facts: Facts, quorate: bool) -> Health:
        assert facts.process
        health = facts.health or Health("", self._s.spec.version)
        if facts.process.pid == 0:
            config = RunConfig(self._s.hosts[key].member, health.version, "", facts.process.argv[1:])
            quota = config.flag("quota-backend-bytes") or ""
            is_target = self._s.spec.version.release_name(facts.machine.arch) in facts.process.argv[0]
            version = self._s.spec.version if is_target else health.version
            health = replace(health, version=version, quota=int(quota) if quota.isdigit() else health.quota or 2 << 30)
        return replace(
            health,
            member_id=facts.data.member_id or health.member_id,
            leader=quorate and facts.data.member_id == self._leader,
            has_leader=quorate,
            quorate=quorate,
            defragmenting=False,
            client_problem=health.client_problem if key in self._ailing else None,
            alarms=self._alarms,
            cluster_id=self._cluster_id,
            cluster_line=self._line,
            storage_line=None,
            members=tuple(self._members),
        )
