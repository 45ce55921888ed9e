"""The steps that change who belongs to the cluster and who leads it."""

from typing import Self

from msgspec.structs import replace

from etcdward.core.cluster.situation import Situation
from etcdward.core.predicted_hosts import PredictedHosts
from etcdward.core.step import Step
from etcdward.protocol.facts import LiveMember


class MemberStep(Step, frozen=True):
    """A request about one member, sent to etcd through another member's host."""

    name: str

    @property
    def subject(self) -> str:
        return self.name


class MembershipChange(MemberStep, frozen=True):
    rebuilds_member = True

    def after_refusals(self, s: Situation, refusals: int) -> Self:
        """etcd judges a change of membership by the asked member's own view of its links, which can stay wrong."""
        others = (s.host_of(peer) for peer in s.serving_voters if peer.name != self.name)
        hosts = list(dict.fromkeys([self.host, *filter(None, others)]))
        return replace(self, host=hosts[refusals % len(hosts)])


class MoveLeader(MemberStep, frozen=True):
    member_id: str

    heals = True

    @property
    def subject(self) -> str:
        return self.host

    def describe(self) -> str:
        return f"hand leadership to {self.name}"

    def predict(self, hosts: PredictedHosts) -> None:
        hosts.leader = self.member_id


class AddLearner(MembershipChange, frozen=True):
    peer_url: str

    adds_member = True

    def describe(self) -> str:
        return f"add as a learner at {self.peer_url}"

    def predict(self, hosts: PredictedHosts) -> None:
        hosts.members.append(LiveMember(f"next-{self.name}", self.peer_url, self.name, True, False))


class PromoteLearner(MemberStep, frozen=True):
    member_id: str
    disruptive = True

    def describe(self) -> str:
        return "promote to voter"

    def predict(self, hosts: PredictedHosts) -> None:
        hosts.update_member(self.member_id, learner=False)


class RemoveMember(MembershipChange, frozen=True):
    member_id: str
    disruptive = True

    def describe(self) -> str:
        return "remove from the cluster"

    def predict(self, hosts: PredictedHosts) -> None:
        s, hosts.members = hosts.s, [member for member in hosts.members if member.id != self.member_id]
        # Removing the last member on the old line ends an upgrade, just as restarting it would.
        keys = (s.host_of(peer) or "" for peer in s.peers if peer.name != self.name)
        configs = (s.current(key) if key in s.facts else None for key in keys)
        hosts.raise_line(min((config.version.line if config else (0, 0) for config in configs), default=(0, 0)))


class UpdatePeerUrl(MemberStep, frozen=True):
    member_id: str
    peer_url: str

    def describe(self) -> str:
        return f"tell the cluster its peer URL is {self.peer_url}"

    def predict(self, hosts: PredictedHosts) -> None:
        hosts.update_member(self.member_id, peer_url=self.peer_url)


class DisarmAlarms(Step, frozen=True):
    def describe(self) -> str:
        return "clear the alarms, whose cause is gone"

    def predict(self, hosts: PredictedHosts) -> None:
        hosts.alarms = ()


class Soak(Step, frozen=True):
    """The end of that wait."""

    seconds: int
    changes = False
    listed = True

    def describe(self) -> str:
        return f"watch it for {self.seconds} s before the others follow"
