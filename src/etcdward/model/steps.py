"""Everything that etcdward can do to a host or a cluster, as data."""

import re
from typing import ClassVar

from msgspec import Struct

from etcdward.model.certificate import LeafOrder
from etcdward.model.record import Authority, Record, RunConfig
from etcdward.protocol.certificates import Certificate, LeafRole
from etcdward.protocol.site import Entry
from etcdward.protocol.version import Version


class Step(Struct, frozen=True):
    """`host` is the key of the host whose agent acts."""

    host: str

    # It may take a member out of service or change who votes.
    disruptive: ClassVar[bool] = False
    # The member serves nothing for a while, and then is meant to serve again.
    interrupts: ClassVar[bool] = False
    # False for checks and book-keeping, which alone are no reason to ask or to report drift.
    changes: ClassVar[bool] = True

    @property
    def subject(self) -> str:
        """The member that the step is about."""
        return self.host

    def describe(self) -> str:
        raise NotImplementedError

    @classmethod
    def action(cls) -> str:
        """The step's name in JSON output. Programs depend on it, so a class that is renamed keeps its old one."""
        return re.sub(r"(?<=.)([A-Z])", r"-\1", cls.__name__).lower()


class MemberStep(Step, frozen=True):
    """A request about one member, sent to etcd through another member's host."""

    name: str

    @property
    def subject(self) -> str:
        return self.name


class Route(Struct, frozen=True):
    source: str
    target: str
    address: str
    port: int


class CheckPeers(Step, frozen=True):
    """Hosts that have no etcd yet listen in its place, each on some IPs and ports, while every route is tried."""

    listeners: tuple[tuple[str, tuple[tuple[str, int], ...]], ...]
    routes: tuple[Route, ...]
    changes = False

    def describe(self) -> str:
        return "check that the members can reach each other's ports"


class PeerClaim(Struct, frozen=True):
    """A member connects from an address that its peer certificate does not list, though a DNS name in it may do."""

    member: str
    source: str
    names: tuple[str, ...]


class CheckPeerNames(Step, frozen=True):
    """Each of `hosts` looks the claims up as its etcd would. A failure stops the run only where it is `binding`."""

    hosts: tuple[str, ...]
    claims: tuple[PeerClaim, ...]
    binding: frozenset[str]
    changes = False

    def describe(self) -> str:
        return "check that each peer certificate covers the address that its member connects from"


class CheckSettings(Step, frozen=True):
    config: RunConfig
    # The release whose etcdutl must find the v2 store empty.
    v2_checker: Version | None = None
    changes = False

    def describe(self) -> str:
        return f"check the flags against etcd {self.config.version}"


class WriteRecord(Step, frozen=True):
    record: Record
    changes = False

    def describe(self) -> str:
        return "update the host's record"


class RewriteRecord(WriteRecord, frozen=True):
    """A record whose change matters in itself."""

    reason: str
    changes = True

    def describe(self) -> str:
        return self.reason


class CreateAccount(Step, frozen=True):
    user: str

    def describe(self) -> str:
        return f"create the system user and group {self.user}"


class InstallRelease(Step, frozen=True):
    version: Version
    arch: str
    repair: bool = False

    def describe(self) -> str:
        if self.repair:
            return f"reinstall etcd {self.version}: its programs are missing, altered or from another archive"
        return f"install etcd {self.version} ({self.arch})"


class WriteFiles(Step, frozen=True):
    entries: tuple[Entry, ...]

    def describe(self) -> str:
        return "write " + _paths([entry.path for entry in self.entries])


class RepairService(Step, frozen=True):
    """Make the service files say what the running process already does."""

    config: RunConfig
    taking_back: bool = False

    def describe(self) -> str:
        if self.taking_back:
            return "put another tool's service files aside and restore etcdward's, without a restart"
        return "rewrite and enable the service files, without a restart"


class Prune(Step, frozen=True):
    releases: tuple[str, ...] = ()
    paths: tuple[str, ...] = ()

    def describe(self) -> str:
        return "remove " + _paths([*self.releases, *self.paths])


class CreateAuthority(Step, frozen=True):
    """Make a CA, and store it with `record` on one host; the other hosts then copy from that one."""

    record: Record
    replaces: Authority | None = None
    still_trusted: tuple[Certificate, ...] = ()

    def describe(self) -> str:
        return "create a new CA, to be trusted beside the old" if self.replaces else "create the cluster's CA"


class CopyAuthorityKey(Step, frozen=True):
    authority: Authority

    def describe(self) -> str:
        return "store the CA's key, for root alone"


class WithdrawAuthorityKey(Step, frozen=True):
    """The spec keeps the key elsewhere. The host's copy goes only once that one is proved to be the same key."""

    authority: Authority

    def describe(self) -> str:
        return "take the CA's key off the host"


