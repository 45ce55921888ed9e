"""One observation, read in the light of the spec, the request and the steps already taken in this run."""

from functools import cached_property
from typing import Self, TypeVar

from etcdward.core.cluster import roster
from etcdward.core.observation import Facts, Observation
from etcdward.core.record import ClusterRecord, Peer, Record, RunConfig
from etcdward.core.request import Request
from etcdward.core.service.flags import same_settings
from etcdward.core.step import Step
from etcdward.core.steps import LaunchStep, RetireHost, SetDataAside, StartMember
from etcdward.protocol.facts import Alarm, Health, OldService
from etcdward.spec.layout import layout_of
from etcdward.spec.model import Member, Spec

StepT = TypeVar("StepT", bound=Step)


def quorum_of(voters: int) -> int:
    return voters // 2 + 1


class Observed:
    def __init__(
        self,
        spec: Spec,
        request: Request,
        observation: Observation,
        history: tuple[Step, ...] = (),
        first: Self | None = None,
    ) -> None:
        self._first = first
        self.spec = spec
        self.request = request
        self.observation = observation
        self.history = history
        self.hosts = observation.hosts
        self.facts: dict[str, Facts] = {key: host.facts for key, host in self.hosts.items() if host.facts}
        # The members that another tool's service runs, or may have to run again, until they are taken over.
        self.old_services: dict[str, OldService] = roster.old_services(spec, self.facts)
        # The hosts whose record is there, but cannot be read or is not of the cluster that their data is of.
        self.unrecorded = [
            key for key in self.facts if layout_of(self.hosts[key].member).record in self.facts[key].damaged
        ]
        self.cluster: ClusterRecord | None = roster.newest_cluster_record(spec, self.hosts, request.keep_cluster)
        if self.cluster is None and (known_by_data := self.old_services or self._lost_every_record()):
            self.cluster = roster.cluster_from_data(spec, self.facts, known_by_data)
        self.unrecorded += self._outdated_records()
        if request.keep_cluster and self.cluster:
            self.cluster = roster.chosen_by_data(spec, self.facts, self.cluster, self.unrecorded, request.keep_cluster)
        # By host: the ID of the cluster that its data is of, where that is one that this cluster replaced.
        self.replaced: dict[str, str] = roster.replaced_clusters(self.cluster, self.facts)
        token = self.cluster and self.cluster.token
        self._records: dict[str | None, Record] = {
            key: facts.record
            for key, facts in self.facts.items()
            if facts.record and facts.record.cluster.token == token
        }
        # The spec's members whose hosts answered.
        self.present: list[tuple[Member, Facts]] = [
            (member, self.facts[member.name]) for member in spec.members if member.name in self.facts
        ]

    @property
    def first(self) -> Self:
        """What the run found when it began."""
        return self._first or self

    def seeing(self, observation: Observation, *taken: Step) -> Self:
        return type(self)(self.spec, self.request, observation, (*self.history, *taken), self.first)

    def amended(self, observation: Observation, request: Request | None = None) -> Self:
        """The same look at the hosts, with more known of it."""
        return type(self)(self.spec, request or self.request, observation, self.history, self._first)

    def clock_of(self, key: str) -> float:
        return self.facts[key].machine.clock or self.observation.now

    @cached_property
    def hosts_time(self) -> float:
        """etcd judges certificates by its own host's clock, whatever this machine's says. This is the middle one."""
        clocks = sorted(self.observation.clocks.values())
        return clocks[(len(clocks) - 1) // 2] if clocks else self.observation.now

    def _lost_every_record(self) -> list[str]:
        with_data = [key for key in self.unrecorded if self.facts[key].data.cluster_id]
        alike = len({self.facts[key].data.cluster_id for key in with_data}) == 1
        return with_data if alike and len(self.facts) == len(self.hosts) else []

    def _outdated_records(self) -> list[str]:
        """A root disk that is rolled back beside its data volume has the record of the cluster before."""
        known = roster.replaced_clusters(self.cluster, self.facts)
        return [
            key
            for key, facts in self.facts.items()
            if facts.record
            and facts.record.cluster.name == self.spec.name
            and len({facts.record.cluster.cluster_id, facts.data.cluster_id, None}) == 3
            and key not in known
            and (self.request.keep_cluster or (facts.health and facts.health.quorate))
        ]

    def done(self, kind: type[StepT], subject: str | None = None) -> list[StepT]:
        return [step for step in self.history if isinstance(step, kind) and subject in (None, step.subject)]

    def last_launch(self, key: str) -> LaunchStep | None:
        return self._last_launches.get(key)

    @cached_property
    def _last_launches(self) -> dict[str, LaunchStep]:
        """Of the member that the host has now."""
        latest = {step.subject: step for step in self.history if isinstance(step, (LaunchStep, SetDataAside))}
        return {key: step for key, step in latest.items() if isinstance(step, LaunchStep)}

    def record(self, key: str | None) -> Record | None:
        """The host's record, if it is of this cluster, and not of an earlier one of the same name."""
        return self._records.get(key)

    def is_ours(self, key: str) -> bool:
        """etcdward set the host up for this cluster, or for one that it replaced."""
        return key in self._records or key in self.unrecorded or (key in self.replaced and bool(self.facts[key].record))

    def is_set_up(self, key: str) -> bool:
        """Unlike a host that is blank, or has been installed anew."""
        return self.is_ours(key) or self.holds_own_data(key)

    def good(self, key: str) -> RunConfig | None:
        """How it last served, unless its watchdog has gone back from that."""
        record = self.record(key)
        if not (record and record.good) or self.facts[key].data.state == "absent":
            return None
        tried = self.facts[key].probation
        return tried.fallback if tried and tried.went_back and same_settings(tried.config, record.good) else record.good

    def health(self, key: str | None) -> Health | None:
        return self.facts[key].health if key in self.facts else None

    @cached_property
    def witness(self) -> Health | None:
        """A member whose list of members is known to be current."""
        if self.cluster is None:
            return None
        expected = self.cluster.cluster_id
        current = [
            health
            for key in self.facts
            if (health := self.health(key))
            and health.quorate
            and health.members
            and (health.cluster_id == expected if expected else self.record(key))
        ]
        return max(current, key=lambda health: (health.applied, health.leader), default=None)

    @cached_property
    def cluster_id(self) -> str | None:
        return self.witness.cluster_id if self.witness else self.cluster.cluster_id if self.cluster else None

    @cached_property
    def _placed(self) -> dict[str, tuple[Peer, str | None]]:
        recorded = self.cluster.peers if self.cluster else ()
        placed = {}
        for peer in roster.live_peers(self.spec, recorded, self.witness) if self.witness else recorded:
            key = roster.host_key(self.spec, self.hosts, peer)
            declared = self.spec.member(peer.name) if key == peer.name else None
            facts = self.facts.get(key or "") if peer.id or self.record(key) else None
            placed[peer.name] = (roster.with_host_evidence(peer, declared, facts), key)
        return dict(sorted(placed.items()))

    @cached_property
    def peers(self) -> tuple[Peer, ...]:
        """The live membership or, without a quorum to ask, the recorded one."""
        return tuple(peer for peer, _ in self._placed.values())

    @cached_property
    def voters(self) -> tuple[Peer, ...]:
        return tuple(peer for peer in self.peers if not peer.learner)

    def peer(self, name: str) -> Peer | None:
        return self._placed[name][0] if name in self._placed else None

    def host_of(self, peer: Peer) -> str | None:
        return self._placed[peer.name][1]

    def peer_on(self, key: str) -> Peer | None:
        return self._peers_by_host.get(key)

    @cached_property
    def _peers_by_host(self) -> dict[str | None, Peer]:
        return {host: peer for peer, host in reversed(self._placed.values())}

    @cached_property
    def unfounded(self) -> bool:
        """No member can ever have run: every founder's host was seen, and none shows a trace of it.

        A process that has written nothing yet is such a trace, since it has been told who the founders are.
        """
        hosts = ((peer, self.host_of(peer) or "") for peer in self.peers)
        return self.cluster_id is None and all(
            key in self.facts and not peer.joined and not self._runs_our_service(key) for peer, key in hosts
        )

    def _runs_our_service(self, key: str) -> bool:
        """Only another cluster's record shows that it is not ours; a record that is gone shows nothing."""
        facts = self.facts[key]
        return bool(facts.process and facts.process.supervisor and (self.record(key) or not facts.record))

    def holds_own_data(self, key: str) -> bool:
        """The host has data, and nothing says that it is another member's."""
        peer, data = self.peer_on(key), self.facts[key].data
        if peer is None or data.state != "present":
            return False
        if data.member_id is None:
            return self.record(key) is not None
        return data.member_id == peer.id and self.cluster_id in (None, data.cluster_id)

    def serving(self, peer: Peer) -> bool:
        """In touch with a quorum, caught up, and answering clients."""
        health = self.health(self.host_of(peer))
        return health is not None and health.quorate and health.member_id == peer.id and not health.client_problem

    @cached_property
    def serving_voters(self) -> tuple[Peer, ...]:
        return tuple(peer for peer in self.voters if self.serving(peer))

    @cached_property
    def leader(self) -> Peer | None:
        """None unless exactly one member in touch with a quorum claims to lead."""
        healths = ((peer, self.health(self.host_of(peer))) for peer in self.voters)
        leaders = [peer for peer, h in healths if h and h.leader and h.quorate and h.member_id == peer.id]
        return leaders[0] if len(leaders) == 1 else None

    @cached_property
    def serving_replaced(self) -> list[str]:
        """The hosts on which a cluster that this one replaced is in touch with a quorum of its own."""
        return [key for key in self.replaced if (health := self.health(key)) and health.quorate]

    def keeps_exiting(self, key: str) -> bool:
        """Not if it is plain that what made it exit is over."""
        exits, health = self.facts[key].exits, self.health(key)
        passed = exits and exits.cause in ("log-behind", "no-space") and health and health.quorate
        return bool(exits and exits.repeated and not passed)

    def delegate(self, avoid: str | None = None) -> str | None:
        """The host through which to send a request to the cluster: the leader's, where possible."""
        able = sorted(self.serving_voters, key=lambda peer: (peer.name == avoid, peer != self.leader))
        return self.host_of(able[0]) if able else None

    @cached_property
    def alarms(self) -> tuple[Alarm, ...]:
        return self.witness.alarms if self.witness else ()

    @cached_property
    def tolerates(self) -> int:
        """How many more voters can fail. Negative when there is no quorum."""
        return len(self.serving_voters) - quorum_of(len(self.voters))

    def leaving(self, peer: Peer) -> bool:
        """The spec has no place for it, or it is to be replaced and is not itself the replacement."""
        if self.host_of(peer) != peer.name or peer.member is None:
            return True
        awaited = peer.learner and not peer.joined
        if awaited and not peer.peer_url.endswith(peer.member.url("", peer.member.peer_port)):
            return True
        if peer.name not in self.request.replace or self.cluster_id is None or awaited:
            return False
        started = any(step.bootstrap for step in self.done(StartMember, peer.name))
        return not started and not any(step.adds_member for step in self.done(Step, peer.name))

    def lost_before_retired(self, key: str) -> bool:
        return key in self.hosts and self.hosts[key].lost_midway and not self.done(RetireHost, key)

    def summary(self) -> str:
        """The state of the cluster, for the end of an error."""
        if not any(peer.joined for peer in self.peers):
            return "no member of it is running" if len(self.facts) == len(self.hosts) else "its state is unknown"
        names = ", ".join(peer.name for peer in self.serving_voters)
        count = f"{len(self.serving_voters)} of {len(self.voters)} voters are serving{f' ({names})' if names else ''}"
        unseen = ", with members that were not seen to serve" if self.tolerates < 0 else ""
        return f"{count}; it has a quorum{unseen}" if self.witness else f"{count}; no quorum was seen"

    @cached_property
    def absent(self) -> list[str]:
        """Those that the command was told to go on without, and whose hosts are indeed out of reach."""
        return [name for name in sorted(self.request.without) if self.cluster_id and self.hosts[name].trouble]
