"""Backups: their manifests, what a host knows of them, and what the commands answer."""

from typing import Literal

from msgspec import Struct

from etcdward.protocol.backup import Manifest, Span, Unreadable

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
    # What `at` and `at_revision` can restore, oldest first. Each restore begins a timeline with a new cluster ID.
    spans: tuple[Span, ...] = ()


class Fetched(Struct, frozen=True):
    """A snapshot on the operator's machine. `sha256` is of the whole file."""

    path: str
    sha256: str
    size: int
    manifest: Manifest | None = None
    # False for a copy of member/snap/db, which nothing can check and which needs --skip-hash-check.
    has_checksum: bool = True
    # If it was made for a revision from the manifest's backup: that revision, and when it was made, if that is known.
    revision: int | None = None
    time: float | None = None


class Verification(Struct, frozen=True):
    """A trial restore that passed on `host`, and the places whose copies are that same file."""

    manifest: Manifest
    host: str
    places: tuple[str, ...]
    # Why the hash could not be compared, if it could not.
    caveat: str | None = None
    # How many recorded revisions were added to the backup before it, and gave the same keys and hash.
    replayed: int = 0


class Change(Struct, frozen=True):
    """The keys that one revision wrote, or those that it deleted. `key` is the first of `count`."""

    revision: int
    # None for a change that was read from etcd's own history.
    time: float | None
    action: Literal["put", "delete"]
    key: str
    count: int = 1


class Changes(Struct, frozen=True):
    """The newest changes that matched, oldest first. `omitted` counts the older ones."""

    changes: tuple[Change, ...]
    omitted: int = 0
    warnings: tuple[str, ...] = ()
