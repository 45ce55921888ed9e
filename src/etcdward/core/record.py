"""The record that each host keeps. This is a stored format: a new field needs a default, and a key never changes."""

from functools import lru_cache
from hashlib import sha256
from typing import Literal

from msgspec import Struct

from etcdward.protocol.certificates import Certificate
from etcdward.protocol.facts import ENVIRONMENT_MARK, Platform
from etcdward.protocol.limits import Moment
from etcdward.protocol.stored import WentBack, generation_of
from etcdward.protocol.version import Version
from etcdward.spec.layout import layout_of
from etcdward.spec.model import Member
from etcdward.spec.version_rules import start_environment

RECORD_FORMAT = 1


class RunConfig(Struct, frozen=True, cache_hash=True):
    """One way to run a member. Its service files follow from this alone, so it is also what we go back to."""

    member: Member
    version: Version
    arch: str
    args: tuple[str, ...]
    platform: Platform = Platform()

    @property
    def program(self) -> str:
        return f"{layout_of(self.member).release_dir(self.version, self.arch)}/etcd"

    @property
    def peer_url(self) -> str:
        return self.flag("initial-advertise-peer-urls") or ""

    @property
    def trust_files(self) -> list[str]:
        return list(dict.fromkeys(filter(None, map(self.flag, ("trusted-ca-file", "peer-trusted-ca-file")))))

    @property
    def environment_mark(self) -> str:
        return sha256(repr(self.member.environment).encode()).hexdigest()[:16] if self.member.environment else ""

    @property
    def environment(self) -> dict[str, str]:
        mark = {ENVIRONMENT_MARK: self.environment_mark} if self.member.environment else {}
        return {**start_environment(self.version, self.arch), **dict(self.member.environment), **mark}

    def flag(self, name: str) -> str | None:
        return _flag(self.args, f"--{name}=")


@lru_cache(maxsize=1024)
def _flag(args: tuple[str, ...], prefix: str) -> str | None:
    return next((arg.removeprefix(prefix) for arg in args if arg.startswith(prefix)), None)


class Peer(Struct, frozen=True):
    """A place in the cluster's membership. `member` is None for one that etcdward did not add."""

    name: str
    peer_url: str
    member: Member | None = None
    id: str | None = None
    learner: bool = False
    # It has run with data, so it must never start empty.
    joined: bool = False


class Authority(Struct, frozen=True):
    """The cluster's own CA, and those it replaces, which stay trusted until a rotation is finished."""

    signer: Certificate
    retiring: tuple[Certificate, ...] = ()
    # The signer, certified by its predecessor: clients that know only the old CA still accept new leaves.
    bridge: str | None = None
    # The serial numbers of the clients' certificates that are revoked, and the same as a CRL, in base64.
    revoked: tuple[str, ...] = ()
    revocation_list: str | None = None


class Applied(Struct, frozen=True):
    spec: dict[str, object]
    author: str
    time: Moment


class Procedure(Struct, frozen=True):
    """A restore or recovery. It cannot be inferred from a spec, and doing it twice would destroy newer writes."""

    kind: Literal["restore", "recover"]
    # Gives the new cluster its own ID, and names the data staged for it.
    token: str
    # The backup as the operator named it and as it was found; for a recovery, the member whose data is used.
    asked: str
    source: str
    sha256: str
    # The least revision that the new cluster may start at.
    floor: int
    founders: tuple[Peer, ...]
    fenced: tuple[str, ...]
    author: str
    time: Moment
    # False while the old members are being stopped; True once the peers are those of the new cluster.
    switched: bool = False
    # The newest that the old cluster was seen to have.
    revision: int | None = None
    # The etcd that the staged data has booted under.
    tried_with: Version | None = None


class Replaced(Struct, frozen=True):
    """A cluster that this one took the place of. The watchdogs tell its members so, wherever they answer."""

    cluster_id: str
    peer_urls: tuple[str, ...]
    time: Moment
    revision: int | None = None


class ClusterRecord(Struct, frozen=True, rename={"peers": "seats"}):
    """What is true of the whole cluster. Every host has a copy, and the highest serial is the newest."""

    name: str
    token: str
    serial: int = 0
    written: float = 0
    # None until the founders have been seen with a quorum.
    cluster_id: str | None = None
    peers: tuple[Peer, ...] = ()
    # Hosts of removed members that have yet to be cleaned.
    departed: tuple[Member, ...] = ()
    authority: Authority | None = None
    applied: Applied | None = None
    # The one under way, and the last that was finished.
    procedure: Procedure | None = None
    last_procedure: Procedure | None = None
    replaced: tuple[Replaced, ...] = ()
    # When it was taken over from another tool, and the fingerprint of the CA that it had then.
    adopted_at: Moment = 0
    adopted_ca: str | None = None

    @property
    def generation(self) -> int:
        return generation_of(self.serial, self.adopted_at)


class Record(Struct, frozen=True, rename={"cluster": "charter"}):
    cluster: ClusterRecord
    member: str
    # The last configuration seen serving, and the last one before it that ran another version.
    good: RunConfig | None = None
    previous: RunConfig | None = None
    format: int = RECORD_FORMAT


class Probation(Struct, frozen=True, rename={"config": "launch"}):
    """A stored format. `fallback` is `config` with the earlier settings, and `until` is by the host's clock."""

    config: RunConfig
    fallback: RunConfig
    until: Moment
    # Set by the host's watchdog.
    went_back: WentBack | None = None
