"""Backups: their manifests, what a host knows of them, and what the commands answer."""

from msgspec import Struct

from etcdward.protocol.backup import Manifest, Unreadable

# Where a backup is, when that is not a member's host.
DESTINATION = "(destination)"


class Listed(Struct, frozen=True):
    """One backup, and the places (members' names, or DESTINATION) that hold a sound copy or a damaged one."""

    manifest: Manifest
    places: tuple[str, ...]
    damaged_places: tuple[str, ...] = ()
    # Its cluster had been replaced by a restore or recovery when it was taken.
    from_replaced_cluster: bool = False


class Catalog(Struct, frozen=True):
    """The backups that were found, newest first. `warnings` names the places that could not be read."""

    backups: tuple[Listed, ...]
    warnings: tuple[str, ...] = ()
    unreadable: tuple[Unreadable, ...] = ()


class Fetched(Struct, frozen=True):
    """A snapshot on the operator's machine. `sha256` is of the whole file."""

    path: str
    sha256: str
    size: int
    manifest: Manifest | None = None
    # False for a copy of member/snap/db, which nothing can check and which needs --skip-hash-check.
    has_checksum: bool = True


class Verification(Struct, frozen=True):
    """A trial restore that passed on `host`, and the places whose copies are that same file."""

    manifest: Manifest
    host: str
    places: tuple[str, ...]
    # Why the hash could not be compared, if it could not.
    caveat: str | None = None
