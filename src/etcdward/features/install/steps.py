"""The steps that check a host and prepare it. None disturbs a running member."""

from msgspec import Struct
from msgspec.structs import replace

from etcdward.core.cluster.trust import PORT_OF
from etcdward.core.predicted_hosts import PredictedHosts
from etcdward.core.record import RunConfig
from etcdward.core.step import Step
from etcdward.core.steps import some_paths
from etcdward.protocol.certificates import Leaf
from etcdward.protocol.facts import InstalledRelease
from etcdward.protocol.version import Version
from etcdward.spec.layout import layout_of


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
    listed = True

    def describe(self) -> str:
        return f"check the flags against etcd {self.config.version}"


class CreateAccount(Step, frozen=True):
    user: str

    def describe(self) -> str:
        return f"create the system user and group {self.user}"

    def predict(self, hosts: PredictedHosts) -> None:
        machine = hosts.facts[self.host].machine
        hosts.set(self.host, machine=replace(machine, platform=replace(machine.platform, ids=(-1, -1))))


class InstallRelease(Step, frozen=True):
    version: Version
    arch: str
    repair: bool = False

    downloads = True

    def describe(self) -> str:
        if self.repair:
            return f"reinstall etcd {self.version}: its programs are missing, altered or from another archive"
        return f"install etcd {self.version} ({self.arch})"

    def predict(self, hosts: PredictedHosts) -> None:
        pinned = hosts.s.spec.source.checksum_for(self.arch)
        new = InstalledRelease(True, {pinned.algorithm: pinned.digest} if pinned else {})
        hosts.set(self.host, releases={**hosts.facts[self.host].releases, self.version.release_name(self.arch): new})


class Prune(Step, frozen=True):
    releases: tuple[str, ...] = ()
    paths: tuple[str, ...] = ()

    def describe(self) -> str:
        return "remove " + some_paths([*self.releases, *self.paths])

    def predict(self, hosts: PredictedHosts) -> None:
        hosts.remove(self.host, *self.paths)
        kept = {name: found for name, found in hosts.facts[self.host].releases.items() if name not in self.releases}
        path_of, held = layout_of(hosts.member(self.host)).leaf, hosts.facts[self.host].leaves
        leaves: dict[str, Leaf] = {
            role: held[role] for role in PORT_OF if role in held and path_of(role) not in self.paths
        }
        hosts.set(self.host, releases=kept, leaves=leaves)
