"""What an agent reports of its host. None always means unknown or, where a field says so, absent."""

from typing import Literal, Optional

from etcdward.protocol.backup import BackupState, Recording
from etcdward.protocol.certificates import HostFile, Issued
from etcdward.protocol.limits import Flags, Moment, Name, Printable
from etcdward.protocol.values import Struct
from etcdward.protocol.version import Version
from etcdward.protocol.watchdog import WatchdogFacts

Silence = Literal["loading", "hung", "unknown"]
Rebuff = Literal["unreachable", "server-certificate", "turned-away"]
ExitCause = Literal["no-space", "host", "removed", "log-behind", "damaged-data"]


class Platform(Struct, frozen=True):
    """What service files depend on, of the host itself."""

    init: Optional[str] = None
    # Optional programs that a supervisor uses where they are installed.
    programs: tuple[str, ...] = ()
    # The service user's numeric user and group; None until it exists.
    ids: Optional[tuple[int, int]] = None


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
    clock: Optional[Moment] = None
    has_openssl: bool = True


class Volume(Struct, frozen=True):
    mount: str = "/"
    free: int = 1 << 40
    read_only: bool = False
    noexec: bool = False
    # A folder on the way that the service user could not enter.
    closed_folder: Optional[str] = None
    # A folder on the way that someone other than root could alter.
    open_folder: Optional[str] = None


class FileFact(Struct, frozen=True):
    """`text` is a link's target or a file's content, less any secret."""

    kind: Literal["file", "folder", "link"]
    mode: int = 0o644
    owner: Optional[str] = None
    group: Optional[str] = None
    text: Optional[str] = None


class InstalledRelease(Struct, frozen=True):
    intact: bool = True
    # Of the archive it came from, by algorithm.
    digests: dict[str, str] = {}


# Beside the spec's own variables, a member has their hash in this one, so that one that was removed shows too.
ENVIRONMENT_MARK = "ETCDWARD_ENVIRONMENT"


class Process(Struct, frozen=True):
    pid: int
    argv: tuple[str, ...]
    user: str
    # Which of our supervisors holds it; None if none does.
    supervisor: Optional[str] = None
    unit: Optional[str] = None
    # Only for an etcd that something else started: its settings from flags, environment and file.
    settings: Optional[Flags] = None
    # What it has in the variable ENVIRONMENT_MARK.
    environment_mark: str = ""

    def flag(self, name: str) -> Optional[str]:
        if self.settings is not None:
            return dict(self.settings).get(name)
        prefix = f"--{name}="
        return next((arg.removeprefix(prefix) for arg in reversed(self.argv) if arg.startswith(prefix)), None)

    def describe(self) -> str:
        program = self.argv[0].rpartition("/")[2] if self.argv else "a process"
        return f"{program} (pid {self.pid}, user {self.user}{f', unit {self.unit}' if self.unit else ''})"


class TakenPort(Struct, frozen=True):
    port: int
    holder: Optional[Process] = None

    def describe(self) -> str:
        return (
            f"port {self.port} is held by {self.holder.describe() if self.holder else 'a process that we cannot see'}"
        )


class Data(Struct, frozen=True):
    state: Literal["present", "absent", "unknown"]
    path: str = ""
    member_id: Optional[str] = None
    cluster_id: Optional[str] = None
    # The ID under which a member has run here, whether or not its data is still there.
    started_as: Optional[str] = None
    # Another etcd's data folder inside ours, or why the state is unknown.
    nested: Optional[str] = None
    problem: Optional[str] = None
    # Where its write-ahead log is, if not with the rest.
    wal_dir: Optional[str] = None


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
    client_url: str = ""


class Alarm(Struct, frozen=True):
    kind: str
    member_id: Optional[str] = None


class Health(Struct, frozen=True):
    """What a running member says of itself."""

    member_id: str
    version: Version
    cluster_line: Optional[tuple[int, int]] = None
    storage_line: Optional[tuple[int, int]] = None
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
    client_problem: Optional[str] = None
    gateway_problem: Optional[str] = None
    cluster_id: Optional[str] = None
    members: Optional[tuple[LiveMember, ...]] = None


class Trouble(Struct, frozen=True):
    """Something wrong with a host, in its own words."""

    message: str
    remedy: str
    evidence: tuple[str, ...] = ()
    # The file at fault, if it is one.
    path: Optional[str] = None


class Connection(Struct, frozen=True):
    """A new connection from a host to a member's port."""

    member_id: str
    port: Literal["peer", "client"]
    url: str
    # Nothing answered; or we would not accept the server's certificate; or the server would not accept ours.
    failure: Optional[Rebuff] = None
    problem: str = ""


