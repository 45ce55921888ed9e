"""A checked spec, with every default filled in and every path made absolute."""

from typing import Literal

from msgspec import Struct

from etcdward.errors import Problem
from etcdward.protocol.auth import Access
from etcdward.protocol.backup import Defrag, Period
from etcdward.protocol.certificates import CertificateFile, LeafRole
from etcdward.protocol.lifetimes import LEAF_SECONDS
from etcdward.protocol.limits import Flags
from etcdward.protocol.version import Version

Supervisor = Literal["auto", "systemd", "sysv", "static-pod", "process"]
TlsMode = Literal["auto", "external", "off"]
ClientAuth = Literal["login", "certificate", "none"]

LOCAL = "local"
# How the keys of [tls] begin, for each certificate and its key.
PREFIX_OF: dict[LeafRole, str] = {
    "server": "",
    "peer": "peer_",
    "admin": "admin_",
    "client": "client_",
    "peer-client": "peer_client_",
}
# The supervisor that every host can offer, since it needs neither root nor an init.
UNPRIVILEGED: Supervisor = "process"


class Checksum(Struct, frozen=True):
    algorithm: Literal["sha256", "sha512", "sha1"]
    digest: str
    arch: str | None = None


class Source(Struct, frozen=True):
    """Where releases come from. `location` is the absolute path or the URL of a mirror or archive."""

    kind: Literal["upstream", "apt", "path", "mirror", "archive"] = "upstream"
    location: str = ""
    checksums: tuple[Checksum, ...] = ()

    def checksum_for(self, arch: str) -> Checksum | None:
        return next((checksum for checksum in self.checksums if checksum.arch in (arch, None)), None)


class Secret(Struct, frozen=True):
    """Where to read a secret on the operator's machine. `value` is a path, a variable's name or a shell command."""

    kind: Literal["file", "env", "command"]
    value: str


class Ssh(Struct, frozen=True):
    user: str | None = None
    config: str | None = None
    python: str = "python3"
    sudo_password: Secret | None = None
    # Where that secret's command runs.
    folder: str = "."


class ExternalFiles(Struct, frozen=True):
    """The user's own PEM files, for one member."""

    ca: str
    cert: str
    key: str
    peer_ca: str
    peer_cert: str
    peer_key: str
    admin_cert: str
    admin_key: str
    client_cert: str | None = None
    client_key: str | None = None
    peer_client_cert: str | None = None
    peer_client_key: str | None = None

    @property
    def leaves(self) -> tuple[CertificateFile, ...]:
        paths = (
            (role, *(getattr(self, f"{prefix}{part}") for part in ("cert", "key")))
            for role, prefix in PREFIX_OF.items()
        )
        return tuple(CertificateFile(role, cert, key) for role, cert, key in paths if cert and key)


class Tls(Struct, frozen=True):
    mode: TlsMode = "auto"
    ca_key: Secret | None = None
    # As [tls] names them, with `{name}` not yet filled in.
    external: ExternalFiles | None = None
    client_auth: ClientAuth = "login"
    on_hosts: bool = False
    # By member.
    files: tuple[tuple[str, ExternalFiles], ...] = ()
    # None unless the spec gives it.
    lifetime: int | None = None
    operator_seconds: int = LEAF_SECONDS

    @property
    def seconds(self) -> int:
        return self.lifetime or LEAF_SECONDS

    @property
    def key_is_on_hosts(self) -> bool:
        return self.mode == "auto" and self.ca_key is None


class Adopt(Struct, frozen=True):
    """Leave to take over the cluster with this ID. `ca_key` is a path on its hosts."""

    cluster_id: str
    ca_key: str | None = None


class Permission(Struct, frozen=True):
    prefix: str
    access: Access


class Role(Struct, frozen=True):
    name: str
    permissions: tuple[Permission, ...] = ()


class User(Struct, frozen=True):
    """A user without a password logs in by its certificate's common name."""

    name: str
    roles: tuple[str, ...] = ()
    password: Secret | None = None


class Auth(Struct, frozen=True):
    enabled: bool = True
    users: tuple[User, ...] = ()
    roles: tuple[Role, ...] = ()
    jwt: bool = False


