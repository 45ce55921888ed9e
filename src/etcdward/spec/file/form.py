"""The spec as it is written. The reader, the JSON Schema and the manual's tables all come from these types.

A new key is one field here, and one line where it is resolved. None means that the key was left out.
"""

from typing import Annotated, Literal

from msgspec import Meta, field

from etcdward.spec.file.form_basics import FlagValue, SecretTable, Table, about
from etcdward.spec.file.form_member import MemberTable
from etcdward.spec.file.form_security import AuthTable, TlsTable

FORMAT = 1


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


Count = Annotated[int, Meta(ge=1, le=100_000)]


class KeepTable(Table, frozen=True):
    hourly: Annotated[Count | None, about("For how many hours to keep the last backup of each.")] = None
    daily: Annotated[Count | None, about("For how many days to keep the last backup of each.")] = None
    weekly: Annotated[Count | None, about("For how many weeks to keep the last backup of each.")] = None
    monthly: Annotated[Count | None, about("For how many months to keep the last backup of each.")] = None
    yearly: Annotated[Count | None, about("For how many years to keep the last backup of each.")] = None


class BackupTable(Table, frozen=True):
    enabled: Annotated[bool, about("Whether the hosts take backups on a schedule.")] = True
    every: Annotated[
        str, about("How often each member takes a backup. The units are `s`, `m`, `h` and `d`, as in `1h30m`.", "1h")
    ] = "1h"
    keep: Annotated[
        Count | str | KeepTable,
        about(
            "Which backups to keep, on each host and at `to`: a count, a time such as `30d`, or how many hours, "
            "days, weeks, months and years keep one, as in `{ hourly = 24, daily = 30, monthly = 12 }`."
        ),
    ] = 24
    continuous: Annotated[
        bool, about("Whether the hosts also record every change, so that you can restore to any moment.")
    ] = False
    compress: Annotated[bool, about("Whether backups and recorded changes are compressed with gzip.")] = False
    encrypt_to: Annotated[
        list[str],
        about("The public keys, in age's format, to which backups and recorded changes are encrypted.", ["age1..."]),
    ] = []
    identity: Annotated[
        SecretTable | None, about("A secret that holds the age key of one of them. Only reading a backup needs it.")
    ] = None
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
