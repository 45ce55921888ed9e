"""What was seen on the hosts. None always means unknown or, where a field says so, absent."""

from typing import Literal

from msgspec import Struct

from etcdward.model.auth import AuthState
from etcdward.model.backup import BackupFacts
from etcdward.model.certificate import Certificate, Leaf
from etcdward.model.probation import Probation
from etcdward.model.record import Launch, Platform, Record
from etcdward.model.spec import Flags, Member
from etcdward.model.times import Moment
from etcdward.model.version import Version
from etcdward.model.watchdog import WatchdogFacts

# The key in `Facts.bundles` of the CAs that an incumbent trusts.
INCUMBENT_BUNDLE = "incumbent.crt"


class Machine(Struct, frozen=True):
    arch: str = "amd64"
    # The supervisors that could run a member here.
    supervisors: tuple[str, ...] = ()
    platform: Platform = Platform()
    # What the member's address resolves to on its host, and which of those the host owns.
    resolved: tuple[str, ...] = ()
    owned: tuple[str, ...] = ()
    listen_owned: bool = True
    # The addresses that this host's connections to its peers come from.
    sources: tuple[str, ...] = ()
    # The host has the address at which the member last served. A copy of that host does not.
    has_recorded_address: bool = True
    clock: Moment | None = None


class Volume(Struct, frozen=True):
    mount: str = "/"
    free: int = 1 << 40
    read_only: bool = False
    noexec: bool = False
    # A folder on the way that the service user could not enter.
    closed_folder: str | None = None
    # A folder on the way that someone other than root could alter.
    open_folder: str | None = None


class FileFact(Struct, frozen=True):
    """`text` is a link's target or a file's content, less any secret."""

    kind: Literal["file", "folder", "link"]
    mode: int = 0o644
    owner: str | None = None
    group: str | None = None
    text: str | None = None


class InstalledRelease(Struct, frozen=True):
    intact: bool = True
    # Of the archive it came from, by algorithm.
    digests: dict[str, str] = {}


class Process(Struct, frozen=True):
    pid: int
    argv: tuple[str, ...]
    user: str
    # Which of our supervisors holds it; None if none does.
    supervisor: str | None = None
    unit: str | None = None
    # Only for an etcd that something else started: its settings from flags, environment and file.
    settings: Flags | None = None

    def flag(self, name: str) -> str | None:
        if self.settings is not None:
            return dict(self.settings).get(name)
        prefix = f"--{name}="
        return next((arg.removeprefix(prefix) for arg in reversed(self.argv) if arg.startswith(prefix)), None)

    def describe(self) -> str:
        program = self.argv[0].rpartition("/")[2] if self.argv else "a process"
        return f"{program} (pid {self.pid}, user {self.user}{f', unit {self.unit}' if self.unit else ''})"

    def runs(self, launch: Launch) -> bool:
        """etcd reads --initial-* only when it has no data, so those make no difference to a running member."""
        member = launch.member
        return (
            self.supervisor == member.supervisor
            and (member.folder is not None or self.user == member.user)
            and self.argv[:1] == (launch.program,)
            and lasting(self.argv[1:]) == lasting(launch.args)
        )


def lasting(args: tuple[str, ...]) -> list[str]:
    return [arg for arg in args if not arg.startswith(("--initial-cluster", "--initial-advertise-"))]


class TakenPort(Struct, frozen=True):
    port: int
    holder: Process | None = None

    def describe(self) -> str:
        return (
            f"port {self.port} is held by {self.holder.describe() if self.holder else 'a process that we cannot see'}"
        )


class Data(Struct, frozen=True):
    state: Literal["present", "absent", "unknown"]
    path: str = ""
    member_id: str | None = None
    cluster_id: str | None = None
    # The ID under which a member has run here, whether or not its data is still there.
    started_as: str | None = None
    # Another etcd's data folder inside ours, or why the state is unknown.
    nested: str | None = None
    problem: str | None = None


class Staged(Struct, frozen=True):
    """A whole data folder, made from a snapshot and waiting beside the member's own."""

    token: str
    member_id: str
    cluster_id: str


class LiveMember(Struct, frozen=True):
    id: str
    peer_url: str
    name: str = ""
    learner: bool = False
    started: bool = True


class Alarm(Struct, frozen=True):
    kind: str
    member_id: str | None = None


class Health(Struct, frozen=True):
    """What a running member says of itself."""

    member_id: str
    version: Version
    cluster_line: tuple[int, int] | None = None
    storage_line: tuple[int, int] | None = None
    leader: bool = False
    has_leader: bool = False
    learner: bool = False
    # It has just answered a linearizable read, so it is in touch with a quorum and has caught up.
    quorate: bool = False
    defragmenting: bool = False
    committed: int = 0
    applied: int = 0
    revision: int = 0
    compacted: int = 0
    size: int = 0
    size_in_use: int = 0
    quota: int = 0
    alarms: tuple[Alarm, ...] = ()
    # Why the client port, or its JSON gateway, did not answer.
    client_problem: str | None = None
    gateway_problem: str | None = None
    cluster_id: str | None = None
    members: tuple[LiveMember, ...] | None = None


