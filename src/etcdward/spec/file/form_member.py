"""A member's table, as it is written. [defaults] has the same keys."""

from typing import Annotated

from etcdward.spec.file.form_basics import FlagValue, Port, Table, about
from etcdward.spec.file.form_security import MemberTlsTable
from etcdward.spec.model import Supervisor


class PodTable(Table, frozen=True):
    labels: Annotated[dict[str, str], about("More labels for the pod.", {"tier": "control-plane"})] = {}
    annotations: Annotated[
        dict[str, str], about("More annotations for the pod. `{client_url}` stands for the member's client URL.")
    ] = {}
    mounts: Annotated[
        list[str],
        about("Folders of the host that the pod may read, under the same paths.", ["/etc/kubernetes/pki/etcd"]),
    ] = []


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
    wal_dir: Annotated[
        str | None,
        about(
            "A folder for the member's write-ahead log, such as one on a faster disk. `{name}` stands for the "
            "member's name. Default: the log is kept in `data_dir`."
        ),
    ] = None
    require_mount: Annotated[
        str | list[str] | None,
        about(
            "The mount point of the volume that holds `data_dir` or `wal_dir`, or a list of both. The member is not "
            "started unless they are mounted."
        ),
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
    pod: Annotated[PodTable | None, about("With supervisor `static-pod`, additions to the manifest.")] = None
    tls: Annotated[
        MemberTlsTable | None,
        about("In TLS mode `external`, any of the files in `[tls]` whose path differs for this member."),
    ] = None
