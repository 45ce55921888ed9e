"""One observation, read in the light of the spec, the request and the steps already taken in this run."""

from functools import cached_property
from typing import Self, TypeVar

from etcdward.model.layout import layout_of
from etcdward.model.observation import Facts, Observation
from etcdward.model.record import Charter, Launch, Record, Seat
from etcdward.model.request import Request
from etcdward.model.spec import Member, Spec
from etcdward.model.steps import AddLearner, LaunchStep, RetireHost, SetDataAside, StartMember, Step
from etcdward.planning import roster
from etcdward.protocol.facts import Alarm, Health, Incumbent
from etcdward.render.flags import same_settings

StepT = TypeVar("StepT", bound=Step)


def quorum_of(voters: int) -> int:
    return voters // 2 + 1


class Situation:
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
        self.incumbents: dict[str, Incumbent] = roster.incumbents(spec, self.facts)
        # The hosts whose record is there, but cannot be read or is not of the cluster that their data is of.
        self.unrecorded = [
            key for key in self.facts if layout_of(self.hosts[key].member).record in self.facts[key].damaged
        ]
        self.charter: Charter | None = roster.newest_charter(spec, self.hosts, request.keep_cluster)
        if self.charter is None and (known_by_data := self.incumbents or self._lost_every_record()):
            self.charter = roster.charter_from_data(spec, self.facts, known_by_data)
        self.unrecorded += self._outdated_records()
        if request.keep_cluster and self.charter:
            self.charter = roster.chosen_by_data(spec, self.facts, self.charter, self.unrecorded, request.keep_cluster)
        # By host: the ID of the cluster that its data is of, where that is one that this cluster replaced.
        self.replaced: dict[str, str] = roster.replaced_clusters(self.charter, self.facts)
        token = self.charter and self.charter.token
        self._records: dict[str | None, Record] = {
            key: facts.record
            for key, facts in self.facts.items()
            if facts.record and facts.record.charter.token == token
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
        known = roster.replaced_clusters(self.charter, self.facts)
        return [
            key
            for key, facts in self.facts.items()
            if facts.record
            and facts.record.charter.name == self.spec.name
            and len({facts.record.charter.cluster_id, facts.data.cluster_id, None}) == 3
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
        """The host's record, if it is of this incarnation of the cluster."""
        return self._records.get(key)

    def is_ours(self, key: str) -> bool:
        """etcdward set the host up for this cluster, or for one that it replaced."""
        return key in self._records or key in self.unrecorded or (key in self.replaced and bool(self.facts[key].record))

    def is_set_up(self, key: str) -> bool:
        """Unlike a host that is blank, or has been installed anew."""
        return self.is_ours(key) or self.holds_own_data(key)

    def good(self, key: str) -> Launch | None:
        """How it last served, unless its watchdog has gone back from that."""
        record = self.record(key)
        if not (record and record.good) or self.facts[key].data.state == "absent":
            return None
        tried = self.facts[key].probation
        return tried.fallback if tried and tried.went_back and same_settings(tried.launch, record.good) else record.good

    def health(self, key: str | None) -> Health | None:
        return self.facts[key].health if key in self.facts else None

    @cached_property
    def witness(self) -> Health | None:
        """A member whose list of members is known to be current."""
        if self.charter is None:
            return None
        expected = self.charter.cluster_id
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
        return self.witness.cluster_id if self.witness else self.charter.cluster_id if self.charter else None

    @cached_property
    def _placed(self) -> dict[str, tuple[Seat, str | None]]:
        recorded = self.charter.seats if self.charter else ()
        placed = {}
        for seat in roster.live_seats(self.spec, recorded, self.witness) if self.witness else recorded:
            key = roster.host_key(self.spec, self.hosts, seat)
            declared = self.spec.member(seat.name) if key == seat.name else None
            facts = self.facts.get(key or "") if seat.id or self.record(key) else None
            placed[seat.name] = (roster.with_host_evidence(seat, declared, facts), key)
        return dict(sorted(placed.items()))

    @cached_property
    def seats(self) -> tuple[Seat, ...]:
        """The live membership or, without a quorum to ask, the recorded one."""
        return tuple(seat for seat, _ in self._placed.values())

    @cached_property
    def voters(self) -> tuple[Seat, ...]:
        return tuple(seat for seat in self.seats if not seat.learner)

    def seat(self, name: str) -> Seat | None:
        return self._placed[name][0] if name in self._placed else None

    def host_of(self, seat: Seat) -> str | None:
        return self._placed[seat.name][1]

    def seat_on(self, key: str) -> Seat | None:
        return self._seats_by_host.get(key)

    @cached_property
    def _seats_by_host(self) -> dict[str | None, Seat]:
        return {host: seat for seat, host in reversed(self._placed.values())}

    @cached_property
    def unfounded(self) -> bool:
        """No member can ever have run: every founder's host was seen, and none shows a trace of it."""
        return self.cluster_id is None and all(
            not seat.joined and self.host_of(seat) in self.facts for seat in self.seats
        )

    def holds_own_data(self, key: str) -> bool:
        """The host has data, and nothing says that it is another member's."""
        seat, data = self.seat_on(key), self.facts[key].data
        if seat is None or data.state != "present":
            return False
        if data.member_id is None:
            return self.record(key) is not None
        return data.member_id == seat.id and self.cluster_id in (None, data.cluster_id)

    def serving(self, seat: Seat) -> bool:
        """In touch with a quorum, caught up, and answering clients."""
        health = self.health(self.host_of(seat))
        return health is not None and health.quorate and health.member_id == seat.id and not health.client_problem

    @cached_property
    def serving_voters(self) -> tuple[Seat, ...]:
        return tuple(seat for seat in self.voters if self.serving(seat))

    @cached_property
    def leader(self) -> Seat | None:
        """None unless exactly one member in touch with a quorum claims to lead."""
        healths = ((seat, self.health(self.host_of(seat))) for seat in self.voters)
        leaders = [seat for seat, h in healths if h and h.leader and h.quorate and h.member_id == seat.id]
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
        able = sorted(self.serving_voters, key=lambda seat: (seat.name == avoid, seat != self.leader))
        return self.host_of(able[0]) if able else None

    @cached_property
    def alarms(self) -> tuple[Alarm, ...]:
        return self.witness.alarms if self.witness else ()

    @cached_property
    def tolerates(self) -> int:
        """How many more voters can fail. Negative when there is no quorum."""
        return len(self.serving_voters) - quorum_of(len(self.voters))

    def leaving(self, seat: Seat) -> bool:
        """The spec has no place for it, or it is to be replaced and is not itself the replacement."""
        if self.host_of(seat) != seat.name or seat.member is None:
            return True
        awaited = seat.learner and not seat.joined
        if awaited and not seat.peer_url.endswith(seat.member.url("", seat.member.peer_port)):
            return True
        if seat.name not in self.request.replace or self.cluster_id is None or awaited:
            return False
        started = any(step.bootstrap for step in self.done(StartMember, seat.name))
        return not started and not self.done(AddLearner, seat.name)

    def lost_before_retired(self, key: str) -> bool:
        return key in self.hosts and self.hosts[key].lost_midway and not self.done(RetireHost, key)

    def summary(self) -> str:
        """The state of the cluster, for the end of an error."""
        if not any(seat.joined for seat in self.seats):
            return "no member of it is running" if len(self.facts) == len(self.hosts) else "its state is unknown"
        names = ", ".join(seat.name for seat in self.serving_voters)
        count = f"{len(self.serving_voters)} of {len(self.voters)} voters are serving{f' ({names})' if names else ''}"
        return f"{count}; it has a quorum" if self.witness else f"{count}; no quorum was seen"
