"""The spec as it is written. The reader, the JSON Schema and the manual's tables all come from these types.

A new key is one field here, and one line where it is resolved. None means that the key was left out.
"""

from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from etcdward.model.spec import ClientAuth, Supervisor, TlsMode

FORMAT = 1


def about(description: str, example: object = None) -> Meta:
    """Describe a key. Messages show the example to someone who left the key out or gave it the wrong type."""
    return Meta(description=description, examples=None if example is None else [example])


Port = Annotated[int, Meta(ge=1, le=65535)]
# Spaces at the ends of an etcd key are part of the key.
Prefix = Annotated[str, Meta(extra={"verbatim": True})]
FlagValue = str | int | float | bool | list[str | int | float | bool]


class Table(Struct, frozen=True, forbid_unknown_fields=True):
    pass


class SecretTable(Table, frozen=True):
    """Where to read a secret on the operator's machine. Give exactly one key."""

    file: Annotated[str | None, about("A file that holds the secret.")] = None
    env: Annotated[str | None, about("The name of an environment variable that holds it.")] = None
    command: Annotated[str | None, about("A shell command that prints it.")] = None


class EtcdTable(Table, frozen=True):
    version: Annotated[str, about("The release to run, from 3.4 to 3.7. A leading `v` is allowed.", "3.5.30")]
    source: Annotated[
        str,
        about("`upstream`, `apt`, `path`, a mirror (a folder or URL that holds `vX.Y.Z/`), or one `.tar.gz` archive."),
    ] = "upstream"
    checksum: Annotated[
        str | dict[str, str] | None,
        about("The archive's digest as `sha256:HEX` or `sha512:HEX`, or a table of them by architecture."),
    ] = None
    flags: Annotated[dict[str, FlagValue], about("Any etcd flags that etcdward does not own.")] = {}


class SshTable(Table, frozen=True):
    user: Annotated[str | None, about("The login: root, or anyone with passwordless sudo. Default: OpenSSH's.")] = None
    config: Annotated[str | None, about("An OpenSSH configuration file to use in place of your own.")] = None
    python: Annotated[str, about("Python 3.9 or newer on the hosts: a command name or an absolute path.")] = "python3"


class TlsTable(Table, frozen=True):
    mode: Annotated[TlsMode, about("`auto` issues certificates, `external` uses yours, `off` is plaintext.")] = "auto"
    client_auth: Annotated[
        ClientAuth,
        about(
            "`login`: clients need a certificate, whose name is their user. `certificate`: it is no user. Or `none`."
        ),
    ] = "login"
    ca_key: Annotated[SecretTable | None, about("Mode `auto`: a secret, to keep the CA's key off the hosts.")] = None
    ca: Annotated[str | None, about("Mode `external`: the CA certificates, in PEM.")] = None
    cert: Annotated[str | None, about("Mode `external`: a member's certificate; `{name}` is its name.")] = None
    key: Annotated[str | None, about("Mode `external`: a member's private key; `{name}` is its name.")] = None
    admin_cert: Annotated[str | None, about("Mode `external`: the client certificate that etcdward uses.")] = None
    admin_key: Annotated[str | None, about("Mode `external`: the private key of `admin_cert`.")] = None
    peer_ca: Annotated[str | None, about("Mode `external`: the CA for the peer port. Default: `ca`.")] = None
    peer_cert: Annotated[str | None, about("Mode `external`: the peer certificate. Default: `cert`.")] = None
    peer_key: Annotated[str | None, about("Mode `external`: the peer private key. Default: `key`.")] = None


class UserTable(Table, frozen=True):
    roles: Annotated[list[str], about("Roles from `auth.roles`, or the built-in `root`.", ["app"])] = []
    password: Annotated[
        SecretTable | None, about("A secret. Without one, the user logs in by a certificate's common name.")
    ] = None


class RoleTable(Table, frozen=True):
    read: Annotated[list[Prefix], about("Key prefixes that the role may read.", ["/app/"])] = []
    write: Annotated[list[Prefix], about("Key prefixes that the role may write.", ["/app/"])] = []
    readwrite: Annotated[list[Prefix], about("Key prefixes that the role may read and write.", ["/app/"])] = []


class AuthTable(Table, frozen=True):
    enabled: Annotated[bool, about("Whether etcd checks users and roles.")] = True
    users: Annotated[dict[str, UserTable], about("Users by name. Those not named here are left alone.")] = {}
    roles: Annotated[dict[str, RoleTable], about("Roles by name.")] = {}


class BackupTable(Table, frozen=True):
    enabled: Annotated[bool, about("Whether the hosts take backups on a schedule.")] = True
    every: Annotated[str, about("The time between backups, in `s`, `m`, `h` and `d`, as in `1h30m`.", "1h")] = "1h"
    keep: Annotated[int, Meta(ge=1, le=100_000), about("How many backups to keep, on each host and at `to`.")] = 24
    to: Annotated[str | None, about("A folder on the hosts, or an rclone destination (`remote:bucket/etcd`).")] = None
    verify_every: Annotated[str, about("The time between trial restores on each host.", "1d")] = "1d"
    rclone_config: Annotated[
        str | None, about("rclone's configuration file on the hosts. Default: `~/.config/rclone/rclone.conf` of root.")
    ] = None
    passphrase: Annotated[
        SecretTable | None, about("A secret. With it, an encrypted copy of the CA is kept at `to`.")
    ] = None


class DefragTable(Table, frozen=True):
    threshold: Annotated[
        Annotated[int, Meta(ge=1, le=99)] | None,
        about("Defragment a member when this percentage of its database file is free. Default: never.", 50),
    ] = None
    least_gain_mib: Annotated[int, Meta(ge=1, le=1_000_000), about("Only if that frees this many MiB.")] = 100
    every: Annotated[str, about("The time between checks on each host.", "5m")] = "5m"


