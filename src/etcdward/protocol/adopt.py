"""An etcd that another tool set up: what `adopt` finds of it, and the note that a takeover keeps."""

from typing import Literal, Optional

from etcdward.protocol.facts import Health, Trouble
from etcdward.protocol.limits import AbsolutePath
from etcdward.protocol.values import Struct


class ServiceDefinition(Struct, frozen=True):
    """Another tool's unit, init script or manifest. `kind` is the supervisor of ours that is most like it."""

    kind: str
    name: str
    # Such as "the unit etcd.service".
    label: str
    source: str = ""
    # Its own files, and those of monit's checks of it.
    files: tuple[AbsolutePath, ...] = ()
    checks: tuple[AbsolutePath, ...] = ()
    enabled: bool = True


class Extras(Struct, frozen=True):
    """What the old service has besides etcd's flags. `lost` tells of all that the other fields cannot hold."""

    lost: tuple[str, ...] = ()
    environment: dict[str, str] = {}
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    mounts: tuple[str, ...] = ()


class Survey(Struct, frozen=True):
    pid: int
    user: str
    # Only what was set; and that with etcd's defaults, and with paths as the host names them.
    given: dict[str, str]
    settings: dict[str, str]
    ignored: tuple[str, ...] = ()
    version: Optional[str] = None
    health: Optional[Health] = None
    auth: bool = False
    definition: Optional[ServiceDefinition] = None
    managed: bool = False
    obstacles: tuple[Trouble, ...] = ()
    image: Optional[str] = None
    extras: Extras = Extras()
    # PEM by the flag that names it; those in the same folder; and the path of the key of the CA that it trusts.
    certificates: dict[str, str] = {}
    beside: str = ""
    ca_key: Optional[str] = None
    # The paths of a certificate and a key that open its client port.
    client_pair: Optional[tuple[str, str]] = None
    wal_dir: Optional[str] = None
    # Of the volumes that hold its data and its log.
    mount: str = "/"
    wal_mount: str = "/"
    # Of its host: the ports in use, the folders in /etc, and whether our install_dir has releases of another's.
    listening: tuple[int, ...] = ()
    in_etc: tuple[str, ...] = ()
    in_etc_etcdward: tuple[str, ...] = ()
    install_dir_used: bool = False
    # The names that something else on the host has, and so our service cannot.
    services: tuple[str, ...] = ()
    # The program of each other etcd there.
    others_run: tuple[str, ...] = ()
    # How its host was reached. The operator's side fills this in.
    ssh: str = ""


class DataFolder(Struct, frozen=True):
    path: AbsolutePath
    ids: tuple[int, int]
    mode: int


class TakeoverNote(Struct, frozen=True, rename={"definition": "keeper"}):
    """A stored format: all that is needed to put the old service back."""

    definition: ServiceDefinition
    paths: tuple[AbsolutePath, ...]
    trust: str
    data: DataFolder
    runs_as: tuple[int, int]
    # An attempt has begun to remove the old service's files.
    dismissed: bool = False
    format: Literal[1] = 1
    log: Optional[DataFolder] = None
