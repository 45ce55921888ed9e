"""Backups: their manifests, and what a host keeps of its scheduled jobs."""

from typing import Annotated, Literal, Optional

from etcdward.protocol.limits import AbsolutePath, Count, Flags, Name, Positive, Printable, Seconds
from etcdward.protocol.values import Meta, Struct

BACKUP_ID = r"[0-9]{8}T[0-9]{6}Z-[A-Za-z0-9_.-]+"


class Manifest(Struct, frozen=True):
    """Stored beside each snapshot. A new field needs a default.

    `keys` and `hash` are the live cluster's at `revision`. The snapshot holds that revision, and may hold later ones.
    """

    id: Annotated[str, Meta(pattern=rf"^{BACKUP_ID}\Z")]
    time: Seconds
    member: Printable
    cluster: Printable
    cluster_id: Printable
    etcd_version: Printable
    revision: Count
    keys: Count
    hash: Count
    # The hash covers the history since this revision.
    compact_revision: Annotated[int, Meta(ge=-1, le=(1 << 63) - 1)]
    size: Count
    sha256: str
    # "scheduled", "manual", or "before-" and the change that it preceded.
    reason: Printable = "manual"
    omits_v2: bool = False
    # When it last passed a trial restore.
    verified: Optional[Seconds] = None
    # Why this copy must not be used.
    damaged: Optional[str] = None
    format: Annotated[int, Meta(ge=1, le=1)] = 1


class Unreadable(Struct, frozen=True):
    """A backup of which no place has a manifest that this etcdward can read."""

    id: str
    problem: str
    places: tuple[str, ...] = ()


class Mark(Struct, frozen=True):
    """A backup that a job dealt with, and when that backup was taken."""

    id: Name
    time: Seconds
    cluster_id: str


class JobFailure(Struct, frozen=True):
    time: Seconds
    message: str
    remedy: str
    evidence: tuple[str, ...] = ()


class Defrag(Struct, frozen=True):
    """Hosts store this. `threshold` is the percentage of the file that is free, and `least_gain` is in bytes."""

    threshold: Positive
    least_gain: Positive = 100 << 20
    every: Positive = 300


class BackupSettings(Struct, frozen=True):
    """What a host needs to work without the operator."""

    cluster: Name
    every: Positive
    keep: Positive
    verify_every: Positive
    scheduled: bool = True
    to: Optional[Name] = None
    rclone_config: Optional[AbsolutePath] = None
    defrag: Optional[Defrag] = None
    # Of rclone.
    environment: Flags = ()


class SealedHeader(Struct, frozen=True):
    """Enough of an encrypted copy of the CA to tell which CA it holds, and whether a passphrase opens it."""

    name: Name
    authority: str
    salt: str
    check: str


class BackupState(Struct, frozen=True):
    """A stored format. `done` and `failed` are by job: "take", "verify", "copy" or "defrag"."""

    settings: Optional[BackupSettings] = None
    # When the settings last changed.
    since: Seconds = 0
    done: dict[str, Mark] = {}
    failed: dict[str, JobFailure] = {}
    ca_copy: Optional[SealedHeader] = None
    # Whether the destination of its last copy was on another machine.
    off_host: bool = True
    # The backup and the copy of the CA that were last offered to the destination.
    offered: Optional[tuple[str, Optional[str]]] = None
    defrag_looked: Seconds = 0
    format: Literal[1] = 1

    def overdue_at(self, job: str) -> Optional[float]:
        """One miss is allowed, of no more than an hour. The clock of a job never done starts with its settings."""
        if self.settings is None:
            return None
        # A trial restore is of the newest backup, which may itself be a period old.
        period = self.settings.every + (self.settings.verify_every if job == "verify" else 0)
        last = self.done[job].time if job in self.done else self.since
        return last + period + min(max(self.settings.every, 10), 3600)


class Listing(Struct, frozen=True):
    """The backups in one place, oldest first."""

    manifests: list[Manifest]
    unreadable: list[Unreadable]


class Trial(Struct, frozen=True):
    """A backup that passed. `caveat` says why its hash could not be compared, if it could not."""

    manifest: Manifest
    caveat: Optional[str] = None


class Reading(Struct, frozen=True):
    """What etcd made of a copy of a survivor's data. `problem` says why it could not start on it."""

    revision: int = 0
    applied: int = 0
    problem: Optional[str] = None
    # The running member's commit index when the copy was taken.
    committed: Optional[int] = None
    # The host has no etcd to read it with, so it may well be sound.
    untried: bool = False


class LiveKey(Struct, frozen=True):
    """`revision` is the one that last changed it, or 0 if there is no such key."""

    key: bytes
    value: bytes
    revision: int
