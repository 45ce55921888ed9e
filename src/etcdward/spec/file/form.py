"""The spec as it is written. The reader, the JSON Schema and the manual's tables all come from these types.

A new key is one field here, and one line where it is resolved. None means that the key was left out.
"""

from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from etcdward.spec.model import ClientAuth, Supervisor, TlsMode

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
    env: Annotated[str | None, about("The name of an environment variable that holds the secret.")] = None
    command: Annotated[str | None, about("A shell command that prints the secret.")] = None


class EtcdTable(Table, frozen=True):
    version: Annotated[
        str, about("The release of etcd to run, such as `3.5.30`, from 3.4 to 3.7. A leading `v` is allowed.", "3.5.30")
    ]
    source: Annotated[
        str,
        about(
            "Where to get etcd: `upstream` (etcd's own releases), `apt` (your machine's apt sources), `path` "
            "(the programs on your `PATH`), a mirror (a folder or URL that holds `vX.Y.Z/`), or one `.tar.gz` "
            "archive."
        ),
    ] = "upstream"
    checksum: Annotated[
        str | dict[str, str] | None,
        about(
            "The digest that the archive must have, as `sha256:HEX` or `sha512:HEX`, or a table with one digest "
            "for each architecture."
        ),
    ] = None
    flags: Annotated[
        dict[str, FlagValue],
        about("etcd flags for all members. Flags that etcdward manages itself, such as `data-dir`, are refused."),
    ] = {}


class SshTable(Table, frozen=True):
    user: Annotated[
        str | None,
        about("The user to log in as, who must be root or may use sudo. Default: the user that `ssh` would choose."),
    ] = None
    config: Annotated[str | None, about("An OpenSSH configuration file to use in place of your own.")] = None
    python: Annotated[
        str,
        about(
            "The command name or absolute path of Python on the hosts. It must be 3.9 or newer. Where `python3` is "
            "older or missing, the newest of `python3.9` to `python3.14` is used."
        ),
    ] = "python3"
    sudo_password: Annotated[
        SecretTable | None, about("A secret that holds the user's password for sudo. Or add `-K` to a command.")
    ] = None


class TlsTable(Table, frozen=True):
    mode: Annotated[
        TlsMode,
        about(
            "With `auto`, etcdward creates a certificate authority (CA) and issues the certificates. With "
            "`external`, you supply them. With `off`, nothing is encrypted."
        ),
    ] = "auto"
    client_auth: Annotated[
        ClientAuth,
        about(
            "With `login`, a client needs a certificate, and etcd takes its common name as the user name. With "
            "`certificate`, a client needs one to connect, but logs in with a password if authentication is on. "
            "With `none`, a client needs no certificate."
        ),
    ] = "login"
    ca_key: Annotated[
        SecretTable | None,
        about(
            "In mode `auto`, a secret that holds the CA's private key. Without it, that key is kept on every "
            "member's host."
        ),
    ] = None
    ca: Annotated[str | None, about("In mode `external`, the PEM file of the CA certificates to trust.")] = None
    cert: Annotated[
        str | None,
        about("In mode `external`, the file of each member's certificate. `{name}` stands for the member's name."),
    ] = None
    key: Annotated[
        str | None,
        about("In mode `external`, the file of each member's private key. `{name}` stands for the member's name."),
    ] = None
    admin_cert: Annotated[
        str | None, about("In mode `external`, the client certificate with which etcdward itself connects to etcd.")
    ] = None
    admin_key: Annotated[str | None, about("In mode `external`, the private key of `admin_cert`.")] = None
    peer_ca: Annotated[
        str | None,
        about("In mode `external`, the CA certificates to trust on the peer port. Default: the same as `ca`."),
    ] = None
    peer_cert: Annotated[
        str | None,
        about("In mode `external`, the certificate that a member shows to its peers. Default: the same as `cert`."),
    ] = None
    peer_key: Annotated[
        str | None, about("In mode `external`, the private key of `peer_cert`. Default: the same as `key`.")
    ] = None


class UserTable(Table, frozen=True):
    roles: Annotated[
        list[str],
        about("The user's roles. Each is defined in `auth.roles`, or is etcd's built-in role `root`.", ["app"]),
    ] = []
    password: Annotated[
        SecretTable | None,
        about(
            "A secret that holds the password. Without one, the user logs in with a certificate whose common "
            "name is the user's name."
        ),
    ] = None


class RoleTable(Table, frozen=True):
    read: Annotated[list[Prefix], about("Key prefixes that the role may read.", ["/app/"])] = []
    write: Annotated[list[Prefix], about("Key prefixes that the role may write.", ["/app/"])] = []
    readwrite: Annotated[list[Prefix], about("Key prefixes that the role may read and write.", ["/app/"])] = []


