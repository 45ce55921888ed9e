"""The hosts as steps are expected to leave them. Only plans use this; a run looks at the real thing."""

from msgspec.structs import replace

from etcdward.core.cluster import probation
from etcdward.core.cluster.observed import quorum_of
from etcdward.core.cluster.situation import Situation
from etcdward.core.observation import Facts, Observation
from etcdward.core.record import RunConfig
from etcdward.core.service import host
from etcdward.core.service.service import service_files, supervisor_paths
from etcdward.core.step import Step
from etcdward.protocol.facts import Data, FileFact, Health, LiveMember, Process
from etcdward.protocol.site import Entry
from etcdward.spec.layout import layout_of
from etcdward.spec.model import Member


class PredictedHosts:
    """The hosts and the cluster, as they should be after some steps."""

    def __init__(self, s: Situation) -> None:
        self.s = s
        self.facts = dict(s.facts)
        self.members = [
            LiveMember(peer.id or f"new-{peer.name}", peer.peer_url, peer.name, peer.learner, peer.joined)
            for peer in s.peers
        ]
        self.leader = s.leader.id if s.leader else None
        self.alarms = s.alarms
        begun = (facts.data.cluster_id for facts in s.facts.values() if facts.record)
        self._cluster_id = s.cluster_id or next(filter(None, begun), "new")
        self.line = s.witness.cluster_line if s.witness else None
        self.auth = s.observation.auth
        # Members that are not serving stay so, until something is done about them.
        self.ailing = {key for key in s.facts if (peer := s.peer_on(key)) and not s.serving(peer)}

    def set(self, key: str, **changes: object) -> None:
        self.facts[key] = replace(self.facts[key], **changes)

    def write(self, key: str, *entries: Entry) -> None:
        files = dict(self.facts[key].files)
        for entry in entries:
            old = files.get(entry.path)
            text = entry.text if entry.text is not None else old.text if old else None
            files[entry.path] = FileFact(entry.kind, entry.mode, entry.owner, entry.group, text)
        self.set(key, files=files)

    def remove(self, key: str, *paths: str) -> None:
        self.set(key, files={path: fact for path, fact in self.facts[key].files.items() if path not in paths})
        self.set(key, damaged={path: why for path, why in self.facts[key].damaged.items() if path not in paths})

    def take(self, step: Step) -> None:
        if step.changes:
            self.facts = {key: replace(facts, connections=()) for key, facts in self.facts.items()}
        step.predict(self)

    def member(self, key: str) -> Member:
        return self.s.hosts[key].member

    def update_member(self, member_id: str, **changes: object) -> None:
        self.members = [replace(live, **changes) if live.id == member_id else live for live in self.members]

    def raise_line(self, line: tuple[int, int]) -> None:
        """The cluster's version follows that of its members, unless a downgrade holds it."""
        if self.line and not any(step.holds_version for step in self.s.history):
            self.line = max(self.line, line)

    def set_aside(self, key: str) -> None:
        blank = Data("absent", self.member(key).data_dir)
        self.set(key, process=None, health=None, data=blank, replaced=None, exits=None)

    def launch(self, key: str, config: RunConfig) -> None:
        member = config.member
        member_id = next((live.id for live in self.members if live.name == member.name), f"new-{member.name}")
        data = Data("present", member.data_dir, member_id, self._cluster_id, wal_dir=member.wal_dir)
        argv = (config.program, *config.args)
        process = Process(0, argv, member.user, member.supervisor, environment_mark=config.environment_mark)
        self.set(key, process=process, data=data, silence=None, exits=None)
        self.set(key, probation=probation.for_config(self.s, key, config))
        self.install_service(key, config)
        self.write(key, *filter(None, (host.data_folder(member), host.wal_folder(member))))
        self.update_member(member_id, started=True)
        self.ailing.discard(key)

    def install_service(self, key: str, config: RunConfig) -> None:
        others = (path for paths in supervisor_paths(config.member).values() for path in paths)
        self.remove(key, layout_of(config.member).first_start, *others)
        self.write(key, *service_files(config))
        data = self.facts[key].data
        self.set(
            key,
            enabled=(config.member.supervisor,),
            data=replace(data, started_as=data.member_id),
            foreign_service=None,
        )

    def heal(self, even_the_frozen: bool) -> None:
        """Suppose that what the planner waits for comes to pass."""
        self.ailing = {key for key in self.ailing if self.facts[key].silence == "hung" and not even_the_frozen}
        if self.s.versions:
            self.raise_line(min(self.s.versions).line)

    def observation(self) -> Observation:
        running = {f.data.member_id: key for key, f in self.facts.items() if f.process and f.data.state == "present"}
        voters = [member.id for member in self.members if not member.learner]
        up = [member_id for member_id in voters if member_id in running]
        seen = {f.data.member_id for f in self.facts.values()}
        # Members on hosts that we cannot reach may be what gives the cluster its quorum.
        unseen = (
            len([v for v in voters if v not in seen]) if self.s.witness and len(self.facts) < len(self.s.hosts) else 0
        )
        quorate = bool(up) and len(up) + unseen >= quorum_of(len(voters))
        if up and self.leader not in up:
            self.leader = up[0]
        for key, facts in self.facts.items():
            if facts.process and self._follows(key) and facts.data.cluster_id not in self.s.replaced.values():
                member = any(live.id == facts.data.member_id for live in self.members)
                self.facts[key] = replace(facts, health=self._health(key, facts, quorate and member), silence=None)
        hosts = {key: replace(seen, facts=self.facts.get(key)) for key, seen in self.s.hosts.items()}
        return replace(self.s.observation, hosts=hosts, auth=self.auth)

    def _follows(self, key: str) -> bool:
        """A member that only its clients cannot reach still learns of every change to the cluster."""
        health = self.facts[key].health
        return key not in self.ailing or bool(health and health.quorate and health.cluster_id == self._cluster_id)

    def _health(self, key: str, facts: Facts, quorate: bool) -> Health:
        assert facts.process
        health = facts.health or Health("", self.s.spec.version)
        if facts.process.pid == 0:
            config = RunConfig(self.s.hosts[key].member, health.version, "", facts.process.argv[1:])
            quota = config.flag("quota-backend-bytes") or ""
            is_target = self.s.spec.version.release_name(facts.machine.arch) in facts.process.argv[0]
            version = self.s.spec.version if is_target else health.version
            health = replace(health, version=version, quota=int(quota) if quota.isdigit() else health.quota or 2 << 30)
        return replace(
            health,
            member_id=facts.data.member_id or health.member_id,
            leader=quorate and facts.data.member_id == self.leader,
            has_leader=quorate,
            quorate=quorate,
            defragmenting=False,
            client_problem=health.client_problem if key in self.ailing else None,
            alarms=self.alarms,
            cluster_id=self._cluster_id,
            cluster_line=self.line,
            storage_line=None,
            members=tuple(self.members),
        )