class Backup(Struct, frozen=True):
    every_seconds: int = 3600
    keep: int = 24
    to: str | None = None
    enabled: bool = True
    verify_seconds: int = 86400
    # A path on the hosts. None leaves it to rclone.
    rclone_config: str | None = None
    passphrase: Secret | None = None
    # Of rclone. It may hold a proxy's password, so no record or plan shows it.
    environment: Flags = ()
    # Either of these stands in the place of `keep`.
    keep_seconds: int | None = None
    keep_tiers: tuple[tuple[Period, int], ...] = ()
    continuous: bool = False
    compress: bool = False
    encrypt_to: tuple[str, ...] = ()
    identity: Secret | None = None


class Watchdog(Struct, frozen=True):
    enabled: bool = True
    # A shell command, run on the host. It may hold a secret, so no record or plan shows it.
    on_event: str | None = None
    hang_seconds: int = 8
    # A folder on the hosts.
    metrics_dir: str | None = None


class Rollout(Struct, frozen=True):
    # None means none, except before a point of no return.
    soak_seconds: int | None = None
    probation_seconds: int = 7200


class Pod(Struct, frozen=True):
    """What a static pod has besides etcdward's own."""

    labels: Flags = ()
    annotations: Flags = ()
    mounts: tuple[str, ...] = ()


class Member(Struct, frozen=True, cache_hash=True):
    """One member and its place on a host. Host records store this, so a new field needs a default."""

    name: str
    address: str
    ssh: str
    supervisor: Supervisor = "auto"
    listen: str | None = None
    client_port: int = 2379
    peer_port: int = 2380
    metrics_port: int = 2381
    plaintext_port: int | None = None
    sans: tuple[str, ...] = ()
    data_dir: str = "/var/lib/etcd"
    require_mount: str | None = None
    install_dir: str = "/usr/local/src"
    service: str = "etcd"
    user: str = "etcd"
    home: str | None = None
    # Set for the process supervisor alone: the member's own folder, which holds all its files.
    folder: str | None = None
    image: str | None = None
    monit_path: str | None = None
    # A copy of the spec's switch: with a watchdog beside it, a supervisor leaves hangs alone.
    watchdog: bool = True
    # The cluster's flags, overridden by the member's own.
    flags: Flags = ()
    # Where clients differ from peers, in the address that they dial or the IPs that they come in on.
    client_address: str | None = None
    client_listen: tuple[str, ...] = ()
    config_dir: str | None = None
    # Of etcd's process.
    environment: Flags = ()
    backup_dir: str | None = None
    wal_dir: str | None = None
    # The spec's `require_mount` gives this too, if the log is on a volume of its own.
    require_wal_mount: str | None = None
    # Those that another program keeps on the host, and those that only some members have.
    certificate_files: tuple[CertificateFile, ...] = ()
    ca_files: tuple[str, ...] = ()
    pod: Pod = Pod()

    @property
    def mounts(self) -> tuple[str, ...]:
        return tuple(filter(None, (self.require_mount, self.require_wal_mount)))

    @property
    def data_folders(self) -> tuple[str, ...]:
        return tuple(filter(None, (self.data_dir, self.wal_dir)))

    @property
    def ports(self) -> tuple[int, ...]:
        ports = (self.client_port, self.peer_port, self.metrics_port, self.plaintext_port)
        return tuple(dict.fromkeys(port for port in ports if port))

    def url(self, scheme: str, port: int, host: str | None = None) -> str:
        host = host or self.address
        return f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"


class Spec(Struct, frozen=True, cache_hash=True):
    name: str
    version: Version
    members: tuple[Member, ...]
    source: Source = Source()
    ssh: Ssh = Ssh()
    tls: Tls = Tls()
    # None leaves etcd's users, roles and auth switch as they are.
    auth: Auth | None = None
    backup: Backup = Backup()
    watchdog: Watchdog = Watchdog()
    path: str = "etcdward.toml"
    warnings: tuple[Problem, ...] = ()
    defrag: Defrag | None = None
    adopt: Adopt | None = None
    rollout: Rollout = Rollout()
    # The file, one setting on each line: those that may be shown and stored, and those that may hold a secret.
    public_lines: tuple[str, ...] = ()
    private_lines: tuple[str, ...] = ()

    @property
    def has_scheduled_jobs(self) -> bool:
        renews = self.tls.key_is_on_hosts and self.tls.lifetime is not None
        return self.backup.enabled or self.defrag is not None or self.watchdog.metrics_dir is not None or renews

    @property
    def hosts_renew(self) -> bool:
        """Whether each host renews its own certificates."""
        return self.tls.key_is_on_hosts and (self.watchdog.enabled or self.has_scheduled_jobs)

    def member(self, name: str) -> Member | None:
        for member in self.members:
            if member.name == name:
                return member
        return None