class WatchdogTable(Table, frozen=True):
    enabled: Annotated[bool, about("Whether a watchdog on each host restarts a member that hangs.")] = True
    on_event: Annotated[str | None, about("A shell command that the host runs on each event, for paging.")] = None
    hang_seconds: Annotated[
        int,
        Meta(ge=1, le=3600),
        about("How long a member must be frozen before it is restarted. A wedged one gets six times as long."),
    ] = 8
    metrics_dir: Annotated[
        str | None,
        about("node_exporter's textfile folder on the hosts, for metrics.", "/var/lib/prometheus/node-exporter"),
    ] = None


class RolloutTable(Table, frozen=True):
    soak: Annotated[
        str | None,
        about(
            "How long to watch the first changed member before the others follow. Default: not at all, but `1m` "
            "before an upgrade that cannot be undone.",
            "2m",
        ),
    ] = None
    probation: Annotated[
        str,
        about("For this long after a change, a member that keeps exiting goes back to its earlier settings.", "2h"),
    ] = "2h"


class AdoptTable(Table, frozen=True):
    cluster_id: Annotated[str, about("The ID of the running cluster that `apply` may take over.", "cdf818194e3a8c32")]
    ca_key: Annotated[str | None, about("Mode `auto`: the path, on one of its hosts, of its CA's key.")] = None


class MemberTable(Table, frozen=True):
    address: Annotated[
        str | None, about("Required. The IP address or DNS name at which peers and clients reach it.", "10.0.0.1")
    ] = None
    ssh: Annotated[
        str | None,
        about("`host`, `user@host`, or `local` for this machine. Default: the address; `local` for loopback."),
    ] = None
    supervisor: Annotated[
        Supervisor | None,
        about("`systemd`, `sysv`, `static-pod` or `process`. Default: `auto`, by the init that is running."),
    ] = None
    listen: Annotated[str | None, about("The IP address to bind. Default: the address and loopback.")] = None
    client_address: Annotated[str | None, about("The address that clients are told. Default: `address`.")] = None
    client_listen: Annotated[
        list[str] | None, about("The IP addresses to bind for clients, besides loopback. Default: `listen`.", ["::"])
    ] = None
    client_port: Annotated[Port | None, about("The port for clients. Default: 2379.", 2379)] = None
    peer_port: Annotated[Port | None, about("The port for other members. Default: 2380.", 2380)] = None
    metrics_port: Annotated[Port | None, about("The loopback port for health and metrics. Default: 2381.", 2381)] = None
    plaintext_port: Annotated[
        Port | None, about("An extra `http` client port while TLS is on. From etcd 3.5 it may equal `client_port`.")
    ] = None
    sans: Annotated[
        list[str] | None, about("More names and IP addresses for its certificate.", ["etcd.example.com"])
    ] = None
    data_dir: Annotated[
        str | None, about("Its data; `{name}` is its name. Default: `/var/lib/SERVICE`, or `FOLDER/NAME/data`.")
    ] = None
    require_mount: Annotated[str | None, about("A mount point that must be mounted, and holds `data_dir`.")] = None
    install_dir: Annotated[
        str | None, about("Where releases are unpacked. Default: `/usr/local/src`, or `FOLDER/releases`.")
    ] = None
    config_dir: Annotated[
        str | None, about("Holds its certificates and record, and cannot change later. Default: `/etc/SERVICE`.")
    ] = None
    service: Annotated[
        str | None, about("Names the unit, folders and logs; `{name}` is the member's name. Default: `etcd`.")
    ] = None
    user: Annotated[str | None, about("The system user that runs etcd. Default: `etcd`.")] = None
    home: Annotated[str | None, about("That user's home folder.")] = None
    image: Annotated[str | None, about("The image of a static pod; `{version}` is etcd's version.")] = None
    monit_path: Annotated[
        str | None, about("The path that monit's HTTP test asks for. Default: `/metrics`.", "/v2/keys/")
    ] = None
    folder: Annotated[
        str | None,
        about("Supervisor `process`: holds a folder for each member. Default: `.etcdward/CLUSTER` beside the spec."),
    ] = None
    flags: Annotated[dict[str, FlagValue] | None, about("Flags laid over `etcd.flags`.")] = None


class SpecFile(Table, frozen=True):
    """An etcd cluster, as etcdward installs and keeps it."""

    name: Annotated[str, about("The cluster's name.", "main")]
    etcd: Annotated[EtcdTable, about("Which etcd to run, and how.")]
    members: Annotated[dict[str, MemberTable], about("The members, by name.")]
    format: Annotated[Literal[1], about("The version of this file format.")] = 1
    ssh: Annotated[SshTable, about("How to reach the hosts.")] = field(default_factory=SshTable)
    tls: Annotated[TlsTable, about("Certificates.")] = field(default_factory=TlsTable)
    auth: Annotated[AuthTable | None, about("Users and roles. Without this table they are left as they are.")] = None
    backup: Annotated[BackupTable, about("Scheduled backups.")] = field(default_factory=BackupTable)
    defrag: Annotated[DefragTable, about("Scheduled defragmentation.")] = field(default_factory=DefragTable)
    watchdog: Annotated[WatchdogTable, about("The watchdog.")] = field(default_factory=WatchdogTable)
    rollout: Annotated[RolloutTable, about("How changes are tried.")] = field(default_factory=RolloutTable)
    adopt: Annotated[AdoptTable | None, about("Written by `etcdward adopt`; of no use after the takeover.")] = None
    defaults: Annotated[MemberTable, about("Any member key, for all members.")] = field(default_factory=MemberTable)
