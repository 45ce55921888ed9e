"""What `adopt` finds of an etcd that something else set up, and what it makes of that."""

from msgspec import Struct

from etcdward.model.observation import Health, Trouble


class Keeper(Struct, frozen=True):
    """The service that runs it. `kind` is the supervisor of ours that is most like it."""

    kind: str
    name: str
    label: str
    source: str


class Survey(Struct, frozen=True):
    pid: int
    user: str
    # Only what was set; and that with etcd's defaults, and with paths as the host names them.
    given: dict[str, str]
    settings: dict[str, str]
    ignored: tuple[str, ...] = ()
    version: str | None = None
    health: Health | None = None
    auth: bool = False
    keeper: Keeper | None = None
    managed: bool = False
    obstacles: tuple[Trouble, ...] = ()
    image: str | None = None
    tuning: tuple[str, ...] = ()
    # PEM by the flag that names it; those in the same folder; and the path of the key of the CA that it trusts.
    certificates: dict[str, str] = {}
    beside: str = ""
    ca_key: str | None = None
    mount: str = "/"
    # Of its host: the ports in use, the folders in /etc, and whether our install_dir has releases of another's.
    listening: tuple[int, ...] = ()
    in_etc: tuple[str, ...] = ()
    install_dir_used: bool = False
    # The names that something else on the host has, and so our service cannot.
    services: tuple[str, ...] = ()
    # The program of each other etcd there.
    others_run: tuple[str, ...] = ()
    # How its host was reached. The engine fills this in.
    ssh: str = ""


class Adoption(Struct, frozen=True):
    """The result of `adopt`: the spec that it wrote, the cluster that it found, and what you must fix first."""

    spec: str
    cluster_id: str
    version: str
    members: tuple[str, ...]
    # Copies of the cluster's certificates and keys, made beside the spec.
    files: tuple[str, ...]
    not_carried_over: tuple[str, ...]
    # What must be put right before `apply` can take the cluster over.
    obstacles: tuple[str, ...]
    warnings: tuple[str, ...]