class AuthTable(Table, frozen=True):
    enabled: Annotated[
        bool, about("Whether authentication is on, so that clients must log in and etcd enforces their roles.")
    ] = True
    users: Annotated[
        dict[str, UserTable],
        about("One table for each user. Users that exist in etcd but are not named here are left alone."),
    ] = {}
    roles: Annotated[dict[str, RoleTable], about("One table for each role.")] = {}


class BackupTable(Table, frozen=True):
    enabled: Annotated[bool, about("Whether the hosts take backups on a schedule.")] = True
    every: Annotated[
        str, about("How often each member takes a backup. The units are `s`, `m`, `h` and `d`, as in `1h30m`.", "1h")
    ] = "1h"
    keep: Annotated[int, Meta(ge=1, le=100_000), about("How many backups to keep, on each host and at `to`.")] = 24
    to: Annotated[
        str | None,
        about(
            "Where to copy backups: a folder on the hosts, such as a network mount, or an rclone destination "
            "such as `remote:bucket/etcd`."
        ),
    ] = None
    verify_every: Annotated[
        str, about("How often each host tests its newest backup by restoring it into a temporary etcd.", "1d")
    ] = "1d"
    rclone_config: Annotated[
        str | None, about("rclone's configuration file on the hosts. Default: root's `~/.config/rclone/rclone.conf`.")
    ] = None
    environment: Annotated[
        dict[str, str], about("Environment variables for rclone.", {"https_proxy": "http://proxy:3128"})
    ] = {}
    passphrase: Annotated[
        SecretTable | None,
        about(
            "A secret that holds a passphrase. If it is set, a copy of the CA and its key is encrypted with it "
            "and kept at `to`."
        ),
    ] = None


class DefragTable(Table, frozen=True):
    threshold: Annotated[
        Annotated[int, Meta(ge=1, le=99)] | None,
        about(
            "Defragment a member when this percentage of its database file is free. Without this key, there is "
            "no scheduled defragmentation.",
            50,
        ),
    ] = None
    least_gain_mib: Annotated[
        int, Meta(ge=1, le=1_000_000), about("Defragment a member only if that frees at least this many MiB.")
    ] = 100
    every: Annotated[str, about("How often each host checks whether its member needs defragmenting.", "5m")] = "5m"


class WatchdogTable(Table, frozen=True):
    enabled: Annotated[bool, about("Whether a watchdog on each host restarts a member that hangs.")] = True
    on_event: Annotated[
        str | None, about("A shell command that the watchdog runs on the host for each event, for example to page you.")
    ] = None
    hang_seconds: Annotated[
        int,
        Meta(ge=1, le=3600),
        about(
            "How many seconds a member may give no answer and use no processor time before it is restarted. A "
            "member that still runs, but whose reads hang, gets six times as long."
        ),
    ] = 8
    metrics_dir: Annotated[
        str | None,
        about(
            "The folder of node_exporter's textfile collector on the hosts. If it is set, the watchdog writes "
            "metrics there.",
            "/var/lib/prometheus/node-exporter",
        ),
    ] = None


class RolloutTable(Table, frozen=True):
    soak: Annotated[
        str | None,
        about(
            "How long to wait after changing the first member, to see that it stays up, before changing the others. "
            "Default: no wait, except `1m` before an upgrade that cannot be undone.",
            "2m",
        ),
    ] = None
    probation: Annotated[
        str,
        about(
            "For this long after a change, the watchdog puts a member that keeps exiting back on its earlier "
            "settings. `0s` turns this off.",
            "2h",
        ),
    ] = "2h"


class AdoptTable(Table, frozen=True):
    cluster_id: Annotated[str, about("The ID of the running cluster that `apply` may take over.", "cdf818194e3a8c32")]
    ca_key: Annotated[
        str | None,
        about(
            "With `tls.mode` set to `auto`, the path of the existing CA's private key on one of the cluster's hosts."
        ),
    ] = None