class IssueCertificates(Step, frozen=True):
    orders: tuple[LeafOrder, ...]
    authority: Authority
    reason: str
    # The member works with the old ones, so the new ones must pass fresh handshakes or be taken back.
    prove: bool = False

    def describe(self) -> str:
        return f"issue certificates: {', '.join(order.role for order in self.orders)} ({self.reason})"


class InstallCertificates(Step, frozen=True):
    roles: tuple[LeafRole, ...]
    prove: bool = False

    def describe(self) -> str:
        return f"install your certificates: {', '.join(self.roles)}"


class Bootstrap(Struct, frozen=True):
    """What a member without data needs to found a cluster or, with no token, to join one."""

    peers: tuple[tuple[str, str], ...]
    token: str | None = None


class LaunchStep(Step, frozen=True):
    config: RunConfig


class StartMember(LaunchStep, frozen=True):
    bootstrap: Bootstrap | None = None

    def describe(self) -> str:
        how = (
            ""
            if self.bootstrap is None
            else " to create the cluster"
            if self.bootstrap.token
            else " and join the cluster"
        )
        return f"start etcd {self.config.version} under {self.config.member.supervisor}{how}"


class RestartMember(LaunchStep, frozen=True):
    reason: str
    # What the member was serving with, to go back to if it does not return.
    undo: RunConfig | None = None
    # Once this member runs the new line, the cluster cannot go back to the old one.
    irreversible: bool = False
    # It takes back a change that has failed.
    undoing: bool = False
    # It is first run this way, until it has taken a raft snapshot.
    via: RunConfig | None = None
    disruptive = True
    interrupts = True

    def describe(self) -> str:
        return f"restart: {self.reason}{', after a restart to take a raft snapshot' if self.via else ''}"


class RevertMember(LaunchStep, frozen=True):
    """Undo a restart after which the member did not serve."""

    cause: str
    disruptive = True

    def describe(self) -> str:
        return f"go back to the previous settings: {self.cause}"


class MemberExited(Step, frozen=True):
    """No step of ours: the run saw it happen. `served` says whether the member was serving when last seen."""

    served: bool
    # Its log has a fatal error that no fault of the host explains.
    fatal: bool = False
    changes = False

    def describe(self) -> str:
        return "etcd exited"


class Soak(Step, frozen=True):
    """The end of that wait."""

    seconds: int
    changes = False

    def describe(self) -> str:
        return f"watch it for {self.seconds} s before the others follow"


class StopMember(Step, frozen=True):
    disruptive = True

    def describe(self) -> str:
        return "stop etcd"


class SetDataAside(Step, frozen=True):
    """Stop the member and clear the way for a new one on the same host."""

    disruptive = True

    def describe(self) -> str:
        return "stop etcd and set its data aside"


class RetireHost(Step, frozen=True):
    delete_data: bool = False
    disruptive = True

    def describe(self) -> str:
        return f"remove the service, keys and programs; {'DELETE' if self.delete_data else 'set aside'} the data"


class DestroyMember(RetireHost, frozen=True):
    """Retire a host as part of ending the whole cluster."""


class MoveLeader(MemberStep, frozen=True):
    member_id: str

    @property
    def subject(self) -> str:
        return self.host

    def describe(self) -> str:
        return f"hand leadership to {self.name}"


class AddLearner(MemberStep, frozen=True):
    peer_url: str

    def describe(self) -> str:
        return f"add as a learner at {self.peer_url}"


class PromoteLearner(MemberStep, frozen=True):
    member_id: str
    disruptive = True

    def describe(self) -> str:
        return "promote to voter"


class RemoveMember(MemberStep, frozen=True):
    member_id: str
    disruptive = True

    def describe(self) -> str:
        return "remove from the cluster"


class UpdatePeerUrl(MemberStep, frozen=True):
    member_id: str
    peer_url: str

    def describe(self) -> str:
        return f"tell the cluster its peer URL is {self.peer_url}"


class SaveSnapshot(Step, frozen=True):
    label: str

    def describe(self) -> str:
        return "save and verify a snapshot"


class EnableDowngrade(Step, frozen=True):
    line: tuple[int, int]
    disruptive = True

    def describe(self) -> str:
        return "have etcd prepare the downgrade to {}.{}".format(*self.line)


class CancelDowngrade(Step, frozen=True):
    def describe(self) -> str:
        return "call off etcd's downgrade, so that the cluster's version can rise to that of its members"


class PutKeys(Step, frozen=True):
    def describe(self) -> str:
        return "put back keys"


class DisarmAlarms(Step, frozen=True):
    def describe(self) -> str:
        return "clear the alarms, whose cause is gone"


def _paths(paths: list[str]) -> str:
    return ", ".join(paths) if len(paths) <= 2 else f"{paths[0]} and {len(paths) - 1} more paths"
