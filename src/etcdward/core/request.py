"""What the operator asked for, beyond the spec."""

from typing import Literal

from msgspec import Struct

from etcdward.core.record import Authority
from etcdward.protocol.backup import Reading
from etcdward.protocol.certificates import Certificate, Leaf
from etcdward.protocol.version import Version

# Long enough for an election and a snapshot transfer on a slow disk; short enough to wait for at 3 a.m.
DEFAULT_TIMEOUT = 60.0


class ExternalCertificates(Struct, frozen=True):
    """The user's own certificates, once checked. `leaves` is keyed by member name, then role."""

    client_trust: tuple[Certificate, ...]
    peer_trust: tuple[Certificate, ...]
    leaves: dict[str, dict[str, Leaf]]
    # What is wrong with the files. Only commands that install no certificate go on with any.
    problems: tuple[str, ...] = ()
    # Of files on the hosts: those problems again, by member.
    faults: dict[str, tuple[str, ...]] = {}


class Moment(Struct, frozen=True):
    """A time or a revision to restore to. A `relative` time means another moment each time that it is given."""

    time: float | None = None
    revision: int | None = None
    relative: bool = False


class Rebuild(Struct, frozen=True):
    """A restore or a recovery, with what the engine has found out for it."""

    kind: Literal["restore", "recover"]
    fenced: frozenset[str] = frozenset()
    again: bool = False
    # The snapshot: as named, as found, and where it lies on this machine. One under way may need no file any more.
    asked: str = ""
    source: str = ""
    sha256: str = ""
    path: str | None = None
    has_checksum: bool = True
    revision: int | None = None
    taken: float | None = None
    version: Version | None = None
    cluster_id: str | None = None
    # The CA and its key, from the copy that travels with the backups.
    authority: Authority | None = None
    ca_key: str | None = None
    readings: dict[str, Reading] = {}
    moment: Moment | None = None
    # What is restored to, in the operator's words and zone, if that is not simply a backup.
    when: str = ""


class Request(Struct, frozen=True):
    create: bool = False
    remove: frozenset[str] = frozenset()
    replace: frozenset[str] = frozenset()
    allow_downtime: bool = False
    allow_downgrade: bool = False
    timeout: float = DEFAULT_TIMEOUT
    # The members that stop, start or restart act on.
    targets: tuple[str, ...] = ()
    stopping: bool = False
    renew: bool = False
    rotate: Literal["begin", "finish"] | None = None
    delete_data: bool = False
    defragment: bool = False
    compact: bool = False
    # Of two clusters on the hosts, the ID of the one to go on with.
    keep_cluster: str | None = None
    # Try again the settings from which a watchdog has gone back.
    retry: bool = False
    # Members whose hosts may be out of reach.
    without: frozenset[str] = frozenset()
    # The name or the serial number of the clients' certificates to revoke.
    revoke: str | None = None
    repair: bool = False
    # The releases that an upgrade in steps goes through.
    route: tuple[Version, ...] = ()
    # The engine fills in the rest, so that planning needs no randomness or I/O.
    token: str = ""
    author: str = ""
    external: ExternalCertificates | None = None
    rebuild: Rebuild | None = None

    @property
    def keeps_settings(self) -> bool:
        """The command may restart members, and applies none of the spec's changes."""
        return bool(self.rotate or self.revoke or self.repair)