class MemberTable(Table, frozen=True):
    address: Annotated[
        str | None,
        about("Required. The IP address or DNS name at which peers and clients reach the member.", "10.0.0.1"),
    ] = None
    ssh: Annotated[
        str | None,
        about(
            "Where etcdward logs in: `host`, `user@host`, or `local` for this machine. Default: `address`, or "
            "`local` if that is a loopback address."
        ),
    ] = None
    supervisor: Annotated[
        Supervisor | None,
        about(
            "What runs etcd: `systemd`, `sysv`, `static-pod`, or `process` (a plain process that needs no "
            "root). Default: `auto`, which chooses by the host's init system."
        ),
    ] = None
    listen: Annotated[str | None, about("The IP address that etcd listens on. Default: `address` and loopback.")] = None
    client_address: Annotated[
        str | None, about("The address that the member advertises to clients. Default: the same as `address`.")
    ] = None
    client_listen: Annotated[
        list[str] | None,
        about(
            "The IP addresses on which etcd listens for clients, besides loopback. Default: the same as `listen`.",
            ["::"],
        ),
    ] = None
    client_port: Annotated[Port | None, about("The port for clients. Default: 2379.", 2379)] = None
    peer_port: Annotated[Port | None, about("The port for other members. Default: 2380.", 2380)] = None
    metrics_port: Annotated[Port | None, about("The loopback port for health and metrics. Default: 2381.", 2381)] = None
    plaintext_port: Annotated[
        Port | None,
        about(
            "An extra client port that takes unencrypted HTTP while TLS is on. From etcd 3.5 it may equal "
            "`client_port`."
        ),
    ] = None
    sans: Annotated[
        list[str] | None,
        about("More DNS names and IP addresses to put in the member's certificate.", ["etcd.example.com"]),
    ] = None
    data_dir: Annotated[
        str | None,
        about(
            "The member's data folder. `{name}` stands for the member's name. Default: `/var/lib/SERVICE`, or "
            "`FOLDER/NAME/data` with supervisor `process`."
        ),
    ] = None
    require_mount: Annotated[
        str | None,
        about("The mount point of the volume that holds `data_dir`. The member is not started unless it is mounted."),
    ] = None
    backup_dir: Annotated[
        str | None, about("Keep the host's backups in a subfolder of this one. Default: in `/var/backups/SERVICE`.")
    ] = None
    install_dir: Annotated[
        str | None,
        about(
            "Where etcd's releases are unpacked. Default: `/usr/local/src`, or `FOLDER/releases` with "
            "supervisor `process`."
        ),
    ] = None
    config_dir: Annotated[
        str | None,
        about(
            "The folder for the member's certificates and record. It cannot be changed later. If you set it, it "
            "must be at least two levels inside `/etc`, as `/etc/etcdward/etcd` is. Default: `/etc/SERVICE`."
        ),
    ] = None
    service: Annotated[
        str | None,
        about(
            "The name of the service, which is also used for its folders and logs. `{name}` stands for the "
            "member's name. Default: `etcd`."
        ),
    ] = None
    user: Annotated[str | None, about("The system user that runs etcd. Default: `etcd`.")] = None
    home: Annotated[str | None, about("The home folder of that system user. Default: `data_dir`.")] = None
    image: Annotated[
        str | None, about("With supervisor `static-pod`, the container image. `{version}` stands for etcd's version.")
    ] = None
    monit_path: Annotated[
        str | None,
        about("The URL path that monit requests to test whether the member answers. Default: `/metrics`.", "/v2/keys/"),
    ] = None
    folder: Annotated[
        str | None,
        about(
            "With supervisor `process`, the folder in which each member gets a subfolder for its files. "
            "Default: `.etcdward/CLUSTER` beside the spec."
        ),
    ] = None
    flags: Annotated[
        dict[str, FlagValue] | None,
        about("etcd flags for this member. They are added to `etcd.flags`, and override those of the same name."),
    ] = None
    environment: Annotated[
        dict[str, str] | None,
        about("Environment variables for etcd. They are no place for a secret.", {"GOMAXPROCS": "4"}),
    ] = None


class SpecFile(Table, frozen=True):
    """An etcd cluster, as etcdward installs and keeps it."""

    name: Annotated[str, about("The cluster's name.", "main")]
    etcd: Annotated[EtcdTable, about("The version of etcd, where to get it, and its flags.")]
    members: Annotated[dict[str, MemberTable], about("One table for each member, under the member's name.")]
    format: Annotated[Literal[1], about("The version of this file format.")] = 1
    ssh: Annotated[SshTable, about("How etcdward logs in to the hosts.")] = field(default_factory=SshTable)
    tls: Annotated[TlsTable, about("Whether connections are encrypted, and where the certificates come from.")] = field(
        default_factory=TlsTable
    )
    auth: Annotated[
        AuthTable | None, about("etcd's users and roles. Without this table, they are left as they are.")
    ] = None
    backup: Annotated[BackupTable, about("Scheduled backups.")] = field(default_factory=BackupTable)
    defrag: Annotated[DefragTable, about("Scheduled defragmentation.")] = field(default_factory=DefragTable)
    watchdog: Annotated[WatchdogTable, about("The watchdog, which restarts a member that hangs.")] = field(
        default_factory=WatchdogTable
    )
    rollout: Annotated[
        RolloutTable, about("How long members are watched after a change, in case the new settings make etcd exit.")
    ] = field(default_factory=RolloutTable)
    adopt: Annotated[
        AdoptTable | None,
        about("`etcdward adopt` writes this table. It has no effect once the cluster has been taken over."),
    ] = None
    defaults: Annotated[MemberTable, about("Values for all members. It takes the same keys as a member's table.")] = (
        field(default_factory=MemberTable)
    )