class Exits(Struct, frozen=True):
    """A member's exits since it was last started on purpose. `ages` are in seconds, where they are known."""

    repeated: bool = False
    ages: tuple[float, ...] = ()
    last_words: tuple[str, ...] = ()
    # "log-behind": it has lost entries that the leader knows it had, as on a disk that was rolled back.
    cause: Optional[ExitCause] = None


class Neighbour(Struct, frozen=True):
    """Another etcd on the host. One that holds no data open has no IDs."""

    process: Process
    data_dir: Optional[str] = None
    cluster_id: Optional[str] = None
    member_id: Optional[str] = None


class ForeignService(Struct, frozen=True):
    """Another tool's service on a host whose member is ours. `label` names it while it runs the member."""

    paths: tuple[str, ...] = ()
    label: Optional[str] = None


class ReplacedMark(Struct, frozen=True):
    """The member was stopped, at `revision`, for a cluster of a later `generation`. 0 means that it is not known."""

    generation: int = 0
    revision: Optional[int] = None
    format: Literal[1] = 1


class KeyHash(Struct, frozen=True):
    """It covers the history from `compacted` to `revision`."""

    revision: int
    compacted: int
    hash: int


class OldService(Struct, frozen=True):
    """The service that something else set up for the member, from when it is seen until it is taken over."""

    # Such as "the unit etcd.service"; None if nothing is known to run it.
    label: Optional[str] = None
    # The host has kept a copy of its files, so it can be put back, running or not.
    noted: bool = False
    obstacles: tuple[Trouble, ...] = ()
    # The CAs whose clients it lets in, as PEM.
    trust: str = ""
    # Whether clients must log in.
    auth: Optional[bool] = None
    # Its files, which our supervisors need not mind.
    paths: tuple[str, ...] = ()


class Reservation(Struct, frozen=True):
    """Someone was told that this member may stop. Every host has a copy, and `until` is by the hosts' clocks."""

    member: Name
    by: Printable
    made: Moment
    until: Moment
    format: Literal[1] = 1


class Report(Struct, frozen=True):
    """`record_text` and `process` are None when absent."""

    data: Data
    machine: Machine = Machine()
    record_text: Optional[str] = None
    files: dict[str, FileFact] = {}
    host_files: dict[str, HostFile] = {}
    releases: dict[str, InstalledRelease] = {}
    enabled: tuple[str, ...] = ()
    process: Optional[Process] = None
    process_started: Optional[float] = None
    health: Optional[Health] = None
    # Why a running process gave no health: it has yet to open its ports, it does not answer, or the probe failed.
    silence: Optional[Silence] = None
    probe_problem: Optional[str] = None
    # Empty unless they were asked for.
    connections: tuple[Connection, ...] = ()
    exits: Optional[Exits] = None
    neighbours: tuple[Neighbour, ...] = ()
    foreign_service: Optional[ForeignService] = None
    replaced: Optional[ReplacedMark] = None
    probation_text: Optional[str] = None
    # Where the watchdog's service would go, and another service is.
    taken_paths: tuple[str, ...] = ()
    # What is wrong with each of our own files that is there but is of no use, by path.
    damaged: dict[str, str] = {}
    taken_ports: tuple[TakenPort, ...] = ()
    # What a supervisor finds in its way.
    obstacles: tuple[Trouble, ...] = ()
    old_service: Optional[OldService] = None
    watchdog: Optional[WatchdogFacts] = None
    backups: BackupState = BackupState()
    recording: Optional[Recording] = None
    staged: Optional[Staged] = None
    issued: tuple[Issued, ...] = ()
    reservation: Optional[Reservation] = None
    # The member's process when it was reserved, unless the host has booted since.
    reserved_pid: Optional[int] = None
    # A volume that the spec requires.
    unmounted: Optional[str] = None
    # Where the spec wants the data and the log; and of those that hold them now, the one that is worse off.
    data_volume: Volume = Volume()
    wal_volume: Optional[Volume] = None
    volume_in_use: Optional[Volume] = None
    install_volume: Volume = Volume()


class LockHolder(Struct, frozen=True):
    """Who has a host's lock. One that is `yielding` is about to let go."""

    holder: str
    yielding: bool


class Look(Struct, frozen=True):
    """A report, unless the lock was asked for and someone else has it."""

    report: Optional[Report] = None
    busy: Optional[LockHolder] = None