class Trouble(Struct, frozen=True):
    """Something wrong with a host, in its own words."""

    message: str
    remedy: str
    evidence: tuple[str, ...] = ()


class Connection(Struct, frozen=True):
    """A new connection from a host to a member's port."""

    member_id: str
    port: Literal["peer", "client"]
    url: str
    # Nothing answered; or we would not accept the server's certificate; or the server would not accept ours.
    failure: Literal["unreachable", "server-certificate", "turned-away"] | None = None
    problem: str = ""


class Exits(Struct, frozen=True):
    """A member's exits since it was last started on purpose. `ages` are in seconds, where they are known."""

    repeated: bool = False
    ages: tuple[float, ...] = ()
    last_words: tuple[str, ...] = ()
    # "log-behind": it has lost entries that the leader knows it had, as on a disk that was rolled back.
    cause: Literal["no-space", "host", "removed", "log-behind", "damaged-data"] | None = None


class Neighbour(Struct, frozen=True):
    """Another etcd on the host. One that holds no data open has no IDs."""

    process: Process
    data_dir: str | None = None
    cluster_id: str | None = None
    member_id: str | None = None


class ForeignService(Struct, frozen=True):
    """Another tool's service on a host whose member is ours. `keeper` is set while it runs the member."""

    paths: tuple[str, ...] = ()
    keeper: str | None = None


class ReplacedMark(Struct, frozen=True):
    """The member was stopped, at `revision`, for a cluster of a later `generation`. 0 means that it is not known."""

    generation: int = 0
    revision: int | None = None


class KeyHash(Struct, frozen=True):
    """It covers the history from `compacted` to `revision`."""

    revision: int
    compacted: int
    hash: int


class Incumbent(Struct, frozen=True):
    """The service that something else set up for the member, from when it is seen until it is taken over."""

    # Such as "the unit etcd.service"; None if nothing is known to run it.
    keeper: str | None = None
    # The host has kept a copy of its files, so it can be put back, running or not.
    noted: bool = False
    obstacles: tuple[Trouble, ...] = ()
    # The CAs whose clients it lets in, as PEM.
    trust: str = ""
    # Whether clients must log in.
    auth: bool | None = None


class Facts(Struct, frozen=True):
    """One host's report. `record` and `process` are None when absent."""

    data: Data
    machine: Machine = Machine()
    record: Record | None = None
    files: dict[str, FileFact] = {}
    releases: dict[str, InstalledRelease] = {}
    enabled: tuple[str, ...] = ()
    process: Process | None = None
    health: Health | None = None
    # Why a running process gave no health: it has yet to open its ports, it does not answer, or the probe failed.
    silence: Literal["loading", "hung", "unknown"] | None = None
    probe_problem: str | None = None
    # Empty unless they were asked for.
    connections: tuple[Connection, ...] = ()
    exits: Exits | None = None
    neighbours: tuple[Neighbour, ...] = ()
    foreign_service: ForeignService | None = None
    replaced: ReplacedMark | None = None
    probation: Probation | None = None
    # Where the watchdog's service would go, and another service is.
    taken_paths: tuple[str, ...] = ()
    # What is wrong with each of our own files that is there but is of no use, by path.
    damaged: dict[str, str] = {}
    taken_ports: tuple[TakenPort, ...] = ()
    # What a supervisor finds in its way.
    obstacles: tuple[Trouble, ...] = ()
    incumbent: Incumbent | None = None
    watchdog: WatchdogFacts | None = None
    backups: BackupFacts = BackupFacts()
    staged: Staged | None = None
    mounted: bool = True
    data_volume: Volume = Volume()
    # Where the data is, while that is not where the spec wants it.
    volume_in_use: Volume | None = None
    install_volume: Volume = Volume()
    # The next two are read from `files` on the operator's side. A leaf that is damaged is left out.
    leaves: dict[str, Leaf] = {}
    bundles: dict[str, tuple[Certificate, ...]] = {}


class Host(Struct, frozen=True):
    member: Member
    facts: Facts | None = None
    trouble: Trouble | None = None
    locked: bool = False
    # It answered earlier in this run, so it is not one that is gone for good.
    lost_midway: bool = False


class Observation(Struct, frozen=True):
    """`hosts` is keyed by member name; a host that a member has left is under `former_key`."""

    now: float
    hosts: dict[str, Host]
    auth: AuthState | None = None
    # By host, and only while a corruption alarm stands.
    hashes: dict[str, KeyHash] = {}

    @property
    def clocks(self) -> dict[str, float]:
        found = {key: host.facts.machine.clock for key, host in self.hosts.items() if host.facts}
        return {key: clock for key, clock in found.items() if clock is not None}


def former_key(member: Member) -> str:
    return f"{member.name}@{member.address}"
